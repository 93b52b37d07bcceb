// A page holds 16 keys, 16 values, then their scales if it has any. Vectors
// are cut into chunks of 8 numbers. Keys lie chunk by chunk and values slot by slot,
// because attention gives neighbouring threads neighbouring keys, but neighbouring
// chunks of one value.

enum { KEY, VALUE };

DEVICE int chunk_bytes(int type) { return type == FP8 ? 8 : 32 >> type; }
DEVICE bool has_scales(int type) { return type == Q8 || type == Q4; }
DEVICE int scale_groups(int size) { return ceil_div(size, 32); }

// Vector is one key or value.
struct Vector {
    u8 *first;
    u16 *scales;
    int stride, type, size;
};

DEVICE Vector vector_in(const u8 *page, int type, int size, int which, int slot) {
    int bytes = chunk_bytes(type), chunks = size / 8, half = PAGE * chunks * bytes;
    Vector v;
    v.first = (u8 *)page + (which == KEY ? slot * bytes : half + slot * chunks * bytes);
    v.scales = (u16 *)(page + 2 * half) + (which * PAGE + slot) * scale_groups(size);
    v.stride = which == KEY ? PAGE * bytes : bytes;
    v.type = type;
    v.size = size;
    return v;
}

DEVICE const u8 *page_of(const Cache &c, Head h, int slot) { return c.pages[(u32)(h.start + slot) / PAGE]; }

DEVICE Vector vector_at(const Cache &c, Head h, int size, int which, int slot) {
    return vector_in(page_of(c, h, slot), c.type, size, which, (u32)slot % PAGE);
}

// signed_field is the i-th two's complement field of a word.
DEVICE float signed_field(u32 word, int i, int bits) { return (float)((int)(word << (32 - bits * (i + 1))) >> (32 - bits)); }

DEVICE void read_chunk(float (&out)[8], Vector v, int chunk) {
    const u8 *p = v.first + chunk * v.stride;
    if (v.type == F32 || v.type == F16) return read8(out, p, 0, v.type == F32 ? FLOAT32 : FLOAT16);
    if (v.type == FP8) {
        uint2 words = as<uint2>(p);
#pragma unroll
        for (int j = 0; j < 8; j++) out[j] = from_fp8((j < 4 ? words.x : words.y) >> 8 * (j % 4));
        return;
    }
    float scale = from_f16(v.scales[chunk / 4]);
    if (v.type == Q8) {
        uint2 words = as<uint2>(p);
#pragma unroll
        for (int j = 0; j < 8; j++) out[j] = signed_field(j < 4 ? words.x : words.y, j % 4, 8) * scale;
    } else {
        u32 word = as<u32>(p);
#pragma unroll
        for (int j = 0; j < 8; j++) out[j] = signed_field(word, j, 4) * scale;
    }
}

DEVICE uint4 read_chunk_f16(Vector v, int chunk) {
    if (v.type == F16) return as<uint4>(v.first + chunk * v.stride);
    float x[8];
    read_chunk(x, v, chunk);
    return make_uint4(pack_f16(x[0], x[1]), pack_f16(x[2], x[3]), pack_f16(x[4], x[5]), pack_f16(x[6], x[7]));
}

DEVICE float read_number(Vector v, int i) {
    const u8 *p = v.first + i / 8 * v.stride;
    if (v.type == F32 || v.type == F16) return read_value(p, i % 8, v.type == F32 ? FLOAT32 : FLOAT16);
    if (v.type == FP8) return from_fp8(p[i % 8]);
    float level = v.type == Q8 ? signed_field(p[i % 8], 0, 8) : signed_field(as<u32>(p), i % 8, 4);
    return level * from_f16(v.scales[i / 32]);
}

// write_group is called by a whole warp, each lane with number 32*group + lane of
// the vector, or with 0 past its end.
DEVICE void write_group(Vector v, int group, float x) {
    int i = 32 * group + lane_id();
    u8 *p = v.first + i / 8 * v.stride;
    if (v.type == F32 || v.type == F16) {
        if (i < v.size) write_value(p, i % 8, v.type == F32 ? FLOAT32 : FLOAT16, x);
        return;
    }
    if (v.type == FP8) {
        if (i < v.size) p[i % 8] = to_fp8(x);
        return;
    }
    // Magnitudes are compared as integers, so that a NaN reaches the scale.
    float largest = __uint_as_float(warp_reduce<Larger>((int)(__float_as_uint(x) & 0x7fffffff)));
    float limit = v.type == Q8 ? 127 : 7;
    u16 stored = to_f16(largest / limit);
    float scale = from_f16(stored);
    int level = scale > 0 ? (int)fminf(fmaxf(rintf(x / scale), -limit), limit) : 0;
    int neighbour = exchange(level, 1);
    if (i >= v.size) return;
    if (lane_id() == 0) v.scales[group] = stored;
    if (v.type == Q8)
        p[i % 8] = (u8)level;
    else if (i % 2 == 0)
        p[i % 8 / 2] = (u8)((level & 15) | (neighbour & 15) << 4);
}

DEVICE float dot_key(Vector key, const float *query) {
    float sum = 0;
    for (int chunk = 0; chunk < key.size / 8; chunk++) {
        float k[8], q[8];
        read_chunk(k, key, chunk);
        read8(q, query, 8 * chunk, FLOAT32);
        sum = dot8(q, k, sum);
    }
    return sum;
}
