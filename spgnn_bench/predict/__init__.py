"""Video in, poses out."""
