// What a layer does to each token by itself.

DEVICE float2 *turns_of(const Shape &s, const Pass &p, int row, int rotation) {
    return p.turns + (row * s.rotations + rotation) * (s.head_size / 2);
}

// embed starts a row, and works out its rotations for all layers.
KERNEL(embed, 256, Shape s, Pass p, Matrix table, float scale) {
    Row row = p.rows[blockIdx.x];
    for (int first = 8 * threadIdx.x; first < s.hidden; first += 8 * blockDim.x) {
        float v[8];
        read_weights(v, table, row.token, first);
#pragma unroll
        for (int j = 0; j < 8; j++)
            if (first + j < s.hidden) p.residual[(u64)blockIdx.x * s.hidden + first + j] = v[j] * scale;
    }
    for (int kind = 0; kind < s.rotations; kind++) {
        Rotation r = p.pieces[row.piece].rotations[kind];
        for (int i = threadIdx.x; i < r.pairs; i += blockDim.x) {
            // Whole turns are taken off in f64, so that late positions lose nothing.
            double turns = row.rotary * r.inv_freq[i] * 0.15915494309189535;
            float sine, cosine;
            sincospif((float)(2 * (turns - rint(turns))), &sine, &cosine);
            turns_of(s, p, blockIdx.x, kind)[i] = make_float2(cosine * r.amplitude, sine * r.amplitude);
        }
    }
    if (threadIdx.x == 0) p.nan_layer[blockIdx.x] = s.layers;
}

// row_factor is what a block's row is multiplied by in its RMS norm.
DEVICE float row_factor(const Shape &s, const float *x) {
    float squares = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < s.hidden; i += blockDim.x) squares = fmaf(x[i], x[i], squares);
    return 1 / sqrtf(block_reduce<Plus>(squares) / s.hidden + s.eps);
}

// normalize writes the RMS norm of each row, or of the rows picked. It also notes
// the first layer whose output held a NaN; blame is the layer that wrote the row last.
KERNEL(normalize, 1024, Shape s, Pass p, const float *weight, const int *picks, void *out, int stride, int *nan_layer, int blame) {
    int row = picks ? picks[blockIdx.x] : blockIdx.x;
    const float *x = p.residual + (u64)row * s.hidden;
    float factor = row_factor(s, x);
#pragma unroll 4
    for (int i = threadIdx.x; i < s.hidden; i += blockDim.x)
        write_value(out, (u64)blockIdx.x * stride + i, p.mixed_dtype, x[i] * factor * weight[i]);
    if (threadIdx.x == 0) nan_layer[blockIdx.x] = min(p.nan_layer[row], is_nan(factor) ? blame : s.layers);
}

// add_normed adds the RMS norm of each row that was put aside to the residual stream.
KERNEL(add_normed, 1024, Shape s, Pass p, const float *weight, const float *aside) {
    u64 first = (u64)blockIdx.x * s.hidden;
    float factor = row_factor(s, aside + first);
#pragma unroll 4
    for (int i = threadIdx.x; i < s.hidden; i += blockDim.x) p.residual[first + i] += aside[first + i] * factor * weight[i];
}

// head_factor is what a warp's head is multiplied by in its RMS norm.
DEVICE float head_factor(const Shape &s, const float *x) {
    float squares = 0;
    for (int i = lane_id(); i < s.head_size; i += 32) squares = fmaf(x[i], x[i], squares);
    return 1 / sqrtf(warp_reduce<Plus>(squares) / s.head_size + s.eps);
}

// Turning is what is done to a query or a key: a norm, if there is a weight, and a rotation.
struct Turning {
    const float *weight;
    const float2 *turns;
    float factor;
    int pairs;
};

DEVICE float normed(const float *x, int i, const Turning &t) { return t.weight ? x[i] * t.factor * t.weight[i] : x[i]; }

DEVICE float rotated(const float *x, int i, const Turning &t) {
    float own = normed(x, i, t);
    if (i >= 2 * t.pairs) return own;
    bool first = i < t.pairs;
    float other = normed(x, first ? i + t.pairs : i - t.pairs, t);
    float2 turn = t.turns[first ? i : i - t.pairs];
    return own * turn.x + (first ? -other : other) * turn.y;
}

DEVICE void start_signals(const Piece &piece, int at) {
    const Cache &c = piece.cache;
    if (c.last) c.last[at] = 0;
    if (c.sum) c.sum[at] = 0;
    if (!c.active) return;
    c.active[at] = piece.step == 0 || c.born_active ? piece.step : piece.step - 1;
    c.gap[at] = 0;
}

// append norms and rotates queries and keys, and puts keys and values in their
// pages. A warp takes one vector of one row: queries come first, then keys, then values.
KERNEL(append, 128, Shape s, Pass p, Block b, const float *q_norm, const float *k_norm) {
    int size = s.head_size, vectors = s.heads + 2 * s.kv_heads, index = 4 * blockIdx.y + warp_id();
    if (index >= vectors) return;
    Row row = p.rows[blockIdx.x];
    const float *x = p.qkv + ((u64)blockIdx.x * vectors + index) * size;
    const Piece &piece = p.pieces[row.piece];
    const float *weight = index < s.heads ? q_norm : index < s.heads + s.kv_heads ? k_norm : nullptr;
    Turning t = {weight, turns_of(s, p, blockIdx.x, b.rotation), weight ? head_factor(s, x) : 1, piece.rotations[b.rotation].pairs};
    if (index < s.heads) {
        for (int i = lane_id(); i < size; i += 32) {
            float q = rotated(x, i, t);
            p.queries[((u64)blockIdx.x * s.heads + index) * size + i] = q;
            if (row.kept_query) row.kept_query[((u64)b.layer * piece.ring * s.heads + index) * size + i] = q;
        }
        return;
    }
    int which = (index - s.heads) / s.kv_heads;
    Head head = piece.cache.heads[b.layer * s.kv_heads + (index - s.heads) % s.kv_heads];
    int slot = head.length - row.behind - 1;
    Vector v = vector_at(piece.cache, head, size, which, slot);
    for (int group = 0; group < scale_groups(size); group++) {
        int i = 32 * group + lane_id();
        write_group(v, group, i >= size ? 0 : which == KEY ? rotated(x, i, t) : x[i]);
    }
    if (which == KEY && lane_id() == 0) start_signals(piece, head.start + slot);
}
