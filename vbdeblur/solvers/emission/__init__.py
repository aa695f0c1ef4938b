"""`vb:emission`, for stars, beads and fluorescence."""
