// Kernels that answer a policy's questions about a cache. Each head's answer starts
// a fixed stride after that of the head before it.

enum { LAST, SUM, LAST_ACTIVE, MAX_GAP, KEY_NORM, VALUE_NORM, KEYS, VALUES }; // backend.Column, and one more
enum { WEIGHTED_ATTENTION, GROUP_ATTENTION, GROUP_LOGITS, PEAKS };            // backend.WindowKind, and one more

DEVICE const float *running_column(const Cache &c, int column) {
    return column == LAST ? c.last : column == SUM ? c.sum : column == LAST_ACTIVE ? c.active : c.gap;
}

// read_vector writes a key or a value, or its norm.
DEVICE void read_vector(float *out, Vector v, int slot, bool whole) {
    float squares = 0;
    for (int chunk = 0; chunk < v.size / 8; chunk++) {
        float x[8];
        read_chunk(x, v, chunk);
        squares = dot8(x, x, squares);
        if (!whole) continue;
#pragma unroll
        for (int j = 0; j < 8; j++) out[(u64)slot * v.size + 8 * chunk + j] = x[j];
    }
    if (!whole) out[slot] = sqrtf(squares);
}

// The grid is slots by KV heads by readings.
KERNEL(read_columns, 128, Shape s, const Reading *readings) {
    const Reading &r = readings[blockIdx.z];
    Head head = r.cache.heads[r.layer * s.kv_heads + blockIdx.y];
    float *out = r.out + blockIdx.y * r.stride;
    int column = r.column, which = column == VALUE_NORM || column == VALUES ? VALUE : KEY;
    for (int slot = blockIdx.x * blockDim.x + threadIdx.x; slot < head.length; slot += gridDim.x * blockDim.x) {
        if (column < KEY_NORM)
            out[slot] = running_column(r.cache, column)[head.start + slot];
        else
            read_vector(out, vector_at(r.cache, head, s.head_size, which, slot), slot, column >= KEYS);
    }
}

DEVICE bool within_spans(const Span *spans, int count, int position) {
    for (int i = 0; i < count; i++)
        if (position >= spans[i].start && position < spans[i].end) return true;
    return false;
}

DEVICE bool sees(const Query &q, int position) { return position >= q.oldest && position <= q.position; }

// The grid is queries by query heads.
KERNEL(window_softmax, 128, Shape s, Cache c, Window w) {
    Query q = w.queries[blockIdx.x];
    Head head = c.heads[w.layer * s.kv_heads + blockIdx.y / (s.heads / s.kv_heads)];
    Softmax own = {NEG_INF, 0};
    for (int slot = threadIdx.x; slot < head.length; slot += blockDim.x) {
        int position = c.positions[head.start + slot];
        if (!sees(q, position) || (w.kind == PEAKS && !within_spans(w.spans, w.span_count, position))) continue;
        float score = dot_key(vector_at(c, head, s.head_size, KEY, slot), q.heads + blockIdx.y * s.head_size) * w.scale;
        float peak = fmaxf(own.peak, score);
        own = {peak, own.total * expf(own.peak - peak) + expf(score - peak)};
    }
    float peak = block_reduce<Larger>(own.peak);
    float total = block_reduce<Plus>(own.total == 0 ? 0 : own.total * expf(own.peak - peak));
    if (threadIdx.x == 0) w.softmax[blockIdx.x * s.heads + blockIdx.y] = {peak, total};
}

// window_scores fills each KV head's table. The grid is slots by rows of a table by KV
// heads. A row is a query head for WEIGHTED_ATTENTION, all of them with all queries
// for PEAKS, and otherwise a query.
KERNEL(window_scores, 128, Shape s, Cache c, Window w) {
    Head head = c.heads[w.layer * s.kv_heads + blockIdx.z];
    int slot = blockIdx.x * blockDim.x + threadIdx.x, group = s.heads / s.kv_heads;
    if (slot >= head.length) return;
    Vector key = vector_at(c, head, s.head_size, KEY, slot);
    int position = c.positions[head.start + slot];
    bool one_head = w.kind == WEIGHTED_ATTENTION, one_query = w.kind == GROUP_ATTENTION || w.kind == GROUP_LOGITS;
    int heads = one_head ? 1 : group, pairs = one_query ? heads : heads * w.count;
    if (w.kind == PEAKS && !within_spans(w.spans, w.span_count, position)) pairs = 0;
    float result = w.kind == GROUP_LOGITS ? NEG_INF : 0;
    for (int i = 0; i < pairs; i++) {
        int query = one_query ? blockIdx.y : i / heads, h = blockIdx.z * group + (one_head ? blockIdx.y : i % heads);
        Query q = w.queries[query];
        if (w.kind != GROUP_LOGITS && !sees(q, position)) continue;
        float value = dot_key(key, q.heads + h * s.head_size) * w.scale;
        if (w.kind != GROUP_LOGITS) value = probability(value, w.softmax[query * s.heads + h]);
        if (w.kind >= GROUP_LOGITS)
            result = value > result || is_nan(value) ? value : result;
        else
            result += q.weight * value;
    }
    w.out[blockIdx.z * w.stride + (u64)blockIdx.y * head.length + slot] = w.kind == GROUP_ATTENTION ? result / group : result;
}

DEVICE float layer_mean(const Shape &s, const Cache &c, const float *column, int layer, int slot) {
    float sum = 0;
    for (int h = 0; h < s.kv_heads; h++) sum += column[c.heads[layer * s.kv_heads + h].start + slot];
    return sum / s.kv_heads;
}

// lowest is backend.Selector's Lowest. The grid is heads by searches.
KERNEL(lowest, 256, Shape s, const Search *searches) {
    Search r = searches[blockIdx.y];
    const Cache &c = r.cache;
    const float *column = running_column(c, r.column);
    Head head = c.heads[blockIdx.x];
    u64 best = 0; // inverted, so that the largest is the lowest value at the earliest position
    int best_slot = -1;
    for (int slot = threadIdx.x; slot < head.length; slot += blockDim.x) {
        int position = c.positions[head.start + slot];
        if (position >= r.recent_from[blockIdx.x] || within_spans(r.spans, r.span_count, position)) continue;
        float value = r.layerwise ? layer_mean(s, c, column, blockIdx.x / s.kv_heads, slot) : column[head.start + slot];
        u64 key = ~((u64)ordered(value) << 32 | (u32)position);
        if (key > best) best = key, best_slot = is_nan(value) ? -2 : slot;
    }
    u64 winner = block_reduce<Larger>(best);
    if (winner ? best == winner : threadIdx.x == 0) r.slots[blockIdx.x] = best_slot;
}
