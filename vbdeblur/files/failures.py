"""One sentence for whatever went wrong."""

from __future__ import annotations

from vbdeblur.errors import DeblurError


def explain(error: BaseException) -> str:
    if isinstance(error, DeblurError):
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory: try --memory with a lower figure, --jobs 1 or --region"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: '{error.filename}'" if error.filename else error.strerror
    return f"unexpected {type(error).__name__} ({error}); --verbose shows where"
