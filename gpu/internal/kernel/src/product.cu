// Matrix products. Weight rows are the 16 side of an mma and tokens the 8 side.
// Tokens past the end repeat the last one, and their results are dropped.
//
// The kernels on tensor cores all give the same bits, so the number of tokens may
// choose among them. Each goes through the depth in steps of 64, which it deals into
// 8 slices. It sums every slice from zero, and then adds the slices in order.

enum { STEP = 64, SLICES = 8 };

// slice_start is the first step of a slice.
DEVICE int slice_start(const Matrix &m, int slice) { return m.depth / STEP * slice / SLICES; }

DEVICE void emit_one(const Product &p, int token, int column, float v) {
    if (column >= p.outputs) return;
    float *out = (float *)p.out + (u64)token * p.out_stride + column;
    if (p.bias) v += p.bias[column];
    *out = p.mode == ADD ? *out + v : v;
}

DEVICE float activate(float x, int mode) {
    float z = mode == GATE_GELU ? 1.5957691216057308f * (x + 0.044715f * x * x * x) : x;
    return x / (1 + expf(-z));
}

// emit delivers a token's results for rows g and g+8 of a tile of 16.
DEVICE void emit(const Product &p, int token, int tile, int g, float low, float high) {
    if (token >= p.tokens) return;
    if (p.mode < GATE_SILU) {
        emit_one(p, token, 16 * tile + g, low);
        emit_one(p, token, 16 * tile + g + 8, high);
    } else if (8 * tile + g < p.outputs) {
        write_value(p.out, (u64)token * p.out_stride + 8 * tile + g, p.out_dtype, activate(low, p.mode) * high);
    }
}

// Strip is a thread's share of one step of a tile: in each half of the step, 8 adjacent
// weights of rows g and g+8. INT8 fills x and y only, and has the two rows' scales.
struct Strip {
    uint4 low[2], high[2];
    u16 low_scale, high_scale;
};

template <int DTYPE> DEVICE uint4 read_eight(const Matrix &m, u64 i) {
    if (DTYPE != INT8) return as<uint4>((const u16 *)m.data + i);
    uint2 levels = as<uint2>((const u8 *)m.data + i);
    return make_uint4(levels.x, levels.y, 0, 0);
}

template <int DTYPE> DEVICE Strip read_strip(const Matrix &m, int tile, int step) {
    u64 low = (u64)(16 * tile + lane_id() / 4) * m.depth + STEP * step, high = low + (u64)8 * m.depth;
    Strip s = {};
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int offset = 32 * half + 8 * (lane_id() % 4);
        s.low[half] = read_eight<DTYPE>(m, low + offset);
        s.high[half] = read_eight<DTYPE>(m, high + offset);
    }
    if (DTYPE == INT8) s.low_scale = m.scales[low / STEP], s.high_scale = m.scales[high / STEP];
    return s;
}

// The layouts here follow "Matrix Fragments for mma.m16n8k16" in the PTX manual. Marlin
// widens bytes in the same way, and llama.cpp's MMQ scales results j/2 by their row.

// level_pair is bytes i and i+1 of a word as two bf16, which hold them exactly.
DEVICE u32 level_pair(u32 word, int i) {
    return __float_as_uint(signed_byte(word, i)) >> 16 | (__float_as_uint(signed_byte(word, i + 1)) & 0xffff0000u);
}

DEVICE uint4 widen_levels(uint4 v) { return make_uint4(level_pair(v.x, 0), level_pair(v.x, 2), level_pair(v.y, 0), level_pair(v.y, 2)); }

// Operand is a Strip as four A fragments. A thread's 8 adjacent weights are not in the
// order in which mma numbers its depth. But a sum needs only that the tokens are taken
// in the same order, and this one lets every load be wide.
struct Operand {
    uint4 fragments[4];
    float low_scale, high_scale;
};

