"""python -m vbdeblur.bench.speed [SECTION...]"""

from __future__ import annotations

import platform
import subprocess
import tempfile
from contextlib import chdir
from importlib.metadata import version

import click

from vbdeblur.bench.speed.clock import Timing
from vbdeblur.bench.speed.sections import OPT_IN, SECTIONS, Sizes
from vbdeblur.core.threads import available_cores
from vbdeblur.errors import explain


def describe(timing: Timing) -> str:
    rate = f"{1e6 * timing.seconds / timing.pixels:.2f} s/Mpx" if timing.pixels else ""
    against = f"{timing.peer_seconds / timing.seconds:.2f}x the speed of {timing.peer} ({timing.peer_seconds:.3f} s)"
    return f"  {timing.label:44}{timing.seconds:9.3f} s{rate:>15}  {against if timing.peer else timing.remark}".rstrip()


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--quick", is_flag=True, help="Use tiny inputs, only to see that everything runs.")
def main(names: tuple[str, ...], quick: bool) -> None:
    """Time vbdeblur beside scikit-image. With no names, run every section but gigapixel."""
    libraries = ", ".join(f"{name} {version(name)}" for name in ("vbdeblur", "numpy", "scipy", "scikit-image"))
    click.echo(f"{platform.machine()}, {available_cores()} cores, Python {platform.python_version()}, {libraries}")
    failed = []
    for name in names or [name for name in SECTIONS if name not in OPT_IN]:
        click.echo(f"\n{name}: {SECTIONS[name].__doc__}")
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            try:
                for timing in SECTIONS[name](Sizes.tiny() if quick else Sizes()):
                    click.echo(describe(timing))
            except Exception as error:  # the other sections are still worth having
                cause = error.stderr.decode() if isinstance(error, subprocess.CalledProcessError) else explain(error)
                click.echo(f"  failed: {cause}")
                failed.append(name)
    if failed:
        raise click.ClickException(f"these sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
