// Primitives for products of 16-bit floats: copies to local memory that run in the background, and the multiplication
// of one stage. Each has a portable twin. HALF is float16 or bfloat16.
//
// A stage holds STEP terms (32 or 64) of both factors, as chunks of eight neighbours. A warp's sums are fragments of
// 16 rows by 8 columns, of which lane n has the rows n / 4 and n / 4 + 8, and the columns 2 * (n % 4) and the next.

#define FRAGMENTS_DOWN (BLOCK_ROWS / DOWN / 16)
#define FRAGMENTS_ACROSS (BLOCK_COLUMNS / ACROSS / 8)
#define DEPTH_CHUNKS (STEP / 8)
#define STAGE ((BLOCK_ROWS + BLOCK_COLUMNS) * DEPTH_CHUNKS)

typedef float Fragments[FRAGMENTS_DOWN][FRAGMENTS_ACROSS][4];

INLINE uint fragment_row(int i) { return (i * DOWN + (uint)get_local_id(0) / 32 % DOWN) * 16; }
INLINE uint fragment_column(int j) { return ((uint)get_local_id(0) / (32 * DOWN) % ACROSS * FRAGMENTS_ACROSS + j) * 8; }

// Where a stage keeps the chunk that holds an element. Chunks are shuffled within each 128 bytes, so that eight
// rows of a fragment lie in different banks; these are the layouts that Hopper's descriptors can name.
INLINE uint chunk_of(int side, uint outer, uint term)
{
    const uint start = side == LEFT ? 0 : BLOCK_ROWS * DEPTH_CHUNKS;
    if (OF(side, ALONG_DEPTH))
        return start + outer * DEPTH_CHUNKS + (term / 8 ^ outer / (8 / DEPTH_CHUNKS) % DEPTH_CHUNKS);
    return start + (outer / 64 * STEP + term) * 8 + (outer / 8 ^ term) % 8;
}

#if PTX >= 80
#define PTX_float16 "f16"
#define PTX_bfloat16 "bf16"
#define PTX_HALF JOINED(PTX_, HALF)

INLINE uint local_address(local const uint4 *chunk) { return (uint)(size_t)chunk; }

// Fills the chunk with zeros, and reads nothing, unless it is wanted.
INLINE void start_copy(local uint4 *to, global const ushort *from, idx offset, bool wanted)
{
    asm volatile("{ .reg .pred skip; setp.eq.u32 skip, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, skip; }"
                 :: "r"(local_address(to)), "l"(from + offset), "r"((uint)wanted) : "memory");
}
INLINE void end_batch_of_copies(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }
#define AWAIT_COPIES(batches_left) asm volatile("cp.async.wait_group %0;" :: "n"(batches_left) : "memory")
#else
INLINE void start_copy(local uint4 *to, global const ushort *from, idx offset, bool wanted)
{
    *to = wanted ? *(global const uint4 *)(from + offset) : (uint4)0;
}
INLINE void end_batch_of_copies(void) {}
#define AWAIT_COPIES(batches_left)
#endif

#if PTX == 90
// On Hopper, four warps multiply 64 rows straight from local memory.
#define FRAGMENT(j) "+f"(d[j][0]), "+f"(d[j][1]), "+f"(d[j][2]), "+f"(d[j][3])
#define FRAGMENTS(j) FRAGMENT(j), FRAGMENT(j + 1), FRAGMENT(j + 2), FRAGMENT(j + 3)
#define FIRST_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26," \
                 "%27,%28,%29,%30,%31"
#define SECOND_32 "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55," \
                  "%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA(shape) "wgmma.mma_async.sync.aligned." shape ".f32." PTX_HALF "." PTX_HALF
#define FRAGMENTS_AT_ONCE (FRAGMENTS_ACROSS < 16 ? 8 : 16)

// The address, the strides between blocks of 64 outers and between blocks of 8 rows, and the shuffle's width.
INLINE ulong descriptor(int side, local const uint4 *stage, uint outer, uint term)
{
    const uint row_chunks = OF(side, ALONG_DEPTH) ? DEPTH_CHUNKS : 8;
    const uint shuffle = row_chunks == 8 ? 1 : 2;
    const uint address = local_address(stage) / 16 + chunk_of(side, outer, term);
    return upsample(8 * row_chunks | shuffle << 30, address + (STEP * 8 << 16));
}

