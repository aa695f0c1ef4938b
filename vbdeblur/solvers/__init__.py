"""The registry of solvers. It imports none of them, nor NumPy, until one is asked for."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from vbdeblur.errors import UsageError

if TYPE_CHECKING:
    from vbdeblur.solvers.base import Solver

PLUGIN_GROUP = "vbdeblur.solvers"
BUILT_IN = {
    "vb": "vbdeblur.solvers.automatic:estimate",
    "vb:patch": "vbdeblur.solvers.patch.fit:estimate",
    "vb:emission": "vbdeblur.solvers.emission.fit:estimate",
    "vb:gaussian": "vbdeblur.solvers.variational:gaussian",
    "vb:tv": "vbdeblur.solvers.variational:tv",
    "vb:lasso": "vbdeblur.solvers.variational:lasso",
    "em:tv": "vbdeblur.solvers.em:tv",
    "em:lasso": "vbdeblur.solvers.em:lasso",
    "gibbs:gaussian": "vbdeblur.solvers.gibbs:gaussian",
    "gibbs:tv": "vbdeblur.solvers.gibbs:tv",
    "gibbs:lasso": "vbdeblur.solvers.gibbs:lasso",
    "tikhonov": "vbdeblur.solvers.regularised:tikhonov",
    "smooth": "vbdeblur.solvers.regularised:smooth",
    "smooth:laplacian": "vbdeblur.solvers.regularised:laplacian",
}


def solver_names() -> list[str]:
    """The built-in methods, then those that other packages add."""
    return list(BUILT_IN | _plugins())


def load_solver(name: str) -> Solver:
    """The solver of that name. A plug-in can't take the name of a built-in one."""
    from pkgutil import resolve_name

    if name in BUILT_IN:
        return resolve_name(BUILT_IN[name])
    if name not in _plugins():
        raise UsageError(f"unknown method '{name}': choose from {', '.join(solver_names())}")
    target = _plugins()[name]
    try:
        solver = resolve_name(target)
    except (Exception, SystemExit) as error:  # importing another package's code can raise anything
        raise UsageError(f"the plug-in for method '{name}' ({target}) failed to load: {error!r}") from error
    if not callable(solver):
        raise UsageError(f"the plug-in for method '{name}' ({target}) is not a function")
    return solver


@cache
def _plugins() -> dict[str, str]:
    found: dict[str, str] = {}
    for folder in reversed(_plugin_packages()):  # so that the first on the path wins
        from importlib.metadata import Distribution

        with suppress(TypeError, ValueError):  # a damaged list of entry points
            found |= {
                point.name: point.value for point in Distribution.at(folder).entry_points.select(group=PLUGIN_GROUP)
            }
    return found


def _plugin_packages() -> list[str]:
    """The metadata folders that mention our group. Importing `importlib.metadata` to ask would slow `--help`."""
    folders = []
    for root in sys.path:
        with suppress(OSError):
            folders += [os.path.join(root, name) for name in sorted(os.listdir(root or ".")) if name.endswith("-info")]
    return [folder for folder in folders if _mentions_group(folder)]


def _mentions_group(folder: str) -> bool:
    with suppress(OSError), open(os.path.join(folder, "entry_points.txt"), "rb") as file:
        return PLUGIN_GROUP.encode() in file.read()
    return False
