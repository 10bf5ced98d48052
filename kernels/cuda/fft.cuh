// Stockham FFTs of 16 points or more, with 16 points in each thread.
// imgpipe/backends/cuda/templates/fourier.py has the twiddles.
#include "convert.cuh"

template <class Real> struct alignas(2 * sizeof(Real)) Complex {
    Real x, y;

    DEVICE Complex operator+(Complex b) const { return {x + b.x, y + b.y}; }
    DEVICE Complex operator-(Complex b) const { return {x - b.x, y - b.y}; }
    DEVICE Complex operator*(Complex b) const { return {fma(x, b.x, -y * b.y), fma(x, b.y, y * b.x)}; }
    // The inverse transform is the forward one with real and imaginary parts swapped.
    DEVICE Complex swapped() const { return {y, x}; }
};

// As in imgpipe/graph/windows.py. From this size on, a value is kept out of transforms, where it could overflow.
constexpr double WILD_FROM = 1e25;

template <class C> DEVICE void transform4(C& a, C& b, C& c, C& d) {
    const C even = a + c, even_difference = a - c, odd = b + d, turned = {b.y - d.y, d.x - b.x};
    a = even + odd;
    b = even_difference + turned;
    c = even - odd;
    d = even_difference - turned;
}

// Times the n-th power of the 16th root of one.
template <class Real> DEVICE Complex<Real> turned(Complex<Real> value, int n) {
    // The cosine and the sine of pi / 8, and those of pi / 4.
    constexpr Real C = 0.92387953251128676, S = 0.38268343236508977, H = 0.70710678118654752;
    const Complex<Real> roots[10] = {{1, 0},   {C, -S},  {H, -H},  {S, -C}, {0, -1},
                                     {-S, -C}, {-H, -H}, {-C, -S}, {-1, 0}, {-C, S}};
    return n == 0 ? value : n == 4 ? Complex<Real>{value.y, -value.x} : value * roots[n];
}

// Transforms of RADIX points each, which lie 16 / RADIX apart.
template <int RADIX, class C> DEVICE void butterflies(C (&v)[16]) {
    if constexpr (RADIX >= 4) {
#pragma unroll
        for (int i = 0; i < 4; i++) transform4(v[i], v[i + 4], v[i + 8], v[i + 12]);
    }
    if constexpr (RADIX == 4) return;
    C next[16];
#pragma unroll
    for (int i = 0; i < 4; i++)
#pragma unroll
        for (int k = 0; k < 4; k++) {
            if constexpr (RADIX == 16) next[4 * i + k] = turned(v[i + 4 * k], i * k);
            else if constexpr (RADIX == 8) next[i / 2 * 8 + 2 * k + i % 2] = turned(v[i + 4 * k], i / 2 * 2 * k);
            else next[i + 4 * k] = v[i + 4 * k];
        }
    if constexpr (RADIX == 16) {
#pragma unroll
        for (int k = 0; k < 4; k++) transform4(next[k], next[k + 4], next[k + 8], next[k + 12]);
    }
#pragma unroll
    for (int i = 0; i < 16; i++) v[i] = RADIX == 16 ? next[i] : i < 8 ? next[i] + next[i + 8] : next[i - 8] - next[i];
}

// POINTS / 16 threads share a line. Before and after, v[r] is its point number thread + r * POINTS / 16. They exchange
// points through POINTS * 17 / 16 places that lie STEP apart. `twiddles` are [pass - 1][r][thread].
template <int POINTS, int STEP, int DONE = 1, class C>
DEVICE void transform(C (&v)[16], const C* twiddles, C* exchange, int thread) {
    constexpr int THREADS = POINTS / 16, RADIX = POINTS / DONE < 16 ? POINTS / DONE : 16;
    // A spare place after every 16 keeps the threads on different banks.
    const auto place = [&](int index) { return exchange + (index + index / 16) * STEP; };
    if constexpr (DONE > 1) {
#pragma unroll
        for (int r = 16 / RADIX; r < 16; r++) v[r] = v[r] * twiddles[r * THREADS + thread];
    }
    butterflies<RADIX>(v);
    if constexpr (DONE * 16 < POINTS) {
        __syncthreads();
#pragma unroll
        for (int r = 0; r < 16; r++) *place(u32(thread) / DONE * DONE * 16 + u32(thread) % DONE + r * DONE) = v[r];
        __syncthreads();
#pragma unroll
        for (int r = 0; r < 16; r++) v[r] = *place(u32(thread) % THREADS + r * THREADS);
        transform<POINTS, STEP, DONE * 16>(v, DONE > 1 ? twiddles + POINTS : twiddles, exchange, thread);
    }
}
