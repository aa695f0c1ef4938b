"""Refit the patch prior and its correction network: `make prior`."""
