// A map whose input runs along rows and whose output runs along columns. A tile is computed in the input's order and
// stored in the output's, so that both sides move whole cache lines.

#define STEPS(lanes) ((TALL * WIDE / (lanes) + GROUP - 1) / GROUP)

kernel GROUP_OF(GROUP) void transpose(PARAMS)
{
    // Cells are at least a bank wide, and the odd pitch spreads a row of the tile over the banks.
    local CELL tile[WIDE][TALL + 1];
    const idx band = DIVIDE(get_group_id(0), tiles_across), plane = DIVIDE(band, tiles_down);
    const idx top = (band - plane * tiles_down) * TALL, left = (get_group_id(0) - band * tiles_across) * WIDE;

    // Positions past the edge are clamped rather than skipped, so that no branch comes between the loads.
    ELEMENT values[STEPS(LOAD_LANES)][LOAD_LANES];
    UNROLLED for (int step = 0; step < STEPS(LOAD_LANES); step++) {
        const uint at = step * GROUP + get_local_id(0);
        const idx row = top / LOAD_LANES + at % (TALL / LOAD_LANES), column = left + at / (TALL / LOAD_LANES);
        compute(ARGS, plane, min(row, rows / LOAD_LANES - 1), min(column, columns - 1), values[step]);
    }
    UNROLLED for (int step = 0; step < STEPS(LOAD_LANES); step++) {
        const uint at = (step * GROUP + get_local_id(0)) * LOAD_LANES;
        UNROLLED for (int lane = 0; lane < LOAD_LANES; lane++)
            if (at < TALL * WIDE)
                tile[at / TALL][at % TALL + lane] = values[step][lane];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    UNROLLED for (int step = 0; step < STEPS(STORE_LANES); step++) {
        const uint at = (step * GROUP + get_local_id(0)) * STORE_LANES;
        const idx row = at / WIDE, column = at % WIDE;
        if (row < TALL && top + row < rows && left + column < columns) {
            ELEMENT lanes[STORE_LANES];
            UNROLLED for (int lane = 0; lane < STORE_LANES; lane++)
                lanes[lane] = tile[column + lane][row];
            deliver(ARGS, plane, top + row, (uidx)(left + column) / STORE_LANES, lanes);
        }
    }
}
