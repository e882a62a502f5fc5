// Folds on a CPU. A work-item keeps a BLOCK of independent states, and the compiler vectorises the loop over them.

#define VECTORISED _Pragma("clang loop vectorize(enable) interleave(disable) unroll(disable)")

#if ALONG
// The states are interleaved shares of one output, whose elements lie in lines of `line_length` neighbours.
#define EACH_LINE \
    for (idx line = begin / line_length, from, to; \
         from = max(begin - line * line_length, (idx)0), to = min(end - line * line_length, line_length), from < to; \
         line++)

#if !GATHERS
INLINE State fold_part(PARAMS, idx output, idx begin, idx end)
{
    State states[BLOCK], rest = empty();
    T values[BATCH];
    VECTORISED for (int i = 0; i < BLOCK; i++) states[i] = empty();
    EACH_LINE {
        const idx whole = to - (to - from) % BLOCK;
        for (idx first = from; first < whole; first += BATCH * BLOCK) {
            const idx step = BLOCK, left = whole - first;
            VECTORISED for (idx i = 0; i < BLOCK; i++) {
                T values[BATCH];
                EACH_RUN load(ARGS, output, line, first + (COUNTS ? run * step : 0) + i, values + run);
                states[i] = merge(states[i], summarise(values, line * line_length + first + i, step, left));
            }
        }
        for (idx first = whole; first < to; first += BATCH) {
            const idx step = 1, left = to - first;
            EACH_RUN load(ARGS, output, line, first + (COUNTS ? run : 0), values + run);
            rest = merge(rest, summarise(values, line * line_length + first, step, left));
        }
    }
    UNROLLED for (int span = BLOCK / 2; span; span /= 2)
        VECTORISED for (int i = 0; i < span; i++) states[i] = merge(states[i], states[i + span]);
    return merge(states[0], rest);
}
#endif

kernel void fold_along(PARAMS)
{
    const idx task = get_global_id(0), part = get_global_id(1);
    const idx begin = part * share, end = min(begin + share, length);
    for (idx output = task * stretch; output < min((task + 1) * stretch, outputs); output++) {
#if GATHERS
        const State state = gather(ARGS, output, 0, 1);
#else
        const State state = fold_part(ARGS, output, begin, end);
#endif
#if SPLITS
        PARTIAL(output, part) = state;
#elif NORMALISES
        const Norm norm = conclude(ARGS, state);
        EACH_LINE for (idx i = from; i < to; i++) {
            T value;
            load(ARGS, output, line, i, &value);
            value = normalised(norm, value);
            store(ARGS, output, line, i, &value);
        }
#else
        const Result answer = result(state);
        store(ARGS, output, &answer);
#endif
    }
}

#else
// The states are those of neighbouring outputs, which lie in planes of `columns`.
#define EACH_STATE for (idx i = 0; i < count; i++)

kernel void fold_across(PARAMS)
{
    const idx task = get_global_id(0), part = get_global_id(1), stop = min((task + 1) * stretch, outputs);
    const idx begin = part * share, end = min(begin + share, length);
    for (idx output = task * stretch, count; output < stop; output += count) {
        const idx plane = output / columns, column = output % columns;
        count = min(min(stop - output, columns - column), (idx)BLOCK);
        State states[BLOCK];
#if GATHERS
        EACH_STATE states[i] = gather(ARGS, output + i, 0, 1);
#else
        EACH_STATE states[i] = empty();
        for (idx first = begin; first < end; first += BATCH) {
            const idx step = 1, left = end - first;
            VECTORISED EACH_STATE {
                T values[BATCH];
                EACH_RUN load(ARGS, plane, column + i, first + (COUNTS ? run : 0), values + run);
                states[i] = merge(states[i], summarise(values, first, step, left));
            }
        }
#endif
#if SPLITS
        EACH_STATE PARTIAL(output + i, part) = states[i];
#elif NORMALISES
        Norm norms[BLOCK];
        EACH_STATE norms[i] = conclude(ARGS, states[i]);
        for (idx place = begin; place < end; place++) {
            VECTORISED EACH_STATE {
                T value;
                load(ARGS, plane, column + i, place, &value);
                value = normalised(norms[i], value);
                store(ARGS, plane, column + i, place, &value);
            }
        }
#else
        EACH_STATE {
            const Result answer = result(states[i]);
            store(ARGS, output + i, &answer);
        }
#endif
    }
}
#endif
