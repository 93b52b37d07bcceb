// Attention for prefill on tensor cores, in tiles of 64 queries. A warp holds 16 of
// them. Tiles of slots start at multiples of their size, and a tile that a query cannot
// see changes nothing, so how a prompt is cut into segments changes no bit.

enum { TILE = 64 };

// SLOTS<D> make a tile of keys or values, and a block gives OUT<D> numbers of a head's
// output. The widest heads have less of both, to fit in registers and shared memory.
template <int D> constexpr int SLOTS = D > 128 ? 32 : 64;
template <int D> constexpr int OUT = D > 128 ? 128 : D;

// Rows are 8 numbers longer than needed, which spreads a fragment over all banks.
template <int D> struct KeyTile {
    u16 keys[SLOTS<D>][D + 8];
    int positions[SLOTS<D>];
};

template <int D> struct ValueTile {
    u16 values[OUT<D>][SLOTS<D> + 8];
};

// Scope is one KV head as a piece sees it: query i sees before + i + 1 slots, less
// those that its window hides.
struct Scope {
    Cache cache;
    Head head;
    int first_row, rows, before;
};

DEVICE Scope scope_of(const Shape &s, const Pass &p, int layer, int kv_head) {
    const Piece &piece = p.pieces[blockIdx.z];
    Head head = piece.cache.heads[layer * s.kv_heads + kv_head];
    return {piece.cache, head, piece.first_row, piece.rows, head.length - p.rows[piece.first_row].behind - 1};
}

// Several threads share out the chunks of one slot, of which own_chunk is this one's i-th.
template <int D> constexpr int SHARERS = 128 / SLOTS<D>;
template <int D> DEVICE int own_chunk(int i) { return SHARERS<D> * i + threadIdx.x / SLOTS<D>; }

// stage reads a tile as f16, from a chunk on, with zeros for slots from end on: they may hold NaN.
template <int D, int N> DEVICE void stage(uint4 (&chunks)[N], const Scope &v, int which, int first_chunk, int first, int end) {
    int slot = first + threadIdx.x % SLOTS<D>;
    Vector vector = vector_at(v.cache, v.head, D, which, min(slot, end - 1));
    if (vector.type == F16) { // apart, so that the usual type's loads are issued together
#pragma unroll
        for (int i = 0; i < N; i++) chunks[i] = as<uint4>(vector.first + (first_chunk + own_chunk<D>(i)) * vector.stride);
    } else {
#pragma unroll
        for (int i = 0; i < N; i++) chunks[i] = read_chunk_f16(vector, first_chunk + own_chunk<D>(i));
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        if (slot >= end) chunks[i] = make_uint4(0, 0, 0, 0);
}

template <int D> DEVICE void stage_keys(KeyTile<D> &tile, const Scope &v, int first, int end) {
    constexpr int N = D / 8 / SHARERS<D>;
    uint4 chunks[N];
    stage<D>(chunks, v, KEY, 0, first, end);
#pragma unroll
    for (int i = 0; i < N; i++) as<uint4>(&tile.keys[threadIdx.x % SLOTS<D>][8 * own_chunk<D>(i)]) = chunks[i];
    if (threadIdx.x < SLOTS<D>) tile.positions[threadIdx.x] = v.cache.positions[v.head.start + min(first + (int)threadIdx.x, end - 1)];
}

template <int D> DEVICE void stage_values(ValueTile<D> &tile, const Scope &v, int part, int first, int end) {
    constexpr int N = OUT<D> / 8 / SHARERS<D>;
    uint4 chunks[N];
    stage<D>(chunks, v, VALUE, part * OUT<D> / 8, first, end);
#pragma unroll
    for (int i = 0; i < N; i++) {
        u32 pairs[4] = {chunks[i].x, chunks[i].y, chunks[i].z, chunks[i].w};
#pragma unroll
        for (int j = 0; j < 8; j++) tile.values[8 * own_chunk<D>(i) + j][threadIdx.x % SLOTS<D>] = (u16)(pairs[j / 2] >> 16 * (j % 2));
    }
}

// own_query is the first (half 0) or second query of a thread's fragments. Past the
// piece's end it repeats the last.
DEVICE int own_query(const Scope &v, int first, int half) { return min(first + lane_id() / 4 + 8 * half, v.rows - 1); }

// own_slot is the place in a tile of result j of fragment n, whose query is half j/2.
DEVICE int own_slot(int n, int j) { return 8 * n + 2 * (lane_id() % 4) + j % 2; }

DEVICE u32 read_pair_f16(const float *p) {
    float2 pair = as<float2>(p);
    return pack_f16(pair.x, pair.y);
}

template <int D> DEVICE void read_queries(uint4 (&q)[D / 16], const Shape &s, const Pass &p, const Scope &v, int first, int head) {
    const float *base = p.queries + head * D + 2 * (lane_id() % 4);
    const float *low = base + (u64)(v.first_row + own_query(v, first, 0)) * s.heads * D;
    const float *high = base + (u64)(v.first_row + own_query(v, first, 1)) * s.heads * D;
#pragma unroll
    for (int k = 0; k < D; k += 16)
        q[k / 16] = make_uint4(read_pair_f16(low + k), read_pair_f16(high + k), read_pair_f16(low + k + 8), read_pair_f16(high + k + 8));
}

// Sight says which entries a thread's two queries see.
struct Sight {
    int last_slot[2], oldest[2];
};

DEVICE Sight sight_of(const Pass &p, const Block &b, const Scope &v, int first) {
    Sight sight;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int query = own_query(v, first, half);
        sight.last_slot[half] = v.before + query;
        sight.oldest[half] = oldest_seen(p.pieces[blockIdx.z], p.rows[v.first_row + query].position, b.window);
    }
    return sight;
}

