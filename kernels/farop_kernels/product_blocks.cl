// A matrix product on a CPU. A work-item copies STEP terms of both factors to its own workspace, which runs whatever
// is fused into them, and multiplies the copies a panel at a time, with the panel's sums in vector registers.

typedef JOINED(SUM, LANES) Vector;

#define LEFT_PITCH (STEP + LANES)
#define PANEL_COLUMNS (PANEL_VECTORS * LANES)

// The part of a panel that the registers hold.
#ifdef __AVX512F__
#define HELD_ROWS PANEL_ROWS
#define HELD_VECTORS PANEL_VECTORS
// Lines are often short, so their ends are masked rather than left to a scalar loop.
#define ALONG_A_LINE _Pragma("clang loop vectorize_width(16) interleave_count(1) vectorize_predicate(enable)")
#else
#define HELD_ROWS 6
#define HELD_VECTORS 1
#define ALONG_A_LINE
#endif

INLINE SUM element(PARAMS, int side, idx batch, idx other, idx line, idx offset)
{
    VALUE value;
    if (side == LEFT)
        left(ARGS, batch, other, line, offset, &value);
    else
        right(ARGS, batch, other, line, offset, &value);
    return (SUM)value;
}

// Copies `outers` rows or columns by `terms` terms, in the order of memory.
INLINE void copy(PARAMS, int side, idx batch, idx outer, idx outers, idx term, idx terms, global SUM *restrict to)
{
    const bool along_depth = OF(side, ALONG_DEPTH);
    const idx outer_pitch = side == LEFT ? LEFT_PITCH : 1, term_pitch = side == LEFT ? 1 : pitch;
    const idx start = along_depth ? term : outer, count = along_depth ? terms : outers;
    const idx first_other = along_depth ? outer : term, others = along_depth ? outers : terms;
    const idx along_pitch = along_depth ? term_pitch : outer_pitch;
    const idx other_pitch = along_depth ? outer_pitch : term_pitch;
    const idx length = side == LEFT ? left_line : right_line;
    for (idx done = 0; done < count;) {
        const idx line = (start + done) / length, offset = start + done - line * length;
        const idx span = min(length - offset, count - done);
        for (idx other = 0; other < others; other++) {
            global SUM *copies = to + other * other_pitch + done * along_pitch;
            ALONG_A_LINE for (idx i = 0; i < span; i++)
                copies[i * along_pitch] = element(ARGS, side, batch, first_other + other, line, offset + i);
        }
        done += span;
    }
}

// Each block of terms is summed from zero, which keeps the rounding error of a long sum small.
INLINE void multiply(global const SUM *a, global const Vector *b, global Vector *c, idx stride, idx terms, bool first)
{
    Vector sums[HELD_ROWS][HELD_VECTORS];
    UNROLLED for (int i = 0; i < HELD_ROWS; i++)
        UNROLLED for (int j = 0; j < HELD_VECTORS; j++)
            sums[i][j] = 0;
    for (idx term = 0; term < terms; term++)
        UNROLLED for (int i = 0; i < HELD_ROWS; i++)
            UNROLLED for (int j = 0; j < HELD_VECTORS; j++)
                sums[i][j] = MULTIPLY_ADD((Vector)a[i * LEFT_PITCH + term], b[term * stride + j], sums[i][j]);
    if (!first)
        UNROLLED for (int i = 0; i < HELD_ROWS; i++)
            UNROLLED for (int j = 0; j < HELD_VECTORS; j++)
                sums[i][j] += c[i * stride + j];
    UNROLLED for (int i = 0; i < HELD_ROWS; i++)
        UNROLLED for (int j = 0; j < HELD_VECTORS; j++)
            c[i * stride + j] = sums[i][j];
}

INLINE void clear(global SUM *to, idx count, idx stride, idx width)
{
    for (idx i = 0; i < count; i++)
        for (idx j = 0; j < width; j++)
            to[i * stride + j] = 0;
}

kernel void product_blocks(PARAMS)
{
    global SUM *lefts = workspace + get_global_id(0) * room;
    global SUM *rights = lefts + block_rows * LEFT_PITCH, *sums = rights + STEP * pitch;
    // Panels overhang a block's edges, where old contents could be subnormal and slow.
    clear(lefts, block_rows, LEFT_PITCH, min(depth, (idx)STEP));
    clear(rights, min(depth, (idx)STEP), pitch, block_columns);

    const idx start = get_global_id(0) * share;
    for (idx number = start; number < min(start + share, blocks); number++) {
        const Block block = block_at(ARGS, number, block_rows, block_columns);
        const idx height = min(block_rows, rows - block.row), width = min(block_columns, columns - block.column);
        idx term = block.first;
        do {
            const idx terms = min((idx)STEP, block.end - term);
            copy(ARGS, LEFT, block.batch, block.row, height, term, terms, lefts);
            copy(ARGS, RIGHT, block.batch, block.column, width, term, terms, rights);
            for (idx j = 0; j < width; j += HELD_VECTORS * LANES)
                for (idx i = 0; i < height; i += HELD_ROWS)
                    multiply(lefts + i * LEFT_PITCH, (global const Vector *)(rights + j),
                             (global Vector *)(sums + i * pitch + j), pitch / LANES, terms, term == block.first);
            term += STEP;
        } while (term < block.end);

        for (idx i = 0; i < height; i++) {
            ALONG_A_LINE for (idx j = 0; j < width; j++) {
                const SUM sum = sums[i * pitch + j];
                deliver(ARGS, block.part, block.batch, block.row + i, block.column + j, &sum);
            }
        }
    }
}
