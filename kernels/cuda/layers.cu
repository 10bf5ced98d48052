// Convolves layers of complex spectra in depth, each frequency with taps of its own, as kernels/cpu/layers.h does.
//   blurring:   out[z] = the sum of conjugate(taps[j]) * in[z + j]
//   spreading:  out[z] = the sum of taps[j] * in[z - j], where layers that `in` does not have are 0
// A lane has one frequency, and a warp RESULTS layers. A block's warps share their frequencies through the cache.
#include "fft.cuh"

template <class Real> struct Layers {
    Complex<Real>* data;
    i64 count;
};

template <class Config, class Args> DEVICE void convolve_layers(const Args& args) {
    using C = Complex<typename Config::Real>;
    constexpr int RESULTS = Config::RESULTS;
    constexpr bool SPREADS = Config::SPREADS;
    const i64 frequencies = args.frequencies, frequency = blockIdx.x * 32ll + threadIdx.x % 32;
    if (frequency >= frequencies) return;
    // Spreading is a correlation with the reversed taps, of an input with zeros before it.
    const int length = args.taps.count, zeros = SPREADS ? length - 1 : 0, depth = args.in.count;
    const C *in = args.in.data + frequency, *taps = args.taps.data + frequency;
    const auto layer = [&](int z) { return u32(z) < u32(depth) ? in[z * frequencies] : C{0, 0}; };

    for (int front = threadIdx.x / 32 * RESULTS; front < args.out.count; front += blockDim.x / 32 * RESULTS) {
        const int first = max(zeros - front - RESULTS + 1, 0), end = min(zeros + depth - front, length);
        // The layers under the results, as a ring. Unrolling keeps it in registers.
        C window[RESULTS], sums[RESULTS] = {};
#pragma unroll
        for (int i = 0; i < RESULTS - 1; i++) window[i] = layer(front - zeros + first + i);
#pragma unroll 1
        for (int base = first; base < end; base += RESULTS) {
#pragma unroll
            for (int turn = 0; turn < RESULTS; turn++) {
                const int j = base + turn;
                window[(turn + RESULTS - 1) % RESULTS] = layer(front - zeros + j + RESULTS - 1);
                C tap = j < end ? taps[(SPREADS ? length - 1 - j : j) * frequencies] : C{0, 0};
                if (!SPREADS) tap.y = -tap.y;
#pragma unroll
                for (int i = 0; i < RESULTS; i++) {
                    const C value = window[(turn + i) % RESULTS];
                    sums[i].x = fma(value.x, tap.x, fma(-value.y, tap.y, sums[i].x));
                    sums[i].y = fma(value.x, tap.y, fma(value.y, tap.x, sums[i].y));
                }
            }
        }
#pragma unroll
        for (int i = 0; i < RESULTS; i++)
            if (front + i < args.out.count) args.out.data[(front + i) * frequencies + frequency] = sums[i];
    }
}
