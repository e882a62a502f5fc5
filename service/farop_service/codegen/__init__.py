"""Puts kernel skeletons and scalar functions together. Knows no operator."""
