// A stable sort of a few thousand entries in one launch: an entry's place is the number of entries that go before it.
// A group places SHARE entries, and each of its work-items compares one of them with a part of the keys.

// No key uses its top bit, and this takes an instruction less than a comparison.
#define LESS(a, b) (((a) - (b)) >> (8 * sizeof(KEY) - 1))

kernel GROUP_OF(GROUP) void sort_by_rank(PARAMS)
{
    local KEY4 keys[MAX_COUNT / 4];
    local uint places[SHARE];
    const int item = get_local_id(0), fours = (count + 3) / 4, first = get_group_id(0) * SHARE;
    const int own = min(first + item % SHARE, (int)count - 1);
    const KEY payload = payload_of(ARGS, own);

    prepare(ARGS);
    if (item < SHARE)
        places[item] = 0;
    for (int start = item; start < fours * 4; start += BATCH * GROUP) {
        KEY found[BATCH];
        UNROLLED for (int j = 0; j < BATCH; j++)
            found[j] = key_of(ARGS, min(start + j * GROUP, (int)count - 1));
        UNROLLED for (int j = 0; j < BATCH; j++)
            if (start + j * GROUP < fours * 4)
                ((local KEY *)keys)[start + j * GROUP] = start + j * GROUP < count ? found[j] : (KEY)-1 / 2;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // Equal keys go first if they come first, which takes a second comparison only among the group's own entries.
    const KEY key = ((local KEY *)keys)[own];
    uint before = 0;
    _Pragma("unroll 4") for (int at = item / SHARE; at < fours; at += GROUP / SHARE) {
        const KEY4 four = keys[at];
        const KEY bound = key + (at < first / 4);
        before += LESS(four.x, bound) + LESS(four.y, bound) + LESS(four.z, bound) + LESS(four.w, bound);
    }
    for (int other = first + item / SHARE; other < own; other += GROUP / SHARE)
        before += ((local KEY *)keys)[other] == key;
    atomic_add(places + item % SHARE, before);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (item < SHARE && first + item < count) {
        accept(ARGS, own, key);
        sorted[places[item]] = (ENTRY)(key, payload);
    }
}
