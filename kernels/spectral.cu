// Long rows of taps by FFT (overlap-save). A block gives 4096 outputs: two stretches of 2048 travel as the real and
// imaginary parts of one 4096-point transform. Taps come in partitions of 2048, whose spectra's products add up.
#include "tile.cuh"

constexpr int POINTS = 4096, HOP = POINTS / 2, THREADS = POINTS / 16;

struct Spectra {
    const float2* twiddles;  // [pass - 1][r][thread]
    const float2* taps;      // [partition][point]: conjugated, and divided by POINTS
    const float* plain_taps;
    i64 count;
};

DEVICE float2 operator+(float2 a, float2 b) { return make_float2(a.x + b.x, a.y + b.y); }
DEVICE float2 operator-(float2 a, float2 b) { return make_float2(a.x - b.x, a.y - b.y); }
DEVICE float2 operator*(float2 a, float2 b) { return make_float2(fma(a.x, b.x, -a.y * b.y), fma(a.x, b.y, a.y * b.x)); }

DEVICE void transform4(float2& a, float2& b, float2& c, float2& d) {
    const float2 even = a + c, even_difference = a - c, odd = b + d, turned = make_float2(b.y - d.y, d.x - b.x);
    a = even + odd;
    b = even_difference + turned;
    c = even - odd;
    d = even_difference - turned;
}

DEVICE void transform16(float2 (&v)[16]) {
    constexpr float C = 0.923879532511f, S = 0.382683432365f, H = 0.707106781187f;
    const float2 roots[10] = {{1, 0},   {C, -S},  {H, -H},  {S, -C}, {0, -1},
                              {-S, -C}, {-H, -H}, {-C, -S}, {-1, 0}, {-C, S}};
    float2 turned[16];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        transform4(v[i], v[i + 4], v[i + 8], v[i + 12]);
#pragma unroll
        for (int k = 0; k < 4; k++) turned[4 * i + k] = i * k ? v[i + 4 * k] * roots[i * k] : v[i + 4 * k];
    }
#pragma unroll
    for (int k = 0; k < 4; k++) transform4(turned[k], turned[k + 4], turned[k + 8], turned[k + 12]);
#pragma unroll
    for (int i = 0; i < 16; i++) v[i] = turned[i];
}

// A Stockham FFT in three passes. Before and after, v[r] is point number threadIdx.x + r * THREADS.
DEVICE void transform(float2 (&v)[16], const float2* twiddles) {
    float2* exchange = (float2*)shared_memory();
    const auto padded = [](int index) { return index + index / 16; };
    const int thread = threadIdx.x;
    transform16(v);
#pragma unroll
    for (int pass = 0; pass < 2; pass++) {
        const int done = pass ? 16 : 1;
        __syncthreads();
#pragma unroll
        for (int r = 0; r < 16; r++) exchange[padded(thread / done * done * 16 + thread % done + r * done)] = v[r];
        __syncthreads();
#pragma unroll
        for (int r = 0; r < 16; r++) {
            v[r] = exchange[padded(thread + r * THREADS)];
            if (r) v[r] = v[r] * __ldg(twiddles + (pass * 16 + r) * THREADS + thread % (16 * done));
        }
        transform16(v);
    }
}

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
    float2 total[16] = {};
    bool tame = true;
#pragma unroll 1
    for (i64 first = 0; first < spectra.count; first += HOP) {
        // Samples that no output needs count as zero, so that a cut in the signal changes no rounding.
        const int needed = tile.width + min(spectra.count - first, i64(HOP)) - 1;
        const Position start = {tile.at.frame, tile.at.result, tile.at.channel, tile.at.y - border.top,
                                tile.at.x + first - border.left};
        float values[24];
        if (u64(start.y) < u64(border.height) && start.x >= 0 && start.x + needed <= border.width) {
            const char* address = in.address(start) + threadIdx.x * in.stride[COLUMN];
#pragma unroll
            for (int r = 0; r < 24; r++)
                values[r] = threadIdx.x + r * THREADS < needed
                                ? convert<float>(*(const In*)(address + r * THREADS * in.stride[COLUMN]))
                                : 0;
        } else {
            __syncthreads();
#pragma unroll 1
            for (int x = threadIdx.x; x < 24 * THREADS; x += THREADS) samples[x] = x < needed ? sample(first + x) : 0;
#pragma unroll
            for (int r = 0; r < 24; r++) values[r] = samples[threadIdx.x + r * THREADS];
        }
        float2 v[16];
#pragma unroll
        for (int r = 0; r < 24; r++) tame &= fabs(values[r]) < 1e25f;
#pragma unroll
        for (int r = 0; r < 16; r++) v[r] = make_float2(values[r], values[r + 8]);
        transform(v, spectra.twiddles);
#pragma unroll
        for (int r = 0; r < 16; r++)
            total[r] = total[r] + v[r] * __ldg(spectra.taps + 2 * first + threadIdx.x + r * THREADS);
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

    // The inverse transform is the forward one with real and imaginary parts swapped.
#pragma unroll
    for (int r = 0; r < 16; r++) total[r] = make_float2(total[r].y, total[r].x);
    transform(total, spectra.twiddles);
#pragma unroll
    for (int r = 0; r < 8; r++) {
        put(threadIdx.x + r * THREADS, total[r].y);
        put(threadIdx.x + r * THREADS + HOP, total[r].x);
    }
}
