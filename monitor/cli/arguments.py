"""The arguments that several commands take."""

import functools
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

ModelFolder = Annotated[Path, typer.Argument(help="A folder that `fit` made.")]
ModelFolders = Annotated[list[Path], typer.Argument(envvar="MAINSIGHT_MODELS", help="Folders that `fit` made.")]
Host = Annotated[str, typer.Option(help="The address that the port is on.")]


def with_options(
    command: Callable[..., None],
    name: str,
    make: Callable[..., object],
    options: Iterable[Parameter],
    adapt: Callable[[Parameter], Parameter] = lambda parameter: parameter,
) -> Callable[..., None]:
    """Replace a command's parameter by a group of options, from which `make` gives its value."""
    added = list(options)

    @functools.wraps(command)
    def run(**given: Any) -> None:
        value = make(**{option.name: given.pop(option.name) for option in added})
        command(**given, **{name: value})

    own = [parameter for parameter in signature(command).parameters.values() if parameter.name != name]
    parameters = [adapt(parameter).replace(kind=Parameter.KEYWORD_ONLY) for parameter in own + added]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
