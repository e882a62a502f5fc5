// What scatter's GPU kernels share. A row is `vectors` vectors of LANES elements, and a team of `width` neighbouring
// work-items works on one row at a time. A longer row is cut into `blocks`, which go to different groups.

#define NO_KEY ((KEY)-1)
#define EACH_LANE UNROLLED for (int lane = 0; lane < LANES; lane++)
#define EACH_ROW UNROLLED for (int j = 0; j < BATCH; j++)

typedef struct {
    idx band; // Groups of one band have the same rows.
    int team;
    idx vector;
    bool active;
} Place;

INLINE Place place_in(const idx group, const int width, const int teams, const idx blocks, const idx vectors)
{
    Place place;
    place.band = (uidx)group / (uidx)blocks;
    place.team = (uint)get_local_id(0) / (uint)width;
    place.vector = (group - place.band * blocks) * width + ((int)get_local_id(0) - place.team * width);
    place.active = place.team < teams && place.vector < vectors;
    return place;
}

INLINE void store_values(PARAMS, const idx slot, const idx vector, const VALUE *values)
{
    STORED stored[LANES];
    EACH_LANE stored[lane] = TO_STORED(values[lane]);
    store_result(ARGS, slot, vector, stored);
}
