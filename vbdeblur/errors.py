"""Errors that a user can act on. Each message is one sentence that names the cause."""

from pathlib import Path


class DeblurError(ValueError):
    """This input can't be restored; others may be."""


class UsageError(DeblurError):
    """The call itself is wrong, whatever the input: a bad PSF spec, method or option."""


def explain(error: BaseException, subject: Path | None = None) -> str:
    """One sentence for whatever went wrong. `subject` is a file that the caller names itself."""
    if isinstance(error, DeblurError):
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory: try --memory with a lower figure, --jobs 1 or --region"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + ("" if error.filename in (None, str(subject)) else f": '{error.filename}'")
    return f"unexpected {type(error).__name__} ({error}); --verbose shows where"
