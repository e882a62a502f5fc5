// Scalar functions on one integer type T, named F(name). bool is uchar. Arithmetic wraps.

// Signed overflow is undefined, and narrow types are promoted to int, so arithmetic is done unsigned.
#if defined(T_IS_long) || defined(T_IS_ulong)
#define WRAPPING ulong
#else
#define WRAPPING uint
#endif

INLINE T F(add)(T a, T b) { return (T)((WRAPPING)a + (WRAPPING)b); }
INLINE T F(subtract)(T a, T b) { return (T)((WRAPPING)a - (WRAPPING)b); }
INLINE T F(multiply)(T a, T b) { return (T)((WRAPPING)a * (WRAPPING)b); }
INLINE T F(multiply_add)(T a, T b, T c) { return F(add)(F(multiply)(a, b), c); }
INLINE T F(maximum)(T a, T b) { return a > b ? a : b; }
INLINE T F(minimum)(T a, T b) { return a < b ? a : b; }
INLINE T F(negative)(T x) { return F(subtract)(0, x); }
INLINE T F(abs)(T x) { return x < 0 ? F(negative)(x) : x; }
INLINE T F(relu)(T x) { return F(maximum)(x, 0); }
INLINE T F(floor)(T x) { return x; }
INLINE T F(ceil)(T x) { return x; }
INLINE T F(round)(T x) { return x; }

INLINE T F(power)(T base, T exponent)
{
    if (exponent < 0)
        return base == 1 || base == (T)-1 ? (exponent & 1 ? base : 1) : 0;
    T result = 1;
    for (WRAPPING left = exponent; left; left >>= 1, base = F(multiply)(base, base))
        result = left & 1 ? F(multiply)(result, base) : result;
    return result;
}

// A float whose last bit records that bits were lost, so that rounding it to 16 bits rounds only once.
INLINE float F(to_sticky_float)(T x)
{
    const WRAPPING magnitude = x < 0 ? -(WRAPPING)x : (WRAPPING)x;
    const int lost = max((int)(8 * sizeof(WRAPPING) - clz(magnitude)) - 24, 0);
    const WRAPPING kept = magnitude >> lost << lost;
    const float sticky = (float)(kept | (WRAPPING)(kept != magnitude) << lost);
    return x < 0 ? -sticky : sticky;
}

// Negative indices count from the end. The answer is below `extent` just when the index is in range.
INLINE ulong F(from_start)(T index, idx extent) { return index < 0 ? (long)index + extent : (long)index; }

// Whether an index is in range. One that is not gets reported.
INLINE int F(checked_index)(T index, idx extent, record_pointer record, idx position)
{
    const int fits = F(from_start)(index, extent) < (ulong)extent;
    if (!fits)
        report_index(record, position, (long)index);
    return fits;
}

#undef WRAPPING
