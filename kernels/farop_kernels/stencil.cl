// Folds a window into each of a tile of LANES outputs. `part` folds the taps that were unrolled: all of them, a row
// of them, or one.

INLINE void fold_tile(PARAMS, idx line, idx place)
{
    T totals[LANES], more[LANES];
    part(ARGS, line, place, 0, 0, totals);
#if LOOPS
    for (idx band = 0; band < bands; band++) {
        for (idx run = band == 0; run < runs; run++) {
            part(ARGS, line, place, band, run, more);
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                totals[lane] = TYPED(COMBINE, T)(totals[lane], more[lane]);
        }
    }
#endif
#ifdef FINISH
    last_operand(ARGS, line, place, more);
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        totals[lane] = TYPED(FINISH, T)(totals[lane], more[lane]);
#endif
    store(ARGS, line, place, totals);
}

kernel GROUP_OF(GROUP) void stencil(PARAMS)
{
#if GPU
    if (get_global_id(0) < lines)
        fold_tile(ARGS, get_global_id(0), 0);
#else
    const idx start = get_global_id(0) * stretch;
    for (idx line = start; line < min(start + stretch, lines); line++)
        for (idx place = 0; place < places; place++)
            fold_tile(ARGS, line, place);
#endif
}
