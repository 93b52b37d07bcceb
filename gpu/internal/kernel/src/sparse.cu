// The choice of pages for backend.Sparse. The pages' bounds are worked out from their
// keys at each step, and attend still reads the pages that it masks: this gives the
// results of sparse attention, and not its speed.

enum { SPLIT_PAGES = SPLIT / PAGE };

DEVICE bool is_sparse(const Piece &piece, const Block &b) { return piece.sparse_pages > 0 && b.layer >= piece.sparse_from && b.window == 0; }

DEVICE float &page_score(const Shape &s, const Pass &p, const Row &row, int head, int page) {
    return p.page_scores[((u64)(row.split + page / SPLIT_PAGES) * s.heads + head) * SPLIT_PAGES + page % SPLIT_PAGES];
}

// page_rank orders pages by score, and equal scores by the later page.
DEVICE u64 page_rank(float score, int page) { return (u64)ordered(score) << 32 | (u32)page; }

// The grid is pages by KV heads by rows. A warp takes a page, and each lane a chunk of its keys.
KERNEL(score_pages, 128, Shape s, Pass p, Block b) {
    Row row = p.rows[blockIdx.z];
    const Piece &piece = p.pieces[row.piece];
    if (!is_sparse(piece, b)) return;
    Head head = piece.cache.heads[b.layer * s.kv_heads + blockIdx.y];
    int group = s.heads / s.kv_heads, chunk = min(lane_id(), s.head_size / 8 - 1);
    for (int page = 4 * blockIdx.x + warp_id(); page * PAGE < head.length; page += 4 * gridDim.x) {
        float least[8], most[8], x[8];
        for (int slot = page * PAGE; slot < min(head.length, (page + 1) * PAGE); slot++) {
            read_chunk(x, vector_at(piece.cache, head, s.head_size, KEY, slot), chunk);
#pragma unroll
            for (int j = 0; j < 8; j++) {
                least[j] = slot == page * PAGE ? x[j] : fminf(least[j], x[j]);
                most[j] = slot == page * PAGE ? x[j] : fmaxf(most[j], x[j]);
            }
        }
        for (int h = blockIdx.y * group; h < (int)(blockIdx.y + 1) * group; h++) {
            read8(x, p.queries, ((u64)blockIdx.z * s.heads + h) * s.head_size + 8 * chunk, FLOAT32);
            float score = 0;
#pragma unroll
            for (int j = 0; j < 8; j++) score += fmaxf(x[j] * least[j], x[j] * most[j]);
            score = warp_reduce<Plus>(chunk == lane_id() ? score : 0);
            if (lane_id() == 0) page_score(s, p, row, h, page) = score;
        }
    }
}

// cut_pages finds, bit by bit, a rank that just the pages to attend to reach. The grid
// is query heads by rows, with one warp in a block.
KERNEL(cut_pages, 32, Shape s, Pass p, Block b) {
    Row row = p.rows[blockIdx.y];
    const Piece &piece = p.pieces[row.piece];
    if (!is_sparse(piece, b)) return;
    int pages = ceil_div(piece.cache.heads[b.layer * s.kv_heads + blockIdx.x / (s.heads / s.kv_heads)].length, PAGE);
    u64 cut = 0;
    int reaching = pages;
    for (u64 bit = 1ull << 63; bit && reaching > piece.sparse_pages; bit >>= 1) {
        int count = 0;
        for (int page = lane_id(); page < pages; page += 32) count += page_rank(page_score(s, p, row, blockIdx.x, page), page) >= (cut | bit);
        count = warp_reduce<Plus>(count);
        if (count >= piece.sparse_pages) cut |= bit, reaching = count;
    }
    if (lane_id() == 0) p.page_cuts[blockIdx.y * s.heads + blockIdx.x] = cut;
}
