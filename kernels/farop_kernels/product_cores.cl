// A product of 16-bit floats on tensor cores. Stages are copied straight from memory, several ahead of the one that
// is being multiplied, so the slots yield no values: only a chunk's place in its buffer, and whether it is there.

#define PIECES(side) (OF(side, EXTENT) * DEPTH_CHUNKS / GROUP)

INLINE void copy_side(PARAMS, int side, Block tile, idx first, local uint4 *stage)
{
    const bool along_depth = OF(side, ALONG_DEPTH);
    const uint item = get_local_id(0), line_chunks = along_depth ? DEPTH_CHUNKS : OF(side, EXTENT) / 8;
    const idx start = side == LEFT ? tile.row : tile.column, outers = side == LEFT ? rows : columns;
    FOR_EACH(piece, PIECES, side) {
        const uint along = item % line_chunks * 8, line = item / line_chunks + piece * (GROUP / line_chunks);
        const uint own_outer = along_depth ? line : along, own_term = along_depth ? along : line;
        const idx outer = start + own_outer, term = first + own_term;
        const idx across = along_depth ? outer : (uidx)outer / 8, deep = along_depth ? (uidx)term / 8 : term;
        idx source[2];
        if (side == LEFT)
            left(ARGS, tile.batch, across, deep, source);
        else
            right(ARGS, tile.batch, across, deep, source);
        start_copy(stage + chunk_of(side, own_outer, own_term), side == LEFT ? left_buffer : right_buffer, source[0],
                   (source[1] != 0) & (outer < outers) & (term < tile.end));
    }
}

INLINE void copy_stage(PARAMS, Block tile, idx first, local uint4 *stage)
{
    if (first < tile.end) {
        copy_side(ARGS, LEFT, tile, first, stage);
        copy_side(ARGS, RIGHT, tile, first, stage);
    }
    end_batch_of_copies();
}

#define AHEAD (STAGES - 1)

kernel GROUP_OF(GROUP) void product_cores(PARAMS)
{
    // Hopper undoes the shuffling of chunks by their addresses, and the pattern repeats every 1,024 bytes.
    local uint4 stages[STAGES * STAGE] __attribute__((aligned(1024)));
    enable_matrix_units();
    const Block tile = own_tile(ARGS);
    UNROLLED for (int ahead = 0; ahead < AHEAD; ahead++)
        copy_stage(ARGS, tile, tile.first + ahead * STEP, stages + ahead * STAGE);

    Fragments sums;
    UNROLLED for (int i = 0; i < FRAGMENTS_DOWN; i++)
        UNROLLED for (int j = 0; j < FRAGMENTS_ACROSS; j++)
            sums[i][j][0] = sums[i][j][1] = sums[i][j][2] = sums[i][j][3] = 0;

    uint current = 0, vacant = AHEAD * STAGE;
    for (idx first = tile.first; first < tile.end; first += STEP) {
        AWAIT_COPIES(AHEAD - 1);
        publish_copies();
        barrier(CLK_LOCAL_MEM_FENCE);
        copy_stage(ARGS, tile, first + AHEAD * STEP, stages + vacant);
        multiply_stage(stages + current, sums);
        vacant = current;
        current = current == (STAGES - 1) * STAGE ? 0 : current + STAGE;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint lane = get_local_id(0) % 32;
    local float *slab = (local float *)stages;
    for (int top = 0; top < BLOCK_ROWS; top += SLAB_ROWS) {
        UNROLLED for (int i = 0; i < FRAGMENTS_DOWN; i++) {
            const uint row = fragment_row(i) - top + lane / 4;
            if (fragment_row(i) - top < SLAB_ROWS) {
                UNROLLED for (int j = 0; j < FRAGMENTS_ACROSS; j++) {
                    local float2 *to = (local float2 *)(slab + row * SLAB_PITCH + fragment_column(j)) + lane % 4;
                    to[0] = WHOLE((float2)(sums[i][j][0], sums[i][j][1]));
                    to[8 * SLAB_PITCH / 2] = WHOLE((float2)(sums[i][j][2], sums[i][j][3]));
                }
            }
        }
        deliver_slab(ARGS, tile, top, slab);
    }
}
