"""Tensors that are graphs until they are read."""
