// What every scatter kernel shares. The output is a table of `slots` rows, and each of `count` updates names a slot.

enum { UPDATE, ADD, SUB, MUL, MIN, MAX };

#ifdef EXTENTS
// Whether an update's indices are in range. There is no branch, so that the loads of several calls overlap.
INLINE bool locate(PARAMS, const idx update, const bool from_the_end, idx *slot)
{
    const idx extents[] = {EXTENTS};
    uidx flat = 0;
    bool hits = true;
    for (int axis = 0; axis < DEPTH; axis++) {
        INDEX given;
        load_index(ARGS, update, axis, &given);
        const ulong at = from_the_end && given < 0 ? (long)given + extents[axis] : (long)given;
        hits &= at < (ulong)extents[axis];
        flat = flat * extents[axis] + (uidx)at;
    }
    *slot = flat;
    return hits;
}

// `slots` stands for an index out of range.
INLINE idx slot_of(PARAMS, const idx update)
{
    idx slot;
    return locate(ARGS, update, CHECKED, &slot) ? slot : slots;
}

// Fails the request, unless indices out of range are to be skipped.
INLINE void report_miss(PARAMS, const idx update)
{
#if CHECKED
    const idx extents[] = {EXTENTS};
    record_pointer record;
    check_record(ARGS, &record);
    for (int axis = 0; axis < DEPTH; axis++) {
        INDEX given;
        load_index(ARGS, update, axis, &given);
        TYPED(checked_index, INDEX)(given, extents[axis], record, update * DEPTH + axis);
    }
#endif
}
#endif

#ifdef VALUE
// Subtracting is adding the negative, bit for bit, and that lets terms be combined with each other.
INLINE VALUE term(const int function, const STORED update)
{
    return function == SUB ? TYPED(negative, VALUE)(TO_VALUE(update)) : TO_VALUE(update);
}

INLINE VALUE combine(const int function, const VALUE a, const VALUE b)
{
    return function == MUL   ? TYPED(multiply, VALUE)(a, b)
           : function == MIN ? TYPED(minimum, VALUE)(a, b)
           : function == MAX ? TYPED(maximum, VALUE)(a, b)
                             : TYPED(add, VALUE)(a, b);
}
#endif
