// Powers of vectors. Float32 has short polynomials, good to a few units in the last place.
#pragma once
#include "functions.h"

using Floats = Vector<float>;

// Results below 2^-125 are 0. Exponents that are never POSITIVE need no care for overflow.
template <bool POSITIVE = true> INLINE Floats power_of_two(Floats x) {
    // The series of 2^x: (ln 2)^n / n!, from n = 6 down to 0.
    constexpr float TERMS[] = {1.5403530e-4f, 1.3333558e-3f, 9.6181291e-3f, 5.5504109e-2f, 0.24022651f, 0.69314718f, 1};
    const Floats bounded = POSITIVE ? min(x, splat(129.0f)) : x;
    // Adding this rounds, and leaves the integer in the low bits.
    constexpr float ROUNDER = 1.5f * WHOLE_FROM<float>;
    const Floats shifted = bounded + ROUNDER, rest = bounded - (shifted - ROUNDER);
    Floats sum = splat(TERMS[0]);
    for (int term = 1; term < 7; term++) sum = multiply_add<float>(sum, rest, splat(TERMS[term]));
    // The integer becomes an exponent, whose bias is 127. A quarter of the power stays finite up to 2^129.
    const Floats scale = bit_cast<Floats>((bit_cast<Vector<u32>>(shifted) + (POSITIVE ? 125 : 127)) << 23);
    return x < -124 ? Floats{} : POSITIVE ? sum * scale * 4 : sum * scale;
}

template <bool = true> INLINE Vector<double> power_of_two(Vector<double> x) {
    return Functions<double>::exp(x * Functions<double>::LN_2);
}

// For a base that is not negative, and a positive exponent.
INLINE Floats power(Floats base, Floats exponent) {
    constexpr i32 BITS_OF_ROOT_HALF = 0x3f3504f3;
    constexpr float TWO_OVER_LN_2 = 2.88539008f;
    // base = 2^whole * fraction, with the fraction between sqrt(1/2) and sqrt(2). Its logarithm is a series in `ratio`.
    const Vector<i32> bits = bit_cast<Vector<i32>>(base), whole = (bits - BITS_OF_ROOT_HALF) >> 23;
    const Floats fraction = bit_cast<Floats>(bits - whole * (1 << 23)), ratio = (fraction - 1) / (fraction + 1);
    Floats sum = {};
    for (int odd = 9; odd > 0; odd -= 2) sum = multiply_add<float>(sum, ratio * ratio, splat(TWO_OVER_LN_2 / odd));
    const Floats result =
        power_of_two(exponent * multiply_add<float>(sum, ratio, __builtin_convertvector(whole, Floats)));
    return base < __FLT_MIN__ ? Floats{} : base <= HIGHEST<float> ? result : base;
}

INLINE Vector<double> power(Vector<double> base, Vector<double> exponent) {
    return Functions<double>::exp(exponent * Functions<double>::log(base));
}
