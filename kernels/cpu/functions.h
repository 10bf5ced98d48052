// Exponentials, logarithms and angles of vectors, good to a few units in the last place.
// Each brings its argument into a short interval, where a Taylor series converges quickly.
#pragma once
#include "convert.h"

template <class T> INLINE Vector<T> square_root(Vector<T> x) {
    return each_lane<T>(
        x, x, [](T value, T) { return same<T, float> ? T(__builtin_sqrtf(value)) : T(__builtin_sqrt(value)); });
}

// Ties go to even.
template <class T> INLINE Vector<T> nearest_whole(Vector<T> x) {
    const Vector<T> shift = x < 0 ? splat(-WHOLE_FROM<T>) : splat(WHOLE_FROM<T>);
    return (x < 0 ? -x : x) < WHOLE_FROM<T> ? x + shift - shift : x;
}

constexpr struct InverseFactorials {
    double of[20] = {1};
    constexpr InverseFactorials() {
        for (int n = 1; n < 20; n++) of[n] = of[n - 1] / n;
    }
} INVERSE_FACTORIALS;

// Those of one operand ignore the second, as in maps.h.
template <class T> struct Functions {
    using V = Vector<T>;
    using Word = typename Choice<sizeof(T) == 4, u32, u64>::Type;
    using Bits = Vector<Word>;

    static constexpr bool SINGLE = sizeof(T) == 4;
    static constexpr int MANTISSA = SINGLE ? 23 : 52, BIAS = SINGLE ? 127 : 1023;
    static constexpr Word SIGN = Word(1) << (8 * sizeof(Word) - 1);
    static constexpr double PI = 3.141592653589793, LN_2 = 0.6931471805599453, LN_10 = 2.302585092994046;
    // Adding this rounds a small value, and leaves the integer in the low bits.
    static constexpr double ROUNDER = 1.5 * (SINGLE ? 0x1p23 : 0x1p52);

    INLINE V all(double value) { return splat(T(value)); }
    INLINE V size(V x) { return V(Bits(x) & ~SIGN); }
    INLINE V with_sign(V size, V model) { return V(Bits(size) ^ (Bits(model) & SIGN)); }
    INLINE V plus_product(V sum, V a, double b) { return multiply_add<T>(a, all(b), sum); }

    // The sum of term(n) * x^n, for n below COUNT.
    template <int COUNT, class Term> INLINE V series(V x, Term term) {
        V sum = all(term(COUNT - 1));
#pragma GCC unroll 32
        for (int n = COUNT - 2; n >= 0; n--) sum = multiply_add<T>(sum, x, all(term(n)));
        return sum;
    }

    // For a whole exponent that a normal value can have.
    INLINE V two_to(V exponent) { return V((Bits(exponent + T(ROUNDER)) + BIAS) << MANTISSA); }

    // e^x is 2^whole * (1 + rest).
    struct Exponential {
        V whole, rest;
    };
    INLINE Exponential exponential(V x) {
        // The first part of ln 2 has few bits, so that its product is exact.
        constexpr double HIGH = 0x1.62ep-1, LOW = 0x1.0bfbe8e7bcd5ep-15, FAR = SINGLE ? 110 : 760;
        x = max(min(x, all(FAR)), all(-FAR));
        const V whole = plus_product(all(ROUNDER), x, 1 / LN_2) - T(ROUNDER);
        const V r = plus_product(plus_product(x, whole, -HIGH), whole, -LOW);
        return {whole, r * series<SINGLE ? 7 : 13>(r, [](int n) { return INVERSE_FACTORIALS.of[n + 1]; })};
    }
    INLINE V exp(V x, V = V()) {
        const auto [whole, rest] = exponential(x);
        const V half = plus_product(all(ROUNDER), whole, 0.5) - T(ROUNDER);  // each half of the power is in range
        return (rest + 1) * two_to(half) * two_to(whole - half);
    }
    // e^x - 1, for x from 0 to 80.
    INLINE V exp_less_one(V x) {
        const auto [whole, rest] = exponential(x);
        return multiply_add<T>(two_to(whole), rest, two_to(whole) - 1);
    }
    INLINE V cosh(V x, V = V()) {
        const V root = exp(size(x) * T(0.5));  // e^x itself would overflow too soon
        return T(0.5) * root * root + T(0.5) / (root * root);
    }
    INLINE V sinh(V x, V) {
        const V more = exp_less_one(min(size(x), all(40)));
        return with_sign(size(x) > 40 ? cosh(x) : T(0.5) * (more + more / (more + 1)), x);
    }
    INLINE V tanh(V x, V) {
        const V more = exp_less_one(2 * min(size(x), all(20)));
        return with_sign(more / (more + 2), x);
    }

    // log2(x) * per_octave, where per_nat is per_octave / ln 2.
    INLINE V logarithm(V x, double per_octave, double per_nat) {
        constexpr double LEAST_NORMAL = SINGLE ? __FLT_MIN__ : __DBL_MIN__;
        const auto is_tiny = x < T(LEAST_NORMAL);
        // x = 2^whole * fraction, with the fraction between sqrt(1/2) and sqrt(2).
        const Bits root_half = Bits(all(0.7071067811865476));
        const Bits shifted = Bits(is_tiny ? x * T(0x1p60) : x) + (Bits(all(1)) - root_half);
        const V exponent = V((shifted >> MANTISSA) + Bits(all(ROUNDER))) - T(ROUNDER);
        const V whole = exponent - (is_tiny ? all(BIAS + 60) : all(BIAS));
        const V fraction = V((shifted & ((Word(1) << MANTISSA) - 1)) + root_half), ratio = (fraction - 1) / (fraction + 1);
        const V sum = series<SINGLE ? 5 : 11>(ratio * ratio, [=](int n) { return 2 * per_nat / (2 * n + 1); });
        const V result = plus_product(sum * ratio, whole, per_octave);
        return x > 0 ? (x <= HIGHEST<T> ? result : x) : x == 0 ? all(-__builtin_inf()) : all(__builtin_nan(""));
    }
    INLINE V log(V x, V = V()) { return logarithm(x, LN_2, 1); }
    INLINE V log2(V x, V) { return logarithm(x, 1, 1 / LN_2); }
    // As decimal_log in kernels/cuda/convert.cuh.
    INLINE V log10(V x, V) {
        const V found = logarithm(x, LN_2 / LN_10, 1 / LN_10), whole = nearest_whole<T>(found);
        return size(found - whole) < size(whole) * T(SINGLE ? 0x1p-22 : 0x1p-51) ? whole : found;
    }
    INLINE V asinh(V x, V) {
        const V a = size(x), more = a + a * a / (1 + square_root<T>(1 + a * a)), sum = 1 + more;
        const auto is_large = a > T(1e9);
        // Beside 1, a small value loses its last bits. The second term gives them back.
        return with_sign(log(is_large ? a : sum) + (is_large ? all(LN_2) : (more - (sum - 1)) / sum), x);
    }
    INLINE V pow(V base, V exponent) {
        if constexpr (!SINGLE) return each_lane<T>(base, exponent, [](T a, T b) { return T(__builtin_pow(a, b)); });
        const V result = size(base) == 1 ? all(1) : exp(exponent * log(size(base)));
        const V half = exponent * T(0.5), signed_result = nearest_whole<T>(half) == half ? result : with_sign(result, base);
        const V of_fraction = (base < 0) & (base >= -HIGHEST<T>) ? all(__builtin_nan("")) : result;
        const V of_any = nearest_whole<T>(exponent) == exponent ? signed_result : base == 1 ? base : of_fraction;
        return exponent == 0 ? all(1) : of_any;
    }

    // x = quarters * pi / 2 + a rest, whose sine and cosine these are.
    struct Angle {
        Bits quarters;
        V sine, cosine;
    };
    INLINE Angle reduced(V x) {
        // pi / 2, in parts with so few bits that their products are exact.
        constexpr double PARTS[2][4] = {{0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104},
                                        {0x1.92p0, 0x1.fb8p-12, -0x1.5ep-23, 0x1.0b4611a626331p-34}};
        const V shifted = plus_product(all(ROUNDER), x, 2 / PI), quarters = shifted - T(ROUNDER);
        V r = x;
        for (const double part : PARTS[SINGLE]) r = plus_product(r, quarters, -part);
        return {Bits(shifted), r * series<SINGLE ? 5 : 9>(-r * r, [](int n) { return INVERSE_FACTORIALS.of[2 * n + 1]; }),
                series<SINGLE ? 6 : 10>(-r * r, [](int n) { return INVERSE_FACTORIALS.of[2 * n]; })};
    }
    // Large angles are rare, and left to the C library.
    template <class Slow> INLINE V unless_large(V x, V result, Slow slow) {
        constexpr double LARGE = SINGLE ? 2e4 : 2e6;
        Word is_any_large = 0;
        for (int lane = 0; lane < LANES<T>; lane++) is_any_large |= (size(x) > T(LARGE))[lane];
        if (!is_any_large) return result;
        return each_lane<T>(x, result, [=](T angle, T known) { return absolute(angle) > LARGE ? T(slow(angle)) : known; });
    }
    INLINE V sine_of(const Angle& angle, Word more_quarters) {
        const Bits quarters = angle.quarters + more_quarters;
        return V(Bits((quarters & 1) != 0 ? angle.cosine : angle.sine) ^ (quarters >> 1 << (8 * sizeof(T) - 1)));
    }
    INLINE V sin(V x, V) { return unless_large(x, sine_of(reduced(x), 0), [](double a) { return __builtin_sin(a); }); }
    INLINE V cos(V x, V) { return unless_large(x, sine_of(reduced(x), 1), [](double a) { return __builtin_cos(a); }); }
    INLINE V tan(V x, V) {
        const Angle angle = reduced(x);
        return unless_large(x, sine_of(angle, 0) / sine_of(angle, 1), [](double a) { return __builtin_tan(a); });
    }

    INLINE V atan2(V y, V x) {
        constexpr double TAN_OF_EIGHTH = 0.41421356237309503;
        V near = min(size(x), size(y)), far = max(size(x), size(y));
        // Two zeros have the ratio 0, and two infinities 1. Halving keeps a sum in range.
        const auto are_alike = near == far;
        near = are_alike ? (far == 0 ? V{} : all(1)) : far > 4 ? near * T(0.5) : near;
        far = are_alike ? all(1) : far > 4 ? far * T(0.5) : far;
        const auto is_steep = near > far * T(TAN_OF_EIGHTH);
        const V t = (is_steep ? near - far : near) / (is_steep ? near + far : far);
        V angle = t * series<SINGLE ? 9 : 20>(-t * t, [](int n) { return 1.0 / (2 * n + 1); });
        angle = is_steep ? angle + T(PI / 4) : angle;
        angle = size(y) > size(x) ? T(PI / 2) - angle : angle;
        angle = (Bits(x) & SIGN) != 0 ? T(PI) - angle : angle;
        return (x != x) | (y != y) ? x + y : with_sign(angle, y);
    }
    INLINE V atan(V x, V) { return atan2(x, all(1)); }
    INLINE V asin(V x, V) { return atan2(x, square_root<T>((1 - x) * (1 + x))); }
    INLINE V acos(V x, V) { return atan2(square_root<T>((1 - x) * (1 + x)), x); }
};