// Scores are the C fragments of a warp's queries by a tile of slots.
template <int D> using Scores = float[SLOTS<D> / 8][4];

// score_tile gives scaled scores, and minus infinity where a query does not see a slot.
template <int D>
DEVICE void score_tile(Scores<D> &scores, const uint4 (&q)[D / 16], const KeyTile<D> &tile, const Sight &sight, int first_slot, float scale) {
#pragma unroll
    for (int n = 0; n < SLOTS<D> / 8; n++) {
        const u16 *key = &tile.keys[8 * n + lane_id() / 4][2 * (lane_id() % 4)];
        float c[4] = {};
#pragma unroll
        for (int k = 0; k < D; k += 16) mma_f16(c, q[k / 16], as<u32>(key + k), as<u32>(key + k + 8));
#pragma unroll
        for (int j = 0; j < 4; j++) {
            int position = tile.positions[own_slot(n, j)];
            bool seen = first_slot + own_slot(n, j) <= sight.last_slot[j / 2] && position >= sight.oldest[j / 2];
            scores[n][j] = seen ? c[j] * scale : NEG_INF;
        }
    }
}

// absorb turns scores into weights under a running softmax, and rescales what was
// summed so far. A thread's total covers its own slots only.
template <int D> DEVICE void absorb(Scores<D> &scores, Softmax (&running)[2], float (&out)[OUT<D> / 8][4]) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        float peak = running[half].peak;
#pragma unroll
        for (int n = 0; n < SLOTS<D> / 8; n++) peak = fmaxf(peak, fmaxf(scores[n][2 * half], scores[n][2 * half + 1]));
        peak = warp_reduce<Larger, 4>(peak);
        float factor = peak == running[half].peak ? 1 : __expf(running[half].peak - peak);
        float total = running[half].total * factor;
#pragma unroll
        for (int i = 0; i < SLOTS<D> / 4; i++) {
            float &score = scores[i / 2][2 * half + i % 2];
            total += score = __expf(score - exponent_base(peak));
        }
