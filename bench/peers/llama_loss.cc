// Prints the mean KL from kvlab's 16-bit logits to llama.cpp's, over the same replies.
//
// Usage: llama_loss MODEL.gguf REFERENCE THREADS
//
// REFERENCE is what engine/bench.LossOptions.Reference describes.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <vector>

#include "llama.h"

struct Reply {
    std::vector<llama_token> tokens;
    // logits holds those that follow the token at a position.
    std::map<size_t, std::vector<float>> logits;
};

template <typename T> static std::vector<T> read(std::istream &in, size_t count) {
    std::vector<T> values(count);
    in.read(reinterpret_cast<char *>(values.data()), count * sizeof(T));
    return values;
}

static std::map<int, Reply> read_replies(const char *path, size_t vocabulary) {
    std::map<int, Reply> replies;
    std::ifstream in(path, std::ios::binary);
    for (auto head = read<int32_t>(in, 2); in; head = read<int32_t>(in, 2)) {
        Reply &reply = replies[head[0]];
        for (llama_token token : read<llama_token>(in, head[1])) {
            reply.tokens.push_back(token);
        }
        reply.logits[reply.tokens.size() - 1] = read<float>(in, vocabulary);
    }
    return replies;
}

static double divergence(const std::vector<float> &a, const float *b) {
    double top_a = *std::max_element(a.begin(), a.end()), top_b = *std::max_element(b, b + a.size());
    double total_a = 0, total_b = 0, gaps = 0;
    for (size_t i = 0; i < a.size(); i++) {
        double x = a[i] - top_a, y = b[i] - top_b, weight = std::exp(x);
        total_a += weight;
        total_b += std::exp(y);
        gaps += weight * (x - y);
    }
    return gaps / total_a - std::log(total_a / total_b);
}

int main(int argc, char **argv) {
    llama_backend_init();
    llama_model *model = argc == 4 ? llama_model_load_from_file(argv[1], llama_model_default_params()) : nullptr;
    if (model == nullptr) {
        std::fputs("usage: llama_loss MODEL.gguf REFERENCE THREADS\n", stderr);
        return 2;
    }
    llama_context_params params = llama_context_default_params();
    params.n_ctx = params.n_batch = 4096;
    params.n_threads = params.n_threads_batch = std::atoi(argv[3]);
    llama_context *context = llama_init_from_model(model, params);
    llama_batch batch = llama_batch_init(params.n_batch, 0, 1);

    double sum = 0, count = 0;
    for (const auto &[index, reply] : read_replies(argv[2], llama_vocab_n_tokens(llama_model_get_vocab(model)))) {
        batch.n_tokens = std::min<size_t>(reply.tokens.size(), params.n_batch);
        for (int i = 0; i < batch.n_tokens; i++) {
            batch.token[i] = reply.tokens[i];
            batch.pos[i] = i;
            batch.n_seq_id[i] = 1;
            batch.seq_id[i][0] = 0;
            batch.logits[i] = reply.logits.count(i);
        }
        llama_memory_clear(llama_get_memory(context), true);
        if (reply.tokens.size() > params.n_batch || llama_decode(context, batch) != 0) {
            std::fprintf(stderr, "reply %d could not be run\n", index);
            return 1;
        }
        for (const auto &[position, logits] : reply.logits) {
            sum += divergence(logits, llama_get_logits_ith(context, position));
            count++;
        }
    }
    std::printf("%.8f\n", sum / count);
}
