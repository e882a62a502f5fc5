// Applies updates that have been sorted by slot. A run of entries with one slot is a segment.
//
// The entries are cut into equal chunks, one for each team, whatever the segments are, so no indices can leave one
// team with more work than another. A team stores the segments that lie within its chunk. Those that cross chunks are
// joined by a scan within the group, and those that cross a group's piece by the second launch, `scatter_finish`.
// Where the cuts fall depends on the indices and shapes alone, and so do the bits.

INLINE KEY key_at(PARAMS, const idx at) { return (uidx)at < (uidx)count ? ENTRIES[at].x : NO_KEY; }

// Once the sort has met a bad index no update is applied, which makes an update in place all or nothing.
INLINE bool refused(PARAMS)
{
#if CHECKED
    record_pointer record;
    check_record(ARGS, &record);
    return *record;
#else
    return false;
#endif
}

// Gives each team the combination of its `sum` and those of the teams before it that have the same key, and leaves
// that in `sums` too.
INLINE void scan_teams(const int function, local VALUE (*sums)[GROUP], local KEY *keys, const KEY key, VALUE *sum,
                       const int width, const int teams)
{
    const int item = get_local_id(0);
    keys[item] = key;
    EACH_LANE sums[lane][item] = sum[lane];
    // In place, the row that one team has read is written by another.
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    for (int reach = width; reach < teams * width; reach *= 2) {
        if (item >= reach && keys[item - reach] == key)
            EACH_LANE sum[lane] = combine(function, sums[lane][item - reach], sum[lane]);
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_LANE sums[lane][item] = sum[lane];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

// Each piece leaves the sum of its last segment, and that of a segment which comes from before it and ends in it.
typedef struct {
    VALUE of[LANES];
} __attribute__((aligned(LANES * sizeof(VALUE)))) Sum;
#define TAIL(piece) ((global Sum *)partials)[(piece) * vectors + place.vector]
#define HEAD(piece) (&TAIL(piece))[heads_from]

#if !FINISH
INLINE void mark(PARAMS, const idx slot, const idx vector)
{
#if MARKS
    if (vector == 0)
        ((global uchar *)marks)[slot] = 1;
#endif
}

kernel GROUP_OF(GROUP) void scatter_segments(PARAMS)
{
    const Place place = place_in(get_group_id(0), width, teams, blocks, vectors);
    const idx start = (place.band * teams + place.team) * chunk, end = min(start + chunk, count);
    const bool active = place.active && !refused(ARGS);
    const KEY inherited = key_at(ARGS, start - 1);

    KEY key = inherited;
    Sum sum = {{0}}, head = {{0}};
    bool has_head = false;
    for (idx at = start; active && at < end; at += BATCH) {
        KEY keys[BATCH + 1], payloads[BATCH];
        EACH_ROW {
            const ENTRY entry = ENTRIES[min(at + j, count - 1)];
            keys[j] = at + j < count ? entry.x : NO_KEY;
            payloads[j] = entry.y;
        }
        keys[BATCH] = key_at(ARGS, at + BATCH);

        idx opened[BATCH];
        STORED old[BATCH][LANES], given[BATCH][LANES];
        EACH_ROW opened[j] = keys[j] != (j ? keys[j - 1] : key) && keys[j] < (KEY)slots ? (idx)keys[j] : slots;
        key = keys[BATCH - 1];
        if (FUNCTION != UPDATE)
            load_rows(ARGS, BATCH_OF(opened), place.vector, old[0]);
#if CARRIED
        EACH_ROW given[j][0] = ((Payload){.word = payloads[j]}).element;
#else
        load_updates(ARGS, BATCH_OF(payloads), place.vector, given[0]);
#endif

        EACH_ROW {
            const bool closes = keys[j] != keys[j + 1] && keys[j] < (KEY)slots;
            if (FUNCTION == UPDATE) {
                if (closes)
                    store_result(ARGS, keys[j], place.vector, given[j]);
            } else {
                EACH_LANE {
                    const VALUE before = opened[j] < slots ? TO_VALUE(old[j][lane]) : sum.of[lane];
                    const VALUE next = term(FUNCTION, given[j][lane]);
                    sum.of[lane] = at + j == start && keys[j] == inherited ? next : combine(FUNCTION, before, next);
                }
                if (closes && keys[j] == inherited) {
                    has_head = true;
                    head = sum;
                } else if (closes) {
                    store_values(ARGS, keys[j], place.vector, sum.of);
                }
            }
            if (closes)
                mark(ARGS, keys[j], place.vector);
        }
    }

#if SUMS
    local VALUE sums[LANES][GROUP];
    local KEY last_keys[GROUP];
    scan_teams(FUNCTION, sums, last_keys, key, sum.of, width, teams);
    if (active && place.team == teams - 1)
        TAIL(place.band) = sum;
    if (has_head) {
        if (place.team > 0)
            EACH_LANE head.of[lane] = combine(FUNCTION, sums[lane][get_local_id(0) - width], head.of[lane]);
        if (inherited == key_at(ARGS, place.band * teams * chunk - 1))
            HEAD(place.band) = head;
        else
            store_values(ARGS, inherited, place.vector, head.of);
    }
#endif
}
#else

#if SUMS
// A team takes a piece, and stores the segment that comes from before it and ends in it.
INLINE void join_pieces(PARAMS, local VALUE (*sums)[GROUP], local KEY *keys)
{
    const Place place = place_in(get_group_id(0), join_width, join_teams, join_blocks, vectors);
    const idx first = place.band * join_teams, piece = first + place.team;
    const bool active = place.active && !refused(ARGS);
    const KEY entering = key_at(ARGS, first * span - 1), key = key_at(ARGS, piece * span - 1);
    const bool ends_here = key == key_at(ARGS, piece * span) && key != key_at(ARGS, (piece + 1) * span);
    const bool began_long_before = entering < (KEY)slots && entering == key_at(ARGS, (first - 1) * span - 1);
    const bool looks_back = began_long_before && entering != key_at(ARGS, (first + join_teams) * span);

    Sum tail = {{0}}, head = {{0}};
    if (active && key < (KEY)slots)
        tail = TAIL(piece - 1);
    if (active && key < (KEY)slots && ends_here)
        head = HEAD(piece);

    // If the segment that enters the first of these pieces ends among them, all the teams share its earlier tails.
    Sum sum = {{0}};
    KEY found = NO_KEY;
    bool goes_on = active && looks_back;
    for (idx at = piece - join_teams; goes_on && at >= 0; at -= BATCH * join_teams) {
        Sum earlier[BATCH];
        KEY last_keys[BATCH];
        EACH_ROW {
            const idx other = max(at - j * join_teams, (idx)0);
            last_keys[j] = ENTRIES[(other + 1) * span - 1].x;
            earlier[j] = TAIL(other);
        }
        EACH_ROW {
            goes_on = at >= j * join_teams && last_keys[j] == entering;
            EACH_LANE {
                const VALUE more = combine(FUNCTION, earlier[j].of[lane], sum.of[lane]);
                sum.of[lane] = !goes_on ? sum.of[lane] : found == NO_KEY ? earlier[j].of[lane] : more;
            }
            found = goes_on ? entering : found;
        }
    }
    scan_teams(FUNCTION, sums, keys, found, sum.of, join_width, looks_back ? join_teams : 1);
    if (looks_back && place.team == 0)
        EACH_LANE tail.of[lane] = sums[lane][get_local_id(0) + (join_teams - 1) * join_width];
    barrier(CLK_LOCAL_MEM_FENCE);

    scan_teams(FUNCTION, sums, keys, key, tail.of, join_width, join_teams);
    if (active && key < (KEY)slots && ends_here) {
        EACH_LANE head.of[lane] = combine(FUNCTION, tail.of[lane], head.of[lane]);
        store_values(ARGS, key, place.vector, head.of);
    }
#if !PTX
    barrier(CLK_LOCAL_MEM_FENCE); // Or PoCL 3.0 sends every work-item the first one's way at the branch above.
#endif
}
#endif

#if MARKS
INLINE void copy_unmarked(PARAMS, const idx group)
{
    const Place place = place_in(group, width, teams, blocks, vectors);
    if (!place.active)
        return;
    idx rows[BATCH];
    EACH_ROW {
        const idx slot = min((place.band * BATCH + j) * teams + place.team, slots);
        rows[j] = ((global const uchar *)marks)[slot] ? slots : slot;
    }
    STORED old[BATCH][LANES];
    load_rows(ARGS, BATCH_OF(rows), place.vector, old[0]);
    EACH_ROW if (rows[j] < slots) store_result(ARGS, rows[j], place.vector, old[j]);
}
#endif

// Two jobs in one launch, so that copying hides the wait for a long join.
kernel GROUP_OF(GROUP) void scatter_finish(PARAMS)
{
#if SUMS
    local VALUE sums[LANES][GROUP];
    local KEY keys[GROUP];
    if (get_group_id(0) < join_groups)
        join_pieces(ARGS, sums, keys);
#endif
#if MARKS
    if (get_group_id(0) >= join_groups)
        copy_unmarked(ARGS, get_group_id(0) - join_groups);
#endif
}
#endif
