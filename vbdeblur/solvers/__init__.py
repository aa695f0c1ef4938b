"""The registry of solvers. It imports none of them until one is asked for."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from vbdeblur.errors import UsageError

if TYPE_CHECKING:
    from vbdeblur.solvers.base import Solver

BUILT_IN = {
    "vb": "vbdeblur.solvers.automatic:estimate",
    "vb:patch": "vbdeblur.solvers.patch:estimate",
}


def solver_names() -> list[str]:
    return list(BUILT_IN)


def load_solver(name: str) -> Solver:
    if name not in BUILT_IN:
        raise UsageError(f"unknown method '{name}': choose from {', '.join(solver_names())}")
    return resolve_name(BUILT_IN[name])
