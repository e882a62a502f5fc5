// What a reduction or a normaliser computes, apart from how work-items cover the tensor. Elements have type T,
// and what is known of a set of them is a State:
//
//   single(value, place, c)  of one, at this place along the reduced axes, or of none unless it counts
//   merge(a, b)              of two sets together
//   summarise(values, ...)   of a batch: BATCH runs of RUN neighbours, where run r starts at place first + r * step.
//                            Only runs with r * step < left count; the others repeat run 0.
//
// A reduction ends with result(state). A normaliser calls conclude for a Norm, then normalised for each element.
// Norms go by pointer, as x86 would pass one as a vector, which stops the loop around it from being vectorised.
// Nothing here branches: a branch would let the compiler delay a batch's loads until each is needed.

#define EACH_RUN UNROLLED for (int run = 0; run < BATCH; run++)
#define EACH_OF_RUN UNROLLED for (int i = run * RUN; i < (run + 1) * RUN; i++)
// The first SURE runs always count, which spares them the tests.
#define REACHES(step, left) (run < SURE || run * (step) < (left))
#define COUNTS REACHES(step, left)

#if defined(COMBINE)
// sum, mean, prod, max, min, any and all. A batch is combined as Brief, which may be narrower than Total.
typedef Total State;

INLINE State single(T value, idx place, bool counts) { return !counts ? NEUTRAL : LOGICAL ? value != 0 : (Total)value; }
INLINE State merge(State a, State b) { return TYPED(COMBINE, Total)(a, b); }

INLINE State summarise(const T *values, idx first, idx step, idx left)
{
    Brief runs[BATCH];
    EACH_RUN {
        EACH_OF_RUN {
            const Brief term = LOGICAL ? values[i] != 0 : (Brief)values[i];
            runs[run] = i % RUN ? TYPED(COMBINE, Brief)(runs[run], term) : term;
        }
        runs[run] = IDEMPOTENT || COUNTS ? runs[run] : NEUTRAL;
    }
    UNROLLED for (int span = 1; span < BATCH; span *= 2)
        EACH_RUN if (run % (2 * span) == 0 && run + span < BATCH)
            runs[run] = TYPED(COMBINE, Brief)(runs[run], runs[run + span]);
    return runs[0];
}

#define result(state) (Result)(AVERAGE ? (state) / (Total)length : (state))

#elif defined(AS_GOOD_AS)
// argmax and argmin.
typedef struct { Total value; Place place; } State;

// NaN is better than any number.
#if SELECT_LAST
#define REPLACES(later, earlier) ((later AS_GOOD_AS earlier) | (later != later))
#else
#define REPLACES(later, earlier) (!(earlier AS_GOOD_AS later) & (earlier == earlier))
#endif

INLINE State single(T value, idx place, bool counts)
{
    const State state = {counts ? value : NEUTRAL, counts ? (Place)place : SELECT_LAST ? -1 : LAST_PLACE};
    return state;
}

INLINE State merge(State a, State b)
{
    const bool second = a.place < b.place ? REPLACES(b.value, a.value) : !REPLACES(a.value, b.value);
    const State state = {second ? b.value : a.value, second ? b.place : a.place};
    return state;
}

INLINE State summarise(const T *values, idx first, idx step, idx left)
{
#if NARROW
    // A narrow integer and its place fit one int, whose maximum settles both.
    const int sign = 1 AS_GOOD_AS 0 ? 1 : -1;
    int key = INT_MIN;
    EACH_RUN EACH_OF_RUN
        key = max(key, !SELECT_LAST || COUNTS ? values[i] * sign * 256 + (SELECT_LAST ? i : 255 - i) : INT_MIN);
    const T best = (key >> 8) * sign;
    const uchar at = SELECT_LAST ? key : ~key;
#else
    T best = values[0];
    uchar at = 0;
    EACH_RUN EACH_OF_RUN if (i) {
        const bool replaces = (!SELECT_LAST || COUNTS) & REPLACES(values[i], best);
        best = replaces ? values[i] : best;
        at = replaces ? i : at;
    }
#endif
    return single(best, (Place)first + at / RUN * (Place)step + at % RUN, true);
}

#define result(state) (Result)(state).place

#elif defined(LOGARITHM)
// softmax and log_softmax. `total` is the sum of exp(value - top). `top` is never -infinity, which would make NaNs.
typedef struct { Total top, total; } State;
typedef struct { T top, factor; } Norm;

// The greatest element's own weight of 1 would swamp a tiny remainder, which is all that its logarithm consists of.
// So `total` leaves that 1 out, unless the result is too coarse to show the difference.
#define OMITTED (LOGARITHM && !FLOAT16)

// PoCL defines exp and log as macros, which TYPED would expand.
#if DOUBLE
#define EXP exp_double
#define LOG log_double
#else
#define EXP exp_float
#define LOG log_float
#endif

// exp(x) for x <= 0. Its error grows with -x, which neither a sum of weights nor a 16-bit result can show.
INLINE T weight(T x)
{
#if PTX && !DOUBLE
    T y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x * M_LOG2E_F));
    return y;
#else
    return EXP(x);
