"""Several servers behind one address, on Ray Serve. Ray places, balances, scales and replaces them."""

from farop_service.cluster.command import main

__all__ = ["main"]
