"""The cells: shapes that people have, and that nobody would tune for."""

from benchmarks.kernels.cells import Cell, Sizes
from benchmarks.kernels.grid import images, jobs, maps, reductions


def cells(gpu: bool, seed: int | None = None) -> list[Cell]:
    sizes = Sizes(gpu, seed)
    return [cell for module in (maps, reductions, images, jobs) for family in module.FAMILIES for cell in family(sizes)]
