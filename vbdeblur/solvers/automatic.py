"""`vb`: choose the prior that suits the image."""

from vbdeblur.solvers.patch import estimate

__all__ = ["estimate"]
