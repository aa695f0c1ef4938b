"""Comparing methods on images whose truth is known, and timing the product."""
