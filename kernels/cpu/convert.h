// Conversions between any two types. They alone touch the caller's memory, and no byte beyond the items they name.
#pragma once
#include "simd.h"

template <class T> constexpr T LOWEST = T(-1) < T(0) ? T((unsigned __int128)1 << (8 * sizeof(T) - 1)) : T(0);
template <class T> constexpr T HIGHEST = T(~LOWEST<T>);
template <> constexpr float HIGHEST<float> = __FLT_MAX__;
template <> constexpr double HIGHEST<double> = __DBL_MAX__;
// From here on, floats are whole numbers.
template <class T> constexpr T WHOLE_FROM = same<T, float> ? 0x1p23 : 0x1p52;

template <class T> INLINE T absolute(T value) { return value < 0 ? -value : value; }

// float16 has 5 bits of exponent, with a bias of 15, and 10 of mantissa.
constexpr u32 HALF_SIGN = 0x8000, HALF_INFINITY = 0x7c00, HALF_NAN = 0x7e00, HALF_LEAST_NORMAL = 0x400;
constexpr int LARGEST_HALF = 65504;

INLINE float widen(f16 half) {
    const u32 size = half.bits & ~HALF_SIGN, sign = u32(half.bits & HALF_SIGN) << 16;
    // The mantissa grows by 13 bits, and the exponent gets the bias of float32, or stays the highest.
    const u32 normal = (size << 13) + ((size >= HALF_INFINITY ? 255 - 31 : 127 - 15) << 23);
    return bit_cast<float>(sign | (size < HALF_LEAST_NORMAL ? bit_cast<u32>(i32(size) * 0x1p-24f) : normal));
}

// In one rounding, from a value within the range of float16.
template <class From, class Bits> INLINE f16 to_half(From value) {
    constexpr int DROPPED = same<From, float> ? 13 : 42, BIAS = same<From, float> ? 127 : 1023;
    const Bits sign = bit_cast<Bits>(value) >> (8 * sizeof(Bits) - 16) & HALF_SIGN;
    const Bits bits = bit_cast<Bits>(value) << 1 >> 1;  // without the sign
    const From size = bit_cast<From>(bits), subnormal_unit = WHOLE_FROM<From> * From(0x1p-24);
    // Just under a half is added, and the last bit that stays, so that ties go to even.
    const Bits normal = (bits + (Bits(1) << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1)) >> DROPPED;
    const Bits subnormal = bit_cast<Bits>(size + subnormal_unit) - bit_cast<Bits>(subnormal_unit);
    const Bits finite = size < From(0x1p-14) ? subnormal : normal - ((BIAS - 15) << 10);
    return {u16(sign | (size != size ? HALF_NAN : size > LARGEST_HALF ? HALF_INFINITY : finite))};
}

// Clips a finite value to +-largest. Infinities and NaN stay.
template <class T> INLINE T clipped(T value, T largest) {
    return absolute(value) > HIGHEST<T> ? value : min(max(value, -largest), largest);
}

// Rounds to nearest, ties to even, and clips to the range of To. An integer takes NaN as 0.
template <class To, class From> INLINE To saturate(From value) {
    if constexpr (same<To, From>) {
        return value;
    } else if constexpr (same<From, f16>) {
        return saturate<To>(widen(value));
    } else if constexpr (same<To, f16>) {
        if constexpr (same<From, double>) return to_half<double, u64>(clipped<double>(value, LARGEST_HALF));
        else return to_half<float, u32>(clipped<float>(value, LARGEST_HALF));
    } else if constexpr (is_real<To>) {
        if constexpr (same<From, double>) return clipped<double>(value, HIGHEST<To>);
        else return To(value);
    } else if constexpr (!is_real<From>) {
        if constexpr (i128(LOWEST<From>) < i128(LOWEST<To>)) value = max(value, From(LOWEST<To>));
        if constexpr (i128(HIGHEST<From>) > i128(HIGHEST<To>)) value = min(value, From(HIGHEST<To>));
        return To(value);
    } else if constexpr (sizeof(To) < sizeof(From)) {
        // Adding 1.5 x WHOLE_FROM rounds, and leaves the integer in the low bits.
        const From known = LOWEST<To> == 0 || value == value ? value : 0;
        return To(bit_cast<u32>(min(From(HIGHEST<To>), max(From(LOWEST<To>), known)) + From(1.5) * WHOLE_FROM<From>));
    } else if constexpr (same<From, float> && same<To, i32>) {
        // It has no branch and no double, so that it runs in vectors.
        const float known = value == value ? value : 0, shift = __builtin_copysignf(WHOLE_FROM<float>, known);
        const float rounded = __builtin_fabsf(known) < WHOLE_FROM<float> ? known + shift - shift : known;
        constexpr float LAST = 0x1p31f - 128;
        return i32(min(max(rounded, -0x1p31f), LAST)) | (rounded > LAST ? HIGHEST<i32> : 0);
    } else if constexpr (same<From, float>) {
        return saturate<To>(double(value));
    } else {
        const double shift = __builtin_copysign(WHOLE_FROM<double>, value);
        const double rounded = absolute(value) < WHOLE_FROM<double> ? value + shift - shift : value;
        if (rounded >= double(HIGHEST<To>)) return HIGHEST<To>;
        return rounded > double(LOWEST<To>) ? To(rounded) : rounded == rounded ? LOWEST<To> : To(0);
    }
}

