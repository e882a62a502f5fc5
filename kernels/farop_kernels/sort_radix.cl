// A stable radix sort of entries by key, lowest digit first. Each group has a stretch of the entries. A pass counts
// each stretch's digits, adds up the counts of neighbouring stretches if there are many, and moves the entries.
// The first count also makes the entries, and notes whether they are in order already; then the rest does nothing.

#define BINS (1 << DIGIT_BITS)
#define DIGIT(key) ((uint)((key) >> digit_shift) & (uint)digit_mask)

#if STEP_IS_enter || STEP_IS_count
kernel GROUP_OF(GROUP) void sort_count(PARAMS)
{
    local uint histogram[BINS], descends;
    const int item = get_local_id(0);
    const idx group = get_group_id(0);
#if STEP_IS_enter
    const idx end = min((group + 1) * stretch, count);
    prepare(ARGS);
#else
    const idx end = *unsorted ? min((group + 1) * stretch, count) : 0;
#endif
    for (int bin = item; bin < BINS; bin += GROUP)
        histogram[bin] = 0;
    if (item == 0)
        descends = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    bool descent = false;
    for (idx start = group * stretch + item; start < end; start += BATCH * GROUP) {
        ENTRY found[BATCH];
        UNROLLED for (int j = 0; j < BATCH; j++) {
            const idx at = min(start + j * GROUP, count - 1);
#if STEP_IS_enter
            found[j] = (ENTRY)(key_of(ARGS, at), payload_of(ARGS, at));
            descent |= found[j].x < key_of(ARGS, max(at - 1, (idx)0));
#else
            found[j].x = entries[at].x;
#endif
        }
        UNROLLED for (int j = 0; j < BATCH; j++) {
            if (start + j * GROUP < end) {
                atomic_inc(histogram + DIGIT(found[j].x));
#if STEP_IS_enter
                accept(ARGS, start + j * GROUP, found[j].x);
                entries[start + j * GROUP] = found[j];
#endif
            }
        }
    }
    if (descent)
        atomic_or(&descends, 1);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int bin = item; bin < BINS; bin += GROUP)
        counts[group * BINS + bin] = histogram[bin];
#if STEP_IS_enter
    if (item == 0)
        descents[group] = descends;
#endif
}

#elif STEP_IS_add
kernel GROUP_OF(GROUP) void sort_add_counts(PARAMS)
{
    const idx cell = get_global_id(0), first = cell / BINS * bundle;
    KEY total = 0;
    _Pragma("unroll 16") for (idx group = first; group < min(first + bundle, groups); group++)
        total += counts[group * BINS + cell % BINS];
    bundled[cell] = total;
}

#else
#define WARPS (GROUP / 32)
#define TILE (GROUP * ITEMS)
#define OWN_BINS (BINS / GROUP)
#define ROWS (OWN_BINS > 4 ? 8 : 16)
#define EACH_OWN_BIN UNROLLED for (int own = 0; own < OWN_BINS; own++)

typedef struct {
    KEY of[OWN_BINS];
} __attribute__((aligned(OWN_BINS * sizeof(KEY)))) OwnCounts;

// `peers` gives a bit for each of a warp's 32 work-items that has the same digit. A ballot for each bit is
// quicker than match.any, whose time grows with the number of different digits.
#if PTX >= 70
#define EACH_ITEM UNROLLED for (int i = 0; i < ITEMS; i++)
INLINE void warp_barrier() { asm volatile("bar.warp.sync -1;" ::: "memory"); }
INLINE uint peers(const uint digit, local KEY *exchange)
{
    uint same = ~0u;
    UNROLLED for (int bit = 0; bit < DIGIT_BITS; bit++) {
        uint agree;
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; @!p not.b32 %0, %0; }"
                     : "=r"(agree) : "r"(digit & 1 << bit));
        same &= agree;
    }
    return same;
}
#else
#define EACH_ITEM _Pragma("unroll 1") for (int i = 0; i < ITEMS; i++)
INLINE void warp_barrier() { barrier(CLK_LOCAL_MEM_FENCE); }
INLINE uint peers(const uint digit, local KEY *exchange)
{
    exchange[get_local_id(0)] = digit;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint same = 0;
    for (int lane = 0; lane < 32; lane++)
        same |= (uint)(exchange[get_local_id(0) / 32 * 32 + lane] == digit) << lane;
    return same;
}
#endif

// Turns the sizes of a work-item's neighbouring bins into where they start, counting over the whole group.
INLINE void sizes_to_starts(KEY *sizes, local KEY *exchange)
{
    const int item = get_local_id(0);
    KEY total = 0, start = 0;
    EACH_OWN_BIN total += sizes[own];
    exchange[item] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (int other = 0; other < 15; other++)
        start += other < item % 16 ? exchange[item / 16 * 16 + other] : 0;
    if (item % 16 == 15)
        exchange[GROUP + item / 16] = start + total;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (int other = 0; other < GROUP / 16 - 1; other++)
        start += other < item / 16 ? exchange[GROUP + other] : 0;
    EACH_OWN_BIN {
        const KEY size = sizes[own];
        sizes[own] = start;
        start += size;
    }
}

