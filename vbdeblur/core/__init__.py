"""What every layer shares: array types, axes, settings, notices and the budget of cores."""
