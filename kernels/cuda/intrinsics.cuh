// Fixed-size types (NVRTC has no <cstdint>), and every use of inline PTX.

using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i16 = short;
using u32 = unsigned int;
using i32 = int;
using u64 = unsigned long long;
using i64 = long long;
using i128 = __int128;
struct f16 {
    u16 bits;
};

#define DEVICE __device__ __forceinline__
// For the functions in headers that the CPU shares.
#define ON_BOTH DEVICE
DEVICE double square_root(double value) { return sqrt(value); }

constexpr u32 WHOLE_WARP = ~0u;  // the mask of all 32 lanes
constexpr float LARGEST_HALF = 65504.0f, LARGEST_FLOAT = 3.402823466e38f;
constexpr double LARGEST_DOUBLE = 1.7976931348623157e308;
// An integer below 2^23 that is put into the low bits of this float adds itself to 2^23.
constexpr u32 BITS_OF_2_TO_23 = 0x4b000000;

DEVICE float widen(f16 value) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
    return result;
}

DEVICE f16 to_half(float value) {
    f16 result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
}

DEVICE f16 to_half(double value) {
    f16 result;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(result.bits) : "d"(value));
    return result;
}

// A plain conversion takes two more instructions, to flush what is too small for float32.
template <class T> DEVICE T narrowed(double value) {
    if constexpr (sizeof(T) == sizeof(double)) return value;
    float result;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
    return result;
}

// Rounds to nearest and saturates; NaN gives 0.
DEVICE u8 to_byte(float value) {
    u32 result;
    asm("cvt.rni.u8.f32 %0, %1;" : "=r"(result) : "f"(value));
    return result;
}

// to_byte of four values, the first in the lowest byte. Written so, it becomes two instructions on newer cards.
DEVICE u32 to_bytes(float a, float b, float c, float d) {
    u32 all;
    asm("{ .reg .s32 a, b, c, d; .reg .b32 high;"
        "cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4;"
        "cvt.pack.sat.u8.s32.b32 high, d, c, 0; cvt.pack.sat.u8.s32.b32 %0, b, a, high; }"
        : "=r"(all)
        : "f"(a), "f"(b), "f"(c), "f"(d));
    return all;
}

// Within two units in the last place.
DEVICE float rough_sqrt(float value) {
    float result;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

DEVICE double rough_sqrt(double value) { return sqrt(value); }

DEVICE float power_of_two(float value) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

DEVICE double power_of_two(double value) { return exp2(value); }

// Starts to copy 16 aligned bytes to shared memory. They are there after finish_copies and a barrier.
DEVICE void start_copy(char* shared, const char* global) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((u32)__cvta_generic_to_shared(shared)), "l"(global)
                 : "memory");
#else
    *(uint4*)shared = *(const uint4*)global;
#endif
}

DEVICE void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Hides where a value came from. The compiler would otherwise work parts of it out again in each turn of a loop.
DEVICE int settled(int value) {
    asm("" : "+r"(value));
    return value;
}

// For global memory only.
template <class T> DEVICE T* settled(T* pointer) {
    asm("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

DEVICE char* shared_memory() {
    extern __shared__ uint4 dynamic_shared[];
    return (char*)dynamic_shared;
}

// sums (16x8) += taps (16x32, int8) x pixels (32x8, uint8), across a warp. Needs sm_80.
DEVICE void mma(i32 (&sums)[4], uint4 taps, uint2 pixels) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(taps.x), "r"(taps.y), "r"(taps.z), "r"(taps.w), "r"(pixels.x), "r"(pixels.y));
}

// The same with float16 matrices of 16x16 and 16x8, either of which may be the taps.
DEVICE void mma(float (&sums)[4], uint4 taps, uint2 pixels) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(taps.x), "r"(taps.y), "r"(taps.z), "r"(taps.w), "r"(pixels.x), "r"(pixels.y));
}

// sums (16x8) += pixels (16x8) x taps (8x8), of which it takes the highest 11 bits (TF32).
DEVICE void mma(float (&sums)[4], const float (&pixels)[4], float tap, float later_tap) {
    const auto bits = [](float value) { return __float_as_uint(value); };
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(bits(pixels[0])), "r"(bits(pixels[1])), "r"(bits(pixels[2])), "r"(bits(pixels[3])), "r"(bits(tap)),
          "r"(bits(later_tap)));
}
