"""Seeded random scenes × blurs × cameras, each judged alone, since a mean hides a disaster."""
