// The types and the less plain instructions of translated PTX.

#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"

#define BITS __builtin_bit_cast

typedef bool pred;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef u16 b16, f16, bf16;
typedef u32 b32;
typedef u64 b64;
typedef float f32;
typedef double f64;

template <int N> struct Bytes {
    u8 bytes[N];
};

DEVICE void *aligned(u64 address, int bytes) {
    if (address % bytes) emu::fail(emu::FAULT_MISALIGNED);
    return (void *)address;
}

template <int N> DEVICE void *within(Bytes<N> &shared, u32 offset, int bytes) {
    if (offset > (u32)(N - bytes)) emu::fail(emu::FAULT_ADDRESS);
    return aligned((u64)shared.bytes + offset, bytes);
}

// Of a number and a NaN, these give the number.
template <class T> DEVICE T least(T a, T b) { return a < b || b != b ? a : b; }
template <class T> DEVICE T most(T a, T b) { return a > b || b != b ? a : b; }

template <class T> DEVICE T invert(T v) { return ~v; }
DEVICE pred invert(pred v) { return !v; }

// A shift may exceed the width.
template <class T> DEVICE T shift_left(T v, u32 n) { return n < 8 * sizeof v ? v << n : 0; }
template <class T> DEVICE T shift_right(T v, u32 n) { return n < 8 * sizeof v ? v >> n : v >> (8 * sizeof v - 1) >> 1; }

template <class T> DEVICE T insert(T field, T into, u32 at, u32 length) {
    T mask = shift_left<T>(shift_left<T>(1, length) - 1, at);
    return (into & ~mask) | (shift_left(field, at) & mask);
}

DEVICE f32 fma_down(f32 a, f32 b, f32 c) {
    f64 wide = (f64)a * b + c;
    return (f32)wide > wide ? nextafterf(wide, -INFINITY) : wide;
}

// rough_exp2 is off by up to 2 units in the last place, as a card's may be. A whole power is exact.
DEVICE f32 rough_exp2(f32 x) {
    f32 v = exp2f(x);
    if (x == rintf(x) || !std::isnormal(v)) return v;
    return BITS(f32, BITS(u32, v) + (BITS(u32, x) * 0x9E3779B9u >> 16) % 5 - 2);
}

DEVICE f32 flush(f32 v) { return v < 0x1p-126f ? 0 : v; }
DEVICE f32 saturate(f32 v) { return v > 1 ? 1 : v > 0 ? v : 0; }
DEVICE s32 to_s32(f32 v) { return v != v ? 0 : (s32)least<f64>(most<f64>(v, INT32_MIN), INT32_MAX); }

// butterfly knows only the shuffle over a whole warp.
DEVICE u32 butterfly(u32 v, u32 mask, u32 clamp, u32 members, int line) {
    if (clamp != 31 || members != ~0u) emu::fail(emu::FAULT_LAUNCH);
    return exchange_bits(v, mask, line);
}
