// Scatter on a CPU. A work-item owns a stretch of the slots, goes through all the indices, and applies its own updates
// in their order. `table` is the output, or a copy for the epilogue to read.

#define BATCH 256
#define RUN_COLUMNS 256

// An update that is skipped must still pass the index checks of what is fused into its loads.
INLINE void miss(PARAMS, const idx update)
{
    report_miss(ARGS, update);
    for (idx column = 0; column < ROW; column++) {
        STORED unused;
        load_update(ARGS, update, column, &unused);
    }
}

#if CHAINED
// 16-bit floats are rounded once, so a slot's updates are brought together: in lists, by slot modulo `buckets`.
// A list holds at most stretch / buckets different slots, so no indices cost more than a pass over the table would.
INLINE void apply_updates(PARAMS, const idx first, const idx end)
{
    global idx *heads = all_heads + get_global_id(0) * buckets;
    global VALUE *sums = all_sums + get_global_id(0) * ROW;
    for (idx bucket = 0; bucket < buckets; bucket++)
        heads[bucket] = -1;
    for (idx update = count - 1; update >= 0; update--) {
        const idx slot = slot_of(ARGS, update);
        if (slot >= first && slot < end) {
            global idx *head = heads + (slot - first < buckets ? slot - first : (slot - first) % buckets);
            links[update] = *head;
            *head = update;
        } else if (slot == slots && first == 0) {
            miss(ARGS, update);
        }
    }
    for (idx bucket = 0; bucket < buckets; bucket++) {
        while (heads[bucket] >= 0) {
            const idx slot = slot_of(ARGS, heads[bucket]);
            for (idx column = 0; column < ROW; column++)
                sums[column] = TO_VALUE(table[slot * ROW + column]);
            for (global idx *link = heads + bucket; *link >= 0;) {
                const idx update = *link;
                if (slot_of(ARGS, update) != slot) {
                    link = links + update;
                    continue;
                }
                *link = links[update];
                for (idx column = 0; column < ROW; column++) {
                    STORED given;
                    load_update(ARGS, update, column, &given);
                    sums[column] = combine(FUNCTION, sums[column], term(FUNCTION, given));
                }
            }
            for (idx column = 0; column < ROW; column++)
                table[slot * ROW + column] = TO_STORED(sums[column]);
        }
    }
}
#else
#if ALONE
// With rows this short, a work-item could pick out its updates no faster than it can apply them all.
INLINE void apply_batch(PARAMS, const idx start, const idx size, const idx first, const idx end)
{
    // Giving each NaN the usual bits at once would lengthen the chain of additions to a hot slot. Any NaN shows here.
    VALUE witness = 0;
    _Pragma("unroll 4") for (idx update = start; update < start + size; update++) {
        idx slot;
        if (__builtin_expect(!locate(ARGS, update, false, &slot), 0) && (slot = slot_of(ARGS, update)) == slots) {
            miss(ARGS, update);
            continue;
        }
        for (idx column = 0; column < ROW; column++) {
            global STORED *cell = table + slot * ROW + column;
            STORED given;
            load_update(ARGS, update, column, &given);
            const VALUE result = combine(FUNCTION, TO_VALUE(*cell), term(FUNCTION, given));
            *cell = FUNCTION == UPDATE ? given : sizeof(STORED) == sizeof(VALUE) ? (STORED)result : TO_STORED(result);
            witness = TYPED(add, VALUE)(witness, result);
        }
    }
    for (idx update = start; FUNCTION != UPDATE && witness != witness && update < start + size; update++) {
        const idx slot = slot_of(ARGS, update);
        for (idx at = slot * ROW; slot < slots && at < (slot + 1) * ROW; at++)
            table[at] = TO_STORED(TO_VALUE(table[at]));
    }
}
#else
INLINE void apply_batch(PARAMS, const idx start, const idx size, const idx first, const idx end)
{
    idx targets[BATCH];
    int picked[BATCH], found = 0;
    for (int i = 0; i < size; i++) {
        targets[i] = slot_of(ARGS, start + i);
        if (targets[i] == slots && first == 0)
            miss(ARGS, start + i);
        // Whose an update is cannot be predicted, so there is no branch on it.
        picked[found] = i;
        found += (uidx)(targets[i] - first) < (uidx)(end - first);
    }
    for (int i = 0; i < found; i++) {
        global STORED *cells = table + targets[picked[i]] * ROW;
        for (idx column = 0; column < ROW; column++) {
            STORED given;
            load_update(ARGS, start + picked[i], column, &given);
            if (FUNCTION != UPDATE)
                given = TO_STORED(combine(FUNCTION, TO_VALUE(cells[column]), term(FUNCTION, given)));
            cells[column] = given;
        }
    }
}
#endif

// A batch that is all for one slot is combined first, which is quicker and keeps a long sum accurate.
INLINE void apply_run(PARAMS, const idx start, const idx slot)
{
    for (idx left = 0; left < ROW; left += RUN_COLUMNS) {
        const idx columns = min((idx)ROW - left, (idx)RUN_COLUMNS);
        VALUE sums[RUN_COLUMNS];
        STORED given;
        for (idx column = 0; column < columns; column++) {
            load_update(ARGS, start, left + column, &given);
            sums[column] = term(FUNCTION, given);
        }
        for (idx update = start + 1; update < start + BATCH; update++) {
            for (idx column = 0; column < columns; column++) {
                load_update(ARGS, update, left + column, &given);
                sums[column] = combine(FUNCTION, sums[column], term(FUNCTION, given));
            }
        }
        global STORED *row = table + slot * ROW + left;
        for (idx column = 0; column < columns; column++)
            row[column] = TO_STORED(combine(FUNCTION, TO_VALUE(row[column]), sums[column]));
    }
}

INLINE void apply_updates(PARAMS, const idx first, const idx end)
{
    for (idx start = 0; start < count; start += BATCH) {
        const idx size = min(count - start, (idx)BATCH), slot = slot_of(ARGS, start);
        idx differences = !RUNS || size < BATCH || slot == slots || slot_of(ARGS, start + size - 1) != slot;
        if (!differences)
            for (idx update = start; update < start + BATCH; update++)
                differences |= slot_of(ARGS, update) ^ slot;
        if (differences)
            apply_batch(ARGS, start, size, first, end);
        else if (slot >= first && slot < end)
            apply_run(ARGS, start, slot);
    }
}
#endif

kernel void scatter_stretch(PARAMS)
{
    const idx first = get_global_id(0) * stretch, end = min(first + stretch, slots);
#if !IN_PLACE
    for (idx slot = first; slot < end && ROW > 0; slot++) {
        for (idx column = 0; column < ROW; column++) {
            STORED given;
            load_data(ARGS, slot, column, &given);
            table[slot * ROW + column] = given;
        }
    }
#elif CHECKED
    // Each work-item sees every index before it writes, so they all go on or all stop.
    for (idx update = 0; update < count; update++) {
        if (slot_of(ARGS, update) == slots) {
            report_miss(ARGS, update);
            return;
        }
    }
#endif
    apply_updates(ARGS, first, end);
#if EPILOGUE
    for (idx slot = first; slot < end && ROW > 0; slot++) {
        for (idx column = 0; column < ROW; column++) {
            const STORED result = table[slot * ROW + column];
            store_result(ARGS, slot, column, &result);
        }
    }
#endif
}
