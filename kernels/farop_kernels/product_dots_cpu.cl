// A vector times a matrix on a CPU. Term k belongs to strand k % STRANDS, and the strands are added pairwise. The
// inner loop follows the matrix's layout, and changes no sum.

INLINE SUM add_term(PARAMS, Block block, idx column, idx term, SUM sum)
{
    LEFT_VALUE a;
    RIGHT_VALUE b;
    left(ARGS, block.batch, block.row, term, &a);
    right(ARGS, block.batch, block.column + column, term, &b);
    return MULTIPLY_ADD((SUM)a, (SUM)b, sum);
}

#if RIGHT_ALONG_DEPTH
INLINE void sum_block(PARAMS, Block block, idx width, SUM *totals)
{
    const idx whole = block.end - (block.end - block.first) % STRANDS;
    for (idx column = 0; column < width; column++) {
        SUM sums[STRANDS];
        UNROLLED for (int strand = 0; strand < STRANDS; strand++)
            sums[strand] = 0;
        for (idx term = block.first; term < whole; term += STRANDS)
            _Pragma("clang loop unroll(disable) vectorize_width(16)") for (int strand = 0; strand < STRANDS; strand++)
                sums[strand] = add_term(ARGS, block, column, term + strand, sums[strand]);
        for (idx term = whole; term < block.end; term++)
            sums[term - whole] = add_term(ARGS, block, column, term, sums[term - whole]);
        UNROLLED for (int gap = STRANDS / 2; gap; gap /= 2)
            UNROLLED for (int strand = 0; strand < gap; strand++)
                sums[strand] += sums[strand + gap];
        totals[column] = sums[0];
    }
}
#else
INLINE void sum_block(PARAMS, Block block, idx width, SUM *totals)
{
    for (int strand = 0; strand < STRANDS; strand++) {
        SUM *sums = totals + strand * MAX_COLUMNS;
        for (idx column = 0; column < width; column++)
            sums[column] = 0;
        idx term = block.first + strand;
        // Four rows at a time keep more of memory's streams going.
        for (; term + 3 * STRANDS < block.end; term += 4 * STRANDS)
            for (idx column = 0; column < width; column++)
                UNROLLED for (int row = 0; row < 4; row++)
                    sums[column] = add_term(ARGS, block, column, term + row * STRANDS, sums[column]);
        for (; term < block.end; term += STRANDS)
            for (idx column = 0; column < width; column++)
                sums[column] = add_term(ARGS, block, column, term, sums[column]);
    }
    for (int gap = STRANDS / 2; gap; gap /= 2)
        for (int strand = 0; strand < gap; strand++)
            for (idx column = 0; column < width; column++)
                totals[strand * MAX_COLUMNS + column] += totals[(strand + gap) * MAX_COLUMNS + column];
}
#endif

kernel void product_dots(PARAMS)
{
    SUM totals[(RIGHT_ALONG_DEPTH ? 1 : STRANDS) * MAX_COLUMNS];
    const idx start = get_global_id(0) * share;
    for (idx number = start; number < min(start + share, blocks); number++) {
        const Block block = block_at(ARGS, number, 1, block_columns);
        const idx width = min(block_columns, columns - block.column);
        sum_block(ARGS, block, width, totals);
        for (idx column = 0; column < width; column++)
            deliver(ARGS, block.part, block.batch, block.row, block.column + column, totals + column);
    }
}
