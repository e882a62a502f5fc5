// Copies a factor to where a product can read it as aligned vectors of 16 bytes.

kernel GROUP_OF(GROUP) void product_repack(PARAMS)
{
    const idx vector = get_global_id(0);
    if (vector < vectors) {
        union {
            ELEMENT elements[LANES];
            uint4 bits;
        } gathered;
        gather(ARGS, vector, gathered.elements);
        ((global uint4 *)packed)[vector] = WHOLE(gathered.bits);
    }
}
