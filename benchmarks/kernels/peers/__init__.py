"""The grid's operators as users of torch, CuPy and NumPy write them, for the parameters that the grid uses."""
