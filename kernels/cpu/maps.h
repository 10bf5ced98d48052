// The pointwise operations of imgpipe/graph/ops.py, on vectors. Those of one operand ignore `b`.
#pragma once
#include "tile.h"

template <class T> struct Ops {
    using V = Vector<T>;

    static V add(V a, V b) { return a + b; }
    static V sub(V a, V b) { return a - b; }
    static V mul(V a, V b) { return a * b; }
    static V min(V a, V b) { return ::min(a, b); }
    static V max(V a, V b) { return ::max(a, b); }
    static V above(V a, V b) { return a > b ? splat<T>(1) : V{}; }
    static V abs(V a, V) { return a <= 0 ? V{} - a : a; }

    // For integers. Lanes past the end of a row may hold anything, so a divisor is made positive first.
    static V floor_div(V a, V b) {
        return each_lane<T>(a, max(b, splat<T>(1)), [](T top, T bottom) {
            if (u64(bottom) == bottom && !(bottom & (bottom - 1))) return T(top >> __builtin_ctzll(bottom));
            const T quotient = top / bottom;
            return T(quotient - (quotient * bottom > top));
        });
    }
    static V floor_mod(V a, V b) { return a - floor_div(a, b) * b; }
    // Divides by a power of two, given as its exponent, and rounds ties to even.
    static V round_shift(V a, V b) {
        const int shift = bit_cast<T>(b);
        return (a + T((T(1) << (shift - 1)) - 1) + (a >> shift & 1)) >> shift;
    }

    // For floats.
    static V whole_mul(V a, V b) { return a * b + 0; }  // integers have no -0
    static V div(V a, V b) { return a / b; }
    static V div_whole(V a, V b) { return a / b; }
    static V div_or_zero(V a, V b) { return b == 0 ? V{} : a / b; }
    static V finite_or_nan(V a, V) { return a + (a - a); }
    static V scale(V a, V b) {
        const V largest = splat(HIGHEST<T>);
        return abs(a, a) > largest ? a : min(max(a * b, -largest), largest);
    }
    static V sqrt(V a, V) {
        return each_lane<T>(a, a, [](T value, T) { return same<T, float> ? T(__builtin_sqrtf(value)) : T(__builtin_sqrt(value)); });
    }
    static V rough_sqrt(V a, V) { return sqrt(a, a); }
    // Scaling by a power of two keeps the squares in range, and changes no rounding.
    static V hypot(V a, V b) {
        constexpr T FAR = same<T, float> ? 0x1p80 : 0x1p600, LARGE = same<T, float> ? 0x1p40 : 0x1p400;
        const V size = max(abs(a, a), abs(b, b)), infinity = splat<T>(__builtin_inf());
        const V factor = size > LARGE ? splat<T>(1 / FAR) : size < 1 / LARGE ? splat<T>(FAR) : splat<T>(1);
        const V x = a * factor, y = b * factor, length = sqrt(x * x + y * y, x) / factor;
        return abs(a, a) == infinity ? infinity : abs(b, b) == infinity ? infinity : length;
    }
    static V floor(V a, V) {
        const V shift = a < 0 ? splat(-WHOLE_FROM<T>) : splat(WHOLE_FROM<T>), nearest = a + shift - shift;
        return abs(a, a) < WHOLE_FROM<T> ? nearest - above(nearest, a) : a;
    }
    static V trunc(V a, V) { return a < 0 ? -floor(-a, a) : floor(a, a); }
    static V half_up(V a, V) { return floor(a, a) + (a - floor(a, a) >= T(0.5) ? splat<T>(1) : V{}); }
};

// The option says whether the inputs, which come latest first, are the operands in reverse.
template <class T, Vector<T> OPERATION(Vector<T>, Vector<T>)> static void map(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    const Step& step = *ring.step;
    const char* in[2];
    i64 advance[2];
    for (int index = 0; index < 2; index++) {
        in[index ^ step.option] = tile.input(ring, index, y);
        advance[index ^ step.option] = tile.rings[step.inputs[index].step].step->is_splat ? 0 : sizeof(V);
    }
    const char *a = in[0], *b = in[1], *end = out + ring.items * sizeof(T);
    if (advance[0] && !advance[1]) {
        const V constant = load<V>(b);
#pragma GCC unroll 4
        for (; out < end; out += sizeof(V), a += sizeof(V)) store(out, OPERATION(load<V>(a), constant));
    }
#pragma GCC unroll 2
    for (; out < end; out += sizeof(V), a += advance[0], b += advance[1]) store(out, OPERATION(load<V>(a), load<V>(b)));
}
