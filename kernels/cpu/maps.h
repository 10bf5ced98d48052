// The pointwise operations of imgpipe/graph/ops.py, on vectors. Those of one operand ignore `b`.
#pragma once
#include "functions.h"
#include "powers.h"
#include "tile.h"

template <class T> struct Ops : Functions<T> {
    using V = Vector<T>;

    static V add(V a, V b) { return a + b; }
    static V sub(V a, V b) { return a - b; }
    static V mul(V a, V b) { return a * b; }
    static V min(V a, V b) { return ::min(a, b); }
    static V max(V a, V b) { return ::max(a, b); }
    static V above(V a, V b) { return a > b ? splat<T>(1) : V{}; }
    static V at_least(V a, V b) { return a >= b ? splat<T>(1) : V{}; }
    static V equal(V a, V b) { return a == b ? splat<T>(1) : V{}; }
    static V abs(V a, V) { return a <= 0 ? V{} - a : a; }

    // For integers. Unused lanes may have any count of a shift.
    static V bit_and(V a, V b) { return a & b; }
    static V bit_or(V a, V b) { return a | b; }
    static V bit_xor(V a, V b) { return a ^ b; }
    static V shift_left(V a, V b) { return a * (splat<T>(1) << (b & (8 * sizeof(T) - 1))); }
    static V shift_right(V a, V b) { return a >> (b & (8 * sizeof(T) - 1)); }

    // For unsigned integers.
    static V all_if_above(V a, V b) { return V(a > b); }

    // Gives the largest float in the place of a result that overflowed. Infinite operands and x / 0 stay infinite.
    static V held(V result, V a, V b) {
        const V largest = splat(HIGHEST<T>), within = min(max(result, -largest), largest);
        if (__builtin_expect(!any_lane(result - result != 0), true)) return result;
        return (max(abs(a, a), abs(b, b)) <= largest) & (b != 0) ? within : result;
    }
    // For unsigned integers and floats.
    static V saturated_add(V a, V b) {
        if constexpr (is_real<T>) return held(a + b, a, b);
        else return a + min(b, ~a);
    }
    static V saturated_sub(V a, V b) {
        if constexpr (is_real<T>) return held(a - b, a, b);
        else return a - min(a, b);
    }
    static V saturated_mul(V a, V b) { return held(a * b, a, b); }
    static V saturated_div(V a, V b) { return held(a / b, a, b); }

    // For signed integers. Unused lanes have a divisor of 0.
    static V floor_div(V a, V b) {
        if constexpr (sizeof(T) <= 4) {  // floats of twice the size divide these exactly, and in vectors
            typedef typename Choice<sizeof(T) == 2, float, double>::Type Wide
                __attribute__((vector_size(2 * VECTOR_BYTES)));
            const V bottom = max(b, splat<T>(1));
            const Wide quotient = __builtin_convertvector(a, Wide) / __builtin_convertvector(bottom, Wide);
            const V toward_zero = __builtin_convertvector(quotient, V);
            return toward_zero * bottom > a ? toward_zero - 1 : toward_zero;
        }
        return each_lane<T>(a, max(b, splat<T>(1)), [](T top, T bottom) {
            const bool is_power_of_two = u64(bottom) == bottom && !(bottom & (bottom - 1));
            if (is_power_of_two) return T(top >> __builtin_ctzll(bottom));
            const T toward_zero = top / bottom;
            return T(toward_zero * bottom > top ? toward_zero - 1 : toward_zero);
        });
    }
    static V floor_mod(V a, V b) { return a - floor_div(a, b) * b; }
    // Divides by a power of two, given as its exponent, and rounds ties to even.
    static V round_shift(V a, V b) {
        const int shift = bit_cast<T>(b);
        const V under_half = splat<T>((T(1) << (shift - 1)) - 1);
        return (a + under_half + (a >> shift & 1)) >> shift;
    }
    // Divides int32 by a constant from 1 to 2^24, and rounds ties to even. The quotient has to be under 2^20 in size.
    // Its estimate in float32 is then off by under a quarter, so the result is `low` or one more, as the rest shows.
    static V round_div(V a, V b) {
        using Floats = Vector<float>;
        const Floats top = __builtin_convertvector(a, Floats), inverse = 1 / __builtin_convertvector(b, Floats);
        // Adding this rounds, and leaves the integer in the low bits.
        const Floats shift = splat(1.5f * WHOLE_FROM<float>);
        const V low = V(multiply_add<float>(top, inverse, splat(-0.5f)) + shift) - V(shift), rest = a - low * b;
        return rest + rest + (low & 1) > b ? low + 1 : low;
    }

    // Keys are integers in the order of the floats (imgpipe/graph/keys.py). `ordered` gets the bits of floats as
    // integers, and `unkey` the bits of keys as floats.
    template <bool NAN_FIRST> static V ordered(V a) {
        const auto real = bit_cast<Vector<RealLike<T>>>(a);
        return real != real ? splat<T>(NAN_FIRST ? -HIGHEST<T> : HIGHEST<T>) : a < 0 ? a ^ HIGHEST<T> : a;
    }
    static V key(V a, V) { return ordered<false>(a); }
    static V low_key(V a, V) { return ordered<true>(a); }
    static V unkey(V a, V) {
        const auto key = bit_cast<Vector<WholeLike<T>>>(a);
        const V value = bit_cast<V>(key < 0 ? key ^ HIGHEST<WholeLike<T>> : key);
        return value != value ? splat<T>(__builtin_nan("")) : value;
    }

    // For floats.
    static V minimum(V a, V b) { return (a < b) | (a != a) ? a : b; }
    static V maximum(V a, V b) { return (a > b) | (a != a) ? a : b; }
    static V power(V a, V b) { return ::power(a, b); }
    static V whole_mul(V a, V b) { return a * b + 0; }  // integers have no -0
    static V div(V a, V b) { return a / b; }
    // As divide_whole in kernels/cuda/convert.cuh. The inverse of a constant is worked out once for a row.
    static V div_whole(V a, V b) {
        if constexpr (!FUSES || same<T, double>) return a / b;
        const V inverse = 1 / b, guess = a * inverse;
        return multiply_add<T>(multiply_add<T>(-guess, b, a), inverse, guess);
    }
    static V div_or_zero(V a, V b) { return b == 0 ? V{} : a / b; }
    static V finite_or_nan(V a, V) { return a + (a - a); }
    static V scale(V a, V b) {
        const V largest = splat(HIGHEST<T>);
        return abs(a, a) > largest ? a : min(max(a * b, -largest), largest);
    }
    static V sqrt(V a, V) { return square_root<T>(a); }
    static V rough_sqrt(V a, V) { return sqrt(a, a); }
    static V length(V a, V b) { return sqrt(a * a + b * b, a); }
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
    static V rint(V a, V) { return nearest_whole<T>(a); }
    static V modulo(V a, V b) {
        const V rest = each_lane<T>(a, b, [](T top, T bottom) { return T(__builtin_fmod(top, bottom)); });
        return rest == 0 ? rest : (rest < 0) != (b < 0) ? rest + b : rest;
    }
    static V trunc(V a, V) { return a < 0 ? -floor(-a, a) : floor(a, a); }
    static V half_up(V a, V) { return floor(a, a) + (a - floor(a, a) >= T(0.5) ? splat<T>(1) : V{}); }
};

