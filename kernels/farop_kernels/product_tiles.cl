// A matrix product by tiles. While a group multiplies one stage of STEP terms in local memory, the next is on its
// way to registers. Each work-item sums a patch of the tile, made of quads of rows and of columns, in the terms' order.

#define PATCH_ROWS (BLOCK_ROWS / DOWN)
#define PATCH_COLUMNS (BLOCK_COLUMNS / ACROSS)
// A stage is [term][outer] for either factor, padded so that transposing stores miss each other's banks.
#define PITCH(side) (OF(side, EXTENT) + 4)
#define STAGE (STEP * (PITCH(LEFT) + PITCH(RIGHT)))

// A work-item fetches pieces of LANES neighbours. They all start at one term, so a convolution finds its tap once.
#define PIECE_LANES(side) OF(side, LANES)
#define ITEMS_DEEP(side) (OF(side, ALONG_DEPTH) ? STEP / PIECE_LANES(side) : STEP)
#define ITEMS_WIDE(side) (GROUP / ITEMS_DEEP(side))
#define PIECE_WIDTH(side) (OF(side, ALONG_DEPTH) ? 1 : PIECE_LANES(side))
#define SWEEP(side) (ITEMS_WIDE(side) * PIECE_WIDTH(side))
#define PIECES(side) ((OF(side, EXTENT) + SWEEP(side) - 1) / SWEEP(side))
#define VALUES(side) (PIECES(side) * PIECE_LANES(side))

INLINE uint own_term(int side)
{
    const uint item = get_local_id(0);
    return OF(side, ALONG_DEPTH) ? item % ITEMS_DEEP(side) * PIECE_LANES(side) : item / ITEMS_WIDE(side);
}

INLINE uint own_outer(int side, int piece)
{
    const uint item = get_local_id(0);
    const uint first = OF(side, ALONG_DEPTH) ? item / ITEMS_DEEP(side) : item % ITEMS_WIDE(side) * PIECE_LANES(side);
    return first + piece * SWEEP(side);
}

// Past the last term it gives zeros. Past the last row or column it repeats that one, into sums that nobody stores.
INLINE void fetch(PARAMS, int side, Block tile, idx first, VALUE *values)
{
    const idx term = first + own_term(side), step = OF(side, ALONG_DEPTH) ? (uidx)term / PIECE_LANES(side) : term;
    const idx start = side == LEFT ? tile.row : tile.column, last = (side == LEFT ? rows : columns) - 1;
    FOR_EACH(i, VALUES, side)
        values[i] = 0;
    if (term < tile.end) {
        FOR_EACH(piece, PIECES, side) {
            const idx outer = (uidx)min(start + (idx)own_outer(side, piece), last) / PIECE_WIDTH(side);
            if (side == LEFT)
                left(ARGS, tile.batch, outer, step, values + piece * LEFT_LANES);
            else
                right(ARGS, tile.batch, outer, step, values + piece * RIGHT_LANES);
        }
    }
}

INLINE void stash(int side, const VALUE *values, local SUM *stage)
{
    FOR_EACH(piece, PIECES, side) {
        const VALUE *lanes = values + piece * PIECE_LANES(side);
        local SUM *to = stage + (side == LEFT ? 0 : STEP * PITCH(LEFT)) + own_term(side) * PITCH(side);
        to += own_outer(side, piece);
        if (SWEEP(side) > OF(side, EXTENT) && own_outer(side, piece) >= OF(side, EXTENT))
            continue;
        if (PIECE_WIDTH(side) == 4)
            *(local Quad *)to = WHOLE((Quad)((SUM)lanes[0], (SUM)lanes[1], (SUM)lanes[2], (SUM)lanes[3]));
        else
            FOR_EACH(lane, PIECE_LANES, side)
                to[lane * (OF(side, ALONG_DEPTH) ? PITCH(side) : 1)] = (SUM)lanes[lane];
    }
}

INLINE void multiply(local const SUM *stage, int down, int across, Quad sums[PATCH_ROWS][PATCH_COLUMNS / 4])
{
#if PTX
#pragma unroll
#endif
    for (int term = 0; term < STEP; term++) {
        local const Quad *lefts = (local const Quad *)(stage + term * PITCH(LEFT)) + down;
        local const Quad *rights = (local const Quad *)(stage + STEP * PITCH(LEFT) + term * PITCH(RIGHT)) + across;
        UNROLLED for (int i = 0; i < PATCH_ROWS / 4; i++) {
            const Quad a = lefts[i * DOWN];
            UNROLLED for (int j = 0; j < PATCH_COLUMNS / 4; j++) {
                const Quad b = rights[j * ACROSS];
                sums[4 * i][j] = MULTIPLY_ADD((Quad)a.x, b, sums[4 * i][j]);
                sums[4 * i + 1][j] = MULTIPLY_ADD((Quad)a.y, b, sums[4 * i + 1][j]);
                sums[4 * i + 2][j] = MULTIPLY_ADD((Quad)a.z, b, sums[4 * i + 2][j]);
                sums[4 * i + 3][j] = MULTIPLY_ADD((Quad)a.w, b, sums[4 * i + 3][j]);
            }
        }
    }
}

kernel GROUP_OF(GROUP) void product_tiles(PARAMS)
{
    local Quad memory[2 * STAGE / 4];
    local SUM *stages = (local SUM *)memory;
    const Block tile = own_tile(ARGS);
    // A warp is eight work-items across and four down, which is the least local memory for it to read.
    const uint item = get_local_id(0), side_by_side = ACROSS < 8 ? ACROSS : 8;
    const int down = item / side_by_side % DOWN;
    const int across = item % side_by_side + item / (side_by_side * DOWN) * side_by_side;

    Quad sums[PATCH_ROWS][PATCH_COLUMNS / 4];
    UNROLLED for (int i = 0; i < PATCH_ROWS; i++)
        UNROLLED for (int j = 0; j < PATCH_COLUMNS / 4; j++)
            sums[i][j] = 0;

    VALUE lefts[VALUES(LEFT)], rights[VALUES(RIGHT)];
    fetch(ARGS, LEFT, tile, tile.first, lefts);
    fetch(ARGS, RIGHT, tile, tile.first, rights);
    // Fetching ends the loop's body. Anywhere else, NVIDIA's assembler would put it off until it is too late.
    int current = 0;
    for (idx next = tile.first; next - STEP < tile.end; next += STEP) {
        if (next > tile.first)
            multiply(stages + current, down, across, sums);
        current = STAGE - current;
        stash(LEFT, lefts, stages + current);
        stash(RIGHT, rights, stages + current);
        fetch(ARGS, LEFT, tile, next + STEP, lefts);
        fetch(ARGS, RIGHT, tile, next + STEP, rights);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    for (int top = 0; top < BLOCK_ROWS; top += SLAB_ROWS) {
        UNROLLED for (int i = 0; i < PATCH_ROWS; i++) {
            const uint quad_row = (i / 4 * DOWN + down) * 4 - top;
            if (quad_row < SLAB_ROWS)
                UNROLLED for (int j = 0; j < PATCH_COLUMNS / 4; j++)
                    memory[(quad_row + i % 4) * (SLAB_PITCH / 4) + j * ACROSS + across] = sums[i][j];
        }
        deliver_slab(ARGS, tile, top, stages);
    }
}
