// Takes each value from a place that a matrix or a map gives. imgpipe/graph/warps.py says what is computed.
// A thread has EACH rows of one column, in LANES interleaved channels. The image's rows are runs of memory.
#include "pack.cuh"
#include "tile.cuh"
#include "warp_parameters.h"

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

// Narrow items come in whole words, each of which has one that is needed.
template <class T, int COUNT> DEVICE Piece<T, COUNT> load_run(const char* address) {
    Piece<T, COUNT> run;
    if constexpr (sizeof(T) <= 2 && COUNT > 2) {
        constexpr int BYTES = COUNT * sizeof(T), WORDS = (BYTES + 3) / 4;
        const int skipped = u64(address) % 4;
        const u32* first = (const u32*)(address - skipped);
        u32 words[WORDS + 1], shifted[WORDS];
#pragma unroll
        for (int i = 0; i <= WORDS; i++) words[i] = i < WORDS || 4 * i < skipped + BYTES ? __ldg(first + i) : 0;
#pragma unroll
        for (int i = 0; i < WORDS; i++) shifted[i] = __funnelshift_r(words[i], words[i + 1], 8 * skipped);
        memcpy(&run, shifted, BYTES);
    } else {
#pragma unroll
        for (int i = 0; i < COUNT; i++) run.items[i] = ((const T*)address)[i];
    }
    return run;
}

template <class Config> struct Sampler {
    using In = typename Config::In;
    using Sum = typename Config::Sum;
    static constexpr int TAPS = Config::TAPS, LANES = Config::LANES, AXES = Config::DEPTH_AXIS < 0 ? 2 : 3;
    static constexpr int LAYERS = AXES == 3 ? TAPS : 1, PIXEL = LANES * sizeof(In);

    const Warping& job;
    const char* source;
    i64 row_stride, layer_stride;
    Along lines[AXES];
    int first[AXES];
    Sum weights[AXES][TAPS];

    DEVICE void aim(int axis, double place) {
        const double held = fmin(fmax(place, -FARTHEST), FARTHEST) + (TAPS == 1 ? 0.5 : 0);
        // Adding this, rounded down, leaves the whole part in the low word.
        const double shifted = __dadd_rd(held, 0x1.8p52);
        first[axis] = __double2loint(shifted) - (TAPS - 1) / 2;
        if constexpr (TAPS > 1) weigh_taps(Sum(held - (shifted - 0x1.8p52)), weights[axis]);
    }

    DEVICE Sum weight_of(int layer, int row) const {
        return AXES == 3 ? weights[AXES - 1][layer] * weights[1][row] : weights[1][row];
    }

    // For any place, and any values. It rounds just as `sample` does.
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
        for (int lane = 0; lane < LANES; lane++) sums[lane] = is_all_fill ? fill : Sum(0);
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

    DEVICE void sample(Sum (&sums)[LANES]) const {
        bool is_done = TAPS > 1;
#pragma unroll
        for (int axis = 0; axis < AXES; axis++) is_done &= lines[axis].has(first[axis], TAPS);
        if constexpr (TAPS > 1)
            if (is_done) {
                const char* corner =
                    source + (first[0] - lines[0].origin) * PIXEL + (first[1] - lines[1].origin) * row_stride;
                if (AXES == 3) corner += (first[AXES - 1] - lines[AXES - 1].origin) * layer_stride;
#pragma unroll
                for (int lane = 0; lane < LANES; lane++) sums[lane] = 0;
#pragma unroll
                for (int row = 0; row < LAYERS * TAPS; row++) {
                    const auto run =
                        load_run<In, TAPS * LANES>(corner + row / TAPS * layer_stride + row % TAPS * row_stride);
#pragma unroll
                    for (int lane = 0; lane < LANES; lane++) {
                        Sum along = weights[0][0] * convert<Sum>(run.items[lane]);
#pragma unroll
                        for (int tap = 1; tap < TAPS; tap++)
                            along = fma(weights[0][tap], convert<Sum>(run.items[tap * LANES + lane]), along);
                        sums[lane] = fma(weight_of(row / TAPS, row % TAPS), along, sums[lane]);
                    }
                }
            // NaN may have come from a weight of zero.
#pragma unroll
                for (int lane = 0; lane < LANES; lane++) is_done &= !is_real<In> || sums[lane] == sums[lane];
            }
        if (!is_done) carefully(sums);
    }
};

template <class Config, class Args> DEVICE void warp(const Args& args) {
    using Own = Sampler<Config>;
    using Out = typename Config::Out;
    constexpr int AXES = Own::AXES, DEPTH_AXIS = AXES == 3 ? Config::DEPTH_AXIS : 0,
                  DOWN = Config::THREADS / Config::ACROSS;
    const View &in = args.tiling.in, &out = args.tiling.out;
    Position at = Tile(args.tiling).at;
    __shared__ double given[PARAMETERS];
    __shared__ int boxes[PARAMETERS];
    if (threadIdx.x < PARAMETERS)
        boxes[threadIdx.x] = given[threadIdx.x] =
            args.job.parameters.template item<double>({at.frame, at.result, 0, 0, threadIdx.x});
    __syncthreads();
    at.channel *= Config::LANES, at.y += threadIdx.x / Config::ACROSS, at.x += threadIdx.x % Config::ACROSS;
    if (at.x >= out.size[COLUMN]) return;

    const i64 layer = AXES == 2 ? 0 : DEPTH_AXIS == FRAME ? at.frame : at.result;
    Own own = {args.job, in.address({at.frame, at.result, at.channel, 0, 0}) - layer * in.stride[DEPTH_AXIS],
               in.stride[ROW], in.stride[DEPTH_AXIS]};
#pragma unroll
    for (int axis = 0; axis < AXES; axis++)
        own.lines[axis] = {boxes[IN_ORIGIN + axis], boxes[IN_SIZE + axis],
                           int(in.size[axis == 2 ? DEPTH_AXIS : COLUMN - axis])};
    const double x = given[OUT_ORIGIN] + int(at.x), z = given[OUT_ORIGIN + 2] + int(layer);
    double y = given[OUT_ORIGIN + 1] + int(at.y);
    char* target = out.address(at);
#pragma unroll 1
    for (int turn = 0; turn < Config::EACH && at.y < out.size[ROW]; turn++) {
        const auto along = [&](int axis) {
            const double* row = given + MATRIX + 4 * axis;
            return row[0] * x + (row[1] * y + (row[2] * z + row[3]));
        };
#pragma unroll
        for (int axis = 0; axis < AXES; axis++) {
            if constexpr (Config::HAS_MAP)
                own.aim(axis,
                        args.job.map.template item<typename Config::Place>({at.frame, at.result, axis, at.y, at.x}));
            else if constexpr (Config::HAS_PERSPECTIVE)
                own.aim(axis, along(3) > 0 ? along(axis) / along(3) : -FARTHEST);
            else own.aim(axis, along(axis));
        }
        typename Config::Sum sums[Config::LANES];
        own.sample(sums);
#pragma unroll
        for (int lane = 0; lane < Config::LANES; lane++)
            *(Out*)(target + lane * out.stride[CHANNEL]) = saturate<Out>(
                Config::finish(sums + lane, args.pointwise, {at.frame, at.result, at.channel + lane, at.y, at.x}));
        at.y += DOWN, y += DOWN, target += DOWN * out.stride[ROW];
    }
}
