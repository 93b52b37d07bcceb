// Kernels that rearrange a cache between passes.

// A warp applies one patch.
KERNEL(patch, 128, const Patch *patches, int count, const u32 *words) {
    int index = 4 * blockIdx.x + warp_id();
    if (index >= count) return;
    Patch p = patches[index];
    for (int i = lane_id(); i < p.words; i += 32) p.to[i] = words[p.from + i];
}

DEVICE void copy_signals(const Cache &to, int at, const Cache &from, int source) {
    to.positions[at] = from.positions[source];
    if (to.last && from.last) to.last[at] = from.last[source];
    if (to.sum && from.sum) to.sum[at] = from.sum[source];
    if (to.active && from.active) to.active[at] = from.active[source], to.gap[at] = from.gap[source];
}

// copy_columns copies the columns and slots that both caches have, a block for each head.
KERNEL(copy_columns, 256, Cache to, Cache from) {
    Head target = to.heads[blockIdx.x], source = from.heads[blockIdx.x];
    for (int slot = threadIdx.x; slot < min(target.length, source.length); slot += blockDim.x)
        copy_signals(to, target.start + slot, from, source.start + slot);
}

// A warp moves one entry.
KERNEL(move_entries, 128, Shape s, const Move *moves, int count) {
    int index = 4 * blockIdx.x + warp_id();
    if (index >= count) return;
    Move m = moves[index];
    int words = chunk_bytes(m.type) / 4;
    for (int which = KEY; which <= VALUE; which++) {
        Vector from = vector_in(m.from_page, m.type, s.head_size, which, (u32)m.from % PAGE);
        Vector to = vector_in(m.to_page, m.type, s.head_size, which, (u32)m.to % PAGE);
        for (int i = lane_id(); i < s.head_size / 8 * words; i += 32) {
            int offset = i / words * from.stride + i % words * 4;
            as<u32>(to.first + offset) = as<u32>(from.first + offset);
        }
        if (has_scales(m.type) && lane_id() < scale_groups(s.head_size)) to.scales[lane_id()] = from.scales[lane_id()];
    }
    if (lane_id() > m.columns) return;
    int *column = m.positions + (u64)lane_id() * m.slots;
    column[m.to] = lane_id() == 0 ? m.position : column[m.from];
}

KERNEL(copy_pages, 128, const PagePair *pairs, int bytes) {
    PagePair pair = pairs[blockIdx.x];
    for (int i = 16 * threadIdx.x; i < bytes; i += 16 * blockDim.x) as<uint4>(pair.to + i) = as<uint4>(pair.from + i);
}

KERNEL(convert_pages, 128, Shape s, const PagePair *pairs, int from_type, int to_type) {
    PagePair pair = pairs[blockIdx.x];
    for (int v = warp_id(); v < 2 * PAGE; v += 4) {
        Vector from = vector_in(pair.from, from_type, s.head_size, v / PAGE, v % PAGE);
        Vector to = vector_in(pair.to, to_type, s.head_size, v / PAGE, v % PAGE);
        for (int group = 0; group < scale_groups(s.head_size); group++) {
            int i = 32 * group + lane_id();
            write_group(to, group, i < s.head_size ? read_number(from, i) : 0);
        }
    }
}

// A block of one warp overwrites one key or value.
KERNEL(set_vectors, 32, Shape s, Cache c, int which, const Slot *slots, const float *numbers) {
    Slot at = slots[blockIdx.x];
    Vector v = vector_at(c, c.heads[at.head], s.head_size, which, at.slot);
    for (int group = 0; group < scale_groups(s.head_size); group++) {
        int i = 32 * group + lane_id();
        write_group(v, group, i < s.head_size ? numbers[(u64)blockIdx.x * s.head_size + i] : 0);
    }
}

// sweep only reads, to measure how fast memory can be read.
KERNEL(sweep, 256, const uint4 *data, u64 count, u32 *out) {
    u32 seen = 0;
#pragma unroll 8
    for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += (u64)gridDim.x * blockDim.x) {
        uint4 v = data[i];
        seen |= v.x | v.y | v.z | v.w;
    }
    if (seen) *out = seen;
}
