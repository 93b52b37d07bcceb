// Runs a block's threads as fibers, and stops at whatever a GPU leaves undefined.

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>

namespace emu {

enum { MAX_THREADS = 1024, STACK_BYTES = 64 << 10, GUARD_BYTES = 4096 };
enum { FAULT_ADDRESS = 700, FAULT_MISALIGNED = 716, FAULT_LAUNCH = 719 };

struct Index {
    unsigned x, y, z;
};

// Stop is why a thread gave way: its end, a barrier or an exchange within its warp.
struct Stop {
    enum { DONE, BARRIER, WARP } kind;
    int line;
    void (*exchange)(struct Lane *warp);
    bool operator==(const Stop &o) const { return kind == o.kind && line == o.line && exchange == o.exchange; }
};

// Lane holds a thread's registers in an exchange.
struct Lane {
    uint32_t in[6];
    float c[4];
    uint32_t out;
};

#if defined(__x86_64__)
// swapcontext makes a system call, and is 80 times slower.
typedef void *Context;
extern "C" void standin_switch(Context *from, Context *to);
asm(R"(
.pushsection .text
.hidden standin_switch
.globl standin_switch
standin_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
.popsection
)");

static void prepare(Context &c, char *stack, size_t bytes, void (*entry)()) {
    void **top = (void **)(stack + bytes);
    top[-1] = nullptr;
    top[-2] = (void *)entry;
    c = top - 8;
}
#else
typedef ucontext_t Context;
static void standin_switch(Context *from, Context *to) { swapcontext(from, to); }

static void prepare(Context &c, char *stack, size_t bytes, void (*entry)()) {
    getcontext(&c);
    c.uc_stack = {stack, 0, bytes};
    makecontext(&c, entry, 0);
}
#endif

static Index thread_index, block_index, block_size, grid_size;
static Context scheduler, contexts[MAX_THREADS];
static Stop stops[MAX_THREADS];
static Lane lanes[MAX_THREADS];
static const std::function<void()> *body;
static uint64_t block_serial;
static int fault;
// The threads of a warp run in turn, in this direction, up to the last.
static unsigned direction, last_thread;

static void give_way(Stop stop) {
    unsigned thread = thread_index.x;
    stops[thread] = stop;
    if (thread == last_thread || fault) return standin_switch(&contexts[thread], &scheduler);
    thread_index.x += direction;
    standin_switch(&contexts[thread], &contexts[thread_index.x]);
}

static void fail(int code) {
    fault = code;
    give_way({Stop::DONE, 0, nullptr});
}

static void thread_main() {
    (*body)();
    give_way({Stop::DONE, 0, nullptr});
}

static char *stack_of(unsigned thread) {
    static char *stacks[MAX_THREADS];
    if (!stacks[thread]) {
        char *p = (char *)mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (p == MAP_FAILED) abort();
        mprotect(p, GUARD_BYTES, PROT_NONE);
        stacks[thread] = p + GUARD_BYTES;
    }
    return stacks[thread];
}

static bool agree(unsigned first, unsigned count) {
    for (unsigned t = first; t < first + count; t++)
        if (!(stops[t] == stops[first])) fault = FAULT_LAUNCH;
    return !fault;
}

// A warp runs on alone until the block's next barrier, so a missing one shows.
static void run_warp(unsigned first, bool backwards) {
    direction = backwards ? -1 : 1, last_thread = backwards ? first : first + 31;
    for (;;) {
        thread_index.x = backwards ? first + 31 : first;
        standin_switch(&scheduler, &contexts[thread_index.x]);
        if (fault || !agree(first, 32) || stops[first].kind != Stop::WARP) return;
        stops[first].exchange(lanes + first);
    }
}

static void run_block(bool backwards) {
    unsigned threads = block_size.x;
    block_serial++;
    // Stacks end at different offsets, or they would all compete for the same cache lines.
    for (unsigned t = 0; t < threads; t++) prepare(contexts[t], stack_of(t), STACK_BYTES - t % 32 * 448, thread_main);
    do {
        for (unsigned w = 0; w < threads && !fault; w += 32) run_warp(backwards ? threads - 32 - w : w, backwards);
    } while (!fault && agree(0, threads) && stops[0].kind == Stop::BARRIER);
}

// run_grid returns the driver's code for a fault, or 0.
static int run_grid(Index grid, unsigned threads, bool backwards, const std::function<void()> &kernel) {
    grid_size = grid, block_size = {threads, 1, 1}, body = &kernel, fault = 0;
    uint64_t blocks = (uint64_t)grid.x * grid.y * grid.z;
    for (uint64_t i = 0; i < blocks && !fault; i++) {
        uint64_t b = backwards ? blocks - 1 - i : i;
        block_index = {unsigned(b % grid.x), unsigned(b / grid.x % grid.y), unsigned(b / grid.x / grid.y)};
        run_block(backwards);
    }
    return fault;
}

} // namespace emu
