"""The commands together, and how their errors and warnings reach the user."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated

import typer

from chunkstore.cli.bench import bench
from chunkstore.cli.convert import convert
from chunkstore.cli.export import export
from chunkstore.cli.history import diff, expire, keep_history, log, restore, tag
from chunkstore.cli.look import head, info, preview, verify
from chunkstore.cli.output import explain, tell
from chunkstore.errors import ChunkstoreWarning

_INTERRUPTED = 130

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
for _command in (convert, export, info, head, verify, bench, preview, keep_history, log, tag, diff, restore, expire):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Bring data into chunkstore datasets, look at them, and export them."""
    if version or context.invoked_subcommand is None:
        print(f"chunkstore {metadata.version('chunkstore')}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. An error is one line, unless CHUNKSTORE_TRACEBACK is set."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", ChunkstoreWarning)
        warnings.showwarning = lambda message, *details, **more: tell("warning", str(message))
        try:
            return typer.main.get_command(app).main(arguments, "chunkstore", standalone_mode=False) or 0
        except (KeyboardInterrupt, typer.Abort):
            return _INTERRUPTED
        except Exception as error:
            if os.environ.get("CHUNKSTORE_TRACEBACK"):
                raise
            # typer's usage errors have no public base class.
            if hasattr(error, "format_message"):
                command = getattr(getattr(error, "ctx", None), "command_path", "chunkstore")
                tell("error", f"{error.format_message()} (See: {command} --help)")
                return 2
            tell("error", explain(error))
            return 1
