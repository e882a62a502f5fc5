// Folds across neighbouring outputs, which suits any axes and is fast when the innermost one is kept. A group is
// `width` work-items wide and `depth` deep. Each takes SPREAD columns of VECTOR outputs, and every depth-th place.

#define LANES (SPREAD * VECTOR)
#define EACH_LANE UNROLLED for (int lane = 0; lane < LANES; lane++)
#define EACH_COLUMN UNROLLED for (int c = 0; c < SPREAD; c++)
#define EACH_OF_COLUMN UNROLLED for (int lane = c * VECTOR; lane < (c + 1) * VECTOR; lane++)
#define COLUMN(c) (leftmost + (c) * across)
#define CLAMPED(c) min(COLUMN(c), columns - 1)

#define FETCH(first) EACH_RUN EACH_COLUMN { \
    T vector[VECTOR]; \
    load(ARGS, CLAMPED(c), first + (REACHES(step, end - first) ? run * step : 0), vector); \
    EACH_OF_COLUMN values[lane][run] = vector[lane % VECTOR]; \
}

kernel GROUP_OF(GROUP) void fold_columns(PARAMS)
{
    const idx item = get_local_id(0), part = get_group_id(1), columns = (uidx)outputs / VECTOR;
    const idx across = DEEP ? width : GROUP, step = DEEP ? depth : 1, level = DEEP ? DIVIDE(item, width) : 0;
    const idx leftmost = get_group_id(0) * across * SPREAD + item - level * across;
    const bool live = level < step && leftmost < columns;
    const idx begin = part * share + level, end = live ? min(length, (part + 1) * share) : 0;

    State states[LANES];
    T values[LANES][BATCH];
    idx first = begin;
#if GATHERS
    EACH_LANE states[lane] = gather(ARGS, CLAMPED(lane / VECTOR) * VECTOR + lane % VECTOR, level, step);
#if NORMALISES
    if (begin < end) {
        first += (end - 1 - begin) / (BATCH * step) * (BATCH * step);
        FETCH(first);
    }
#endif
#else
    EACH_LANE states[lane] = empty();
    while (first < end) {
        FETCH(first);
        EACH_LANE {
            const State batch = summarise(values[lane], first, step, end - first);
            states[lane] = ONE_BATCH ? batch : merge(states[lane], batch);
        }
        if (ONE_BATCH || first + BATCH * step >= end)
            break;
        first += BATCH * step;
    }
#endif
#if DEEP
    local State cells[LANES * GROUP];
    merge_members(states, LANES, cells, level, depth, width, NORMALISES && !SPLITS);
#endif

#if SPLITS
    EACH_COLUMN if (level == 0 && COLUMN(c) < columns)
        EACH_OF_COLUMN PARTIAL(COLUMN(c) * VECTOR + lane % VECTOR, part) = states[lane];
#elif NORMALISES
    Norm norms[LANES];
    EACH_LANE conclude(ARGS, states[lane], norms + lane);
    // As in fold_rows, the last batch is still in registers. Clamped columns store the last one's values again.
    while (first < end) {
        EACH_RUN if (REACHES(step, end - first)) EACH_COLUMN {
            T vector[VECTOR];
            EACH_OF_COLUMN vector[lane % VECTOR] = normalised(norms + lane, values[lane][run]);
            store(ARGS, CLAMPED(c), first + run * step, vector);
        }
        if (ONE_BATCH || first == begin)
            break;
        first -= BATCH * step;
        FETCH(first);
    }
#else
    EACH_COLUMN if (level == 0 && COLUMN(c) < columns) {
        Result vector[VECTOR];
        EACH_OF_COLUMN vector[lane % VECTOR] = result(states[lane]);
        store(ARGS, COLUMN(c), vector);
    }
#endif
}
