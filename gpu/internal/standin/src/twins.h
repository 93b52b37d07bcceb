// CPU twins of the kernels' prelude and of the parts of CUDA C++ that they use.

#include <map>
#include <string>
#include <tuple>
#include <vector>

namespace emu {

struct Kernel {
    std::vector<size_t> sizes;
    unsigned max_threads;
    // bind copies a launch's arguments, as the driver does.
    std::function<std::function<void()>(void **)> bind;
    long runs;
};

static std::map<std::string, Kernel> kernels;

template <class... Args, size_t... I>
static std::function<void()> bind_arguments(void (*f)(Args...), void **params, std::index_sequence<I...>) {
    std::tuple<Args...> args(*(Args *)params[I]...);
    return [f, args] { std::apply(f, args); };
}

template <class... Args> static bool declare(const char *name, unsigned threads, void (*f)(Args...)) {
    auto bind = [f](void **params) { return bind_arguments(f, params, std::index_sequence_for<Args...>()); };
    kernels[name] = {{sizeof(Args)...}, threads, bind, 0};
    return true;
}

// Watch counts what is read from some memory.
struct Watch {
    uintptr_t start;
    size_t bytes, read;
};

static std::vector<Watch> watches;
static bool watching;

__attribute__((noinline)) static void note_access(const void *p, size_t bytes) {
    for (Watch &w : watches)
        if ((uintptr_t)p - w.start < w.bytes) w.read += bytes;
}

// Shared is a block's shared memory, which starts as NaN.
template <class T> struct Shared {
    alignas(16) T value;
    uint64_t serial;
    T &get() {
        if (serial != block_serial) memset((void *)&value, 0xff, sizeof value);
        serial = block_serial;
        return value;
    }
};

} // namespace emu

#define DEVICE static inline
#define KERNEL(name, threads, ...)                                        \
    static void name(__VA_ARGS__);                                        \
    static bool declared_##name = emu::declare(#name, threads, &name);    \
    static void name(__VA_ARGS__)
#define SHARED(Type, name)                  \
    static emu::Shared<Type> shared_##name; \
    Type &name = shared_##name.get()
#define __align__(n) alignas(n)
#define threadIdx emu::thread_index
#define blockIdx emu::block_index
#define blockDim emu::block_size
#define gridDim emu::grid_size
#define __expf expf