#pragma unroll
        for (int n = 0; n < OUT<D> / 8; n++) out[n][2 * half] *= factor, out[n][2 * half + 1] *= factor;
        running[half] = {peak, total};
    }
}

template <int D> DEVICE void mix_tile(float (&out)[OUT<D> / 8][4], const Scores<D> &weights, const ValueTile<D> &tile) {
#pragma unroll
    for (int k = 0; k < SLOTS<D> / 16; k++) {
        const float(&near)[4] = weights[2 * k], (&far)[4] = weights[2 * k + 1];
        uint4 a = make_uint4(pack_f16(near[0], near[1]), pack_f16(near[2], near[3]), pack_f16(far[0], far[1]), pack_f16(far[2], far[3]));
#pragma unroll
        for (int n = 0; n < OUT<D> / 8; n++) {
            const u16 *value = &tile.values[8 * n + lane_id() / 4][16 * k + 2 * (lane_id() % 4)];
            mma_f16(out[n], a, as<u32>(value), as<u32>(value + 8));
        }
    }
}

template <int D>
DEVICE void write_mixed(const Shape &s, const Pass &p, const Scope &v, int first, const float (&out)[OUT<D> / 8][4], Softmax (&running)[2]) {
    constexpr int PARTS = D / OUT<D>;
#pragma unroll
    for (int half = 0; half < 2; half++) running[half].total = warp_reduce<Plus, 4>(running[half].total);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int query = first + lane_id() / 4 + 8 * half, row = v.first_row + query;
        if (query >= v.rows) continue;
        if (lane_id() % 4 == 0 && blockIdx.y % PARTS == 0) p.softmax[row * s.heads + blockIdx.y / PARTS] = running[half];
        float factor = 1 / running[half].total;
#pragma unroll
        for (int i = 0; i < OUT<D> / 4; i++)
            write_value(p.mixed, (u64)row * p.mixed_stride + blockIdx.y * OUT<D> + own_slot(i / 2, i), p.mixed_dtype,
                        out[i / 2][2 * half + i % 2] * factor);
    }
}

// The grid is tiles of queries by the parts of all query heads' outputs by pieces.
template <int D> DEVICE void prefill(const Shape &s, const Pass &p, const Block &b) {
    SHARED(KeyTile<D>, keys);
    SHARED(ValueTile<D>, values);
    int head = blockIdx.y / (D / OUT<D>), part = blockIdx.y % (D / OUT<D>);
    Scope v = scope_of(s, p, b.layer, head / (s.heads / s.kv_heads));
    if ((int)blockIdx.x * TILE >= v.rows) return;
    int first = blockIdx.x * TILE + 16 * warp_id(), end = v.before + min((int)(blockIdx.x + 1) * TILE, v.rows);
    uint4 q[D / 16];
    read_queries<D>(q, s, p, v, first, head);
    Sight sight = sight_of(p, b, v, first);
    Softmax running[2] = {{NEG_INF, 0}, {NEG_INF, 0}};
    float out[OUT<D> / 8][4] = {};
    for (int slot = 0; slot < end; slot += SLOTS<D>) {
        stage_keys(keys, v, slot, end);
        stage_values(values, v, part, slot, end);
        sync_block();
        if (first < v.rows) {
            Scores<D> scores;
            score_tile<D>(scores, q, keys, sight, slot, b.scale);
            absorb<D>(scores, running, out);
            mix_tile<D>(out, scores, values);
        }
        sync_block();
    }
    write_mixed<D>(s, p, v, first, out, running);
}

