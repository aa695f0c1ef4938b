"""The command line: the only code that prints. A command's module is imported only when it is run."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module

import click

from vbdeblur import __version__
from vbdeblur.errors import DeblurError, UsageError

COMMANDS = {
    "restore": "Deblur files or folders, and write variance maps.",
    "bench": "Compare the methods on images whose truth is known.",
    "psf": "Show, save or estimate a PSF, or export its matrix.",
    "blur": "Blur a sharp image, to make a test case.",
}
FAILED, WRONG_CALL, INTERRUPTED = 1, 2, 130


class ListingMethods(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from vbdeblur.solvers import solver_names

        with formatter.section("Methods"):
            formatter.write_text(", ".join(solver_names()))


class Commands(ListingMethods, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        """Turn whatever goes wrong in any command into one sentence and an exit status."""
        verbose = bool({"--verbose", "-v"} & set(ctx.args))
        try:
            with nullcontext() if verbose else _without_library_chatter():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except Exception as error:
            if verbose and not isinstance(error, DeblurError):
                raise
            from vbdeblur.cli.messages import say
            from vbdeblur.errors import explain

            say(f"Error: {explain(error)}")
            ctx.exit(WRONG_CALL if isinstance(error, UsageError) else FAILED)


@contextmanager
def _without_library_chatter() -> Iterator[None]:
    """Decoders remark on every odd tag. What matters to the user is in our own warnings."""
    import logging

    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="vbdeblur")
def cli() -> None:
    """Deblur images, and say how sure the result is.

    \b
    vbdeblur restore in.png --psf gauss:2
    vbdeblur restore photos/ --psf auto -o sharp/
    """


def main() -> None:
    # The work is spread over our own threads, so BLAS's would only slow the start.
    if "numpy" not in sys.modules:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # or Python would search all of SciPy's objects for garbage, on its way out
    cli(prog_name="vbdeblur")
