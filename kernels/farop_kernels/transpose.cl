// A map whose input runs down and whose output runs across. A tile is computed in the input's order and stored in
// the output's, so that both sides move whole cache lines. The slots keep every position inside the tensor.

#define SHARE (TALL * WIDE / GROUP)

// Where in the tile a work-item's value is, counting along the axis on which its lanes lie.
#define PLACE(value, lanes) (((value) / (lanes) * GROUP + item) * (lanes) + (value) % (lanes))

kernel GROUP_OF(GROUP) void transpose(PARAMS)
{
    // Cells are at least a bank wide, and the odd pitch spreads a row of the tile over the banks.
    local CELL tile[WIDE][TALL + 1];
    const uint item = get_local_id(0) % GROUP;
    ELEMENT values[SHARE];
    compute(ARGS, get_group_id(0), item, values);
    UNROLLED for (uint i = 0; i < SHARE; i++)
        tile[PLACE(i, LOAD_LANES) / TALL][PLACE(i, LOAD_LANES) % TALL] = values[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (uint i = 0; i < SHARE; i++)
        values[i] = tile[PLACE(i, STORE_LANES) % WIDE][PLACE(i, STORE_LANES) / WIDE];
    deliver(ARGS, get_group_id(0), item, values);
}
