"""`vb:patch`, for photographs."""
