"""Adding images, cines, volumes and their annotations to a workspace."""
