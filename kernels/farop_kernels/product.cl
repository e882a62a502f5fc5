// What the kernels of a matrix product share. The slots `left` and `right` yield the factors, and sums are of type SUM.

#if FLOATING
#define MULTIPLY_ADD(a, b, c) fma(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

// Code for either factor takes a constant `side`, which the compiler folds away.
#define LEFT 0
#define RIGHT 1
#define OF(side, name) ((side) == LEFT ? LEFT_##name : RIGHT_##name)
// A loop whose length is known before `side` is, so that it is sure to be unrolled and its arrays stay in registers.
#define FOR_EACH(i, count, side) \
    UNROLLED for (int i = 0; i < (count(LEFT) > count(RIGHT) ? count(LEFT) : count(RIGHT)); i++) if (i < count(side))

#define JOIN_AS_WRITTEN(a, b) a##b
#define JOINED(a, b) JOIN_AS_WRITTEN(a, b)

// The results from a row and a column on, and the terms from `first` up to `end` of their sums.
typedef struct {
    idx part, batch, row, column, first, end;
} Block;

#if WIDE_INDEX
#define SHARE(n, name) ((n) / name)
#else
#define SHARE(n, name) DIVIDE(n, name)
#endif

INLINE Block block_at(PARAMS, idx number, idx height, idx width)
{
    const idx line = SHARE(number, blocks_across), matrix = SHARE(line, blocks_down);
    Block block;
    block.part = SHARE(matrix, batches);
    block.batch = matrix - block.part * batches;
    block.row = (line - matrix * blocks_down) * height;
    block.column = (number - line * blocks_across) * width;
    block.first = block.part * part_depth;
    block.end = min(block.first + part_depth, depth);
    return block;
}

// Takes the sums of the columns from `piece * STORE_LANES` on.
INLINE void deliver(PARAMS, idx part, idx batch, idx row, idx piece, const SUM *sums)
{
#if PARTIAL
    global SUM *to = partials + (((long)part * batches + batch) * rows + row) * columns + piece * STORE_LANES;
#if STORE_LANES == 4
    *(global JOINED(SUM, 4) *)to = WHOLE((JOINED(SUM, 4))(sums[0], sums[1], sums[2], sums[3]));
#else
    *to = sums[0];
#endif
#else
    VALUE values[STORE_LANES];
#if BIASED
    bias(ARGS, batch, row, piece, values);
    UNROLLED for (int lane = 0; lane < STORE_LANES; lane++)
        values[lane] += sums[lane];
#else
    UNROLLED for (int lane = 0; lane < STORE_LANES; lane++)
        values[lane] = (VALUE)sums[lane];
#endif
    store(ARGS, batch, row, piece, values);
#endif
}
