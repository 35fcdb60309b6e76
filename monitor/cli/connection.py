"""The options of every command that talks to a broker."""

import inspect
import os
from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from monitor.cli.arguments import with_options
from monitor.core.errors import InputError
from monitor.stream.connection import Connection, Mechanism

# There is no option for it, because other users of a machine can read command lines.
PASSWORD_VARIABLE = "MAINSIGHT_SASL_PASSWORD"


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `connection` by the options that make one, and let MAINSIGHT_* set any of its options.

    If `connection` has a default, `--broker` may be left out.
    """
    required = inspect.signature(command).parameters["connection"].default is inspect.Parameter.empty
    added = dict(inspect.signature(_connect).parameters)
    if not required:
        added["broker"] = added["broker"].replace(default=None)

    def connect(**settings: Any) -> Connection | None:
        return _connect(**settings) if required or settings["broker"] else None

    return with_options(command, "connection", connect, added.values(), _from_environment)


def _connect(
    broker: Annotated[str, typer.Option(metavar="HOST:PORT", help="Kafka's address, or several with commas between.")],
    topic_prefix: Annotated[str, typer.Option(help="The first part of every topic's name.")] = "mainsight",
    tls: Annotated[
        bool | None, typer.Option("--tls/--no-tls", help="Default: on if a certificate or a SASL user is given.")
    ] = None,
    tls_ca: Annotated[Path | None, typer.Option(metavar="PEM", help="Authorities to trust, not the system's.")] = None,
    tls_certificate: Annotated[Path | None, typer.Option(metavar="PEM", help="This client's certificate.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="PEM", help="Its key, unless it is in the same file.")] = None,
    sasl_mechanism: Annotated[
        Mechanism, typer.Option(case_sensitive=False, help="How the password is checked.")
    ] = Mechanism.SCRAM_SHA_512,
    sasl_username: Annotated[str | None, typer.Option(metavar="NAME", help="Switches SASL on.")] = None,
    sasl_password_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"Holds the password, unless {PASSWORD_VARIABLE} does.")
    ] = None,
) -> Connection:
    password = os.environ.get(PASSWORD_VARIABLE)
    if sasl_password_file:
        try:
            password = sasl_password_file.read_text("utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError):
            # Its name is left out, in case the password itself was typed there.
            raise InputError("the SASL password file can't be read as text") from None
    certificates = tls_ca, tls_certificate, tls_key
    return Connection(broker, topic_prefix, tls, *certificates, sasl_mechanism, sasl_username, password)


def _from_environment(parameter: inspect.Parameter) -> inspect.Parameter:
    kind, *details = get_args(parameter.annotation) or (None,)
    if details and isinstance(details[0], typer.models.OptionInfo) and not details[0].envvar:
        option = copy(details[0])
        option.envvar = f"MAINSIGHT_{parameter.name.upper().strip('_')}"
        parameter = parameter.replace(annotation=Annotated[kind, option])
    return parameter
