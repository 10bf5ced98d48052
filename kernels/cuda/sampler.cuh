// Weighs the pixels around one place of a warp's input, in LANES interleaved channels. Its rows are runs of memory.
#include "border.cuh"
#include "pack.cuh"

#define MEMBER DEVICE
#include "../shared/warp_parameters.h"

struct Warping {
    View parameters, map;
    i64 mode;
    Bits fill;
};

// One of x, y and z of the image, which may be only a box of a larger one.
struct Along {
    int origin, size, length;

    // Which pixel of the box lies there, or -1 for the fill. No position leads out of the box.
    DEVICE int pixel(int position, int mode) const {
        if (u32(position) >= u32(size)) {
            if (mode == CONSTANT) return -1;
            position = mode == REPLICATE ? min(max(position, 0), size - 1) : fold_far(position, size, mode);
        }
        position -= origin;
        return min(position < 0 ? position + size : position, length - 1);
    }
    // Whether so many pixels from this one on lie side by side in the box.
    DEVICE bool has(int position, int count) const {
        return position >= origin && position + count <= min(origin + length, size);
    }
};

// The kernels of imgpipe/graph/resampling.py, as in kernels/cpu/warps.h.
template <class T, int TAPS> DEVICE void weigh_taps(T f, T (&weights)[TAPS]) {
    const T g = 1 - f;
    if constexpr (TAPS == 2) {
        weights[0] = g, weights[1] = f;
    } else if constexpr (TAPS == 4) {
        weights[0] = T(-0.5) * f * g * g, weights[1] = fma(fma(T(1.5), f, T(-2.5)) * f, f, T(1));
        weights[3] = T(-0.5) * g * f * f, weights[2] = fma(fma(T(1.5), g, T(-2.5)) * g, g, T(1));
    } else if constexpr (TAPS == 6) {
        // sinc(d) sinc(d / 3), less the factor sin(pi f) that all share, and that scaling to a sum of 1 removes.
        T total = 0;
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) {
            const T d = f + (2 - tap), third = sinpi(d * T(1.0 / 3));
            total += weights[tap] = (tap % 2 ? -third : third) / max(d * d, T(1e-30));
        }
        const T scale = 1 / total;
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++)
            weights[tap] = f < T(1e-12) ? tap == 2 : g == 0 ? tap == 3 : weights[tap] * scale;
    }
}

// Converts item number `index` of a word.
template <class To, class T> DEVICE To item_of(u32 word, int index) {
    if constexpr (same<To, float> && (same<T, u8> || same<T, u16>)) {
        // One instruction picks its bytes and places them in the mantissa of 2^23.
        const u32 choice = same<T, u8> ? 0x7440 + index : 0x7410 + 0x22 * index;
        return __uint_as_float(__byte_perm(word, BITS_OF_2_TO_23, choice)) - 0x1p23f;
    } else {
        return convert<To>(bit_cast<Piece<T, 4 / sizeof(T)>>(word).items[index]);
    }
}

// Gives COUNT neighbouring items as Sum. More than FEW narrow ones come in whole words, each of which has one that is
// needed.
template <class Sum, class T, int COUNT, int FEW> DEVICE Piece<Sum, COUNT> load_run(const char* address) {
    Piece<Sum, COUNT> run;
    if constexpr (sizeof(T) <= 2 && COUNT > FEW) {
        constexpr int BYTES = COUNT * sizeof(T), WORDS = (BYTES + 3) / 4;
        const int skipped = u64(address) % 4;
        const u32* first = (const u32*)(address - skipped);
        u32 words[WORDS + 1], shifted[WORDS];
#pragma unroll
        for (int i = 0; i <= WORDS; i++) words[i] = i < WORDS || 4 * i < skipped + BYTES ? first[i] : 0;
#pragma unroll
        for (int i = 0; i < WORDS; i++) shifted[i] = __funnelshift_r(words[i], words[i + 1], 8 * skipped);
#pragma unroll
        for (int i = 0; i < COUNT; i++) run.items[i] = item_of<Sum, T>(shifted[i * sizeof(T) / 4], i % (4 / sizeof(T)));
    } else {
#pragma unroll
        for (int i = 0; i < COUNT; i++) run.items[i] = load_as<Sum>((const T*)address + i);
    }
    return run;
}