template <int DTYPE> DEVICE Operand operand_of(const Strip &s) {
    Operand w = {};
#pragma unroll
    for (int half = 0; half < 2; half++) {
        uint4 low = DTYPE == INT8 ? widen_levels(s.low[half]) : s.low[half];
        uint4 high = DTYPE == INT8 ? widen_levels(s.high[half]) : s.high[half];
        w.fragments[2 * half] = make_uint4(low.x, high.x, low.y, high.y);
        w.fragments[2 * half + 1] = make_uint4(low.z, high.z, low.w, high.w);
    }
    if (DTYPE == INT8) w.low_scale = from_f16(s.low_scale), w.high_scale = from_f16(s.high_scale);
    return w;
}

// accumulate adds one step for 8 tokens, given a thread's 8 inputs of either half. The
// scale of INT8 multiplies the step's sum, so that the weights are not rounded again.
template <int DTYPE> DEVICE void accumulate(float (&c)[4], const Operand &w, uint4 near, uint4 far) {
    if (DTYPE == INT8) {
        float levels[4] = {};
        accumulate<BFLOAT16>(levels, w, near, far);
#pragma unroll
        for (int j = 0; j < 4; j++) c[j] = fmaf(levels[j], j < 2 ? w.low_scale : w.high_scale, c[j]);
        return;
    }
    u32 x[8] = {near.x, near.y, near.z, near.w, far.x, far.y, far.z, far.w};
#pragma unroll
    for (int k = 0; k < 4; k++) {
        if (DTYPE == FLOAT16) mma_f16(c, w.fragments[k], x[2 * k], x[2 * k + 1]);
        if (DTYPE == BFLOAT16) mma_bf16(c, w.fragments[k], x[2 * k], x[2 * k + 1]);
    }
}

// For a few tokens, a block takes one tile of rows and each of its warps a slice. That
// keeps many loads in flight even for a matrix of few rows.
template <int DTYPE, int TILES> DEVICE void sum_slice(float (&c)[TILES][4], const Product &p) {
    int end = slice_start(p.weights, warp_id() + 1);
#pragma unroll 2
    for (int step = slice_start(p.weights, warp_id()); step < end; step++) {
        Operand w = operand_of<DTYPE>(read_strip<DTYPE>(p.weights, blockIdx.x, step));
#pragma unroll
        for (int n = 0; n < TILES; n++) {
            u64 token = min(8 * n + lane_id() / 4, p.tokens - 1);
            const u16 *x = (const u16 *)p.in + token * p.weights.depth + STEP * step + 8 * (lane_id() % 4);
            accumulate<DTYPE>(c[n], w, as<uint4>(x), as<uint4>(x + 32));
        }
    }
}

template <int TILES> DEVICE void narrow_product(const Product &p) {
    typedef float4 Parts[SLICES][TILES][32];
    SHARED(Parts, parts);
    float c[TILES][4] = {};
    if (p.weights.dtype == BFLOAT16) sum_slice<BFLOAT16>(c, p);
    if (p.weights.dtype == FLOAT16) sum_slice<FLOAT16>(c, p);
    if (p.weights.dtype == INT8) sum_slice<INT8>(c, p);
#pragma unroll
    for (int n = 0; n < TILES; n++) parts[warp_id()][n][lane_id()] = make_float4(c[n][0], c[n][1], c[n][2], c[n][3]);
    sync_block();
    if (warp_id() >= TILES) return;
    float total[4] = {};
    for (int slice = 0; slice < SLICES; slice++) {
        float4 part = parts[slice][warp_id()][lane_id()];
        total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
    }
    int token = 8 * warp_id() + 2 * (lane_id() % 4);
    emit(p, token, blockIdx.x, lane_id() / 4, total[0], total[2]);
    emit(p, token + 1, blockIdx.x, lane_id() / 4, total[1], total[3]);
}

KERNEL(product_8, 256, Product p) { narrow_product<1>(p); }
KERNEL(product_16, 256, Product p) { narrow_product<2>(p); }

// For many tokens, a block takes 8*TILES of them and 8 tiles of rows, one for each warp.
// Weights go from memory straight to their warp's registers, once. The warps share the
// tokens through a panel, and the next step is read while this one is multiplied.

