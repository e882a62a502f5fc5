"""A stable sort on a GPU, of entries that are a key and a payload."""

from collections.abc import Callable
from typing import NamedTuple

from farop_service.codegen.expr import Pointer
from farop_service.codegen.kernel import Kernel, group_size, groups_for, power_of_two_from
from farop_service.codegen.region import Region

MAX_RANKED = 16384
"""Up to this many entries, having every group read every key is quicker than the launches of a radix sort."""
MIN_SHARE, MAX_SHARE = 32, 256
WIDE_GROUP = 1024
MOVE_GROUP = 256
BATCH = 4
TILE = 4096
GROUPS_PER_UNIT = 2
MAX_DIGIT_BITS = 10
MAX_CACHED_BYTES = 16 << 20
UNCACHED_DIGIT_BITS = 8
"""A wider digit saves a pass but writes shorter runs, which cost more than that once the entries outgrow the cache."""
MAX_UNBUNDLED_COUNTS = 1 << 15
"""Each group reads a table of counts this small for itself, which saves a launch."""
BUNDLE = 16


class Key(NamedTuple):
    """The unsigned type of both halves of an entry. Its two highest values are not keys."""

    ctype: str
    itemsize: int

    @property
    def macros(self) -> dict[str, str]:
        return {"KEY": self.ctype, "KEY4": f"{self.ctype}4", "ENTRY": f"{self.ctype}2"}


class Sorted(NamedTuple):
    buffers: dict[str, Pointer]
    where: str
    """Which of them holds the entries, in C."""

    def add_to(self, kernel: Kernel) -> None:
        """Provides the array ENTRIES."""
        kernel.buffers(**self.buffers)
        kernel.define(ENTRIES=self.where)


Source = Callable[[str], Kernel]
"""Makes a kernel that ends in the named skeleton, and provides these before it:

- the size `count`;
- `key_of(ARGS, n)` and `payload_of(ARGS, n)`, the halves of entry `n`;
- `accept(ARGS, n, key)`, which is called once for each entry;
- `prepare(ARGS)`, which every work-item calls once.
"""


def sort(region: Region, source: Source, count: int, key: Key, key_bits: int) -> Sorted:
    """Adds the launches that sort `count` entries, at least one, by the low `key_bits` of their keys or by more."""
    entries = region.scratch(key.macros["ENTRY"], 2 * key.itemsize, count)
    if count > MAX_RANKED:
        return _by_radix(region, source, entries, key, key_bits)
    kernel, group = source("sort_ranks"), group_size(region.target, WIDE_GROUP)
    share = min(max(power_of_two_from(groups_for(count, region.target.compute_units)), MIN_SHARE), MAX_SHARE, group)
    kernel.define(GROUP=group, MAX_SHARE=MAX_SHARE, BATCH=BATCH)
    kernel.sizes(share=share)
    kernel.buffers(sorted=entries)
    kernel.launch("sort_by_rank", groups_for(count, share), group)
    return Sorted({"sorted": entries}, "sorted")


def _by_radix(region: Region, source: Source, entered: Pointer, key: Key, key_bits: int) -> Sorted:
    target, count = region.target, entered.length
    counters, movers = group_size(target, WIDE_GROUP), group_size(target, MOVE_GROUP)
    widest = MAX_DIGIT_BITS if count * entered.itemsize <= MAX_CACHED_BYTES else UNCACHED_DIGIT_BITS
    passes = max(groups_for(key_bits, widest), 1)
    digit_bits = groups_for(key_bits, passes)
    bins = max(1 << digit_bits, movers)
    tile = TILE
    while tile * entered.itemsize + (bins + 2 * movers) * key.itemsize > target.local_bytes:
        tile //= 2
    stretch = groups_for(count, tile * GROUPS_PER_UNIT * target.compute_units) * tile
    groups = groups_for(count, stretch)
    bundle = BUNDLE if groups * bins > MAX_UNBUNDLED_COUNTS else 1
    bundles = groups_for(groups, bundle)

    counts = region.scratch(*key, groups * bins)
    bundled = region.scratch(*key, bundles * bins) if bundle > 1 else counts
    descents, unsorted = region.scratch("uint", 4, groups), region.scratch("uint", 4, 1)
    entries, spare = entered, region.scratch(entered.ctype, entered.itemsize, count)

    def step(name: str, number: int, group: int, **buffers: Pointer) -> Kernel:
        if name == "enter":
            kernel = source("sort_radix")
        else:
            kernel = Kernel(region, "sort_radix", **key.macros)
            kernel.sizes(count=count)
        kernel.define(**{f"STEP_IS_{name}": 1}, GROUP=group, DIGIT_BITS=bins.bit_length() - 1, BATCH=BATCH)
        kernel.buffers(counts=counts, **buffers)
        kernel.sizes(stretch=stretch, groups=groups, bundle=bundle, bundles=bundles)
        kernel.sizes(digit_shift=number * digit_bits, digit_mask=(1 << digit_bits) - 1)
        return kernel

    for number in range(passes):
        if number == 0:
            kernel = step("enter", number, counters, entries=entries, descents=descents)
        else:
            kernel = step("count", number, counters, entries=entries, unsorted=unsorted)
        kernel.launch("sort_count", groups, counters)
        if bundle > 1:
            step("add", number, movers, bundled=bundled).launch("sort_add_counts", bundles * bins // movers, movers)
        kernel = step("move", number, movers, bundled=bundled, descents=descents, unsorted=unsorted)
        kernel.buffers(entries=entries, moved=spare)
        kernel.define(ITEMS=tile // movers)
        kernel.launch("sort_move", groups, movers)
        entries, spare = spare, entries
    return Sorted({"entered": entered, "sorted": entries, "unsorted": unsorted}, "(*unsorted ? sorted : entered)")
