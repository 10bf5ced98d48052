// Types, and vectors as wide as the instruction set that this is compiled for.
#pragma once
#include <stdint.h>
#include <string.h>
#ifdef __FMA__
#include <immintrin.h>
#endif

using u8 = uint8_t;
using i8 = int8_t;
using u16 = uint16_t;
using i16 = int16_t;
using u32 = uint32_t;
using i32 = int32_t;
using u64 = uint64_t;
using i64 = int64_t;
using i128 = __int128;
struct f16 {
    u16 bits;
};
// The widest type of NumPy's, which is only ever copied.
struct Bytes32 {
    u64 words[4];
};

#define INLINE static inline __attribute__((always_inline))
// For the functions in headers that the GPU shares.
#define ON_BOTH inline __attribute__((always_inline))
INLINE double square_root(double value) { return __builtin_sqrt(value); }

#if defined(__AVX512F__)
constexpr int VECTOR_BYTES = 64;
#elif defined(__AVX2__)
constexpr int VECTOR_BYTES = 32;
#else
constexpr int VECTOR_BYTES = 16;
#endif

// Whether a multiplication and an addition can be one instruction, which rounds once.
#ifdef __FMA__
constexpr bool FUSES = true;
#else
constexpr bool FUSES = false;
#endif

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T, class... Others> constexpr bool one_of = (same<T, Others> || ...);
template <class T> constexpr bool is_real = one_of<T, float, double>;

template <bool FIRST, class A, class B> struct Choice {
    using Type = A;
};
template <class A, class B> struct Choice<false, A, B> {
    using Type = B;
};
// For a type of 4 or 8 bytes, the integer and the float of its size.
template <class T> using WholeLike = typename Choice<sizeof(T) == 4, i32, i64>::Type;
template <class T> using RealLike = typename Choice<sizeof(T) == 4, float, double>::Type;

template <class T> struct VectorOf {
    typedef T Type __attribute__((vector_size(VECTOR_BYTES)));
};
// No processor has vectors of these, so a "vector" is one value.
template <> struct VectorOf<i128> {
    using Type = i128;
};
template <class T> using Vector = typename VectorOf<T>::Type;
template <class T> constexpr int LANES = sizeof(Vector<T>) / sizeof(T);

// Addresses need no alignment.
template <class T> INLINE T load(const char* address) {
    T value;
    memcpy(&value, address, sizeof value);
    return value;
}

template <class T> INLINE void store(char* address, const T& value) { memcpy(address, &value, sizeof value); }

template <class To, class From> INLINE To bit_cast(const From& value) { return load<To>((const char*)&value); }

// Subtracting zero changes no value, not even -0.
template <class T> INLINE Vector<T> splat(T value) { return value - Vector<T>{}; }

// Applies a function of single values to vectors.
template <class T, class Function> INLINE Vector<T> each_lane(Vector<T> a, Vector<T> b, Function function) {
    if constexpr (LANES<T> == 1) {
        return function(a, b);
    } else {
        T left[LANES<T>], right[LANES<T>];
        store((char*)left, a);
        store((char*)right, b);
        for (int i = 0; i < LANES<T>; i++) left[i] = function(left[i], right[i]);
        return load<Vector<T>>((char*)left);
    }
}

// The compiler may fuse nothing by itself, or a result could depend on which loop computed it.
template <class T> INLINE Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> sum) {
#if defined(__AVX512F__)
    if constexpr (same<T, float>) return _mm512_fmadd_ps(a, b, sum);
    if constexpr (same<T, double>) return _mm512_fmadd_pd(a, b, sum);
#elif defined(__FMA__)
    if constexpr (same<T, float>) return _mm256_fmadd_ps(a, b, sum);
    if constexpr (same<T, double>) return _mm256_fmadd_pd(a, b, sum);
#endif
    return sum + a * b;
}

// A weight of zero takes no part, even beside NaN.
template <class T> INLINE Vector<T> add_weighed(Vector<T> weight, Vector<T> value, Vector<T> sum) {
    if constexpr (is_real<T>) return weight != 0 ? multiply_add<T>(weight, value, sum) : sum;
    else return sum + weight * value;
}

// As std::integer_sequence. The library is built without the C++ standard library, so that it loads anywhere.
template <int... INDEX> struct Indices {};
#ifdef __clang__
template <class, int... INDEX> using IndicesOf = Indices<INDEX...>;
template <int COUNT> using IndicesBelow = __make_integer_seq<IndicesOf, int, COUNT>;
#define SHUFFLE(Type, low, high, ...) __builtin_shufflevector(low, high, __VA_ARGS__)
#else
template <int COUNT> using IndicesBelow = Indices<__integer_pack(COUNT)...>;
#define SHUFFLE(Type, low, high, ...) __builtin_shuffle(low, high, Type{__VA_ARGS__})
#endif

