// Folds along the innermost axis. A team of work-items takes a row, or one part of it, in vectors of RUN elements.
// A normaliser then walks back: its last batch is still in registers, and those before it are the likeliest in cache.

#if RAGGED
// Rows start anywhere, so vectors are numbered through the whole tensor. The few elements before a row's first whole
// vector and after its last, the edge, go to a work-item each.
#define VECTOR(number) origin + (number)
#else
#define VECTOR(number) row, (number)
#endif

#define FETCH(first) EACH_RUN \
    load(ARGS, VECTOR(first + (REACHES(TEAM, end - first) ? run * TEAM : 0)), values + run * RUN)

kernel GROUP_OF(GROUP) void fold_rows(PARAMS)
{
    local State cells[TEAM_CELLS];
    const idx member = (uint)get_local_id(0) % TEAM, part = get_group_id(1);
    const idx wanted = get_group_id(0) * ((uint)GROUP / TEAM) + (uint)get_local_id(0) / TEAM;
    const idx row = min(wanted, outputs - 1);
    const bool live = wanted < outputs;
    const idx head = RAGGED ? -(row * length) & (RUN - 1) : 0, vectors = (uidx)(length - head) / RUN;
    const idx begin = part * share + member, end = live ? min(vectors, (part + 1) * share) : 0;
#if RAGGED
    const idx origin = (uidx)(row * length + head) / RUN, edge = member < head ? member : member + vectors * RUN;
    const bool has_edge = live && part == 0 && edge < length;
    T edge_value;
    load_one(ARGS, row, has_edge ? edge : head, &edge_value);
#endif

    T values[BATCH * RUN];
    idx first = begin;
#if GATHERS
    State state = gather(ARGS, row, member, TEAM);
    if (begin < end) {
        first += (end - 1 - begin) / (BATCH * TEAM) * (BATCH * TEAM);
        FETCH(first);
    }
#else
    State state = empty();
    while (first < end) {
        FETCH(first);
        const State batch = summarise(values, head + first * RUN, TEAM * RUN, (end - first) * RUN);
        state = ONE_BATCH ? batch : merge(state, batch);
        if (ONE_BATCH || first + BATCH * TEAM >= end)
            break;
        first += BATCH * TEAM;
    }
#if RAGGED
    state = merge(state, single(edge_value, edge, has_edge));
#endif
#endif
    state = merge_team(state, cells, TEAM, NORMALISES && !SPLITS);

#if SPLITS
    if (live && member == 0)
        PARTIAL(row, part) = state;
#elif NORMALISES
    Norm norm;
    conclude(ARGS, state, &norm);
    while (first < end) {
        EACH_RUN if (REACHES(TEAM, end - first)) {
            EACH_OF_RUN values[i] = normalised(&norm, values[i]);
            store(ARGS, VECTOR(first + run * TEAM), values + run * RUN);
        }
        if (ONE_BATCH || first == begin)
            break;
        first -= BATCH * TEAM;
        FETCH(first);
    }
#if RAGGED
    edge_value = normalised(&norm, edge_value);
    if (has_edge)
        store_one(ARGS, row, edge, &edge_value);
#endif
#else
    const Result answer = result(state);
    if (live && member == 0)
        store(ARGS, row, &answer);
#endif
}
