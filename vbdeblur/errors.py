"""Errors that a user can act on. Each message is one sentence that names the cause."""


class DeblurError(ValueError):
    """This input can't be restored; others may be."""


class UsageError(DeblurError):
    """The call itself is wrong, whatever the input: a bad PSF spec, method or option."""
