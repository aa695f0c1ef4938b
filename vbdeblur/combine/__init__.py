"""Several shots of one scene, as the one frame that holds all that they say."""
