"""python -m vbdeblur.bench.sweep [INDEX...]"""

from __future__ import annotations

from statistics import median

import click

from vbdeblur.bench.sweep.cases import make_case
from vbdeblur.bench.sweep.verdict import HARM, judge

ALLOWED = 0.03  # of the cases may have a fault, and none may do harm


@click.command()
@click.argument("indices", nargs=-1, type=click.IntRange(0))
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--count", type=click.IntRange(1), default=300, show_default=True)
@click.option("--side", type=click.IntRange(48), default=240, show_default=True, help="Of a typical frame.")
@click.option("--method", default="vb")
def main(indices: tuple[int, ...], seed: int, count: int, side: int, method: str) -> None:
    """Restore random cases with their exact PSF, and list those that fail. With INDICES, show just those."""
    verdicts = []
    for index in indices or range(count):
        case = make_case(seed, index, side)
        verdicts.append(judge(case, method))
        if indices or verdicts[-1].faults:
            click.echo(f"{case.name}: {verdicts[-1]}")
    failed, harmed = sum(bool(v.faults) for v in verdicts), sum(HARM in v.faults for v in verdicts)
    lead = median(verdict.lead for verdict in verdicts)
    click.echo(f"{failed} of {len(verdicts)} fail, and {harmed} do harm. The median lead is {lead:.2f} dB.")
    if harmed or failed > ALLOWED * len(verdicts):
        raise click.exceptions.Exit(1)


if __name__ == "__main__":
    main()