#endif
}

#define HIGHER(a, b) (GPU ? fmax(a, b) : a > b ? a : b)

INLINE State single(T value, idx place, bool counts)
{
    // 0 * value is NaN where exp(value - top) would be.
    const bool weighs = counts & (value != -INFINITY);
    const State state = {weighs ? HIGHER(value, NEUTRAL) : NEUTRAL, (weighs ? 1 + 0 * value : 0) - OMITTED};
    return state;
}

INLINE State merge(State a, State b)
{
    const bool rises = b.top > a.top;
    const Total fall = weight(-fabs((T)a.top - (T)b.top));
    const Total higher = rises ? b.total : a.total, lower = rises ? a.total : b.total;
    const State state = {rises ? b.top : a.top, (OMITTED ? lower + 1 : lower) * fall + higher};
    return state;
}

INLINE State summarise(const T *values, idx first, idx step, idx left)
{
    T top = NEUTRAL, total = 0, ties = -1;
    EACH_RUN EACH_OF_RUN top = HIGHER(values[i], top);
    EACH_RUN {
        T sum = 0, run_ties = 0;
        EACH_OF_RUN {
            const T below = values[i] - top, tie = OMITTED && below == 0, term = weight(below) - tie;
            sum = i % RUN ? sum + term : term;
            run_ties = i % RUN ? run_ties + tie : tie;
        }
        total += COUNTS ? sum : 0;
        ties += COUNTS ? run_ties : 0;
    }
    const State state = {top, OMITTED ? total + ties : total};
    return state;
}

INLINE void conclude(PARAMS, State state, Norm *norm)
{
    norm->top = state.top;
#if OMITTED
    // log1p, in a form that vectorises: the quotient undoes the rounding of 1 + rest.
    const T rest = state.total, whole = 1 + rest;
    norm->factor = whole == 1 ? rest : LOG(whole) * (rest / (whole - 1));
#else
    norm->factor = LOGARITHM ? LOG(state.total) : TYPED(reciprocal, T)(state.total);
#endif
}

INLINE T normalised(const Norm *norm, T value)
{
    const T below = value - norm->top;
    return LOGARITHM ? below - norm->factor : (FLOAT16 ? weight(below) : EXP(below)) * norm->factor;
}

#else
// layer_norm-> The mean is `centre + offset`, so it keeps its precision when it dwarfs the spread. `squares` is the
// sum of squared distances from it, merged as Chan, Golub and LeVeque do.
typedef struct { Total count, centre, offset, squares; } State;
typedef struct { T centre, offset, factor; } Norm;

INLINE State single(T value, idx place, bool counts)
{
    const T centre = counts ? value : 0;
    const State state = {counts, centre, 0, centre - centre};
    return state;
}

INLINE State merge(State a, State b)
{
    const Total count = a.count + b.count, share = b.count * TYPED(reciprocal, Total)(count > 0 ? count : 1);
    const Total from = a.count > 0 ? a.centre : b.centre, offset = a.count > 0 ? a.offset : b.offset;
    const Total gap = (b.centre - from) + (b.offset - offset), shift = fma(gap, share, offset), centre = from + shift;
    const Total squares = fma(gap * share * a.count, gap, a.squares + b.squares);
    const State state = {count, centre, shift - (centre - from), squares};
    return state;
}

INLINE State summarise(const T *values, idx first, idx step, idx left)
{
    T count = 0, sum = 0, residue = 0, squares = 0;
    EACH_RUN {
        count += COUNTS ? RUN : 0;
        EACH_OF_RUN sum = fma(values[i], (T)COUNTS, sum);
    }
    const T share = TYPED(reciprocal, T)(count), centre = sum * share;
    EACH_RUN {
        T run_residue = 0, run_squares = 0;
        EACH_OF_RUN {
            run_residue += values[i] - centre;
            run_squares = fma(values[i] - centre, values[i] - centre, run_squares);
        }
        residue += COUNTS ? run_residue : 0;
        squares += COUNTS ? run_squares : 0;
    }
    const State state = {count, centre, residue * share, TYPED(relu, T)(fma(-residue * share, residue, squares))};
    return state;
}

INLINE void conclude(PARAMS, State state, Norm *norm)
{
    norm->centre = state.centre;
    norm->offset = state.centre - norm->centre + state.offset;
    norm->factor = 1 / sqrt((T)(state.squares * TYPED(reciprocal, Total)(state.count)) + epsilon);
}

INLINE T normalised(const Norm *norm, T value) { return (value - norm->centre - norm->offset) * norm->factor; }
#endif

INLINE State empty(void) { return single(0, 0, false); }

// When outputs are too few to occupy the device, each is folded in parts. One launch SPLITS, leaving a state for
// each part, and a second GATHERS them.
#define PARTIAL(output, part) ((global State *)partials)[(part) * outputs + (output)]

#if GATHERS
INLINE State gather(PARAMS, idx output, idx first, idx step)
{
    State state = empty();
    _Pragma("unroll 4") for (idx part = first; part < parts; part += step) state = merge(state, PARTIAL(output, part));
    return state;
}
#endif
