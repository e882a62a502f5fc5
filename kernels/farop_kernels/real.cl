// Scalar functions on float or double T, named F(name). No result depends on the sign or payload of a NaN.

#ifdef T_IS_float
INLINE T F(canonical)(T x) { return x == x ? x : as_float(0x7FC00000); }
#else
INLINE T F(canonical)(T x) { return x == x ? x : as_double(0x7FF8000000000000L); }

// A float whose last bit records that bits were lost, so that rounding it to 16 bits rounds only once.
INLINE float F(to_sticky_float)(T x)
{
    const float nearest = (float)x;
    const uint towards_zero = as_uint(nearest) - (fabs((T)nearest) > fabs(x));
    return x == x ? as_float(towards_zero | ((T)nearest != x)) : nearest;
}
#endif

INLINE T F(add)(T a, T b) { return a + b; }
INLINE T F(subtract)(T a, T b) { return a - b; }
INLINE T F(multiply)(T a, T b) { return a * b; }
INLINE T F(multiply_add)(T a, T b, T c) { return fma(a, b, c); }
INLINE T F(divide)(T a, T b) { return a / b; }
INLINE T F(negative)(T x) { return -x; }
INLINE T F(abs)(T x) { return fabs(x); }
INLINE T F(sqrt)(T x) { return sqrt(x); }

#if defined(T_IS_float) && defined(__SSE4_1__)
// One instruction each, where PoCL's are calls that stop a loop from being vectorised.
INLINE T F(floor)(T x) { return __builtin_floorf(x); }
INLINE T F(ceil)(T x) { return __builtin_ceilf(x); }
INLINE T F(round)(T x) { return __builtin_rintf(x); }
#else
INLINE T F(floor)(T x) { return floor(x); }
INLINE T F(ceil)(T x) { return ceil(x); }
INLINE T F(round)(T x) { return rint(x); }
#endif

