// A small scatter in one launch. Every group reads all the indices, and each row of the result searches them for its
// own updates: `slices` teams take a stretch of them each, and their results are combined in order. Rows are either
// all the slots (BY_SLOT), or the slots of the updates, each taken by the first update that names it.

// Keys are compared in runs of 32. A run takes 36 words, so that teams on different runs use different banks.
#define KEY_AT(update) ((local KEY *)keys[(update) / 32])[(update) % 32]

// A bit for each key of the run that equals `key`.
INLINE uint matches(local const KEY4 *run, const KEY key)
{
    uint found = 0;
    UNROLLED for (int i = 0; i < 8; i++) {
        const KEY4 four = run[i];
        found |= (four.x == key ? 1u << 4 * i : 0) | (four.y == key ? 2u << 4 * i : 0) |
                 (four.z == key ? 4u << 4 * i : 0) | (four.w == key ? 8u << 4 * i : 0);
    }
    return found;
}

INLINE int lowest_bit(const uint bits) { return 31 - clz(bits & -bits); }

kernel GROUP_OF(GROUP) void scatter_direct(PARAMS)
{
    local KEY4 keys[MAX_COUNT / 32][9];
    local VALUE sums[LANES][GROUP];
    local int latest[GROUP];
    local uint repeated[GROUP], refused;
    const int item = get_local_id(0), runs = (count + 31) / 32;
    const Place place = place_in(get_group_id(0), width, rows_per_group * slices, blocks, vectors);
    const int member = (uint)place.team / (uint)slices, slice = place.team - member * slices;
    const int first_run = slice * runs_per_slice, end_run = min(first_run + (int)runs_per_slice, runs);
    const idx row = place.band * rows_per_group + member;

    repeated[item] = 0;
    if (item == 0)
        refused = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int start = item; start < runs * 32; start += BATCH * GROUP) {
        idx found[BATCH];
        EACH_ROW found[j] = slot_of(ARGS, min((idx)(start + j * GROUP), count - 1));
        EACH_ROW {
            const int update = start + j * GROUP;
            if (update < runs * 32)
                KEY_AT(update) = update < count ? found[j] : slots;
        }
    }
    for (int update = item; CHECKED && update < count; update += GROUP) {
        if (KEY_AT(update) == slots) {
            report_miss(ARGS, update);
            atomic_or(&refused, 1);
        }
    }
    // Updates that are dropped or overwritten must still pass the index checks of what is fused into their loads.
    for (idx at = get_global_id(0); at < count * vectors; at += get_global_size(0)) {
        STORED unused[LANES];
        load_update(ARGS, at / vectors, at % vectors, unused);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

#if BY_SLOT
    const idx slot = row;
    const bool active = place.active && slot < slots;
#else
    const idx slot = place.active && row < count && !refused ? (idx)KEY_AT(row) : slots;
    for (int run = first_run; slot < slots && run < end_run && run * 32 < row; run++) {
        const uint found = matches(keys[run], slot);
        if (found && run * 32 + lowest_bit(found) < row)
            atomic_or(repeated + member, 1);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const bool active = slot < slots && !repeated[member];
#endif

    STORED result[LANES];
    const idx wanted = active && slice == 0 ? slot : slots;
    load_data(ARGS, wanted, min(place.vector, max(vectors - 1, (idx)0)), result);

    VALUE sum[LANES] = {0};
    int last = -1;
    for (int run = first_run; active && run < end_run; run++) {
        uint found = matches(keys[run], slot);
        if (FUNCTION == UPDATE)
            last = found ? run * 32 + 31 - clz(found) : last;
        while (FUNCTION != UPDATE && found) {
            // A batch that is not full repeats its last update, so that no branch comes between the loads.
            const int size = popcount(found);
            idx updates[BATCH];
            EACH_ROW {
                updates[j] = j == 0 || found ? run * 32 + lowest_bit(found) : updates[j - 1];
                found &= found - 1;
            }
            STORED given[BATCH][LANES];
            load_updates(ARGS, BATCH_OF(updates), place.vector, given[0]);
            EACH_ROW EACH_LANE {
                const VALUE next = term(FUNCTION, given[j][lane]);
                sum[lane] = j == 0 && last < 0 ? next : j < size ? combine(FUNCTION, sum[lane], next) : sum[lane];
            }
            last = updates[BATCH - 1];
        }
    }
    latest[item] = last;
    EACH_LANE sums[lane][item] = sum[lane];
    barrier(CLK_LOCAL_MEM_FENCE);

    if (wanted < slots) {
        EACH_LANE sum[lane] = TO_VALUE(result[lane]);
        for (int other = item; other < item + slices * width; other += width) {
            last = max(last, latest[other]);
            EACH_LANE sum[lane] = latest[other] < 0 ? sum[lane] : combine(FUNCTION, sum[lane], sums[lane][other]);
        }
        if (last >= 0 && FUNCTION == UPDATE)
            load_update(ARGS, last, place.vector, result);
        else if (last >= 0)
            EACH_LANE result[lane] = TO_STORED(sum[lane]);
        store_result(ARGS, slot, place.vector, result);
    }
}
