// Makes the entries that scatter sorts: an update's slot as the key, and its number as the payload. A lone element that
// fits is CARRIED as the payload itself, which saves fetching it from a random place afterwards.

#if CARRIED
typedef union {
    KEY word;
    STORED element;
} Payload;
#endif

#ifdef EXTENTS
INLINE KEY key_of(PARAMS, const idx update) { return slot_of(ARGS, update); }

INLINE KEY payload_of(PARAMS, const idx update)
{
#if CARRIED
    Payload payload = {0};
    load_update(ARGS, update, 0, &payload.element);
    return payload.word;
#else
    return update;
#endif
}

INLINE void accept(PARAMS, const idx update, const KEY key)
{
    if (key == slots)
        report_miss(ARGS, update);
}

// A byte for each slot, which the segments' launch sets where it has stored a row.
INLINE void prepare(PARAMS)
{
#if MARKS
    for (idx at = get_global_id(0); at <= slots / 16; at += get_global_size(0))
        marks[at] = 0;
#endif
}
#endif