// NaN wins, unlike in fmax and fmin.
#if defined(T_IS_float) && PTX >= 80
INLINE T F(maximum)(T a, T b) { T y; asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
INLINE T F(minimum)(T a, T b) { T y; asm("min.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
#else
INLINE T F(maximum)(T a, T b) { return (a > b) | (a != a) ? a : b; }
INLINE T F(minimum)(T a, T b) { return (a < b) | (a != a) ? a : b; }
#endif
INLINE T F(relu)(T x) { return F(maximum)(x, 0); }

// 1 / x for x of moderate size, within a little over half an ulp.
INLINE T F(reciprocal)(T x)
{
#if defined(T_IS_float) && PTX
    T guess;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(x));
    return fma(guess, fma(-x, guess, 1.0f), guess);
#else
    return 1 / x;
#endif
}

#define POLY3(x, a, b, c) fma(x, fma(x, c, b), a)
#define POLY5(x, a, b, c, d, e) POLY3(x, a, b, POLY3(x, c, d, e))
#define POLY7(x, a, b, c, d, e, f, g) POLY3(x, a, b, POLY5(x, c, d, e, f, g))

#if PTX || defined(T_IS_double)
INLINE T F(exp)(T x) { return exp(x); }
INLINE T F(log)(T x) { return log(x); }
INLINE T F(tanh)(T x) { return tanh(x); }
INLINE T F(erf)(T x) { return erf(x); }
#else
// OpenCL allows its built-ins more than 4 ulp, and PoCL does not vectorise them. These have no branches.
#define LN2_HIGH 0.693359375f
#define LN2_LOW -2.12194440e-4f

INLINE T F(exp)(T x)
{
    x = x < -105.0f ? -105.0f : x > 89.0f ? 89.0f : x;
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    const T shifted = fma(x, M_LOG2E_F, 0x1.8p23f), twos = shifted - 0x1.8p23f;
    const T r = fma(twos, -LN2_LOW, fma(twos, -LN2_HIGH, x));
    const T series = POLY7(r, 1.0f, 1.0f / 2, 1.0f / 6, 1.0f / 24, 1.0f / 120, 1.0f / 720, 1.0f / 5040);
    // Scaling in two steps reaches denormals and infinity.
    const int exponent = as_int(as_uint(shifted) - as_uint(0x1.8p23f)), first = exponent >> 1;
    return fma(r, series, 1.0f) * as_float((uint)(first + 127) << 23) * as_float((uint)(exponent - first + 127) << 23);
}

INLINE T F(log)(T x)
{
    const uint root_half = 0x3F3504F3, bits = as_uint(x < FLT_MIN ? x * 0x1p23f : x) - root_half;
    const T twos = (as_int(bits) >> 23) - (x < FLT_MIN ? 23 : 0);
    const T f = as_float((bits & 0x7FFFFF) + root_half) - 1, s = f / (2 + f), z = s * s;
    // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    const T near_one = fma(s, fma(z, fma(z, POLY3(z, 2.0f / 5, 2.0f / 7, 2.0f / 9), 2.0f / 3), -f), f);
    const T y = fma(twos, LN2_HIGH, fma(twos, LN2_LOW, near_one));
    return (x > 0) & (x < INFINITY) ? y : x == 0 ? -INFINITY : x < 0 ? NAN : x;
}

// The coefficients below are least-squares fits at Chebyshev nodes.
INLINE T F(tanh)(T x)
{
    const T a = fabs(x), z = x * x;
    const T small = fma(a * z, POLY5(z, -0.333332813f, 0.133314318f, -0.0537391571f, 0.020637863f, -0.00570404403f), a);
    const T large = 1 - 2 / (F(exp)(2 * (a > 10 ? 10 : a)) + 1);
    return copysign(a < 0.625f ? small : large, x);
}

INLINE T F(erf)(T x)
{
    const T a = fabs(x), z = x * x, t = (a > 4 ? 4 : a) - 1;
    const T small = fma(a, POLY7(z, 0.128379166f, -0.376126269f, 0.112835975f, -0.0268543288f, 0.00518931194f,
                                 -0.000801885499f, 7.88249711e-05f), a);
    const T log_erfc = POLY7(t, -1.84960552f, -2.63896621f, -0.843126757f, -0.0414619432f, 0.00981660523f,
                             -0.0017650675f, 0.000167904428f);
    return copysign(a < 1 ? small : 1 - F(exp)(log_erfc), x);
}
#endif

#if defined(T_IS_float) && !GPU && FLOAT64
// PoCL's pow takes 50 ns. Short series in double are exact enough, and vectorise.
INLINE T F(power)(T base, T exponent)
{
    const T a = fabs(base);
    const ulong root_half = 0x3FE6A09E667F3BCD, bits = as_ulong((double)a) - root_half;
    const double m = as_double((bits & 0xFFFFFFFFFFFFF) + root_half), s = (m - 1) / (m + 1), z = s * s;
    const double ln_m = 2 * s * POLY7(z, 1.0, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11, 1.0 / 13);
    const double log2_a = a == 0 ? -INFINITY : a < INFINITY ? fma(ln_m, M_LOG2E, (double)((int)(bits >> 32) >> 20)) : a;
    const double wanted = exponent * log2_a, limited = wanted < -200 ? -200 : wanted > 200 ? 200 : wanted;
    const double shifted = limited + 0x1.8p52, r = (limited - (shifted - 0x1.8p52)) * M_LN2;
    const double series = POLY7(r, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320);
    const T magnitude = (T)(POLY3(r, 1.0, 1.0, series) * as_double((as_ulong(shifted) + 1023) << 52));
    const int whole = F(floor)(exponent) == exponent, odd = whole & (F(floor)(exponent / 2) != exponent / 2);
    const T y = (base < 0) & (a < INFINITY) & !whole ? NAN : odd ? copysign(magnitude, base) : magnitude;
    return (base == 1) | (exponent == 0) | ((a == 1) & (fabs(exponent) == INFINITY)) ? 1 : y;
}
#else
INLINE T F(power)(T base, T exponent) { return pow(base, exponent); }
#endif

INLINE T F(sigmoid)(T x)
{
    // exp of a negative number cannot overflow, so the lower tail keeps its precision.
    const T small = F(exp)(-fabs(x)), upper = F(reciprocal)(1 + small);
    return x < 0 ? small * upper : upper;
}

// 1 + erf and 1 + tanh would cancel in the lower tail, so x's share is worked out from the tail itself.
#ifdef T_IS_float
INLINE T F(gelu)(T x)
{
    // The normal tail is exp(-a^2 / 2) times a smooth function of t, fitted as above.
    const T a = fabs(x) < 15 ? fabs(x) : 15, t = F(reciprocal)(fma(a, 0.25f, 1.0f));
    const T high = POLY7(t, 0.103003272f, 0.0356790964f, 0.195629837f, -0.197347138f, 0.289094913f,
                         -0.14956247f, 0.0250847016f);
    const T tail = t * POLY3(t, 0.0997906128f, 0.098627146f, high) * F(exp)(-0.5f * a * a);
    return x * (x < 0 ? tail : 1 - tail);
}
INLINE T F(gelu_tanh)(T x) { return x * F(sigmoid)(x * fma(x * x, 0.0713548163f, 1.59576912f)); }
#else
INLINE T F(gelu)(T x) { return x * (erfc(-M_SQRT1_2 * x) / 2); }
INLINE T F(gelu_tanh)(T x) { return x * F(sigmoid)(x * fma(x * x, 0.07135481627260025, 1.5957691216057308)); }
#endif
