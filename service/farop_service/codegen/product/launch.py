"""What the product's kernels share: how the work is cut into blocks, and where a block's sums go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from farop.protocol.dtypes import FLOATS, ITEMSIZE
from farop_service.codegen.expr import Pointer
from farop_service.codegen.index import Index
from farop_service.codegen.kernel import Kernel, groups_for
from farop_service.codegen.product.problem import Product
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import VALUE_TYPE, Reader, Scalar


@dataclass(frozen=True)
class Partials:
    """The sums of each part of a long depth, as `[parts, batches, rows, columns]`, which are still to be added up."""

    product: Product
    parts: int
    scratch: Pointer


class ProductKernel(Kernel):
    """A kernel on `product.cl`, for blocks of `rows` by `columns` results and about one in `parts` of the depth."""

    def __init__(
        self, region: Region, product: Product, skeletons: Sequence[str], block: tuple[int, int, int], parts: int
    ) -> None:
        """`block` is the rows, the columns, and the number that each part's depth is a multiple of."""
        super().__init__(region, "product", *skeletons, SUM=VALUE_TYPE[product.sum_dtype])
        self._product = product
        rows, columns, step = block
        part_depth = groups_for(max(product.depth, 1), parts * step) * step
        parts = groups_for(max(product.depth, 1), part_depth)
        down, across = groups_for(product.rows, rows), groups_for(product.columns, columns)
        self.blocks = parts * product.batches * down * across
        self.partials = None
        if parts > 1:
            ctype, itemsize = VALUE_TYPE[product.sum_dtype], ITEMSIZE[product.sum_dtype]
            self.partials = Partials(product, parts, region.scratch(ctype, itemsize, parts * product.results))
        self.define(FLOATING=int(product.dtype in FLOATS), VALUE=VALUE_TYPE[product.dtype])
        self.define(LEFT_VALUE=VALUE_TYPE[product.left.dtype], RIGHT_VALUE=VALUE_TYPE[product.right.dtype])
        self.sizes(rows=product.rows, columns=product.columns, depth=product.depth, part_depth=part_depth)
        self.sizes(blocks=self.blocks)
        self.divisors(batches=product.batches, blocks_down=down, blocks_across=across)

    def factor_slot(self, side: str, extents: dict[str, int], places: Callable[..., list[tuple[Index, Index]]]) -> None:
        """The slot `left` or `right`. Given its variables after the batch, `places` says where each lane is."""
        product = self._product
        factor = product.left if side == "left" else product.right
        self.read_slot(side, extents, lambda batch, *rest: product.elements(factor, batch, places(*rest)))

    def result_slots(self, lanes: int) -> None:
        """Lets the skeleton `deliver` this many neighbouring sums at a time. They must divide the columns."""
        product = self._product
        self.define(STORE_LANES=lanes, PARTIAL=int(self.partials is not None), BIASED=int(product.bias is not None))
        if self.partials:
            self.buffers(partials=self.partials.scratch)
            return
        extents = {"batch": product.batches, "row": product.rows, "column": product.columns // lanes}

        def spread(column: Index) -> list[Index]:
            return [column * lanes + lane for lane in range(lanes)] if lanes > 1 else [column]

        def biases(batch: Index, row: Index, piece: Index) -> Reader[list[Scalar]]:
            assert product.bias
            elements = []
            for column in spread(piece):
                elements.append((yield product.bias(batch, row, column)))
            return elements

        if product.bias:
            self.read_slot("bias", extents, biases)
        self.store_slot("store", extents, lambda batch, row, at: [product.place(batch, row, c) for c in spread(at)])