// Panel holds one step of the tokens, in halves. The spare row keeps them on different banks.
template <int TILES> struct Panel {
    uint4 halves[2][8 * TILES + 1][4];
};

// Results are by token and row. They pass through shared memory so that neighbouring
// threads write neighbouring outputs.
typedef float Results[64][128 + 4];

template <int TILES> union TiledMemory {
    Panel<TILES> panels[2];
    Results results;
};

template <int TILES> DEVICE void read_tokens(uint4 (&share)[TILES / 4], const Product &p, int step) {
#pragma unroll
    for (int j = 0; j < TILES / 4; j++) {
        u64 token = min((int)(8 * TILES * blockIdx.x + 32 * j + threadIdx.x / 8), p.tokens - 1);
        share[j] = as<uint4>((const u16 *)p.in + token * p.weights.depth + STEP * step + 8 * (threadIdx.x % 8));
    }
}

template <int DTYPE, int TILES> DEVICE void multiply_panel(float (&c)[TILES][4], const Strip &strip, const Panel<TILES> &panel, int tokens) {
    Operand w = operand_of<DTYPE>(strip);
    int g = lane_id() / 4, t = lane_id() % 4;
#pragma unroll
    for (int first = 0; first < TILES; first += 4) {
        if (8 * first >= tokens) continue;
#pragma unroll
        for (int n = first; n < first + 4; n++) accumulate<DTYPE>(c[n], w, panel.halves[0][8 * n + g][t], panel.halves[1][8 * n + g][t]);
    }
}

// sum_slices takes all the slices, or one of them if the grid is SLICES deep. The two
// panels are filled in turn, so one barrier a step is enough.
template <int DTYPE, int TILES> DEVICE void sum_slices(float (&total)[TILES][4], const Product &p, Panel<TILES> (&panels)[2]) {
    int tile = 8 * blockIdx.y + warp_id(), tokens = p.tokens - 8 * TILES * blockIdx.x;
    bool useful = 16 * tile < p.weights.rows;
    int slice = blockIdx.z, end_slice = gridDim.z == 1 ? SLICES : slice + 1;
    int step = slice_start(p.weights, slice), end = slice_start(p.weights, end_slice);
    uint4 share[TILES / 4];
    Strip next = {};
    read_tokens<TILES>(share, p, step);
    if (useful) next = read_strip<DTYPE>(p.weights, tile, step);
#pragma unroll 1
    for (; slice < end_slice; slice++) {
        float c[TILES][4] = {};
#pragma unroll 1
        for (; step < slice_start(p.weights, slice + 1); step++) {
            Panel<TILES> &panel = panels[step % 2];
#pragma unroll
            for (int j = 0; j < TILES / 4; j++) panel.halves[threadIdx.x % 8 / 4][32 * j + threadIdx.x / 8][threadIdx.x % 4] = share[j];
            Strip strip = next;
            if (step + 1 < end) read_tokens<TILES>(share, p, step + 1);
            if (step + 1 < end && useful) next = read_strip<DTYPE>(p.weights, tile, step + 1);
            sync_block(); // the panel is full
            if (useful) multiply_panel<DTYPE>(c, strip, panel, tokens);
        }
#pragma unroll
        for (int i = 0; i < 4 * TILES; i++) total[i / 4][i % 4] += c[i / 4][i % 4];
    }
}

template <int TILES> DEVICE void emit_results(const Product &p, Results &results, const float (&total)[TILES][4]) {
#pragma unroll
    for (int first = 0; first < TILES; first += 8) {
        sync_block();
#pragma unroll
        for (int i = 0; i < 32; i++) {
            int n = i / 4, j = i % 4;
            results[8 * n + 2 * (lane_id() % 4) + j % 2][16 * warp_id() + lane_id() / 4 + 8 * (j / 2)] = total[first + n][j];
        }
        sync_block();
        int tile = threadIdx.x % 64 / 8, g = threadIdx.x % 8;
#pragma unroll 1
        for (int t = threadIdx.x / 64; t < 64; t += 4)
            emit(p, 8 * (TILES * blockIdx.x + first) + t, 8 * blockIdx.y + tile, g, results[t][16 * tile + g], results[t][16 * tile + g + 8]);
    }
}

