// A chain of small filters in one trip through memory. Each pass reads a tile in shared memory and writes the next;
// each thread keeps a HEIGHT x RUN patch of sums in registers. imgpipe/backends/cuda/stencil.py describes the passes.
#include "registers.cuh"
#include "tile.cuh"

template <class Pass> using Sums = typename Pass::Sum[Pass::KERNELS][Pass::HEIGHT][Pass::RUN];

// Adds ROWS x COLUMNS of the taps, fully unrolled. Each input is loaded and converted once.
template <class Pass, int LANES, int ROWS, int COLUMNS>
DEVICE void add_block(Sums<Pass>& sums, const char* in, const typename Pass::Sum* taps) {
    using In = typename Pass::In;
    using Sum = typename Pass::Sum;
    constexpr int GAP = Pass::GAP_X * LANES, ALIGN = alignment(Pass::RUN * sizeof(In));
    constexpr int SKIP = Pass::LEAD % ALIGN / sizeof(In), SPAN = Pass::RUN + (COLUMNS - 1) * GAP;
#pragma unroll
    for (int line = 0; line < Pass::HEIGHT + (ROWS - 1) * Pass::GAP_Y; line++) {
        Run<In, SKIP + SPAN, ALIGN> run;
        run.load(in + line * Pass::IN_PITCH + Pass::LEAD / ALIGN * ALIGN);
        Sum values[SPAN];
#pragma unroll
        for (int i = 0; i < SPAN; i++) values[i] = run.template get<Sum>(SKIP + i);
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const int y = line - row * Pass::GAP_Y;
            if (y < 0 || y >= Pass::HEIGHT) continue;
#pragma unroll
            for (int k = 0; k < Pass::KERNELS; k++)
#pragma unroll
                for (int column = 0; column < COLUMNS; column++) {
                    const Sum tap = taps[(k * Pass::ROWS + row) * Pass::COLUMNS + column];
#pragma unroll
                    for (int x = 0; x < Pass::RUN; x++) sums[k][y][x] = multiply_add(tap, values[x + column * GAP], sums[k][y][x]);
                }
        }
    }
}

template <class Pass, int LANES, int ROWS> DEVICE void add_rows(Sums<Pass>& sums, const char* in, const typename Pass::Sum* taps) {
    constexpr int STEP = Pass::BLOCK_COLUMNS, WHOLE = Pass::COLUMNS / STEP * STEP;
    constexpr int COLUMN = Pass::GAP_X * LANES * sizeof(typename Pass::In);
#pragma unroll 1
    for (int column = 0; column < WHOLE; column += STEP) add_block<Pass, LANES, ROWS, STEP>(sums, in + column * COLUMN, taps + column);
    if constexpr (WHOLE < Pass::COLUMNS) add_block<Pass, LANES, ROWS, Pass::COLUMNS - WHOLE>(sums, in + WHOLE * COLUMN, taps + WHOLE);
}

// Large kernels loop over blocks of taps, which keeps the compiler's time short.
template <class Pass, int LANES> DEVICE void add_kernel(Sums<Pass>& sums, const char* in, const typename Pass::Sum* taps) {
    constexpr int STEP = Pass::BLOCK_ROWS, WHOLE = Pass::ROWS / STEP * STEP, LINE = Pass::GAP_Y * Pass::IN_PITCH;
#pragma unroll 1
    for (int row = 0; row < WHOLE; row += STEP) {
        if constexpr (Pass::ROWS * Pass::COLUMNS <= 256) {
            add_rows<Pass, LANES, STEP>(sums, in + row * LINE, taps + row * Pass::COLUMNS);
        } else {  // one long chain of float32 additions could drift past the error bound
            Sums<Pass> part = {};
            add_rows<Pass, LANES, STEP>(part, in + row * LINE, taps + row * Pass::COLUMNS);
#pragma unroll
            for (int i = 0; i < Pass::KERNELS * Pass::HEIGHT * Pass::RUN; i++) (&sums[0][0][0])[i] += (&part[0][0][0])[i];
        }
    }
    if constexpr (WHOLE < Pass::ROWS) add_rows<Pass, LANES, Pass::ROWS - WHOLE>(sums, in + WHOLE * LINE, taps + WHOLE * Pass::COLUMNS);
}

// Computes `height` x `width` pixels at `at`. Output number i of the pass goes to out + i * plane.
template <class Config, class Pass, class Args, class Offset>
DEVICE void run_pass(const Args& args, const Position& at, int height, int width, int kernel, char* out, Offset pitch, Offset plane) {
    using Out = typename Pass::Out;
    using Sum = typename Pass::Sum;
    constexpr int LANES = Config::LANES, RUN = Pass::RUN;
    const Grid patches(ceil_div(height, Pass::HEIGHT), ceil_div(width * LANES, RUN));
#pragma unroll 1
    for (int patch = threadIdx.x; patch < patches.cells; patch += Config::THREADS) {
        const int top = patches.row(patch) * Pass::HEIGHT, left = patches.column(patch) * RUN;
        Sums<Pass> sums = {};
        const char* in = shared_memory() + Pass::IN_OFFSET + top * Pass::IN_PITCH + left * int(sizeof(typename Pass::In));
        add_kernel<Pass, LANES>(sums, in, Pass::taps(args) + kernel * Pass::ROWS * Pass::COLUMNS);
#pragma unroll
        for (int output = 0; output < Pass::OUTPUTS; output++)
#pragma unroll
            for (int y = 0; y < Pass::HEIGHT; y++) {
                typename Pass::Value values[RUN];
#pragma unroll
                for (int x = 0; x < RUN; x++) {
                    Sum each[Pass::KERNELS];
#pragma unroll
                    for (int k = 0; k < Pass::KERNELS; k++) each[k] = sums[k][y][x];
                    const Position here = {at.frame, at.result + output, at.channel + (left + x) % LANES, at.y + top + y, at.x + (left + x) / LANES};
                    values[x] = Pass::finish(each + output, args.pointwise, here);
                }
                Run<Out, RUN, alignment(RUN * sizeof(Out))> run;
                run.saturate_from(values);
                run.store(out + output * plane + (top + y) * pitch + left * int(sizeof(Out)));
            }
    }
}

