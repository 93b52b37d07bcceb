// Number formats and reductions. Every reduction has one fixed order, and the
// compiler fuses no multiply-add unasked, so equal inputs give equal bits.

#define NEG_INF __uint_as_float(0xff800000u)

DEVICE int lane_id() { return threadIdx.x % 32; }
DEVICE int warp_id() { return threadIdx.x / 32; }
DEVICE bool is_nan(float v) { return v != v; }
DEVICE int ceil_div(int n, int d) { return (n + d - 1) / d; }

DEVICE float from_half(u32 bits, int dtype) {
    return dtype == BFLOAT16 ? __uint_as_float(bits << 16) : from_f16((u16)bits);
}

// from_fp8 is backend.FromFP8. The bits of e4m3, put in an f16, give a 256th of its value.
DEVICE float from_fp8(u32 bits) {
    u32 magnitude = bits & 0x7f;
    return from_f16((u16)(magnitude == 0x7f ? 0x7fff : (bits & 0x80) << 8 | magnitude << 7)) * 256;
}

// to_fp8 is backend.ToFP8. Cards before sm_89 have no instruction for it.
DEVICE u8 to_fp8(float v) {
    if (is_nan(v)) return 0x7f;
    u32 sign = __float_as_uint(v) >> 31 << 7;
    float magnitude = fminf(fabsf(v), 448);
    if (magnitude < 1.0f / 64) return (u8)(sign | (int)rintf(magnitude * 512));
    u32 bits = __float_as_uint(magnitude) - (120 << 23); // The exponents' biases differ by 120.
    return (u8)(sign | (bits + 0x7ffff + (bits >> 20 & 1)) >> 20);
}

DEVICE u32 pack_f16(float low, float high) { return to_f16(low) | (u32)to_f16(high) << 16; }

DEVICE float read_value(const void *p, u64 i, int dtype) {
    return dtype == FLOAT32 ? ((const float *)p)[i] : from_half(((const u16 *)p)[i], dtype);
}

DEVICE void write_value(void *p, u64 i, int dtype, float v) {
    if (dtype == FLOAT32)
        ((float *)p)[i] = v;
    else
        ((u16 *)p)[i] = dtype == BFLOAT16 ? to_bf16(v) : to_f16(v);
}

// read8 reads values i to i+7, where i is a multiple of 8.
DEVICE void read8(float (&v)[8], const void *p, u64 i, int dtype) {
    if (dtype == FLOAT32) {
        float4 a = as<float4>((const float *)p + i), b = as<float4>((const float *)p + i + 4);
        v[0] = a.x, v[1] = a.y, v[2] = a.z, v[3] = a.w, v[4] = b.x, v[5] = b.y, v[6] = b.z, v[7] = b.w;
        return;
    }
    uint4 a = as<uint4>((const u16 *)p + i);
    u32 pairs[4] = {a.x, a.y, a.z, a.w};
#pragma unroll
    for (int j = 0; j < 4; j++) {
        v[2 * j] = from_half(pairs[j] & 0xffff, dtype);
        v[2 * j + 1] = from_half(pairs[j] >> 16, dtype);
    }
}

// signed_byte is byte i of a word. It takes no conversion, which is slow: the last bit
// of a float at 2^23 is worth 1, so the byte can be written there, raised by 128.
DEVICE float signed_byte(u32 word, int i) { return __uint_as_float((word >> 8 * i & 0xff) ^ 0x4b000080u) - 8388736.0f; }

// read_weights reads 8 weights of a row, from a column that is a multiple of 8.
DEVICE void read_weights(float (&v)[8], const Matrix &m, int row, int column) {
    u64 i = (u64)row * m.depth + column;
    if (m.dtype != INT8) return read8(v, m.data, i, m.dtype);
    uint2 levels = as<uint2>((const u8 *)m.data + i);
    float scale = from_f16(m.scales[i / 64]);
#pragma unroll
    for (int j = 0; j < 8; j++) v[j] = signed_byte(j < 4 ? levels.x : levels.y, j % 4) * scale;
}

DEVICE float dot8(const float (&a)[8], const float (&b)[8], float sum) {
#pragma unroll
    for (int j = 0; j < 8; j++) sum = fmaf(a[j], b[j], sum);
    return sum;
}

// ordered maps floats to integers of the same order, with NaN lowest and -0 as 0.
DEVICE u32 ordered(float v) {
    if (is_nan(v)) return 0;
    u32 bits = v == 0 ? 0 : __float_as_uint(v);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

DEVICE float exchange(float v, int mask) { return __uint_as_float(exchange_bits(__float_as_uint(v), mask)); }
DEVICE int exchange(int v, int mask) { return (int)exchange_bits((u32)v, mask); }
DEVICE u64 exchange(u64 v, int mask) {
    u64 high = exchange_bits((u32)(v >> 32), mask);
    return high << 32 | exchange_bits((u32)v, mask);
}

struct Plus {
    template <class T> DEVICE T of(T a, T b) { return a + b; }
};

struct Larger {
    DEVICE float of(float a, float b) { return fmaxf(a, b); }
    DEVICE int of(int a, int b) { return a > b ? a : b; }
    DEVICE u64 of(u64 a, u64 b) { return a > b ? a : b; }
};

// warp_reduce gives every lane the result over its aligned group of WIDTH lanes.
template <class Op, int WIDTH = 32, class T> DEVICE T warp_reduce(T v) {
#pragma unroll
    for (int mask = WIDTH / 2; mask > 0; mask /= 2) v = Op::of(v, exchange(v, mask));
    return v;
}

// block_reduce gives every thread the result over the block.
template <class Op, class T> DEVICE T block_reduce(T v) {
    typedef T PerWarp[32];
    SHARED(PerWarp, parts);
    v = warp_reduce<Op>(v);
    if (lane_id() == 0) parts[warp_id()] = v;
    sync_block();
    v = parts[0];
    for (int w = 1; w < (int)blockDim.x / 32; w++) v = Op::of(v, parts[w]);
    sync_block();
    return v;
}

// exponent_base is what to take off scores before exp. Where a mask hides them all, their
// peak is minus infinity, and taking that off would give NaN.
DEVICE float exponent_base(float peak) { return peak == NEG_INF ? 0 : peak; }

// oldest_seen is backend.Cache.Oldest.
DEVICE int oldest_seen(const Piece &piece, int position, int window) {
    if (window == 0) return 0;
    int oldest = position - window + 1;
    return position >= piece.cut_end && oldest < piece.cut_end ? oldest - (piece.cut_end - piece.cut_start) : oldest;
}

DEVICE float probability(float score, Softmax s) { return expf(score - s.peak) / s.total; }
