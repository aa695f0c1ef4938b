"""`vb:patch`, for photographs: a trained network, unrolled with the exact likelihood."""