// A matrix of few rows makes too few blocks to fill a card. The host then gives each
// slice a layer of the grid, which stores its sums apart for product_join.
template <int TILES> DEVICE void tiled_product(Product p) {
    SHARED(TiledMemory<TILES>, memory);
    float total[TILES][4] = {};
    if (p.weights.dtype == BFLOAT16) sum_slices<BFLOAT16>(total, p, memory.panels);
    if (p.weights.dtype == FLOAT16) sum_slices<FLOAT16>(total, p, memory.panels);
    if (p.weights.dtype == INT8) sum_slices<INT8>(total, p, memory.panels);
    p.out = (float *)p.out + (u64)blockIdx.z * p.tokens * p.out_stride;
    emit_results(p, memory.results, total);
}

KERNEL(product_64, 256, Product p) { tiled_product<8>(p); }
KERNEL(product_128, 256, Product p) { tiled_product<16>(p); }

// The grid is tokens by pairs of rows. The sums are by slice, token and row.
KERNEL(product_join, 128, Product p, const float *sums) {
    int pair = blockIdx.y * blockDim.x + threadIdx.x, tile = pair / 8, g = pair % 8;
    if (16 * tile >= p.weights.rows) return;
    float low = 0, high = 0;
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
        const float *sum = sums + ((u64)slice * p.tokens + blockIdx.x) * p.weights.rows + 16 * tile + g;
        low += sum[0], high += sum[8];
    }
    emit(p, blockIdx.x, tile, g, low, high);
}

// spread readies f32 inputs for INT8: it is backend.SpreadQ8, divided by 64. The grid is
// tokens by steps. A warp takes a step, and each lane two numbers that lie 32 apart.
KERNEL(spread, 128, const float *in, void *out, int depth, int dtype) {
    int step = 4 * blockIdx.y + warp_id();
    if (STEP * step >= depth) return;
    u64 i = (u64)blockIdx.x * depth + STEP * step + lane_id();
    float near = in[i], far = in[i + 32];
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        float sign = lane_id() & distance ? -1 : 1;
        near = exchange(near, distance) + sign * near;
        far = exchange(far, distance) + sign * far;
    }
    write_value(out, i, dtype, (near + far) / STEP);
    write_value(out, i + 32, dtype, (near - far) / STEP);
}

// In f32, a block takes 16 rows and 8 tokens. Sixteen threads share out the depth
// of rows g and g+8.
KERNEL(product_exact, 128, Product p) {
    typedef float2 Parts[8][8][16 + 1];
    SHARED(Parts, parts);
    int g = threadIdx.x / 16, slice = threadIdx.x % 16, first_token = 8 * blockIdx.x;
    int tokens = min(8, p.tokens - first_token), depth = p.weights.depth;
    float2 sums[8] = {};
    for (int k = 8 * slice; k < depth; k += 8 * 16) {
        float low[8], high[8], x[8];
        read_weights(low, p.weights, 16 * blockIdx.y + g, k);
        read_weights(high, p.weights, 16 * blockIdx.y + g + 8, k);
#pragma unroll
        for (int n = 0; n < 8; n++) {
            if (n >= tokens) continue;
            read8(x, p.in, (u64)(first_token + n) * depth + k, FLOAT32);
            sums[n].x = dot8(low, x, sums[n].x);
            sums[n].y = dot8(high, x, sums[n].y);
        }
    }
#pragma unroll
    for (int n = 0; n < 8; n++) parts[n][g][slice] = sums[n];
    sync_block();
    int n = threadIdx.x / 8;
    if (n >= tokens) return;
    g = threadIdx.x % 8;
    float low = 0, high = 0;
    for (int s = 0; s < 16; s++) low += parts[n][g][s].x, high += parts[n][g][s].y;
    emit(p, first_token + n, blockIdx.y, g, low, high);
}
