"""vbdeblur bench"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vbdeblur.cli import FAILED, ListingMethods, options
from vbdeblur.cli.messages import printable, say
from vbdeblur.cli.paths import about, check_outputs
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.optics.specs import is_blind

if TYPE_CHECKING:
    from vbdeblur.bench.problems import BenchProblem
    from vbdeblur.bench.table import Row
    from vbdeblur.bench.trials import Trial
    from vbdeblur.core.arrays import Array

USUAL_PSFS = ("gauss:2", "disk:4", "motion:15,30", "gauss:5")


@click.command("bench", cls=ListingMethods)
@click.argument("images", metavar="[IMAGE]...", nargs=-1, type=options.PATH)
@click.option(
    "--psf",
    "psfs",
    type=options.Spec(),
    multiple=True,
    help=f"A blur to apply. Default: {' '.join(USUAL_PSFS)}. Add --psf auto to have the methods estimate it.",
)
@click.option("--noise", "noises", type=float, multiple=True, help="In the image's units. Default: 1% of its range.")
@click.option(
    "--method",
    "methods",
    type=options.Method(),
    multiple=True,
    help="One of those below, unsupervised_wiener, richardson_lucy, or all.",
)
@click.option("--blind", is_flag=True, help="The same as adding --psf auto.")
@click.option("--size", type=click.IntRange(16), default=256, metavar="N", help="Use the middle N x N. Default: 256.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For the noise and the samplers.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per row, in place of the table.")
@click.option("--csv", "csv_path", type=options.PATH, metavar="FILE", help="Also write the rows as CSV.")
@click.option("--report", type=options.PATH, metavar="FILE.html", help="Also write a page of pictures and charts.")
@options.overwrite
@options.tracebacks
def command(
    images: tuple[Path, ...],
    psfs: tuple[str, ...],
    noises: tuple[float, ...],
    methods: tuple[str, ...],
    blind: bool,
    size: int,
    seed: int,
    as_json: bool,
    csv_path: Path | None,
    report: Path | None,
    overwrite: bool,
) -> None:
    """Blur sharp images, restore them with each method, and score the results.

    IMAGE is a file or a folder; by default, two bundled pictures are used.
    Repeat --psf, --noise and --method to try every combination.
    """
    check_outputs([csv_path, report], [*images, *psfs], overwrite)

    from vbdeblur.bench import table
    from vbdeblur.bench.trials import choose_methods, run_trials
    from vbdeblur.files.staging import naming, staged
    from vbdeblur.optics.simulate import check_noise

    names = choose_methods(methods)
    for noise in noises:
        check_noise(noise)
    kernels = _kernels([spec for spec in psfs if not is_blind(spec)] or USUAL_PSFS)
    estimators = list(dict.fromkeys([*filter(is_blind, psfs), *["auto"] * blind]))
    problems, complete = _problems(images, kernels, noises, size, seed)
    if not problems:
        raise click.exceptions.Exit(FAILED)
    problems = [replace(problem, blind=spec) for problem in problems for spec in estimators] or problems

    with staged(*filter(None, (csv_path, report))) as drafts:
        trials, rows = [], []
        for trial in _shown(run_trials(problems, names, seed), names, as_json):
            rows.append(table.as_row(trial))
            trials += [trial] * bool(report)  # only the report needs the pictures kept
        if len(problems) > 1 and not as_json:
            _show_means(rows, names)
        for path, draft in drafts.items():
            with naming(path):
                text = _report(trials) if path == report else table.as_csv(rows)
                draft.write_text(text, encoding="utf-8", errors="replace", newline="")
    for path in drafts:
        say(f"wrote {path}")
    if not complete or any(row["error"] for row in rows):
        raise click.exceptions.Exit(FAILED)


def _report(trials: Sequence[Trial]) -> str:
    from vbdeblur.bench.report import render_report  # Matplotlib is slow to import

    return render_report(trials)


def _kernels(specs: Sequence[str]) -> dict[str, Array]:
    from vbdeblur.files.psf import load_psf

    kernels = {}
    for spec in specs:
        loaded = load_psf(spec)
        if loaded.ndim != 2:
            raise UsageError(f"PSF '{spec}' is 3-D, and bench takes only 2-D ones")
        for note in loaded.notices:
            say(f"warning: {spec}: {note}")
        kernels[spec] = loaded.kernel
    return kernels


def _problems(
    images: Sequence[Path], kernels: dict[str, Array], noises: Sequence[float | None], size: int, seed: int
) -> tuple[list[BenchProblem], bool]:
    """The problems, and whether every image could be used."""
    from vbdeblur.batch.inputs import Input, find_inputs
    from vbdeblur.bench.problems import BUNDLED, bundled_scene, make_problem, read_scene

    problems, complete = [], True
    for item in find_inputs(images, False, []) or [Input(Path(name)) for name in BUNDLED]:
        try:
            with about(item.path):
                if item.error:
                    raise item.error
                scene = read_scene(item.path) if images else bundled_scene(item.path.name)
                for spec, noise in product(kernels, noises or [None]):
                    problems.append(make_problem(scene, spec, kernels[spec], noise, size, seed))
        except DeblurError as error:
            say(f"Error: {error}")
            complete = False
    return problems, complete


def _shown(trials: Iterable[Trial], methods: Sequence[str], as_json: bool) -> Iterator[Trial]:
    """Print each row as it arrives, which is also the sign of progress."""
    from vbdeblur.bench import table

    for trial in trials:
        row = table.as_row(trial)
        if as_json:
            click.echo(json.dumps(row))
        else:
            if trial.method == methods[0]:
                _show_heading(table.describe_problem(row), methods)
            click.echo(printable(table.text_line(row, methods)))
        yield trial


def _show_means(rows: Sequence[Row], methods: Sequence[str]) -> None:
    from vbdeblur.bench import table

    _show_heading(f"Means over {len(rows) // len(methods)} problems", methods)
    for row in table.means_by_method(rows):
        click.echo(printable(table.text_line(row, methods)))


def _show_heading(title: str, methods: Sequence[str]) -> None:
    from vbdeblur.bench import table

    click.echo(f"\n{click.style(printable(title), bold=True)}\n{table.heading_line(methods)}")
