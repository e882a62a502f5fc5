// Folds on a CPU. A work-item keeps independent states side by side, and the compiler vectorises the loop over them.
// Loops are whole multiples of WIDTH where they can be, since a scalar remainder costs more than all the rest.

#ifdef __SPIR__
// Oclgrind takes the unused lanes of a vectorised loop for unset values.
#define VECTORISED
#else
// Left to choose, the compiler would fit the widest type to a register, and so take floats four at a time.
#define VECTORISED _Pragma("clang loop vectorize_width(WIDTH) interleave(disable) unroll(disable)")
#endif

#if ALONG
// The states are interleaved shares of one output, whose elements lie in lines of at least WIDTH neighbours.
#define EACH_LINE \
    for (idx line = begin / line_length, from, to; \
         from = max(begin - line * line_length, (idx)0), to = min(end - line * line_length, line_length), from < to; \
         line++)
#define EACH_STATE VECTORISED for (idx i = 0; i < WIDTH; i++)

#if !GATHERS
INLINE State fold_part(PARAMS, idx output, idx begin, idx end)
{
    State states[WIDTH];
    EACH_STATE states[i] = empty();
    EACH_LINE {
        const idx whole = to - (to - from) % WIDTH, last = max(to - WIDTH, (idx)0);
        for (idx first = from; first < whole; first += BATCH * WIDTH) {
            const idx step = WIDTH, left = whole - first;
            EACH_STATE {
                T values[BATCH];
                EACH_RUN load(ARGS, output, line, first + (COUNTS ? run * step : 0) + i, values + run);
                states[i] = merge(states[i], summarise(values, line * line_length + first + i, step, left));
            }
        }
        // The last vector overlaps the one before.
        const int seen = whole - last, unseen = to - whole;
        if (unseen) EACH_STATE {
            T value;
            load(ARGS, output, line, last + i, &value);
            const bool counts = (uint)((int)i - seen) < unseen;
            states[i] = merge(states[i], single(value, line * line_length + last + i, counts));
        }
    }
    UNROLLED for (int span = WIDTH / 2; span; span /= 2)
        _Pragma("clang loop vectorize(enable) unroll(disable)")
        for (int i = 0; i < span; i++) states[i] = merge(states[i], states[i + span]);
    return states[0];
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
        Norm norm;
        conclude(ARGS, state, &norm);
        // A normaliser has one line. Parts are no shorter than WIDTH, so an overlap stays in its own part.
        for (idx first = begin; first < end; first += WIDTH) {
            const idx start = min(first, end - WIDTH);
            EACH_STATE {
                T value;
                load(ARGS, output, 0, start + i, &value);
                value = normalised(&norm, value);
                store(ARGS, output, 0, start + i, &value);
            }
        }
#else
        const Result answer = result(state);
        store(ARGS, output, &answer);
#endif
    }
}

#else
// The states are those of neighbouring outputs, which lie in planes of `columns`.
#define EACH_STATE VECTORISED for (idx i = 0; i < count; i++)

#if STAGED
// Their elements are not neighbours, so they are transposed first. Scalar copies are far faster than vector gathers.
#define EACH_ELEMENT for (idx i = 0; i < count; i++) \
    _Pragma("clang loop vectorize(disable) unroll(disable)") for (idx place = 0; place < length; place++)
#define TAKE(place, value) *(value) = tile[place][i]
#define GIVE(place, value) tile[place][i] = *(value)
#else
#define TAKE(place, value) load(ARGS, plane, column + i, place, value)
#define GIVE(place, value) store(ARGS, plane, column + i, place, value)
#endif

kernel void fold_across(PARAMS)
{
    const idx task = get_global_id(0), part = get_global_id(1), stop = min((task + 1) * stretch, outputs);
    const idx begin = part * share, end = min(begin + share, length);
    for (idx output = task * stretch, plane = output / columns, count; output < stop; output += count) {
        plane += output == (plane + 1) * columns;
        const idx column = output - plane * columns;
        count = min(min(stop - output, columns - column), (idx)BLOCK);
#if STAGED
        T tile[STAGED][BLOCK];
#if PACKED
        // 16-bit floats have no gather, and unpack far faster as vectors. Without the min, the compiler would bet on
        // a stride of 1, and fall back on a scalar loop.
        for (idx place = 0; place < length; place++)
            EACH_STATE load(ARGS, plane, min(column + i, columns - 1), place, &tile[place][i]);
#else
        EACH_ELEMENT load(ARGS, plane, column + i, place, &tile[place][i]);
#endif
#endif
        State states[BLOCK];
        EACH_STATE states[i] = empty();
#if GATHERS
        for (idx i = 0; i < count; i++) states[i] = gather(ARGS, output + i, 0, 1);
#else
        for (idx first = begin; first < end; first += BATCH) {
            const idx step = 1, left = end - first;
            EACH_STATE {
                T values[BATCH];
                EACH_RUN TAKE(first + (COUNTS ? run : 0), values + run);
                states[i] = merge(states[i], summarise(values, first, step, left));
            }
        }
#endif
#if SPLITS
        for (idx i = 0; i < count; i++) PARTIAL(output + i, part) = states[i];
#elif NORMALISES
        Norm norms[BLOCK];
        EACH_STATE conclude(ARGS, states[i], norms + i);
        for (idx place = begin; place < end; place++) {
            EACH_STATE {
                T value;
                TAKE(place, &value);
                value = normalised(norms + i, value);
                GIVE(place, &value);
            }
        }
#if STAGED
        EACH_ELEMENT store(ARGS, plane, column + i, place, &tile[place][i]);
#endif
#else
        for (idx i = 0; i < count; i++) {
            const Result answer = result(states[i]);
            store(ARGS, output + i, &answer);
        }
#endif
    }
}
#endif
