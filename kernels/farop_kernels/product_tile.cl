// What the GPU's tiled products share: which tile a group takes, and how its sums leave.

typedef JOINED(SUM, 4) Quad;

#define LEFT_EXTENT BLOCK_ROWS
#define RIGHT_EXTENT BLOCK_COLUMNS
#define SLAB_PITCH (BLOCK_COLUMNS + 8)
#define BAND 8

// Groups go down a band of tiles before they go across, so that those which run together share both factors.
INLINE Block own_tile(PARAMS)
{
    Block tile = block_at(ARGS, get_group_id(0), 1, 1);
    const idx top = tile.row / BAND * BAND;
    const uint height = min(blocks_down - top, (idx)BAND), number = (tile.row - top) * blocks_across + tile.column;
    const idx across = number / height;
    tile.row = (top + number - across * height) * BLOCK_ROWS;
    tile.column = across * BLOCK_COLUMNS;
    return tile;
}

// Sums pass through local memory, SLAB_ROWS rows at a time. Stores are then whole lines however the sums were held,
// and the code of fused nodes appears once.
INLINE void deliver_slab(PARAMS, Block tile, int top, local const SUM *slab)
{
    const int pieces = BLOCK_COLUMNS / STORE_LANES, side_by_side = pieces < GROUP ? pieces : GROUP;
    const uint item = get_local_id(0);
    const int height = min(rows - tile.row - top, (idx)SLAB_ROWS);
    const int width = min((columns - tile.column) / STORE_LANES, (idx)pieces);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int piece = item % side_by_side; piece < width; piece += side_by_side) {
#if PTX
#pragma unroll 2
#endif
        for (int row = item / side_by_side; row < height; row += GROUP / side_by_side) {
            local const SUM *from = slab + row * SLAB_PITCH + piece * STORE_LANES;
            SUM sums[STORE_LANES];
#if STORE_LANES == 1
            sums[0] = *from;
#else
            UNROLLED for (int quad = 0; quad < STORE_LANES / 4; quad++) {
                const Quad four = ((local const Quad *)from)[quad];
                SUM *to = sums + 4 * quad;
                to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
            }
#endif
            deliver(ARGS, tile.part, tile.batch, tile.row + top + row, tile.column / STORE_LANES + piece, sums);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}
