"""The registry of solvers. It imports none of them, nor NumPy, until one is asked for."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from vbdeblur.errors import UsageError

if TYPE_CHECKING:
    from vbdeblur.solvers.base import Solver

PLUGIN_GROUP = "vbdeblur.solvers"


class Abilities(NamedTuple):
    """What a method can do. The pipeline reads this, never a method's name. The defaults are a plug-in's."""

    # How it takes a field of kernels. "operator": it uses `Likelihood.blur`. "windows": it gets windows of one kernel
    # each, and its fit solves under any kernel. "replan": the same, but each window needs a fit of its own.
    fields: Literal["operator", "windows", "replan"] = "replan"
    chooses: bool = False  # it picks another built-in method, and names that in its findings
    on_light: bool = False  # its prior is about light above a background, which chroma is not
    finds_lights: bool = False  # it solves for what lies behind saturated pixels, so their glare is left in its data
    takes_weight: bool = True
    volumes: bool = True
    sparse: bool = True  # it can use the sparse engine
    draws: bool = False  # its `Posterior.errors`, or else its variance map, can be drawn from
    network: bool = False  # a trained network makes its result
    random: bool = True  # its result may depend on the seed


_REGULARISED = Abilities("operator", draws=True, random=False)
_INFERRED = _REGULARISED._replace(takes_weight=False)
_LASSO = _INFERRED._replace(on_light=True)
_MATRIX_FREE = Abilities("operator", takes_weight=False, sparse=False, draws=True, random=False)
BUILT_IN = {
    "vb": ("automatic:estimate", Abilities("operator", chooses=True, takes_weight=False, draws=True, random=False)),
    "vb:patch": ("unrolled.fit:estimate", _MATRIX_FREE._replace(volumes=False, network=True)),
    "vb:emission": ("emission.fit:estimate", _MATRIX_FREE._replace(on_light=True, finds_lights=True)),
    "vb:gaussian": ("variational:gaussian", _INFERRED),
    "vb:tv": ("variational:tv", _INFERRED),
    "vb:lasso": ("variational:lasso", _LASSO),
    "em:tv": ("em:tv", _INFERRED),
    "em:lasso": ("em:lasso", _LASSO),
    "gibbs:gaussian": ("gibbs:gaussian", _INFERRED._replace(random=True)),
    "gibbs:tv": ("gibbs:tv", _INFERRED._replace(random=True)),
    "gibbs:lasso": ("gibbs:lasso", _LASSO._replace(random=True)),
    "tikhonov": ("regularised:tikhonov", _REGULARISED),
    "smooth": ("regularised:smooth", _REGULARISED),
    "smooth:laplacian": ("regularised:laplacian", _REGULARISED),
}


def abilities(name: str) -> Abilities:
    """A plug-in declares its own as the attribute `abilities` of its function."""
    return BUILT_IN[name][1] if name in BUILT_IN else getattr(load_solver(name), "abilities", Abilities())


def solver_names() -> list[str]:
    """The built-in methods, then those that other packages add."""
    return list(dict.fromkeys([*BUILT_IN, *_plugins()]))


def load_solver(name: str) -> Solver:
    """The solver of that name. A plug-in can't take the name of a built-in one."""
    from pkgutil import resolve_name

    if name in BUILT_IN:
        return resolve_name(f"{__name__}.{BUILT_IN[name][0]}")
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
