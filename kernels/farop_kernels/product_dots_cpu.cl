// A vector times a matrix on a CPU. Terms are dealt to the strands in turn, but those left over at the end go to the
// last strands; the strands are then added pairwise. The inner loop follows the matrix's layout, and changes no sum.

INLINE SUM left_term(PARAMS, Block block, idx term)
{
    LEFT_VALUE value;
    left(ARGS, block.batch, block.row, term, &value);
    return (SUM)value;
}

INLINE SUM right_term(PARAMS, Block block, idx column, idx term)
{
    RIGHT_VALUE value;
    right(ARGS, block.batch, block.column + column, term, &value);
    return (SUM)value;
}

INLINE SUM add_term(PARAMS, Block block, idx column, idx term, SUM sum)
{
    return MULTIPLY_ADD(left_term(ARGS, block, term), right_term(ARGS, block, column, term), sum);
}

#if RIGHT_ALONG_DEPTH && STRANDS == 16
typedef JOINED(SUM, 16) Strands;

INLINE Strands add_terms(PARAMS, Block block, idx column, idx term, Strands sums)
{
    union {
        SUM each[STRANDS];
        Strands all;
    } a, b;
    _Pragma("clang loop unroll(disable) vectorize_width(16)") for (int strand = 0; strand < STRANDS; strand++) {
        a.each[strand] = left_term(ARGS, block, term + strand);
        b.each[strand] = right_term(ARGS, block, column, term + strand);
    }
    return MULTIPLY_ADD(a.all, b.all, sums);
}

// The terms from `term` on, which are too few for every strand to get one.
INLINE Strands add_last_terms(PARAMS, Block block, idx column, idx term, Strands sums)
{
    const Strands from_end = (Strands)(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    return select(sums, add_terms(ARGS, block, column, block.end - STRANDS, sums), from_end < (SUM)(block.end - term));
}

INLINE SUM total_of(Strands sums)
{
    const JOINED(SUM, 8) eight = sums.lo + sums.hi;
    const JOINED(SUM, 4) four = eight.lo + eight.hi;
    return (four.s0 + four.s2) + (four.s1 + four.s3);
}

// Two columns at a time, so that one's addition need not wait for the last.
INLINE void sum_block(PARAMS, Block block, idx width, SUM *totals)
{
    for (idx column = 0; column < width; column += 2) {
        const idx other = min(column + 1, width - 1);
        Strands sums = 0, others = 0;
        idx term = block.first;
        for (; term + STRANDS <= block.end; term += STRANDS) {
            sums = add_terms(ARGS, block, column, term, sums);
            others = add_terms(ARGS, block, other, term, others);
        }
        if (term < block.end) {
            sums = add_last_terms(ARGS, block, column, term, sums);
            others = add_last_terms(ARGS, block, other, term, others);
        }
        totals[column] = total_of(sums);
        totals[other] = total_of(others);
    }
}
#else
INLINE void sum_block(PARAMS, Block block, idx width, SUM *totals)
{
    const idx whole = block.end - (block.end - block.first) % STRANDS;
    for (int strand = 0; strand < STRANDS; strand++) {
        SUM *sums = totals + strand * MAX_COLUMNS;
        for (idx column = 0; column < width; column++)
            sums[column] = 0;
        idx term = block.first + strand;
        // Four rows at a time keep more of memory's streams going.
        for (; term + 3 * STRANDS < whole; term += 4 * STRANDS)
            for (idx column = 0; column < width; column++)
                UNROLLED for (int row = 0; row < 4; row++)
                    sums[column] = add_term(ARGS, block, column, term + row * STRANDS, sums[column]);
        const idx last = block.end - STRANDS + strand;
        for (; term < (last < whole ? whole : whole + STRANDS); term += STRANDS)
            for (idx column = 0; column < width; column++)
                sums[column] = add_term(ARGS, block, column, min(term, last), sums[column]);
    }
    for (int gap = STRANDS / 2; gap; gap /= 2)
        for (int strand = 0; strand < gap; strand++)
            for (idx column = 0; column < width; column++)
                totals[strand * MAX_COLUMNS + column] += totals[(strand + gap) * MAX_COLUMNS + column];
}
#endif

kernel void product_dots(PARAMS)
{
    SUM totals[STRANDS * MAX_COLUMNS];
    const idx start = get_global_id(0) * share;
    for (idx number = start; number < min(start + share, blocks); number++) {
        const Block block = block_at(ARGS, number, 1, block_columns);
        const idx width = min(block_columns, columns - block.column);
        sum_block(ARGS, block, width, totals);
        for (idx column = 0; column < width; column++)
            deliver(ARGS, block.part, block.batch, block.row, block.column + column, totals + column);
    }
}