// These take vectors too. NaN in `b` gives `a`.
template <class T> INLINE T min(T a, T b) { return b < a ? b : a; }
template <class T> INLINE T max(T a, T b) { return b > a ? b : a; }

template <class T, int COUNT> struct LanesOf {
    typedef T Type __attribute__((vector_size(COUNT * sizeof(T))));
};

// Fills a vector of To with values of a type that is no wider. GCC would do it in halves, and through memory.
template <class To, class From> INLINE Vector<To> widened(const char* in) {
    using V = Vector<To>;
    const auto narrow = load<typename LanesOf<From, LANES<To>>::Type>(in);
#ifdef __FMA__
#ifdef __AVX512F__
#define WIDENED(T, F, NAME, Part) \
    if constexpr (same<To, T> && same<From, F>) return V(_mm512_##NAME(Part(narrow)));
    using Half = __m256i;
    using HalfOfFloats = __m256;
    const auto quarter = [](auto values) { return bit_cast<__m128i>(values); };
#else
#define WIDENED(T, F, NAME, Part) \
    if constexpr (same<To, T> && same<From, F>) return V(_mm256_##NAME(Part(narrow)));
    using Half = __m128i;
    using HalfOfFloats = __m128;
    const auto quarter = [](auto values) { return _mm_cvtsi64_si128(bit_cast<i64>(values)); };
#endif
    // clang-format off
    WIDENED(i16, u8, cvtepu8_epi16, Half) WIDENED(u16, u8, cvtepu8_epi16, Half)
    WIDENED(i32, u8, cvtepu8_epi32, quarter) WIDENED(i32, u16, cvtepu16_epi32, Half)
    WIDENED(i32, i16, cvtepi16_epi32, Half) WIDENED(i64, i32, cvtepi32_epi64, Half)
    WIDENED(double, i32, cvtepi32_pd, Half) WIDENED(double, float, cvtps_pd, HalfOfFloats)
        // clang-format on
        (void) quarter;
#undef WIDENED
#endif
    if constexpr (same<To, float> && sizeof(From) < 4) return __builtin_convertvector(widened<i32, From>(in), V);
    else return __builtin_convertvector(narrow, V);
}

// Adds the vector to itself, moved up by BY lanes, then by twice that, and so on.
template <class T, int BY, int... LANE> INLINE Vector<T> running_sums(Vector<T> values, Indices<LANE...> lanes) {
    using V = Vector<T>;
    if constexpr (BY >= LANES<T>) return values;
    else return running_sums<T, 2 * BY>(values + SHUFFLE(V, V{}, values, LANES<T> - BY + LANE...), lanes);
}

// The running sums of each of the interleaved channels of integers. `before` has those of the vector before.
template <class T, int CHANNELS, int... LANE>
INLINE Vector<T> running_sums_after(Vector<T> before, Vector<T> values, Indices<LANE...> lanes) {
    const Vector<T> carried = SHUFFLE(Vector<T>, before, before, LANES<T> - CHANNELS + LANE % CHANNELS...);
    return running_sums<T, CHANNELS>(values, lanes) + carried;
}

// Whether a comparison of vectors holds in any lane.
template <class Flags> INLINE bool any_lane(Flags flags) {
#if defined(__AVX512F__)
    return _mm512_test_epi32_mask(__m512i(flags), __m512i(flags));
#elif defined(__AVX2__)
    return _mm256_movemask_epi8(__m256i(flags));
#else
    return Vector<u64>(flags)[0] | Vector<u64>(flags)[1];
#endif
}

// How many lanes are no greater than those of `limit`.
INLINE int count_up_to(Vector<u16> values, Vector<u16> limit) {
#if defined(__AVX512F__)
    return __builtin_popcount(_mm512_cmple_epu16_mask(__m512i(values), __m512i(limit)));
#elif defined(__AVX2__)
    return __builtin_popcount(_mm256_movemask_epi8(__m256i(values <= limit))) / 2;
#else
    // Multiplying by this adds a word's four quarters up in the highest.
    constexpr u64 ONE_IN_EACH_QUARTER = 0x0001000100010001;
    const Vector<u64> ones = Vector<u64>(-(values <= limit));
    return (ones[0] + ones[1]) * ONE_IN_EACH_QUARTER >> 48;
#endif
}

// Calls function(value) with a value of some type that has so many bytes.
template <class Function> INLINE void with_size(i64 bytes, Function function) {
    if (bytes == 1) function(u8());
    else if (bytes == 2) function(u16());
    else if (bytes == 4) function(u32());
    else if (bytes == 8) function(u64());
    else if (bytes == 16) function(i128());
    else function(Bytes32());
}

INLINE i64 round_up(i64 count, i64 step) { return (count + step - 1) / step * step; }
