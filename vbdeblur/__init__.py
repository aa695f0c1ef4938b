"""Deblur images, and say how sure the result is."""

from importlib import import_module

__version__ = "0.3.0"
__all__ = ["Blur", "DeblurError", "Restoration", "UsageError", "gaussian_posterior", "psf", "restore"]

# Each name is imported when first used, so that `vbdeblur --help` need not wait for NumPy.
_HOMES = {
    "Blur": "optics.blur",
    "DeblurError": "errors",
    "Restoration": "api",
    "UsageError": "errors",
    "gaussian_posterior": "solvers.general",
    "psf": "files.psf",
    "restore": "api",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vbdeblur.api import Restoration, restore
    from vbdeblur.errors import DeblurError, UsageError
    from vbdeblur.files.psf import psf
    from vbdeblur.optics.blur import Blur
    from vbdeblur.solvers.general import gaussian_posterior


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'vbdeblur' has no attribute '{name}'")
    return getattr(import_module(f"vbdeblur.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