INLINE void multiply_warpgroup(float d[][4], ulong a, ulong b)
{
#if FRAGMENTS_AT_ONCE == 8
    asm volatile(WGMMA("m64n64k16") " {" FIRST_32 "}, %32, %33, 1, 1, 1, %34, %35;"
                 : FRAGMENTS(0), FRAGMENTS(4)
#else
    asm volatile(WGMMA("m64n128k16") " {" FIRST_32 "," SECOND_32 "}, %64, %65, 1, 1, 1, %66, %67;"
                 : FRAGMENTS(0), FRAGMENTS(4), FRAGMENTS(8), FRAGMENTS(12)
#endif
                 : "l"(a), "l"(b), "n"(!LEFT_ALONG_DEPTH), "n"(!RIGHT_ALONG_DEPTH) : "memory");
}

// The driver compiles for sm_90, which lacks `wgmma`. PTX lets a later directive raise the target.
INLINE void enable_matrix_units(void) { asm volatile(".target sm_90a"); }
INLINE void publish_copies(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void multiply_stage(local const uint4 *stage, Fragments sums)
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLLED for (int term = 0; term < STEP; term += 16)
        UNROLLED for (int i = 0; i < FRAGMENTS_DOWN; i++)
            UNROLLED for (int j = 0; j < FRAGMENTS_ACROSS; j += FRAGMENTS_AT_ONCE)
                multiply_warpgroup(sums[i] + j, descriptor(LEFT, stage, fragment_row(i) / 64 * 64, term),
                                   descriptor(RIGHT, stage, fragment_column(j), term));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    // Keeps the compiler from reading the sums ahead of that wait.
    UNROLLED for (int i = 0; i < FRAGMENTS_DOWN; i++) {
        float(*d)[4] = sums[i];
        UNROLLED for (int j = 0; j < FRAGMENTS_ACROSS; j++)
            asm volatile("" : FRAGMENT(j) :: "memory");
    }
}
#else
INLINE void enable_matrix_units(void) {}
INLINE void publish_copies(void) {}

#if PTX >= 80
// Loads 16 outers by 16 terms, as four squares of 8 by 8 in the order that `mma` takes that side in.
INLINE uint4 load_squares(int side, local const uint4 *stage, uint outer, uint term)
{
    const uint lane = get_local_id(0) % 32, minor = lane / 8 % 2 * 8, major = lane / 16 * 8;
    outer += (side == LEFT ? minor : major) + (OF(side, ALONG_DEPTH) ? lane % 8 : 0);
    term += (side == LEFT ? major : minor) + (OF(side, ALONG_DEPTH) ? 0 : lane % 8);
    const uint address = local_address(stage + chunk_of(side, outer, term));
    uint a, b, c, d;
    if (OF(side, ALONG_DEPTH))
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(address) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(address) : "memory");
    return (uint4)(a, b, c, d);
}

INLINE void multiply_fragment(float *d, uint4 a, uint2 b)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." PTX_HALF "." PTX_HALF ".f32 "
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

INLINE void multiply_stage(local const uint4 *stage, Fragments sums)
{
    UNROLLED for (int term = 0; term < STEP; term += 16) {
        uint4 a[FRAGMENTS_DOWN];
        UNROLLED for (int i = 0; i < FRAGMENTS_DOWN; i++)
            a[i] = load_squares(LEFT, stage, fragment_row(i), term);
        UNROLLED for (int j = 0; j < FRAGMENTS_ACROSS; j += 2) {
            const uint4 b = load_squares(RIGHT, stage, fragment_column(j), term);
            UNROLLED for (int i = 0; i < FRAGMENTS_DOWN; i++) {
                multiply_fragment(sums[i][j], a[i], b.lo);
                multiply_fragment(sums[i][j + 1], a[i], b.hi);
            }
        }
    }
}
#else
INLINE float staged(int side, local const uint4 *stage, uint outer, uint term)
{
    local const ushort *chunk = (local const ushort *)(stage + chunk_of(side, outer, term));
    return TYPED(unpack, HALF)(chunk[(OF(side, ALONG_DEPTH) ? term : outer) % 8]);
}

INLINE void multiply_stage(local const uint4 *stage, Fragments sums)
{
    const uint lane = get_local_id(0) % 32;
    for (int n = 0; n < FRAGMENTS_DOWN * FRAGMENTS_ACROSS * 4; n++) {
        const int i = n / 4 / FRAGMENTS_ACROSS, j = n / 4 % FRAGMENTS_ACROSS, corner = n % 4;
        const uint row = fragment_row(i) + lane / 4 + corner / 2 * 8;
        const uint column = fragment_column(j) + lane % 4 * 2 + corner % 2;
        for (int term = 0; term < STEP; term++)
            sums[i][j][corner] += staged(LEFT, stage, row, term) * staged(RIGHT, stage, column, term);
    }
}
#endif
#endif
