// Correlation on tensor cores, for uint8 pixels and float16 layers.
// imgpipe/backends/cuda/templates/tensor.py lays out the taps.
//
// One mma gives 16 "slots" at each of 8 positions. A slot is a pixel of a 2x8 patch (PATCHES), or else an output
// channel. Its window is gathered from shared memory in 8-byte chunks, four to a step. Taps come split into limbs
// (int8 digits, or a high and a low float16) whose sums are recombined at the end.
#include "registers.cuh"
#include "tile.cuh"

struct TapMatrices {
    const uint4* fragments;  // [kernel or group of 16 channels][step][limb][lane]
    const i32* chunks;       // [step][4]: where each chunk lies, counted from the window's start
    i32 limbs;               // how many are not all zero
    float scale;
};

// Rewrites a tile of interleaved bytes as one plane for each channel.
template <class Config> DEVICE void deinterleave(const char* raw, char* planes, int height, int width) {
    constexpr int LANES = Config::IN_LANES;
    const Grid groups(height, ceil_div(width, 8));
    for (int group = threadIdx.x; group < groups.cells; group += Config::THREADS) {
        const int y = groups.row(group), x = 8 * groups.column(group);
        Run<u8, 8 * LANES, 8> run;
        run.load(raw + y * Config::RAW_PITCH + x * LANES);
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) {
            // This channel of two neighbouring pixels, in the low half of a word. 0x5410 joins two such halves.
            const auto two = [&](int first) {
                const int a = first * LANES + lane, b = a + LANES;
                return __byte_perm(run.word(a / 4), run.word(b / 4), a % 4 | (4 + b % 4) << 4);
            };
            *(uint2*)(planes + lane * Config::PLANE + y * Config::PITCH + x) =
                make_uint2(__byte_perm(two(0), two(2), 0x5410), __byte_perm(two(4), two(6), 0x5410));
        }
    }
    __syncthreads();
}

template <class Config, class Part>
DEVICE typename Config::Sum recombine(const Part (&parts)[Config::LIMBS], float scale) {
    using Sum = typename Config::Sum;
    // A float16 has 11 bits, and a digit 8.
    constexpr int BASE = same<Part, float> ? 2048 : 256;
    Sum sum = parts[Config::LIMBS - 1];
#pragma unroll
    for (int limb = Config::LIMBS - 2; limb >= 0; limb--) sum = multiply_add(sum, Sum(BASE), Sum(parts[limb]));
    if constexpr (is_real<Sum>) sum *= scale;
    return sum;
}

