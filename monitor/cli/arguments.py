"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ModelFolder = Annotated[Path, typer.Argument(help="A folder that `fit` made.")]
ModelFolders = Annotated[list[Path], typer.Argument(envvar="MAINSIGHT_MODELS", help="Folders that `fit` made.")]
Host = Annotated[str, typer.Option(help="The address that the port is on.")]
