// Folds short rows that are not whole vectors. A group copies a stretch of rows to local memory as aligned vectors,
// whatever the row length, and small teams fold them from there. A normaliser's results leave the same way.

typedef union { T lanes[LANES]; uint words[4]; uint4 whole; } Vector;

INLINE uint4 packed(const T *lanes)
{
    Vector vector;
    if (sizeof(T) >= 4) {
        UNROLLED for (int lane = 0; lane < LANES; lane++) vector.lanes[lane] = lanes[lane];
        return vector.whole;
    }
    // Spelled as shifts, the compiler sees that this undoes the slot's unpacking.
    uint words[4] = {0, 0, 0, 0};
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        words[lane * 4 / LANES] |= ((uint)lanes[lane] & (sizeof(T) == 1 ? 0xFF : 0xFFFF)) << lane * 128 / LANES % 32;
    return (uint4)(words[0], words[1], words[2], words[3]);
}

kernel GROUP_OF(GROUP) void fold_tiles(PARAMS)
{
    local uint4 vectors_of_tile[LOADS * GROUP];
    local State cells[TEAM_CELLS];
    local T *tile = (local T *)vectors_of_tile;
    const int item = get_local_id(0), member = item % TEAM, span = length;
    const idx first_row = get_group_id(0) * tile_rows, start = first_row * length, origin = (uidx)start / LANES;
    const int rows = min(tile_rows, outputs - first_row), vectors = (uint)(rows * span) / LANES;
    // Only the last tile can end in part of a vector.
    const int leftover = vectors * LANES + item;

    if (vectors) {
        T values[LOADS][LANES];
        UNROLLED for (int i = 0; i < LOADS; i++) load(ARGS, origin + min(item + i * GROUP, vectors - 1), values[i]);
        UNROLLED for (int i = 0; i < LOADS; i++) vectors_of_tile[item + i * GROUP] = WHOLE(packed(values[i]));
    }
    if (rows * span % LANES) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (leftover < rows * span) {
            T value;
            load_one(ARGS, start + leftover, &value);
            tile[leftover] = value;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // Larger teams have one row each, so that all of the group meets in merge_team.
    int row = item / TEAM;
    do {
        local T *own = tile + row * span;
        const int end = row < rows ? span : 0;
        State state = empty();
        T values[BATCH];
        int first = member;
        for (; !ONE_BATCH && first + (BATCH - 1) * TEAM < end; first += BATCH * TEAM) {
            EACH_RUN values[run] = own[first + run * TEAM];
            state = merge(state, summarise(values, first, TEAM, BATCH * TEAM));
        }
        if (first < end) {
            EACH_RUN values[run] = own[first + (REACHES(TEAM, end - first) ? run * TEAM : 0)];
            const State batch = summarise(values, first, TEAM, end - first);
            state = ONE_BATCH ? batch : merge(state, batch);
        }
#if TEAM > 1
        state = merge_team(state, cells, TEAM, NORMALISES);
#endif
#if NORMALISES
        Norm norm;
        conclude(ARGS, state, &norm);
        if (!ONE_BATCH)
            for (int i = member; i < end; i += TEAM) own[i] = normalised(&norm, own[i]);
        else if (first < end)
            EACH_RUN if (REACHES(TEAM, end - first)) own[first + run * TEAM] = normalised(&norm, values[run]);
#else
        const Result answer = result(state);
        if (row < rows && member == 0)
            store(ARGS, first_row + row, &answer);
#endif
    } while (TEAM == 1 && (row += GROUP) < rows);

#if NORMALISES
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (int i = 0; i < LOADS; i++) if (item + i * GROUP < vectors) {
        Vector vector;
        vector.whole = vectors_of_tile[item + i * GROUP];
        store(ARGS, origin + item + i * GROUP, vector.lanes);
    }
    if (leftover < rows * span) {
        const T value = tile[leftover];
        store_one(ARGS, start + leftover, &value);
    }
#endif
}
