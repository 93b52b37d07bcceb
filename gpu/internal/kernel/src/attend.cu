// Attention in f32, one row at a time: every decode step, and prefill in the exact
// mode. A head's slots are cut into splits of 128, which are then merged in order.

enum { GROUP_TILE = 8, BATCH = 4 };

struct SplitMemory {
    float queries[GROUP_TILE][MAX_HEAD];
    float weights[GROUP_TILE][SPLIT];
    float slices[SPLIT * 8];
    const u8 *pages[SPLIT / PAGE];
};

// Split is a block's work: some slots, and some query heads of their group.
struct Split {
    int size, first_slot, slots, first_head, heads;
    u64 index; // of the first head, among those of all splits
};

// Loads are issued BATCH at a time, past the end repeating the last, so that none
// waits for the arithmetic on the one before.
template <int TYPE> DEVICE void score_slot(float (&scores)[GROUP_TILE], const SplitMemory &m, Split w) {
    Vector key = vector_in(m.pages[threadIdx.x / PAGE], TYPE, w.size, KEY, threadIdx.x % PAGE);
    int chunks = w.size / 8;
    for (int first = 0; first < chunks; first += BATCH) {
        float k[BATCH][8], q[8];
#pragma unroll
        for (int b = 0; b < BATCH; b++) read_chunk(k[b], key, min(first + b, chunks - 1));
#pragma unroll
        for (int g = 0; g < GROUP_TILE; g++) {
#pragma unroll
            for (int b = 0; b < BATCH; b++) {
                if (g >= w.heads || first + b >= chunks) continue;
                read8(q, m.queries[g], 8 * (first + b), FLOAT32);
                scores[g] = dot8(q, k[b], scores[g]);
            }
        }
    }
}

// soften is a warp's turning of one head's scores into unnormalised weights.
DEVICE Softmax soften(float (&weights)[SPLIT]) {
    Softmax s = {NEG_INF, 0};
    for (int i = lane_id(); i < SPLIT; i += 32) s.peak = fmaxf(s.peak, weights[i]);
    s.peak = warp_reduce<Larger>(s.peak);
    for (int i = lane_id(); i < SPLIT; i += 32) s.total += weights[i] = expf(weights[i] - exponent_base(s.peak));
    s.total = warp_reduce<Plus>(s.total);
    return s;
}

// mix_slice sums one chunk of the values over a slice of the slots. Where the
// chunks do not divide the threads, the last few have no slice.
template <int TYPE> DEVICE void mix_slice(float (&sums)[GROUP_TILE][8], const SplitMemory &m, Split w) {
    int chunks = w.size / 8, slices = SPLIT / chunks;
    if ((int)threadIdx.x >= slices * chunks) return;
    for (int first = threadIdx.x / chunks; first < w.slots; first += BATCH * slices) {
        float v[BATCH][8];
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            u32 slot = min(first + b * slices, w.slots - 1);
            read_chunk(v[b], vector_in(m.pages[slot / PAGE], TYPE, w.size, VALUE, slot % PAGE), threadIdx.x % chunks);
        }
#pragma unroll
        for (int g = 0; g < GROUP_TILE; g++) {
#pragma unroll
            for (int b = 0; b < BATCH; b++) {
                if (g >= w.heads || first + b * slices >= w.slots) continue;
                float weight = m.weights[g][first + b * slices];
#pragma unroll
                for (int j = 0; j < 8; j++) sums[g][j] = fmaf(weight, v[b][j], sums[g][j]);
            }
        }
    }
}

DEVICE void write_split(const Pass &p, SplitMemory &m, Split w, const float (&sums)[GROUP_TILE][8]) {
#pragma unroll
    for (int g = 0; g < GROUP_TILE; g++) {
        if (g >= w.heads) continue;
        as<float4>(m.slices + 8 * threadIdx.x) = make_float4(sums[g][0], sums[g][1], sums[g][2], sums[g][3]);
        as<float4>(m.slices + 8 * threadIdx.x + 4) = make_float4(sums[g][4], sums[g][5], sums[g][6], sums[g][7]);
        sync_block();
        for (int d = threadIdx.x; d < w.size; d += SPLIT) {
            float total = 0;
            for (int i = d; i < SPLIT * 8; i += w.size) total += m.slices[i];
            p.split_out[(w.index + g) * w.size + d] = total;
        }
        sync_block();
    }
}

DEVICE bool keeps_signals(const Cache &c) { return c.last || c.sum || c.active; }

// chosen reports whether a query head of this block's row attends to a page.
DEVICE bool chosen(const Shape &s, const Pass &p, const Row &row, int head, int page) {
    return page_rank(page_score(s, p, row, head, page), page) >= p.page_cuts[blockIdx.z * s.heads + head];
}

