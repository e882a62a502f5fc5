// Stores all of `data` as the result, for a later launch to overwrite the few rows that have updates.

kernel GROUP_OF(GROUP) void scatter_copy(PARAMS)
{
    const idx item = get_global_id(0), left_over = item + vectors * (LANES - 1);
    STORED values[LANES];
    if (item < vectors) {
        load_vector(ARGS, item, values);
        store_vector(ARGS, item, values);
    } else if (left_over < elements) {
        load_element(ARGS, left_over, values);
        store_element(ARGS, left_over, values);
    }
}