// Adds a work-item's bins of the table's rows to `all`, if wanted, and those of the rows before `split` to `earlier`.
INLINE void add_rows(global const KEY *table, const idx first, const idx end, const idx split, KEY *earlier, KEY *all,
                     const bool wanted)
{
    for (idx start = first; start < end; start += ROWS) {
        OwnCounts rows[ROWS];
        UNROLLED for (int j = 0; j < ROWS; j++)
            rows[j] = ((global const OwnCounts *)table)[min(start + j, end - 1) * GROUP + get_local_id(0)];
        UNROLLED for (int j = 0; j < ROWS; j++) {
            EACH_OWN_BIN {
                earlier[own] += start + j < split ? rows[j].of[own] : 0;
                all[own] += wanted && start + j < end ? rows[j].of[own] : 0;
            }
        }
    }
}

// A warp holds neighbouring entries. Past the end come keys of all ones, which sort to the end of the tile.
INLINE void load_tile(PARAMS, const idx start, const idx end, ENTRY *held)
{
    const idx first = start + get_local_id(0) / 32 * (32 * ITEMS) + get_local_id(0) % 32;
    UNROLLED for (int i = 0; i < ITEMS; i++)
        held[i] = first + 32 * i < end ? entries[first + 32 * i] : (ENTRY)((KEY)-1);
}

// Sorts a tile at a time in local memory, so that the entries with one digit are written together.
kernel GROUP_OF(GROUP) void sort_move(PARAMS)
{
    local union {
        ushort seen[WARPS][BINS];
        uint words[WARPS * BINS / 2];
        ENTRY entries[TILE];
    } tile;
    local KEY displacements[BINS], exchange[GROUP + GROUP / 16];
    local uint descends;
    const int item = get_local_id(0), warp = item / 32;
    const uint lower_lanes = (1u << item % 32) - 1;
    const idx group = get_group_id(0), end = min((group + 1) * stretch, count);

    ENTRY held[ITEMS];
    load_tile(ARGS, group * stretch, end, held);
    uint descent = 0;
    for (idx other = item; other < groups; other += GROUP)
        descent |= descents[other];
    if (item == 0)
        descends = 0;

    // Where the group's next entry with each digit goes: after all lower digits, and after earlier groups' entries.
    const idx own_bundle = group / bundle;
    KEY next[OWN_BINS] = {0}, totals[OWN_BINS] = {0};
    add_rows(counts, own_bundle * bundle, group, group, next, totals, false);
    add_rows(bundled, 0, bundles, own_bundle, next, totals, true);
    sizes_to_starts(totals, exchange);
    EACH_OWN_BIN next[own] += totals[own];
    if (descent)
        atomic_or(&descends, 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_global_id(0) == 0)
        *unsorted = descends;

    for (idx start = descends ? group * stretch : end; start < end; start += TILE) {
        for (int word = item; word < WARPS * BINS / 2; word += GROUP)
            tile.words[word] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);

        uint places[ITEMS];
        EACH_ITEM {
            const uint digit = DIGIT(held[i].x), same = peers(digit, exchange), seen = tile.seen[warp][digit];
            places[i] = seen + popcount(same & lower_lanes);
            warp_barrier();
            if (!(same & lower_lanes))
                tile.seen[warp][digit] = seen + popcount(same);
            warp_barrier();
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        KEY starts[OWN_BINS] = {0};
        UNROLLED for (int other = 0; other < WARPS; other++)
            EACH_OWN_BIN starts[own] += tile.seen[other][item * OWN_BINS + own];
        sizes_to_starts(starts, exchange);
        EACH_OWN_BIN {
            const int bin = item * OWN_BINS + own;
            uint place = starts[own];
            UNROLLED for (int other = 0; other < WARPS; other++) {
                const uint seen = tile.seen[other][bin];
                tile.seen[other][bin] = place;
                place += seen;
            }
            displacements[bin] = next[own] - starts[own];
            next[own] += place - starts[own];
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLLED for (int i = 0; i < ITEMS; i++)
            places[i] += tile.seen[warp][DIGIT(held[i].x)];
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLLED for (int i = 0; i < ITEMS; i++)
            tile.entries[places[i]] = held[i];
        load_tile(ARGS, start + TILE, end, held);
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLLED for (int i = 0; i < ITEMS; i++) {
            const int place = i * GROUP + item;
            const ENTRY entry = tile.entries[place];
            if (start + place < end)
                moved[(KEY)(displacements[DIGIT(entry.x)] + place)] = entry;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
#endif
