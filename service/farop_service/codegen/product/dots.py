"""Products in which one factor is read about once, straight from memory: matrix by vector, and small ones."""

import math

from farop_service.codegen.index import Index
from farop_service.codegen.kernel import group_size, groups_for, power_of_two_from
from farop_service.codegen.product.launch import Partials, ProductKernel
from farop_service.codegen.product.layout import runs_along_depth
from farop_service.codegen.product.problem import Product
from farop_service.codegen.region import Region

GROUP = 256
ITEMS_PER_UNIT = 640
"""The work-items that keep enough loads in flight on each compute unit."""
MAX_STRANDS = 64
"""Unless there are few columns: more would leave a group too few neighbouring ones to fill a cache line."""
MIN_PART = 1024
"""Terms in one part of a split sum: fewer do not repay a second launch."""

CPU_STRANDS = 16
CPU_COLUMNS = 1024
CPU_MIN_WORK = 1 << 16


def lower_dots(region: Region, product: Product, may_split: bool = True) -> Partials | None:
    """The left factor is the thin one."""
    return (_on_gpu if region.target.gpu else _on_cpu)(region, product, may_split and region.tuned)


def _on_gpu(region: Region, product: Product, may_split: bool) -> Partials | None:
    target = region.target
    group = group_size(target, GROUP)
    rows = columns = run = 1
    if region.tuned:
        rows = min(power_of_two_from(product.rows), 4)
        columns = math.gcd(product.columns, product.right.vector, 8)
        run = math.gcd(product.channels, product.right.vector, 8) if may_split else 1
    blocks = product.batches * groups_for(product.rows, rows) * (product.columns // columns)
    steps = product.depth // run
    wanted = groups_for(ITEMS_PER_UNIT * target.compute_units, blocks)
    # Eight strands read a whole cache line of a factor that runs along the depth.
    most = max(MAX_STRANDS, group // power_of_two_from(product.columns // columns))
    strands = min(power_of_two_from(max(wanted, 8)), power_of_two_from(groups_for(steps, 2)), most, group)
    if product.rows > rows and wanted == 1:
        strands = 1
    parts = 1
    if may_split and wanted > 4 * strands:
        parts = min(wanted // strands, product.depth // max(MIN_PART, 8 * strands * run))

    kernel = ProductKernel(region, product, ["product_dots"], (rows, columns, run), max(parts, 1))
    along_depth = runs_along_depth(region, product, product.right, product.columns)

    def terms(step: Index) -> list[Index]:
        return [step * run + lane for lane in range(run)] if run > 1 else [step]

    def patch(block: Index, step: Index) -> list[tuple[Index, Index]]:
        outers = [block * columns + lane for lane in range(columns)] if columns > 1 else [block]
        return [(outer, term) for outer in outers for term in terms(step)]

    batches = {"batch": product.batches}
    kernel.factor_slot("left", batches | {"row": product.rows, "step": steps}, lambda r, s: [(r, t) for t in terms(s)])
    kernel.factor_slot("right", batches | {"block": product.columns // columns, "step": steps}, patch)
    kernel.result_slots(1)
    kernel.define(GROUP=group, BLOCK_ROWS=rows, BLOCK_COLUMNS=columns, RUN=run, RIGHT_ALONG_DEPTH=int(along_depth))
    kernel.sizes(strand_bits=strands.bit_length() - 1, block_bits=(group // strands).bit_length() - 1)
    kernel.launch("product_dots", groups_for(kernel.blocks, group // strands), group)
    return kernel.partials


def _on_cpu(region: Region, product: Product, may_split: bool) -> Partials | None:
    workers = max(min(region.target.compute_units, product.results * product.depth // CPU_MIN_WORK), 1)
    lines = product.batches * product.rows
    shares = groups_for(groups_for(product.columns, CPU_COLUMNS), workers) * workers if lines < workers else 1
    columns = min(groups_for(product.columns, 16 * shares) * 16, CPU_COLUMNS)
    blocks = lines * groups_for(product.columns, columns)
    # Parts also keep each strand short, and so its rounding error small.
    parts = max(workers // blocks, product.depth >> 16, 1) if may_split else 1

    kernel = ProductKernel(region, product, ["product_dots_cpu"], (1, columns, CPU_STRANDS), parts)
    for side, _, outers in product.sides():
        extents = {"batch": product.batches, "outer": outers, "term": product.depth}
        kernel.factor_slot(side, extents, lambda outer, term: [(outer, term)])
    kernel.result_slots(1)
    kernel.define(STRANDS=CPU_STRANDS if product.depth >= CPU_STRANDS else 1, MAX_COLUMNS=CPU_COLUMNS)
    kernel.define(RIGHT_ALONG_DEPTH=int(runs_along_depth(region, product, product.right, product.columns)))
    share = groups_for(kernel.blocks, 4 * workers if workers > 1 else 1)
    kernel.sizes(block_columns=columns, share=share)
    kernel.launch("product_dots", groups_for(kernel.blocks, share), 1)
    return kernel.partials