// Stores value_at(offset) along a row of at least one vector. A store that straddles two cache lines is slow, so the
// stores are aligned, but for the first and the last, which overlap their neighbours.
template <class T, class Function> INLINE void along_row(char* out, i64 bytes, Function value_at) {
    constexpr i64 SIZE = sizeof(Vector<T>);
    store(out, value_at(0));
#pragma GCC unroll 4
    for (i64 at = SIZE - u64(out) % SIZE / sizeof(T) * sizeof(T); at < bytes - SIZE; at += SIZE)
        store(out + at, value_at(at));
    store(out + bytes - SIZE, value_at(bytes - SIZE));
}

// The option says whether the inputs, which come latest first, are the operands in reverse. Any of the rows may lie
// in the caller's memory, so it touches no byte beyond them. If it MASKS, results keep only the table's bits.
template <class T, Vector<T> OPERATION(Vector<T>, Vector<T>), bool MASKS = false>
static void map(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    const Step& step = *ring.step;
    const i64 bytes = ring.items * sizeof(T);
    const char* in[2];
    bool is_splat[2];
    for (int index = 0; index < 2; index++) {
        const int operand = step.option ? 1 - index : index;
        in[operand] = tile.input(ring, index, y);
        is_splat[operand] = tile.rings[step.inputs[index].step].step->is_splat;
    }
    const char *a = in[0], *b = in[1];
    const V mask = MASKS ? splat(load<T>(step.table)) : V{};
    const auto apply = [&](V left, V right) {
        if constexpr (MASKS) return OPERATION(left, right) & mask;
        else return OPERATION(left, right);
    };
    if (bytes < sizeof(V)) {
        V left = {}, right = {};
        memcpy(&left, a, bytes), memcpy(&right, b, bytes);
        const V result = apply(left, right);
        memcpy(out, &result, bytes);
    } else if (!is_splat[0] && is_splat[1]) {
        const V constant = load<V>(b);
        const bool prefetches = needs_prefetch(ring, bytes);
        along_row<T>(out, bytes, [&](i64 at) {
            if (prefetches) prefetch<0>(a, at + PREFETCH_BYTES), prefetch<1>(out, at + PREFETCH_BYTES);
            return apply(load<V>(a + at), constant);
        });
    } else {
        // A splat is read at offset 0 throughout.
        const i64 mask_a = is_splat[0] ? 0 : -1, mask_b = is_splat[1] ? 0 : -1;
        along_row<T>(out, bytes,
                     [&](i64 at) { return apply(load<V>(a + (at & mask_a)), load<V>(b + (at & mask_b))); });
    }
}

