"""From an image to its restoration: parts, a plan for each, tiles, and the workers that solve them."""