// group_attention writes the mean probability that a warp's queries give each slot.
template <int D>
DEVICE void group_attention(float (*attention)[SLOTS<D> + 1], const Shape &s, const Pass &p, const Block &b, const Scope &v,
                            const KeyTile<D> &keys, int first) {
    int group = s.heads / s.kv_heads;
    Sight sight = sight_of(p, b, v, first);
    Scores<D> sums = {}, scores;
    for (int head = blockIdx.y * group; head < (int)(blockIdx.y + 1) * group; head++) {
        uint4 q[D / 16];
        read_queries<D>(q, s, p, v, first, head);
        score_tile<D>(scores, q, keys, sight, blockIdx.x * SLOTS<D>, b.scale);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            Softmax softmax = p.softmax[(v.first_row + own_query(v, first, half)) * s.heads + head];
            float factor = 1 / (softmax.total * group);
#pragma unroll
            for (int i = 0; i < SLOTS<D> / 4; i++) {
                int n = i / 2, j = 2 * half + i % 2;
                sums[n][j] = fmaf(__expf(scores[n][j] - softmax.peak), factor, sums[n][j]);
            }
        }
    }
#pragma unroll
    for (int i = 0; i < SLOTS<D> / 2; i++) attention[lane_id() / 4 + 8 * (i % 4 / 2)][own_slot(i / 4, i)] = sums[i / 4][i % 4];
}

// The grid is tiles of slots by KV heads by pieces. A block works its scores out
// again, and one thread for each slot adds them in the order of the queries.
template <int D> DEVICE void prefill_signals(const Shape &s, const Pass &p, const Block &b) {
    typedef float Attention[TILE][SLOTS<D> + 1];
    SHARED(KeyTile<D>, keys);
    SHARED(Attention, attention);
    Scope v = scope_of(s, p, b.layer, blockIdx.y);
    const Cache &c = v.cache;
    int end = v.before + v.rows, first_slot = blockIdx.x * SLOTS<D>, slot = first_slot + threadIdx.x, at = v.head.start + slot;
    if (first_slot >= end || !(c.last || c.sum)) return;
    stage_keys(keys, v, first_slot, end);
    bool owner = threadIdx.x < SLOTS<D> && slot < end;
    float sum = owner && c.sum ? c.sum[at] : 0, last = 0;
    int from = c.sum ? max(first_slot - v.before, 0) : v.rows - 1;
    for (int first = from; first < v.rows; first += TILE) {
        sync_block();
        if (first + 16 * warp_id() < v.rows) group_attention<D>(attention + 16 * warp_id(), s, p, b, v, keys, first + 16 * warp_id());
        sync_block();
        if (owner)
            for (int i = 0; i < min(v.rows - first, (int)TILE); i++) sum += last = attention[i][threadIdx.x];
    }
    if (owner && c.sum) c.sum[at] = sum;
    if (owner && c.last) c.last[at] = last;
}

KERNEL(prefill_16, 128, Shape s, Pass p, Block b) { prefill<16>(s, p, b); }
KERNEL(prefill_32, 128, Shape s, Pass p, Block b) { prefill<32>(s, p, b); }
KERNEL(prefill_64, 128, Shape s, Pass p, Block b) { prefill<64>(s, p, b); }
KERNEL(prefill_96, 128, Shape s, Pass p, Block b) { prefill<96>(s, p, b); }
KERNEL(prefill_128, 128, Shape s, Pass p, Block b) { prefill<128>(s, p, b); }
KERNEL(prefill_256, 128, Shape s, Pass p, Block b) { prefill<256>(s, p, b); }
KERNEL(prefill_signals_16, 128, Shape s, Pass p, Block b) { prefill_signals<16>(s, p, b); }
KERNEL(prefill_signals_32, 128, Shape s, Pass p, Block b) { prefill_signals<32>(s, p, b); }
KERNEL(prefill_signals_64, 128, Shape s, Pass p, Block b) { prefill_signals<64>(s, p, b); }
KERNEL(prefill_signals_96, 128, Shape s, Pass p, Block b) { prefill_signals<96>(s, p, b); }
KERNEL(prefill_signals_128, 128, Shape s, Pass p, Block b) { prefill_signals<128>(s, p, b); }
KERNEL(prefill_signals_256, 128, Shape s, Pass p, Block b) { prefill_signals<256>(s, p, b); }
