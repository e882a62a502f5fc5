// Dot products straight from memory. Several work-items share a small block of results: each sums one strand, which
// is every so many runs of RUN terms, and the strands are then added in order. Which work-items are neighbours
// follows the right factor's layout, and changes no sum.

kernel GROUP_OF(GROUP) void product_dots(PARAMS)
{
    local SUM totals[GROUP * (BLOCK_COLUMNS + 1)];
    const int item = get_local_id(0), strands = 1 << strand_bits, group_blocks = 1 << block_bits;
    const int strand = RIGHT_ALONG_DEPTH ? item & (strands - 1) : item >> block_bits;
    const int own = RIGHT_ALONG_DEPTH ? item >> strand_bits : item & (group_blocks - 1);
    const idx first_block = (idx)get_group_id(0) << block_bits;
    const Block block = block_at(ARGS, min(first_block + own, blocks - 1), BLOCK_ROWS, BLOCK_COLUMNS);

    SUM sums[BLOCK_ROWS][BLOCK_COLUMNS];
    UNROLLED for (int i = 0; i < BLOCK_ROWS; i++)
        UNROLLED for (int j = 0; j < BLOCK_COLUMNS; j++)
            sums[i][j] = 0;

    // Enough steps at a time to have several loads in flight.
#if PTX && BLOCK_COLUMNS * RUN <= 4
#pragma unroll 8
#elif PTX && BLOCK_COLUMNS * RUN <= 16
#pragma unroll 2
#endif
    for (idx step = block.first / RUN + strand; step < block.end / RUN; step += strands) {
        RIGHT_VALUE b[BLOCK_COLUMNS * RUN];
        right(ARGS, block.batch, block.column / BLOCK_COLUMNS, step, b);
        UNROLLED for (int i = 0; i < BLOCK_ROWS; i++) {
            LEFT_VALUE a[RUN];
            left(ARGS, block.batch, min(block.row + i, rows - 1), step, a);
            UNROLLED for (int j = 0; j < BLOCK_COLUMNS; j++)
                UNROLLED for (int k = 0; k < RUN; k++)
                    sums[i][j] = MULTIPLY_ADD((SUM)a[k], (SUM)b[j * RUN + k], sums[i][j]);
        }
    }

    // An odd pitch spreads the strands over the banks.
    const int width = group_blocks * BLOCK_COLUMNS, pitch = width | 1;
    for (int i = 0; i < BLOCK_ROWS; i++) {
        // The rows move up in turn, since registers cannot be indexed.
        UNROLLED for (int j = 0; j < BLOCK_COLUMNS; j++) {
            totals[strand * pitch + own * BLOCK_COLUMNS + j] = sums[0][j];
            UNROLLED for (int below = 1; below < BLOCK_ROWS; below++)
                sums[below - 1][j] = sums[below][j];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint result = item; result < width; result += GROUP) {
            SUM total = totals[result];
            for (int other = 1; other < strands; other++)
                total += totals[other * pitch + result];
            const idx number = first_block + result / BLOCK_COLUMNS;
            const Block home = block_at(ARGS, number, BLOCK_ROWS, BLOCK_COLUMNS);
            if (number < blocks && home.row + i < rows)
                deliver(ARGS, home.part, home.batch, home.row + i, home.column + result % BLOCK_COLUMNS, &total);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
