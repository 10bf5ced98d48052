// Conversions between pixel types, and the helpers that the table of pointwise operations names.
#include "intrinsics.cuh"

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_real = same<T, float> || same<T, double> || same<T, f16>;

template <class T> DEVICE constexpr T lowest() { return T(-1) < T(0) ? T(-1ull << (8 * sizeof(T) - 1)) : T(0); }
template <class T> DEVICE constexpr T highest() { return T(~lowest<T>()); }

template <class To, class From> DEVICE To bit_cast(const From& value) {
    To result;
    memcpy(&result, &value, sizeof(To));
    return result;
}

// For values within the range of To. A float type rounds them.
template <class To, class From> DEVICE To convert(From value) {
    if constexpr (same<To, From>) return value;
    else if constexpr (same<From, f16>) return convert<To>(widen(value));
    // Placed in the mantissa of 2^23, which is faster than the conversion unit.
    else if constexpr (same<To, float> && (same<From, u8> || same<From, u16>))
        return __uint_as_float(BITS_OF_2_TO_23 | value) - 0x1p23f;
    else if constexpr (same<To, f16> && same<From, float>) return to_half(value);
    else if constexpr (same<To, f16>) return to_half(double(value));
    else return To(value);
}

// Rounds to nearest, ties to even, and clips to the range of To. An integer takes NaN as 0; a float keeps infinities.
template <class To, class From> DEVICE To saturate(From value) {
    if constexpr (same<To, From>) {
        return value;
    } else if constexpr (same<From, f16>) {
        return saturate<To>(widen(value));
    } else if constexpr (same<To, f16> && !is_real<From>) {
        return saturate<To>(float(value));
    } else if constexpr (same<To, f16> || (same<To, float> && same<From, double>)) {
        const From largest = same<To, f16> ? LARGEST_HALF : LARGEST_FLOAT;
        return convert<To>(fabs(value) > largest && !isinf(value) ? copysign(largest, value) : value);
    } else if constexpr (is_real<To>) {
        return To(value);
    } else if constexpr (same<To, u8> && same<From, float>) {
        return to_byte(value);
    } else if constexpr (sizeof(To) < 4 && same<From, float>) {
        return To(min(max(__float2int_rn(value), int(lowest<To>())), int(highest<To>())));
    } else if constexpr (sizeof(To) < 4 && same<From, double>) {
        return value == value ? To(min(max(__double2int_rn(value), int(lowest<To>())), int(highest<To>()))) : To(0);
    } else if constexpr (is_real<From>) {
        const double rounded = rint(double(value));
        if (rounded >= double(highest<To>())) return highest<To>();
        return rounded > double(lowest<To>()) ? To(rounded) : rounded == rounded ? lowest<To>() : To(0);
    } else if constexpr (sizeof(To) < 4 && same<From, i32>) {
        return To(min(max(value, int(lowest<To>())), int(highest<To>())));
    } else {
        return i128(value) > i128(highest<To>())  ? highest<To>()
               : i128(value) < i128(lowest<To>()) ? lowest<To>()
                                                  : To(value);
    }
}

// Two bytes, the first in the lower.
template <class From> DEVICE u16 saturate_pair(From a, From b) {
    if constexpr (same<From, float>) return to_bytes(a, b, 0, 0);
    else return saturate<u8>(a) | saturate<u8>(b) << 8;
}

template <class T> DEVICE T absolute(T value) {
    if constexpr (is_real<T>) return fabs(value);
    else return value < 0 ? -value : value;
}

// For a positive factor. Only an infinite value gives an infinite product.
template <class T> DEVICE T saturating_product(T value, T factor) {
    const T largest = same<T, float> ? T(LARGEST_FLOAT) : T(LARGEST_DOUBLE), product = value * factor;
    return isinf(product) && !isinf(value) ? copysign(largest, value) : product;
}

// The remainder with the sign of the divisor.
template <class T> DEVICE T modulo(T value, T divisor) {
    const T rest = fmod(value, divisor);
    return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

// A result within rounding of a whole number becomes that, so that a power of the base gives its exponent.
template <class T> DEVICE T snapped(T found) {
    const T whole = rint(found);
    return fabs(found - whole) < fabs(whole) * (same<T, float> ? T(0x1p-22) : T(0x1p-51)) ? whole : found;
}
template <class T> DEVICE T binary_log(T value) { return snapped<T>(log2(value)); }
template <class T> DEVICE T decimal_log(T value) { return snapped<T>(log10(value)); }

// For a base that is not negative. The hardware's logarithm is off by 2^-22, which a large exponent would magnify.
DEVICE float curve_power(float base, float exponent) { return exp2f(exponent * __log2f(base)); }
DEVICE double curve_power(double base, double exponent) { return pow(base, exponent); }

// Integers that have the order of the values, with NaN first or last. No float is compared, so none is taken for zero.
template <bool NAN_FIRST, class T> DEVICE auto key_of(T value) {
    if constexpr (same<T, f16>) {
        return key_of<NAN_FIRST>(widen(value));
    } else if constexpr (is_real<T>) {
        const auto bits = [&] {
            if constexpr (same<T, float>) return __float_as_int(value);
            else return __double_as_longlong(value);
        }();
        constexpr auto TOP = highest<decltype(bits + 0)>();
        return value != value ? (NAN_FIRST ? -TOP : TOP) : bits < 0 ? bits ^ TOP : bits;
    } else {
        return value;
    }
}

// These undo key_of.
DEVICE float value_of(i32 key) {
    constexpr i32 QUIET_NAN = 0x7fc00000;
    return __int_as_float(absolute(key) == highest<i32>() ? QUIET_NAN : key < 0 ? key ^ highest<i32>() : key);
}

DEVICE double value_of(i64 key) {
    constexpr i64 QUIET_NAN = 0x7ff8000000000000;
    return __longlong_as_double(absolute(key) == highest<i64>() ? QUIET_NAN : key < 0 ? key ^ highest<i64>() : key);
}

// The value that a key of a pixel of type In stands for.
template <class To, class In, class Key> DEVICE To chosen(Key key) {
    if constexpr (is_real<In>) return value_of(key);
    else return convert<To>(In(key));
}

template <class T> DEVICE T multiply_add(T a, T b, T sum) {
    if constexpr (is_real<T>) return fma(a, b, sum);
    else return sum + a * b;
}

// Correctly rounded for whole numbers below 2^22 over a constant below 2^20, in three instructions.
DEVICE float divide_whole(float numerator, float denominator) {
    const float inverse = 1 / denominator, guess = numerator * inverse;
    return fma(fma(-guess, denominator, numerator), inverse, guess);
}

// The same holds in float64 for any whole number over a constant below 2^48.
DEVICE double divide_whole(double numerator, double denominator) {
    const double inverse = 1 / denominator, guess = numerator * inverse;
    return denominator < 0x1p48 ? fma(fma(-guess, denominator, numerator), inverse, guess) : numerator / denominator;
}