// Stores function(operand) along a row, where operand(n) gives a vector of operand n. For each input, `order` has a byte
// that says which operand it is. Rows may lie in the caller's memory.
template <class T, int COUNT, class Function>
INLINE void map_several(Tile& tile, Ring& ring, char* out, i64 y, const char* order, Function function) {
    using V = Vector<T>;
    const i64 bytes = ring.items * sizeof(T);
    const char* in[COUNT];
    i64 masks[COUNT];  // a splat is read at offset 0 throughout
    for (int index = 0; index < COUNT; index++) {
        const int operand = order[index];
        in[operand] = tile.input(ring, index, y);
        masks[operand] = tile.rings[ring.step->inputs[index].step].step->is_splat ? 0 : -1;
    }
    if (bytes >= sizeof(V))
        return along_row<T>(out, bytes, [&](i64 at) {
            return function([&](int operand) { return load<V>(in[operand] + (at & masks[operand])); });
        });
    const V result = function([&](int operand) {
        V few = {};
        memcpy(&few, in[operand], bytes);
        return few;
    });
    memcpy(out, &result, bytes);
}

// The table is the order of the operands.
template <class T> static void where(Tile& tile, Ring& ring, char* out, i64 y) {
    map_several<T, 3>(tile, ring, out, y, ring.step->table,
                      [](auto operand) { return operand(0) != 0 ? operand(1) : operand(2); });
}

// Products that are added in turn, and rounded as maps would round them. The table has each term's weight, and then
// the order of the terms.
template <class T, int TERMS> static void combine(Tile& tile, Ring& ring, char* out, i64 y) {
    Vector<T> weights[TERMS];
    for (int term = 0; term < TERMS; term++) weights[term] = splat(load<T>(ring.step->table + term * sizeof(T)));
    map_several<T, TERMS>(tile, ring, out, y, ring.step->table + TERMS * sizeof(T), [&](auto operand) {
        Vector<T> total = operand(0) * weights[0];
        for (int term = 1; term < TERMS; term++) total += operand(term) * weights[term];
        return total;
    });
}

// For functions that are too long to be worth a loop of their own for each kind of operand.
template <class T, Vector<T> FUNCTION(Vector<T>, Vector<T>)>
static void map_long(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    const Step& step = *ring.step;
    const i64 bytes = ring.items * sizeof(T);
    const char* in[2];
    i64 masks[2];
    for (int index = 0; index < 2; index++) {
        const int operand = step.option ? 1 - index : index;
        in[operand] = tile.input(ring, index, y);
        masks[operand] = tile.rings[step.inputs[index].step].step->is_splat ? 0 : -1;
    }
    // A short row goes by way of whole vectors, since it may lie in the caller's memory.
    V few[3] = {};
    char* to = out;
    if (bytes < sizeof(V)) {
        for (int operand = 0; operand < 2; operand++) in[operand] = (const char*)memcpy(few + operand, in[operand], bytes);
        to = (char*)(few + 2);
    }
    const i64 last = max<i64>(bytes - sizeof(V), 0);
    for (i64 next = 0; next < bytes; next += sizeof(V)) {
        const i64 at = min(next, last);
        store(to + at, FUNCTION(load<V>(in[0] + (at & masks[0])), load<V>(in[1] + (at & masks[1]))));
    }
    if (to != out) memcpy(out, to, bytes);
}