template <class Config> struct Sampler {
    using In = typename Config::In;
    using Sum = typename Config::Sum;
    static constexpr int TAPS = Config::TAPS, LANES = Config::LANES, AXES = Config::DEPTH_AXIS < 0 ? 2 : 3;
    static constexpr int LAYERS = AXES == 3 ? TAPS : 1, PIXEL = LANES * sizeof(In);
    static constexpr bool IS_SCALED = is_real<In> && TAPS > 1;

    const Warping& job;
    const char* source;
    i64 row_stride, layer_stride;
    Sum factor;
    Along lines[AXES];
    int first[AXES];
    Sum weights[AXES][TAPS];

    // For a place within FARTHEST.
    DEVICE void aim_near(int axis, double place) {
        if (TAPS == 1) place += 0.5;
        // Adding this, rounded down, leaves the whole part in the low word.
        const double shifted = __dadd_rd(place, 0x1.8p52);
        first[axis] = __double2loint(shifted) - (TAPS - 1) / 2;
        if constexpr (TAPS > 1) weigh_taps(narrowed<Sum>(place - (shifted - 0x1.8p52)), weights[axis]);
        if constexpr (IS_SCALED)
#pragma unroll
            for (int tap = 0; tap < TAPS && axis == 0; tap++) weights[0][tap] *= factor;
    }

    DEVICE void aim(int axis, double place) { aim_near(axis, fmin(fmax(place, -FARTHEST), FARTHEST)); }

    // The value of a place whose window has only the fill.
    DEVICE Sum all_fill() const {
        if constexpr (IS_SCALED) return bit_cast<Sum>(job.fill) * factor;
        else return bit_cast<Sum>(job.fill);
    }

    DEVICE Sum weight_of(int layer, int row) const {
        return AXES == 3 ? weights[AXES - 1][layer] * weights[1][row] : weights[1][row];
    }

    // For any place, and any values. It rounds just as `quickly` does.
    DEVICE void carefully(Sum (&sums)[LANES]) const {
        const Sum fill = bit_cast<Sum>(job.fill);
        int pixels[3][TAPS] = {};
        bool is_all_fill = false;
#pragma unroll
        for (int axis = 0; axis < AXES; axis++) {
            is_all_fill |= job.mode == CONSTANT && (first[axis] <= -TAPS || first[axis] >= lines[axis].size);
#pragma unroll
            for (int tap = 0; tap < TAPS; tap++) pixels[axis][tap] = lines[axis].pixel(first[axis] + tap, job.mode);
        }
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) sums[lane] = is_all_fill ? all_fill() : Sum(0);
        if (is_all_fill) return;
#pragma unroll
        for (int row = 0; row < LAYERS * TAPS; row++) {
            const int z = pixels[2][row / TAPS], y = pixels[1][row % TAPS];
            const In* items = (const In*)(source + z * layer_stride + y * row_stride);
#pragma unroll
            for (int lane = 0; lane < LANES; lane++) {
                const auto value = [&](int x) {
                    return (x | y | z) < 0 ? fill : convert<Sum>(items[x * LANES + lane]);
                };
                if constexpr (TAPS == 1) {
                    sums[lane] = value(pixels[0][0]);
                } else {
                    Sum along = 0;
#pragma unroll
                    for (int tap = 0; tap < TAPS; tap++)
                        if (weights[0][tap] != 0) along = fma(weights[0][tap], value(pixels[0][tap]), along);
                    if (const Sum weight = weight_of(row / TAPS, row % TAPS); weight != 0)
                        sums[lane] = fma(weight, along, sums[lane]);
                }
            }
        }
    }

    // For a window that has no border, whose row number r starts at start_of(r). Gives false if the sums have NaN,
    // which may have come from a weight of zero. FEW is that of `load_run`.
    template <int FEW, class Start> DEVICE bool quickly(Start start_of, Sum (&sums)[LANES]) const {
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) sums[lane] = 0;
#pragma unroll
        for (int row = 0; row < LAYERS * TAPS; row++) {
            const auto run = load_run<Sum, In, TAPS * LANES, FEW>(start_of(row));
#pragma unroll
            for (int lane = 0; lane < LANES; lane++) {
                Sum along = weights[0][0] * run.items[lane];
#pragma unroll
                for (int tap = 1; tap < TAPS; tap++)
                    along = fma(weights[0][tap], run.items[tap * LANES + lane], along);
                sums[lane] = fma(weight_of(row / TAPS, row % TAPS), along, sums[lane]);
            }
        }
        bool is_done = true;
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) is_done &= !is_real<In> || sums[lane] == sums[lane];
        return is_done;
    }

    DEVICE void sample(Sum (&sums)[LANES]) const {
        bool is_done = TAPS > 1;
#pragma unroll
        for (int axis = 0; axis < AXES; axis++) is_done &= lines[axis].has(first[axis], TAPS);
        if constexpr (TAPS > 1)
            if (is_done) {
                const char* corner =
                    source + (first[0] - lines[0].origin) * PIXEL + (first[1] - lines[1].origin) * row_stride;
                if (AXES == 3) corner += (first[AXES - 1] - lines[AXES - 1].origin) * layer_stride;
                is_done = quickly<2>(
                    [&](int row) { return corner + row / TAPS * layer_stride + row % TAPS * row_stride; }, sums);
            }
        if (!is_done) carefully(sums);
    }
};