// Gives a pass's input, which an earlier pass wrote, that pass's own border.
template <class Config, class Pass> DEVICE void mend_border(const Border& border, const Position& at, int height, int width) {
    using In = typename Pass::In;
    const Inside inside(border, at, height, width);
    if (inside.all()) return;
    char* tile = shared_memory() + Pass::IN_OFFSET;
    inside.for_each_outside<Config::THREADS>([&](int y, int x) {
        const i64 from_y = fold(at.y + y - border.top, border.height, border.mode) + border.top - at.y;
        const i64 from_x = fold(at.x + x - border.left, border.width, border.mode) + border.left - at.x;
        const bool held = from_y >= inside.top && from_y < inside.bottom && from_x >= inside.left && from_x < inside.right;
        for (int lane = 0; lane < Config::LANES; lane++)
            ((In*)(tile + y * Pass::IN_PITCH))[x * Config::LANES + lane] =
                border.mode == CONSTANT || !held ? bit_cast<In>(border.fill) : ((In*)(tile + from_y * Pass::IN_PITCH))[from_x * Config::LANES + lane];
    });
    __syncthreads();
}

// Where the tile's part of the bordered input of pass number `index` starts.
template <class Config, class Args> DEVICE Position input_origin(const Args& args, Position at, int index) {
#pragma unroll
    for (int later = index + 1; later < Config::PASSES; later++) {
        at.y -= args.borders[later].top;
        at.x -= args.borders[later].left;
    }
    return at;
}

template <class Config, int INDEX, class Pass, class Next, class... Rest, class Args> DEVICE void run_passes(const Args& args, const Tile& tile) {
    const int height = tile.height + Next::EXTRA_ROWS, width = tile.width + Next::EXTRA_COLUMNS;
    const Position at = input_origin<Config>(args, tile.at, INDEX);
    run_pass<Config, Pass>(args, at, height, width, 0, shared_memory() + Next::IN_OFFSET, Next::IN_PITCH, 0);
    __syncthreads();
    mend_border<Config, Next>(args.borders[INDEX + 1], input_origin<Config>(args, tile.at, INDEX + 1), height, width);
    run_passes<Config, INDEX + 1, Next, Rest...>(args, tile);
}

// The last pass. Whole, aligned patches go straight to the output; other tiles pass through shared memory.
template <class Config, int INDEX, class Pass, class Args> DEVICE void run_passes(const Args& args, const Tile& tile) {
    using Out = typename Pass::Out;
    constexpr int RUN_BYTES = Pass::RUN * sizeof(Out);
    const View& out = args.tiling.out;
    const int bytes = tile.width * Config::LANES * sizeof(Out);
    char* staged = shared_memory() + Config::STAGE_OFFSET;
#pragma unroll 1
    for (int kernel = 0; kernel < Config::BANK; kernel++) {
        Position at = tile.at;
        at.result = (at.result * Config::BANK + kernel) * Pass::OUTPUTS;
        char* target = out.address(at);
        const bool straight = RUN_BYTES == alignment(RUN_BYTES) && tile.height % Pass::HEIGHT == 0 &&
                              (u64(target) | out.stride[ROW] | out.stride[RESULT] | bytes) % RUN_BYTES == 0;
        run_pass<Config, Pass>(args, at, tile.height, tile.width, kernel, straight ? target : staged,
                               straight ? out.stride[ROW] : Config::STAGE_PITCH, straight ? out.stride[RESULT] : Config::STAGE_PLANE);
        if (straight) continue;
        __syncthreads();
#pragma unroll 1
        for (int output = 0; output < Pass::OUTPUTS; output++)
            store_tile<Out, Config::STAGE_PITCH, Config::THREADS>(staged + output * Config::STAGE_PLANE, target + output * out.stride[RESULT], out.stride[ROW], tile.height, bytes);
        if (Config::BANK > 1) __syncthreads();
    }
}

template <class Config, class First, class... Rest, class Args> DEVICE void stencil(const Args& args) {
    const Tile tile(args.tiling);
    load_tile<typename First::In, Config::LANES, First::IN_PITCH, First::LEAD, Config::THREADS>(
        shared_memory() + First::IN_OFFSET, args.tiling.in, args.borders[0], input_origin<Config>(args, tile.at, 0),
        tile.height + First::EXTRA_ROWS, tile.width + First::EXTRA_COLUMNS);
    run_passes<Config, 0, First, Rest...>(args, tile);
}
