// Work-group primitives. The including kernel defines GROUP, a type State and merge(State, State).
// Every work-item of the group must make each call. Merges happen in a fixed order, so results keep their bits.

// Merges `count` states each across `members` work-items that are `stride` apart. Member 0 gets the results, or
// every member if `everyone`. `cells` has room for count * GROUP states.
INLINE void merge_members(State *states, int count, local State *cells, int member, int members, int stride,
                          bool everyone)
{
    cells += get_local_id(0);
    // A member writes its cell once, as it drops out, so one barrier a step is enough.
    for (int span = members > 1 ? 1 << (31 - clz(members - 1)) : 0; span; span /= 2) {
        if (member >= span && member < min(2 * span, members))
            UNROLLED for (int i = 0; i < count; i++) cells[i * GROUP] = states[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < min(span, members - span))
            UNROLLED for (int i = 0; i < count; i++) states[i] = merge(states[i], cells[i * GROUP + span * stride]);
    }
    if (everyone) {
        if (member == 0)
            UNROLLED for (int i = 0; i < count; i++) cells[i * GROUP] = states[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLLED for (int i = 0; i < count; i++) states[i] = cells[i * GROUP - member * stride];
    }
}

#if PTX
#define WARP 32
#define TEAM_CELLS (GROUP / WARP)

// The state of the warp's work-item number `lane`.
INLINE State shuffle_state(State state, int lane)
{
    union { State state; uint words[(sizeof(State) + 3) / 4]; } parcel = {state};
    UNROLLED for (int i = 0; i < (sizeof(State) + 3) / 4; i++)
        asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(parcel.words[i]) : "r"(lane));
    return parcel.state;
}

INLINE State merge_in_warp(State state, int team, bool everyone)
{
    const int lane = get_local_id(0) % WARP;
    UNROLLED for (int span = WARP / 2; span; span /= 2)
        if (span < team)
            state = merge(state, shuffle_state(state, lane ^ span));
    return everyone && team > 1 ? shuffle_state(state, lane & -team) : state;
}
#else
#define TEAM_CELLS GROUP
#endif

// As merge_members, for teams of neighbours whose size is a power of two. `cells` has TEAM_CELLS states.
INLINE State merge_team(State state, local State *cells, int team, bool everyone)
{
    const int item = get_local_id(0), member = item & (team - 1);
#if PTX
    if (team <= WARP)
        return merge_in_warp(state, team, everyone);
    const int warps = team / WARP;
    state = merge_in_warp(state, WARP, false);
    if (item % WARP == 0)
        cells[item / WARP] = state;
    barrier(CLK_LOCAL_MEM_FENCE);
    return merge_in_warp(cells[(item - member) / WARP + (item & (warps - 1))], warps, everyone);
#else
    merge_members(&state, 1, cells, member, team, 1, everyone);
    return state;
#endif
}
