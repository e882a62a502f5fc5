"""The device time of every operator, beside its peers. `python -m benchmarks.kernels --help` says how to run it."""