// Steps are in bytes.
using Convert = void (*)(char* to, i64 to_step, const char* from, i64 from_step, i64 count);

// Loops of a fixed length and step, which compilers turn into vectors with no tail.
constexpr int BLOCK = 64;

// Compilers make minima and maxima of comparisons only if they do not know the bounds.
template <class T> INLINE Vector<T> unknown(T value) {
    volatile T hidden = value;
    return splat<T>(hidden);
}

template <class To, class From> constexpr bool rounds_by_adding = is_real<From> && one_of<To, u8, i8, u16, i16>;

// `low` and `high` are the ends of To, for conversions that round by adding. At a STEP above 1 it does one item more,
// since vectors may only read the gap after an item if another follows.
template <class To, class From, int STEP, class Bound>
INLINE void convert_block(char* __restrict to, const char* __restrict from, Bound low, Bound high) {
    if constexpr (rounds_by_adding<To, From> && STEP == 1) {
        using Bits = decltype((low < high)[0] + 0);
        Bits bits[BLOCK];
#pragma GCC unroll 32
        for (int i = 0; i < BLOCK; i += LANES<From>) {
            Bound known = load<Bound>(from + i * sizeof(From));
            // NaN has to become 0. For an unsigned type, the maximum below does that.
            if constexpr (LOWEST<To> != 0) known = known == known ? known : Bound{};
            store((char*)(bits + i), Bound(min(high, max(low, known)) + From(1.5) * WHOLE_FROM<From>));
        }
        for (int i = 0; i < BLOCK; i++) store(to + i * sizeof(To), To(bits[i]));
    } else {
        for (int i = 0; i < BLOCK + (STEP > 1); i++)
            store(to + i * sizeof(To), saturate<To>(load<From>(from + i * STEP * i64(sizeof(From)))));
    }
}

// Calls block(start) until `count` items are done. The last block overlaps the one before it.
template <class Block> INLINE void in_blocks(i64 count, Block block) {
    for (i64 start = 0; start < count; start += BLOCK) block(min(start, count - BLOCK));
}

template <class To, class From, int STEP> INLINE void convert_blocks(char* to, const char* from, i64 count) {
    const auto with_bounds = [&](auto low, auto high) {
        in_blocks(count - (STEP > 1), [&](i64 i) {
            convert_block<To, From, STEP>(to + i * sizeof(To), from + i * STEP * i64(sizeof(From)), low, high);
        });
    };
    if constexpr (rounds_by_adding<To, From>) with_bounds(unknown<From>(LOWEST<To>), unknown<From>(HIGHEST<To>));
    else with_bounds(0, 0);
}

template <class To, class From> static void convert(char* to, i64 to_step, const char* from, i64 from_step, i64 count) {
    constexpr i64 SIZE = sizeof(From);
    if (to_step == sizeof(To) && count >= BLOCK + (from_step != SIZE)) {
        if (same<To, From> && from_step == SIZE) return (void)memcpy(to, from, count * SIZE);
        if (from_step == SIZE) return convert_blocks<To, From, 1>(to, from, count);
        if constexpr (same<To, From> && one_of<To, u8, u16, u32>) {  // flipped
            if (from_step == -SIZE) return convert_blocks<To, From, -1>(to, from, count);
            if (from_step == -3 * SIZE) {
                To forward[BLOCK + 1];
                return in_blocks(count - 1, [&](i64 i) {
                    convert_block<To, From, 3>((char*)forward, from + (i + BLOCK) * from_step, 0, 0);
                    convert_block<To, From, -1>(to + i * SIZE, (char*)(forward + BLOCK), 0, 0);
                    store(to + (i + BLOCK) * SIZE, forward[0]);
                });
            }
        }
        // One channel of a picture, or every n-th column.
        if constexpr (one_of<From, u8, u16, i16, u32, float> && one_of<To, From, i16, i32, float>) {
            if (from_step == 2 * SIZE) return convert_blocks<To, From, 2>(to, from, count);
            if (from_step == 3 * SIZE) return convert_blocks<To, From, 3>(to, from, count);
            if (from_step == 4 * SIZE) return convert_blocks<To, From, 4>(to, from, count);
        }
    }
    for (; count--; to += to_step, from += from_step) store(to, saturate<To>(load<From>(from)));
}
