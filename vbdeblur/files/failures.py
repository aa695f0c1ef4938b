"""One sentence for whatever went wrong."""

from __future__ import annotations

from pathlib import Path

from vbdeblur.errors import DeblurError


def explain(error: BaseException, subject: Path | None = None) -> str:
    """`subject` is a file that the caller names itself."""
    if isinstance(error, DeblurError):
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory: try --memory with a lower figure, --jobs 1 or --region"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + ("" if error.filename in (None, str(subject)) else f": '{error.filename}'")
    return f"unexpected {type(error).__name__} ({error}); --verbose shows where"