DEVICE void attend_split(const Shape &s, const Pass &p, const Block &b, const Row &row, const Cache &c, Head head, SplitMemory &m, Split w) {
    int slot = w.first_slot + threadIdx.x;
    bool seen = (int)threadIdx.x < w.slots, sparse = is_sparse(p.pieces[row.piece], b);
    if (seen && b.window) seen = c.positions[head.start + slot] >= oldest_seen(p.pieces[row.piece], row.position, b.window);
    float scores[GROUP_TILE] = {};
    if (seen && c.type == F32) score_slot<F32>(scores, m, w);
    if (seen && c.type == F16) score_slot<F16>(scores, m, w);
    if (seen && c.type == Q8) score_slot<Q8>(scores, m, w);
    if (seen && c.type == Q4) score_slot<Q4>(scores, m, w);
    if (seen && c.type == FP8) score_slot<FP8>(scores, m, w);
#pragma unroll
    for (int g = 0; g < GROUP_TILE; g++) {
        if (g >= w.heads) continue;
        bool attended = seen && (!sparse || chosen(s, p, row, w.first_head + g, slot / PAGE));
        float score = attended ? scores[g] * b.scale : NEG_INF;
        m.weights[g][threadIdx.x] = score;
        if (keeps_signals(c)) p.scores[(w.index + g) * SPLIT + threadIdx.x] = score;
    }
    sync_block(); // all scores are in
    for (int g = warp_id(); g < w.heads; g += SPLIT / 32) {
        Softmax softmax = soften(m.weights[g]);
        if (lane_id() == 0) p.split_softmax[w.index + g] = softmax;
    }
    sync_block();
    float sums[GROUP_TILE][8] = {};
    if (c.type == F32) mix_slice<F32>(sums, m, w);
    if (c.type == F16) mix_slice<F16>(sums, m, w);
    if (c.type == Q8) mix_slice<Q8>(sums, m, w);
    if (c.type == Q4) mix_slice<Q4>(sums, m, w);
    if (c.type == FP8) mix_slice<FP8>(sums, m, w);
    write_split(p, m, w, sums);
}

// The grid is splits by tiles of each group by rows. A grid of any width does the
// same sums, so that one graph serves many lengths.
KERNEL(attend, SPLIT, Shape s, Pass p, Block b) {
    SHARED(SplitMemory, m);
    int group = s.heads / s.kv_heads, tiles = ceil_div(group, GROUP_TILE);
    int kv_head = blockIdx.y / tiles, within = blockIdx.y % tiles * GROUP_TILE, first_head = kv_head * group + within;
    Row row = p.rows[blockIdx.z];
    Cache c = p.pieces[row.piece].cache;
    Head head = c.heads[b.layer * s.kv_heads + kv_head];
    int visible = head.length - row.behind;
    Split w = {s.head_size, 0, 0, first_head, min(group - within, (int)GROUP_TILE), 0};
    if ((int)blockIdx.x * SPLIT >= visible) return;
    for (int d = threadIdx.x; d < w.size; d += SPLIT)
        for (int g = 0; g < w.heads; g++) m.queries[g][d] = p.queries[((u64)blockIdx.z * s.heads + first_head + g) * w.size + d];
    for (int split = blockIdx.x; split * SPLIT < visible; split += gridDim.x) {
        w.first_slot = split * SPLIT;
        w.slots = min(visible - w.first_slot, (int)SPLIT);
        w.index = (u64)(row.split + split) * s.heads + first_head;
        if ((int)threadIdx.x * PAGE < w.slots) m.pages[threadIdx.x] = page_of(c, head, w.first_slot + threadIdx.x * PAGE);
        sync_block();
        attend_split(s, p, b, row, c, head, m, w);
    }
}

// merge joins the splits of one query head of one row, a thread for each dimension.
KERNEL(merge, MAX_HEAD, Shape s, Pass p, Block b) {
    Row row = p.rows[blockIdx.y];
    Head head = p.pieces[row.piece].cache.heads[b.layer * s.kv_heads + blockIdx.x / (s.heads / s.kv_heads)];
    int splits = ceil_div(head.length - row.behind, SPLIT);
    u64 first = (u64)row.split * s.heads + blockIdx.x;
    Softmax all = {NEG_INF, 0};
    for (int i = lane_id(); i < splits; i += 32) all.peak = fmaxf(all.peak, p.split_softmax[first + (u64)i * s.heads].peak);
    all.peak = warp_reduce<Larger>(all.peak);
    if ((int)threadIdx.x >= s.head_size) return;
    float out = 0;
#pragma unroll 8
    for (int i = 0; i < splits; i++) {
        u64 index = first + (u64)i * s.heads;
        Softmax part = p.split_softmax[index];
        float factor = expf(part.peak - all.peak);
        all.total = fmaf(factor, part.total, all.total);
        out = fmaf(factor, p.split_out[index * s.head_size + threadIdx.x], out);
    }
    write_value(p.mixed, (u64)blockIdx.y * p.mixed_stride + blockIdx.x * s.head_size + threadIdx.x, p.mixed_dtype, out / all.total);
    if (threadIdx.x == 0) p.softmax[blockIdx.y * s.heads + blockIdx.x] = all;
}

DEVICE void note_attention(const Cache &c, int at, int step, float attention) {
    if (c.last) c.last[at] = attention;
    if (c.sum) c.sum[at] += attention;
    if (!c.active || step == 0 || !(attention >= c.threshold)) return;
    c.gap[at] = fmaxf(c.gap[at], step - c.active[at]);
    c.active[at] = step;
}

// signals gives each slot one thread, which takes its piece's queries in order.
KERNEL(signals, SPLIT, Shape s, Pass p, Block b) {
    Piece piece = p.pieces[blockIdx.z];
    if (!keeps_signals(piece.cache)) return;
    Head head = piece.cache.heads[b.layer * s.kv_heads + blockIdx.y];
    int group = s.heads / s.kv_heads, first_head = blockIdx.y * group;
    for (int split = blockIdx.x; split * SPLIT < head.length; split += gridDim.x) {
        int slot = split * SPLIT + threadIdx.x;
        for (int r = piece.first_row; r < piece.first_row + piece.rows; r++) {
            Row row = p.rows[r];
            if (slot >= head.length - row.behind) continue;
            const float *scores = p.scores + ((u64)(row.split + split) * s.heads + first_head) * SPLIT + threadIdx.x;
            float total = 0;
            for (int g = 0; g < group; g++) total += probability(scores[g * SPLIT], p.softmax[r * s.heads + first_head + g]);
            note_attention(piece.cache, head.start + slot, piece.step, total / group);
        }
    }
}