// One warp computes DEPTH mma tiles at (left, top) of the block's tile, and stages them.
template <class Config, class Args>
DEVICE void run_warp(const Args& args, const Position& at, Rows staged, int top, int left, int matrix, int plane,
                     int channel) {
    using Out = typename Config::Out;
    constexpr int DEPTH = Config::DEPTH, LIMBS = Config::LIMBS;
    constexpr int PIXEL = Config::PATCHES ? 1 : Config::IN_LANES * sizeof(typename Config::In);
    constexpr int POSITION = Config::PATCHES ? 8 : Config::PITCH, NEXT = Config::PATCHES ? 2 * Config::PITCH : PIXEL;
    const int lane = threadIdx.x % 32, group = lane / 4, member = lane % 4;
    const char* window =
        shared_memory() + plane * Config::PLANE + top * Config::PITCH + left * PIXEL + group * POSITION;
    const uint4* fragments = args.taps.fragments + matrix * (Config::STEPS * LIMBS * 32) + lane;

    typename Config::Part parts[LIMBS][DEPTH][4] = {};
#pragma unroll Config::UNROLL
    for (int step = 0; step < Config::STEPS; step++) {
        const char* chunk = window + __ldg(args.taps.chunks + 4 * step + member);
        uint2 pixels[DEPTH];
#pragma unroll
        for (int i = 0; i < DEPTH; i++) pixels[i] = *(const uint2*)(chunk + i * NEXT);
#pragma unroll
        for (int limb = 0; limb < LIMBS; limb++) {
            // Small integers fill only the lowest digits, and taps that are float16 already only the high half.
            if ((same<typename Config::Part, float> ? LIMBS - 1 - limb : limb) >= args.taps.limbs) continue;
            const uint4 taps = __ldg(fragments + (step * LIMBS + limb) * 32);
#pragma unroll
            for (int i = 0; i < DEPTH; i++) mma(parts[limb][i], taps, pixels[i]);
        }
    }

#pragma unroll
    for (int i = 0; i < DEPTH; i++)
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const int position = 2 * member + j % 2, half = j / 2;
            const int y = top + (Config::PATCHES ? 2 * i + half : position),
                      x = left + (Config::PATCHES ? 8 * position + group : i);
            const int out_lane = Config::PATCHES ? channel : channel + 8 * half + group;
            if (Config::OUT_LANES % 16 && !Config::PATCHES && out_lane >= Config::OUT_LANES) continue;
            typename Config::Part each[LIMBS];
#pragma unroll
            for (int limb = 0; limb < LIMBS; limb++) each[limb] = parts[limb][i][j];
            const auto sum = recombine<Config>(each, args.taps.scale);
            ((Out*)(shared_memory() + staged.start + y * staged.pitch))[x * Config::OUT_LANES + out_lane] =
                saturate<Out>(Config::finish(&sum, args.pointwise,
                                             {at.frame, at.result, at.channel + out_lane, at.y + y, at.x + x}));
        }
}

template <class Config, class Args> DEVICE void tensor(const Args& args) {
    constexpr int THREADS = Config::THREADS;
    constexpr int TASK_ROWS = Config::PATCHES ? 2 * Config::DEPTH : 8,
                  TASK_COLUMNS = Config::PATCHES ? 64 : Config::DEPTH;
    constexpr int GROUPS = Config::PATCHES ? Config::OUT_LANES : (Config::OUT_LANES + 15) / 16;
    constexpr bool SPLITS = Config::PATCHES && Config::IN_LANES > 1;
    const Tile tile(args.tiling);
    const View& out = args.tiling.out;
    const int height = tile.height + Config::EXTRA_ROWS, width = tile.width + Config::EXTRA_COLUMNS;

    load_tile<typename Config::In, Config::IN_LANES, SPLITS ? Config::RAW_PITCH : Config::PITCH, 0, THREADS>(
        SPLITS ? Config::STAGE_OFFSET : 0, args.tiling.in, args.border, tile.at, height, width);
    if constexpr (SPLITS) deinterleave<Config>(shared_memory() + Config::STAGE_OFFSET, shared_memory(), height, width);

    const Grid tasks(ceil_div(tile.height, TASK_ROWS), ceil_div(tile.width, TASK_COLUMNS));
#pragma unroll 1
    for (int kernel = 0; kernel < Config::BANK; kernel++) {
        Position at = tile.at;
        at.result = at.result * Config::BANK + kernel;
        const Rows staged =
            Rows{Config::STAGE_OFFSET, Config::STAGE_PITCH}.shifted_like(out.address(at), out.stride[ROW]);
#pragma unroll 1
        for (int task = threadIdx.x / 32; task < tasks.cells * GROUPS; task += THREADS / 32) {
            const int cell = task / GROUPS, group = task % GROUPS;
            run_warp<Config>(args, at, staged, tasks.row(cell) * TASK_ROWS, tasks.column(cell) * TASK_COLUMNS,
                             Config::MIXES ? group : kernel, Config::MIXES ? 0 : group,
                             Config::PATCHES ? group : 16 * group);
        }
        __syncthreads();
        store_shifted_tile<THREADS>(staged, out.address(at), out.stride[ROW], tile.height,
                                    tile.width * Config::OUT_LANES * sizeof(typename Config::Out));
        if (Config::BANK > 1) __syncthreads();
    }
}
