"""Trunks, which turn each crop into heatmaps, a pose and descriptors."""
