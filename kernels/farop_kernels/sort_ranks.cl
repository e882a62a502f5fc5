// A stable sort of some thousands of entries in one launch. An entry's place is the number of entries that go before
// it. A group orders its `share` of them, a power of two, and then finds between which of those each other key falls.

kernel GROUP_OF(GROUP) void sort_by_rank(PARAMS)
{
    local KEY given[MAX_SHARE], ordered[MAX_SHARE];
    local uint ranks[MAX_SHARE], gaps[MAX_SHARE], others[MAX_SHARE];
    // The work-items with one value of `own` are `parts` that share the counting for one entry.
    const int item = get_local_id(0), own = item & (share - 1), part = item / share, parts = GROUP / share;
    const int first = get_group_id(0) * share, entry = min(first + own, (int)count - 1);
    const KEY key = first + own < count ? key_of(ARGS, entry) : (KEY)-1, payload = payload_of(ARGS, entry);

    prepare(ARGS);
    if (part == 0) {
        given[own] = key;
        ranks[own] = gaps[own] = others[own] = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    uint before = 0;
    _Pragma("unroll 4") for (int at = part; at < share; at += parts)
        before += given[at] < key || (given[at] == key && at < own);
    atomic_add(ranks + own, before);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (part == 0)
        ordered[ranks[own]] = key;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int start = item; start < count; start += BATCH * GROUP) {
        // An entry from after the share goes after those with the same key.
        KEY bounds[BATCH];
        int gap[BATCH] = {0};
        UNROLLED for (int j = 0; j < BATCH; j++)
            bounds[j] = key_of(ARGS, min(start + j * GROUP, (int)count - 1)) + (start + j * GROUP >= first);
        for (int reach = share / 2; reach; reach /= 2)
            UNROLLED for (int j = 0; j < BATCH; j++) gap[j] += ordered[gap[j] + reach - 1] < bounds[j] ? reach : 0;
        UNROLLED for (int j = 0; j < BATCH; j++) {
            const int at = start + j * GROUP;
            if (at < count && (uint)(at - first) >= share && bounds[j] <= ordered[share - 1])
                atomic_inc(gaps + gap[j]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const int rank = ranks[own];
    before = 0;
    _Pragma("unroll 4") for (int at = part; at < share; at += parts)
        before += at <= rank ? gaps[at] : 0;
    atomic_add(others + own, before);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (part == 0 && first + own < count) {
        accept(ARGS, entry, key);
        sorted[rank + others[own]] = (ENTRY)(key, payload);
    }
}
