// The start of every kernel. GPU, PTX, WIDE_INDEX and FLOAT64 come from the generator.

// Fusing a multiply into a neighbour's add would change bits. Code that wants fma() says so.
#pragma OPENCL FP_CONTRACT OFF
#if FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// Oclgrind cannot run what inlining makes of restrict, and reports a vector stored as it is put together as unset.
#ifdef __SPIR__
#define restrict
#define WHOLE(vector) max(vector, vector)
#else
#define WHOLE(vector) (vector)
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define GROUP_OF(size) __attribute__((reqd_work_group_size(size, 1, 1)))
#define PASTE(name, type) name##_##type
#define TYPED(name, type) PASTE(name, type)

#if WIDE_INDEX
typedef long idx;
typedef ulong uidx;
#else
typedef int idx;
typedef uint uidx;
#endif

// Division by multiplication, for n from 0 to 2^31 - 1.
INLINE idx quotient(idx n, uint multiplier, uint shift) { return (idx)((ulong)(uint)n * multiplier >> shift); }
#define DIVIDE(n, name) quotient(n, name##_multiplier, name##_shift)

INLINE idx clamp_index(idx i, idx low, idx high) { return i < low ? low : i > high ? high : i; }

typedef global uint *record_pointer;

// Fills a CHECK_RECORD. The first work-item to get there names its index, so position and value belong together.
INLINE void report_index(record_pointer record, long position, long value)
{
    if (record && atomic_cmpxchg((volatile global uint *)record, 0u, 1u) == 0u) {
        ((global long *)record)[1] = position;
        ((global long *)record)[2] = value;
    }
}

// 16-bit floats are stored as ushort and computed as float. Packing rounds to nearest even, and gives one NaN.
#if PTX >= 80
INLINE float unpack_float16(ushort bits) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
// Converting a pair has four times the throughput of converting one.
INLINE ushort pack_float16(float x) { uint two; asm("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(two) : "f"(x)); return two; }
INLINE ushort pack_bfloat16(float x) { uint two; asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(two) : "f"(x)); return two; }
#else
#ifdef __F16C__
// Clang vectorises no loop that loads a half, nor one that calls vstore_half.
INLINE float unpack_float16(ushort bits)
{
    const int magnitude = bits & 0x7FFF, rebiased = (magnitude << 13) + (magnitude >= 0x7C00 ? 224 << 23 : 112 << 23);
    return as_float((magnitude < 0x400 ? as_uint(magnitude * 0x1p-24f) : rebiased) | (uint)(bits & 0x8000) << 16);
}
INLINE ushort round_to_float16(float x) { ushort bits; __builtin_store_halff(x, (half *)&bits); return bits; }
#else
INLINE float unpack_float16(ushort bits) { return vload_half(0, (const half *)&bits); }
INLINE ushort round_to_float16(float x) { ushort bits; vstore_half_rte(x, 0, (half *)&bits); return bits; }
#endif
INLINE ushort pack_float16(float x) { return round_to_float16(x == x ? x : as_float(0x7FC00000)); }
INLINE ushort pack_bfloat16(float x)
{
    const uint bits = as_uint(x);
    return x == x ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 : 0x7FC0;
}
#endif
INLINE float unpack_bfloat16(ushort bits) { return as_float((uint)bits << 16); }