namespace device {

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

struct alignas(8) float2 { float x, y; };
struct alignas(8) uint2 { u32 x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) uint4 { u32 x, y, z, w; };

DEVICE float2 make_float2(float x, float y) { return {x, y}; }
DEVICE float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
DEVICE uint4 make_uint4(u32 x, u32 y, u32 z, u32 w) { return {x, y, z, w}; }
DEVICE int min(int a, int b) { return a < b ? a : b; }
DEVICE int max(int a, int b) { return a > b ? a : b; }
// CUDA would pick another overload for these, such as the unsigned one.
template <class A, class B> void min(A, B) = delete;
template <class A, class B> void max(A, B) = delete;
DEVICE float fmaxf(float a, float b) { return a > b || b != b ? a : b; }
DEVICE void atomicOr(u32 *p, u32 v) { *p |= v; }
DEVICE void sincospif(float x, float *sine, float *cosine) { *sine = sin(M_PI * x), *cosine = cos(M_PI * x); }

DEVICE float __uint_as_float(u32 bits) {
    float v;
    memcpy(&v, &bits, 4);
    return v;
}

DEVICE u32 __float_as_uint(float v) {
    u32 bits;
    memcpy(&bits, &v, 4);
    return bits;
}

// A CPU forgives a misaligned load, and a GPU does not.
template <class T> DEVICE T &as(const void *p) {
    if ((uintptr_t)p % sizeof(T)) emu::fail(emu::FAULT_MISALIGNED);
    if (emu::watching) emu::note_access(p, sizeof(T));
    return *(T *)p;
}

DEVICE void sync_block(int line = __builtin_LINE()) { emu::give_way({emu::Stop::BARRIER, line, nullptr}); }

static void shuffle(emu::Lane *warp) {
    for (int i = 0; i < 32; i++) warp[i].out = warp[i ^ warp[i].in[1]].in[0];
}

DEVICE u32 exchange_bits(u32 v, int mask, int line = __builtin_LINE()) {
    emu::Lane &lane = emu::lanes[threadIdx.x];
    lane.in[0] = v, lane.in[1] = mask;
    emu::give_way({emu::Stop::WARP, line, shuffle});
    return lane.out;
}

DEVICE float from_f16(u16 h) {
#ifdef __F16C__
    typedef short Halves __attribute__((vector_size(16)));
    return __builtin_ia32_vcvtph2ps(Halves{(short)h})[0];
#else
    u32 sign = (u32)(h >> 15) << 31, exponent = h >> 10 & 31, fraction = h & 1023;
    if (exponent == 0) return __uint_as_float(sign | __float_as_uint(fraction * 0x1p-24f));
    return __uint_as_float(sign | (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
#endif
}

// round_off drops the low bits of a number, with ties going to even.
DEVICE u32 round_off(u32 bits, int drop) { return (bits + (1u << (drop - 1)) - 1 + (bits >> drop & 1)) >> drop; }

DEVICE u16 to_f16(float v) {
    if (v != v) return 0x7fff;
    u16 sign = __float_as_uint(v) >> 31 << 15;
    v = fabsf(v);
    if (v >= 65520) return sign | 0x7c00;
    if (v < 0x1p-14f) return sign | (u16)rintf(v * 0x1p24f);
    return sign | round_off(__float_as_uint(v) - (112 << 23), 13);
}

DEVICE u16 to_bf16(float v) { return v != v ? 0x7fff : round_off(__float_as_uint(v), 16); }

DEVICE float from_bf16(u16 h) { return __uint_as_float((u32)h << 16); }

// toward_zero is how a tensor core rounds its sum, so errors pile up where a CPU's cancel.
DEVICE float toward_zero(double sum) {
    float nearest = sum;
    return __uint_as_float(__float_as_uint(nearest) - (fabs(nearest) > fabs(sum)));
}

// multiply is mma.m16n8k16. So as not to share a mistake with the kernels, it places
// fragments by the strides of CUTLASS's SM80_16x8x16 traits, not by the kernels'
// rows and columns. A and C are column-major, and B is n + 8k.
template <float widen(u16)> static void multiply(emu::Lane *warp) {
    typedef float Rows __attribute__((vector_size(32), aligned(4)));
    float a[16 * 16], b[8 * 16], c[16 * 8];
    for (int t = 0; t < 32; t++) {
        const u16 *halves = (const u16 *)warp[t].in;
#pragma GCC unroll 8
        for (int v = 0; v < 8; v++) a[t % 4 * 32 + t / 4 + v % 2 * 16 + v / 2 % 2 * 8 + v / 4 * 128] = widen(halves[v]);
#pragma GCC unroll 4
        for (int v = 0; v < 4; v++) b[t % 4 * 16 + t / 4 + v % 2 * 8 + v / 2 * 64] = widen(halves[8 + v]);
    }
    for (int m = 0; m < 16; m += 8) {
        Rows sums[8] = {};
        for (int k = 0; k < 16; k++)
#pragma GCC unroll 8
            for (int n = 0; n < 8; n++) sums[n] += *(Rows *)&a[m + 16 * k] * b[n + 8 * k];
        for (int n = 0; n < 8; n++) *(Rows *)&c[m + 16 * n] = sums[n];
    }
    for (int t = 0; t < 32; t++)
#pragma GCC unroll 4
        for (int v = 0; v < 4; v++) warp[t].c[v] = toward_zero((double)warp[t].c[v] + c[t % 4 * 32 + t / 4 + v % 2 * 16 + v / 2 * 8]);
}

static void mma(void (*multiply)(emu::Lane *), float (&c)[4], uint4 a, u32 b0, u32 b1, int line) {
    emu::Lane &lane = emu::lanes[threadIdx.x];
    lane = {{a.x, a.y, a.z, a.w, b0, b1}, {c[0], c[1], c[2], c[3]}, 0};
    emu::give_way({emu::Stop::WARP, line, multiply});
    memcpy(c, lane.c, sizeof c);
}

DEVICE void mma_f16(float (&c)[4], uint4 a, u32 b0, u32 b1, int line = __builtin_LINE()) {
    mma(multiply<from_f16>, c, a, b0, b1, line);
}

DEVICE void mma_bf16(float (&c)[4], uint4 a, u32 b0, u32 b1, int line = __builtin_LINE()) {
    mma(multiply<from_bf16>, c, a, b0, b1, line);
}

} // namespace device
