// What the host hands to the kernels. types.go repeats each struct field by field.

enum { FLOAT32, FLOAT16, BFLOAT16, INT8 }; // backend.DType, and one more
enum { F32, F16, Q8, Q4, FP8 };            // backend.Type
enum { PAGE = 16, SPLIT = 128, MAX_HEAD = 256, TOP = 5 };

struct Shape {
    int layers, hidden, vocab, heads, kv_heads, head_size;
    int rotations; // how many kinds the layers have
    float eps;
};

// Block is backend.Block, with the number of its layer.
struct Block {
    int layer, rotation, window;
    float scale;
};

struct Rotation {
    const double *inv_freq;
    int pairs;
    float amplitude;
};

// Head is where a head's slots begin in its cache's columns, and how many are filled.
struct Head {
    int start, length;
};

// Cache has a null pointer for each column that it does not keep.
struct Cache {
    const Head *heads;
    u8 *const *pages;
    int *positions;
    float *last, *sum, *active, *gap;
    int type, born_active;
    float threshold;
    int unused;
};

// Piece is the part of a segment that lies in one pass.
struct Piece {
    Cache cache;
    const Rotation *rotations;
    int first_row, rows, step;
    int ring;                      // the number of queries that the cache keeps
    int cut_start, cut_end;        // backend.Cache.Cut
    int sparse_pages, sparse_from; // backend.Sparse
};

// Row is one token of a pass.
struct Row {
    float *kept_query; // where the first layer's queries are kept, or null
    int piece, token, position, rotary;
    int behind; // the number of later tokens in the segment
    int split;  // the row's first place among the pass's splits
};

// Softmax turns a score s into the probability exp(s - peak) / total.
struct __align__(8) Softmax {
    float peak, total;
};

struct Pass {
    const Piece *pieces;
    const Row *rows;
    float *residual, *qkv, *queries;
    float2 *turns; // cosine and sine, by row, rotation and pair
    int *nan_layer;
    Softmax *softmax;       // by row and head
    float *scores;          // by split, head and slot
    float *split_out;       // by split, head and dimension
    Softmax *split_softmax; // by split and head
    float *page_scores;     // by split, head and page
    u64 *page_cuts;         // by row and head
    void *mixed;            // attention's output, by row
    int mixed_stride, mixed_dtype;
};

// Matrix has its rows padded to a multiple of 16 and its depth to one of 64. INT8 is as
// backend.Q8Backend describes, with an f16 scale for each 64 weights of a row.
struct Matrix {
    const void *data;
    const u16 *scales;
    int rows, depth, dtype, unused;
};

enum { STORE, ADD, GATE_SILU, GATE_GELU };

// Product multiplies each token's input by a matrix. For a gate, each 16 rows are 8 of
// the gate matrix and then the same 8 of the up matrix.
struct Product {
    Matrix weights;
    const void *in;
    void *out;
    const float *bias;
    int tokens, mode, outputs, out_stride, out_dtype, unused;
};

struct Request {
    Cache cache;
    u64 key;
    float *attention; // or null
    float temperature, top_p;
    int top_k, force;
    int against, unused;
};

struct Choice {
    int token;
    float logprob;
};

struct Answer {
    Choice chosen, top[TOP];
    float peak, log_total, kl;
    int nan_layer;
};

// Patch copies words from the upload that it came in to their place.
struct Patch {
    u32 *to;
    int from, words;
};

struct PagePair {
    const u8 *from;
    u8 *to;
};

// Move names no table, as the engine goes on changing those while it waits in a queue.
struct Move {
    const u8 *from_page;
    u8 *to_page;
    int *positions;     // of the cache, whose signal columns follow them
    int from, to;       // places in the columns
    int columns, slots; // how many signal columns there are, and the length of each
    int position, type;
};

struct Slot {
    int head, slot;
};

// Span is the positions from start to end-1.
struct Span {
    int start, end;
};

// Reading asks for one column of one layer.
struct Reading {
    Cache cache;
    float *out;
    u64 stride;
    int layer, column;
};

// Search is a backend.Selection.
struct Search {
    Cache cache;
    const int *recent_from;
    const Span *spans;
    int *slots;
    int span_count, column, layerwise, unused;
};

// Query is a kept query, for all heads of one layer. It sees the positions from oldest to its own.
struct Query {
    const float *heads;
    int position, oldest;
    float weight;
    int unused;
};

// Window is a backend.Window or a backend.Peaks.
struct Window {
    const Query *queries;
    const Span *spans;
    Softmax *softmax; // by query and head
    float *out;
    u64 stride;
    int layer, kind, count, span_count;
    float scale;
    int unused;
};

static_assert(sizeof(Cache) == 72 && sizeof(Piece) == 112 && sizeof(Row) == 32 && sizeof(Rotation) == 16, "see types.go");
static_assert(sizeof(Request) == 112 && sizeof(Answer) == 64 && sizeof(Patch) == 16 && sizeof(Move) == 48, "see types.go");
static_assert(sizeof(Reading) == 96 && sizeof(Search) == 112 && sizeof(Query) == 24, "see types.go");
