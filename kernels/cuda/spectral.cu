// Long rows of taps by FFT (overlap-save). A block gives 4096 outputs: two stretches of 2048 travel as the real and
// imaginary parts of one 4096-point transform. Taps come in partitions of 2048, whose spectra's products add up.
#include "fft.cuh"
#include "tile.cuh"

using Point = Complex<float>;

constexpr int POINTS = 4096, HOP = POINTS / 2, THREADS = POINTS / 16;
// For each thread. The two stretches have 16 each, and overlap by half.
constexpr int SAMPLES = 24;

struct Spectra {
    const Point* twiddles;
    const Point* taps;  // [partition][point]: conjugated, and divided by POINTS
    const float* plain_taps;
    i64 count;
};

template <class Config, class Args> DEVICE void spectral(const Args& args) {
    using In = typename Config::In;
    const View &in = args.tiling.in, &out = args.tiling.out;
    const Border& border = args.border;
    const Spectra& spectra = args.spectra;
    const Tile tile(args.tiling);
    const auto sample = [&](i64 x) {
        return convert<float>(
            border.read<In>(in, {tile.at.frame, tile.at.result, tile.at.channel, tile.at.y, tile.at.x + x}));
    };
    const auto put = [&](int x, float sum) {
        const Position at = {tile.at.frame, tile.at.result, tile.at.channel, tile.at.y, tile.at.x + x};
        if (x < tile.width)
            out.item<typename Config::Out>(at) =
                saturate<typename Config::Out>(Config::finish(&sum, args.pointwise, at));
    };

    float* samples = (float*)shared_memory();
    Point total[16] = {};
    bool tame = true;
#pragma unroll 1
    for (i64 first = 0; first < spectra.count; first += HOP) {
        // Samples that no output needs count as zero, so that a cut in the signal changes no rounding.
        const int needed = tile.width + min(spectra.count - first, i64(HOP)) - 1;
        const Position start = {tile.at.frame, tile.at.result, tile.at.channel, tile.at.y - border.top,
                                tile.at.x + first - border.left};
        float values[SAMPLES];
        if (u64(start.y) < u64(border.height) && start.x >= 0 && start.x + needed <= border.width) {
            const char* address = in.address(start) + threadIdx.x * in.stride[COLUMN];
#pragma unroll
            for (int r = 0; r < SAMPLES; r++)
                values[r] = threadIdx.x + r * THREADS < needed
                                ? convert<float>(*(const In*)(address + r * THREADS * in.stride[COLUMN]))
                                : 0;
        } else {
            __syncthreads();
#pragma unroll 1
            for (int x = threadIdx.x; x < SAMPLES * THREADS; x += THREADS)
                samples[x] = x < needed ? sample(first + x) : 0;
#pragma unroll
            for (int r = 0; r < SAMPLES; r++) values[r] = samples[threadIdx.x + r * THREADS];
        }
        Point v[16];
#pragma unroll
        for (int r = 0; r < SAMPLES; r++) tame &= fabs(values[r]) < float(WILD_FROM);
#pragma unroll
        for (int r = 0; r < 16; r++) v[r] = {values[r], values[r + 8]};
        transform<POINTS, 1>(v, spectra.twiddles, (Point*)shared_memory(), threadIdx.x);
#pragma unroll
        for (int r = 0; r < 16; r++) total[r] = total[r] + v[r] * spectra.taps[2 * first + threadIdx.x + r * THREADS];
        if (!Config::PARTITIONED) break;
    }

    // A transform would spread NaN, infinity or overflow over the whole block.
    if (__syncthreads_or(!tame)) {
#pragma unroll 1
        for (int x = threadIdx.x; x < tile.width; x += THREADS) {
            double sum = 0;
#pragma unroll 1
            for (i64 tap = 0; tap < spectra.count; tap++)
                sum = fma(double(spectra.plain_taps[tap]), double(sample(x + tap)), sum);
            put(x, sum);
        }
        return;
    }

#pragma unroll
    for (int r = 0; r < 16; r++) total[r] = total[r].swapped();
    transform<POINTS, 1>(total, spectra.twiddles, (Point*)shared_memory(), threadIdx.x);
#pragma unroll
    for (int r = 0; r < 8; r++) {
        put(threadIdx.x + r * THREADS, total[r].y);
        put(threadIdx.x + r * THREADS + HOP, total[r].x);
    }
}
