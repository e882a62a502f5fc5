// Computes each output element on its own. `many` does several elements, `one` does one.

#if !GPU
// A work-item takes a stretch of the output, a row at a time, so that the inner loop has nothing to divide.
kernel void map(PARAMS)
{
    const idx start = get_global_id(0) * stretch, end = min(start + stretch, rows * columns);
    for (idx row = start / columns; row * columns < end; row++) {
        const idx first = max(start - row * columns, (idx)0), last = min(end - row * columns, columns);
#if MARGIN
        // Away from its ends, a row needs none of the clamps and tests that padding brings.
        const idx inside = clamp((idx)MARGIN, first, last), outside = clamp(columns - MARGIN, inside, last);
        for (idx column = first; column < inside; column++)
            many(ARGS, row, column);
        for (idx column = inside; column < outside; column++)
            interior(ARGS, row, column - MARGIN);
        for (idx column = outside; column < last; column++)
#else
#if LONG_ROWS && defined(__AVX512F__)
        // By itself, Clang uses only half of each register.
#pragma clang loop vectorize_width(16)
#endif
        for (idx column = first; column < last; column++)
#endif
            many(ARGS, row, column);
    }
}
#elif STRIP
// A group takes a block of the output. The last block may be cut short, and is done an element at a time.
kernel GROUP_OF(GROUP) void map(PARAMS)
{
    const idx block = get_group_id(0), item = get_local_id(0);
    if (block < whole_blocks) {
#ifdef INTERLEAVED
        // Distant parts of the output share cache lines of the input, so their blocks take turns.
        const idx turn = DIVIDE(block, ways);
        many(ARGS, turn < apart ? (block - turn * ways) * apart + turn : block, item);
#else
        many(ARGS, block, item);
#endif
    } else {
        const idx element = whole_blocks * (GROUP * STRIP) + (block - whole_blocks) * GROUP + item;
        if (element < elements)
            one(ARGS, element);
    }
}
#else
kernel GROUP_OF(GROUP) void map(PARAMS)
{
    const idx item = get_global_id(0);
    if (item < items)
        many(ARGS, item);
}
#endif
