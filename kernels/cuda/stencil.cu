// A chain of small filters in one trip through memory. Each pass reads a tile in shared memory and writes the next;
// each thread keeps a HEIGHT x RUN patch of sums in registers.
// imgpipe/backends/cuda/templates/stencil_passes.py writes each Pass, and stencil.py the Config.
#include "patches.cuh"
#include "tile.cuh"

// Adds ROWS x COLUMNS of the taps, fully unrolled. Each input is loaded and converted once.
template <class Pass, int LANES, int ROWS, int COLUMNS>
DEVICE void add_block(Sums<Pass>& sums, Rows in, const typename Pass::Sum* taps) {
    using Sum = typename Pass::Sum;
    constexpr int GAP = Pass::GAP_X * LANES, STRIDE = Pass::STRIDE_X;
    constexpr int SPAN = Pass::RUN * STRIDE + (COLUMNS - 1) * GAP;
#pragma unroll
    for (int line = 0; line <= (Pass::HEIGHT - 1) * Pass::STRIDE_Y + (ROWS - 1) * Pass::GAP_Y; line++) {
        Items<Pass, SPAN> items(in, line);
        Sum values[SPAN];
#pragma unroll
        for (int i = 0; i < SPAN; i++) values[i] = items.template get<Sum>(i);
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const int top = line - row * Pass::GAP_Y, y = top / Pass::STRIDE_Y;
            if (top < 0 || top % Pass::STRIDE_Y || y >= Pass::HEIGHT) continue;
#pragma unroll
            for (int k = 0; k < Pass::KERNELS; k++)
#pragma unroll
                for (int column = 0; column < COLUMNS; column++) {
                    // Sobel's kernels have a middle column or row of zeros. A kernel that PICKS takes one channel.
                    const bool is_zero = (Pass::GRADIENTS && (k ? row : column) == 1) || (Pass::PICKS && k != column);
                    if (is_zero) continue;
                    const Sum tap = taps[(k * Pass::ROWS + row) * Pass::COLUMNS + column];
#pragma unroll
                    for (int x = 0; x < Pass::RUN; x++) {
                        const int left = x / LANES * STRIDE * LANES + x % LANES;
                        sums[k][y][x] = multiply_add(tap, values[left + column * GAP], sums[k][y][x]);
                    }
                }
        }
    }
}

// Adds ROWS whole rows of the taps.
template <class Pass, int LANES, int ROWS>
DEVICE void add_rows(Sums<Pass>& sums, Rows in, const typename Pass::Sum* taps) {
    constexpr int STEP = Pass::BLOCK_COLUMNS, WHOLE = Pass::COLUMNS / STEP * STEP;
    constexpr int COLUMN = Pass::GAP_X * LANES * sizeof(typename Pass::In);
#pragma unroll 1
    for (int column = 0; column < WHOLE; column += STEP)
        add_block<Pass, LANES, ROWS, STEP>(sums, {in.start + column * COLUMN, in.pitch}, taps + column);
    if constexpr (WHOLE < Pass::COLUMNS)
        add_block<Pass, LANES, ROWS, Pass::COLUMNS - WHOLE>(sums, {in.start + WHOLE * COLUMN, in.pitch}, taps + WHOLE);
}

constexpr int MOST_TAPS_IN_ONE_SUM = 256;

// Large kernels loop over blocks of taps, which keeps the compiler's time short.
template <class Pass, int LANES> DEVICE void add_kernel(Sums<Pass>& sums, Rows in, const typename Pass::Sum* taps) {
    constexpr int STEP = Pass::BLOCK_ROWS, WHOLE = Pass::ROWS / STEP * STEP;
    const auto from = [&](int row) { return Rows{in.start + row * Pass::GAP_Y * in.pitch, in.pitch}; };
#pragma unroll 1
    for (int row = 0; row < WHOLE; row += STEP) {
        if constexpr (Pass::ROWS * Pass::COLUMNS <= MOST_TAPS_IN_ONE_SUM) {
            add_rows<Pass, LANES, STEP>(sums, from(row), taps + row * Pass::COLUMNS);
        } else {  // one long chain of float32 additions could drift past the error bound
            Sums<Pass> part = {};
            add_rows<Pass, LANES, STEP>(part, from(row), taps + row * Pass::COLUMNS);
#pragma unroll
            for (int i = 0; i < Pass::KERNELS * Pass::HEIGHT * Pass::RUN; i++)
                (&sums[0][0][0])[i] += (&part[0][0][0])[i];
        }
    }
    if constexpr (WHOLE < Pass::ROWS)
        add_rows<Pass, LANES, Pass::ROWS - WHOLE>(sums, from(WHOLE), taps + WHOLE * Pass::COLUMNS);
}

// Computes `height` x `width` pixels at `at`, and hands each run of them to put(output, row, byte, values).
template <class Config, class Pass, class Args, class Put>
DEVICE void run_pass(const Args& args, Rows in, const Position& at, int height, int width, int kernel, Put put) {
    using Sum = typename Pass::Sum;
    constexpr int LANES = Config::LANES, RUN = Pass::RUN;
    const Grid patches(ceil_div(height, Pass::HEIGHT), ceil_div(width * LANES, RUN));
#pragma unroll 1
    for (int patch = threadIdx.x; patch < patches.cells; patch += Config::THREADS) {
        const int top = patches.row(patch) * Pass::HEIGHT, left = patches.column(patch) * RUN;
        Sums<Pass> sums = {};
        const int across = left / Pass::FANS * Pass::STRIDE_X * int(sizeof(typename Pass::In));
        const Rows window = {in.start + top * Pass::STRIDE_Y * in.pitch + across, in.pitch};
        if constexpr (Pass::WEIGHS)
            add_kernel<Pass, LANES>(sums, window, Pass::taps(args) + kernel * Pass::ROWS * Pass::COLUMNS);
        else Pass::template fill<Pass>(sums, window, Pass::taps(args), at.y + top, at.x + left / LANES);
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
                    const Position here = {at.frame, at.result + output, at.channel + (left + x) % LANES,
                                           at.y + top + y, at.x + (left + x) / LANES};
                    values[x] = Pass::finish(each + output, args.pointwise, here);
                }
                put(output, top + y, left * int(sizeof(typename Pass::Out)), values);
            }
    }
}

template <class Pass> using Values = typename Pass::Value[Pass::RUN];

template <class Pass> DEVICE void store_run(char* address, const Values<Pass>& values) {
    Run<typename Pass::Out, Pass::RUN, alignment(Pass::RUN * sizeof(typename Pass::Out))> run;
    run.saturate_from(values);
    run.store(address);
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

// Runs a pass into the shared memory of the next, and goes on with that one.
template <class Config, int INDEX, class Pass, class Next, class... Rest, class Args>
DEVICE void run_passes(const Args& args, const Tile& tile, Rows in) {
    const int height = tile.height + Next::EXTRA_ROWS, width = tile.width + Next::EXTRA_COLUMNS;
    const Position at = input_origin<Config>(args, tile.at, INDEX);
    run_pass<Config, Pass>(args, in, at, height, width, 0, [](int, int y, int byte, const Values<Pass>& values) {
        store_run<Pass>(shared_memory() + Next::IN_OFFSET + y * Next::IN_PITCH + byte, values);
    });
    // The next pass has a border of its own. What that repeats from beyond the tile feeds no output that is kept.
    const Border& border = args.borders[INDEX + 1];
    const Inside inside(border, input_origin<Config>(args, tile.at, INDEX + 1), height, width);
    const auto unused = [](int, int, int) { return typename Next::In(); };
    if constexpr (Next::BORDERED)
        fill_border<typename Next::In, Config::LANES, Config::THREADS>({Next::IN_OFFSET, Next::IN_PITCH}, inside,
                                                                       border, unused);
    else __syncthreads();
    run_passes<Config, INDEX + 1, Next, Rest...>(args, tile, {Next::IN_OFFSET, Next::IN_PITCH});
}

// The ways in which the last pass reaches the output.
enum Store { STRAIGHT, STAGED, SHIFTED, SHIFTED_PAIRS };

// Narrow pixels for misaligned rows are staged singly or in pairs, already shifted: cheaper than realigning them.
template <class Config, class Pass, class Args>
DEVICE void finish_shifted(const Args& args, const Tile& tile, Rows in, const Position& at, int kernel) {
    using Out = typename Pass::Out;
    const View& out = args.tiling.out;
    const auto target = [&](int output) { return out.address(at) + output * out.stride[RESULT]; };
    const auto staged = [&](int output) {
        return Rows{Config::STAGE_OFFSET + output * Config::STAGE_PLANE, Config::STAGE_PITCH}.shifted_like(
            target(output), out.stride[ROW]);
    };
    run_pass<Config, Pass>(args, in, at, tile.height, tile.width, kernel,
                           [&](int output, int y, int byte, const Values<Pass>& values) {
                               char* run = shared_memory() + staged(output).start + y * staged(output).pitch + byte;
                               if constexpr (Config::STORE == SHIFTED_PAIRS) {
#pragma unroll
                                   for (int x = 0; x < Pass::RUN; x += 2)
                                       *(u16*)(run + x) = saturate_pair(values[x], values[x + 1]);
                               } else {
#pragma unroll
                                   for (int x = 0; x < Pass::RUN; x++) ((Out*)run)[x] = saturate<Out>(values[x]);
                               }
                           });
    __syncthreads();
#pragma unroll 1
    for (int output = 0; output < Pass::OUTPUTS; output++)
        store_shifted_tile<Config::THREADS>(staged(output), target(output), out.stride[ROW], tile.height,
                                            tile.width * Config::LANES * sizeof(Out));
}

// The tile is put together in shared memory, and leaves in aligned pieces.
template <class Config, class Pass, class Args>
DEVICE void finish_staged(const Args& args, const Tile& tile, Rows in, const Position& at, int kernel) {
    using Out = typename Pass::Out;
    const View& out = args.tiling.out;
    char* staged = shared_memory() + Config::STAGE_OFFSET;
    run_pass<Config, Pass>(
        args, in, at, tile.height, tile.width, kernel, [&](int output, int y, int byte, const Values<Pass>& values) {
            store_run<Pass>(staged + output * Config::STAGE_PLANE + y * Config::STAGE_PITCH + byte, values);
        });
    __syncthreads();
#pragma unroll 1
    for (int output = 0; output < Pass::OUTPUTS; output++)
        store_tile<Out, Config::STAGE_PITCH, Config::THREADS>(
            staged + output * Config::STAGE_PLANE, out.address(at) + output * out.stride[RESULT], out.stride[ROW],
            tile.height, tile.width * Config::LANES * sizeof(Out));
}

// Where every run is whole and aligned, it goes straight to the output.
template <class Config, class Pass, class Args>
DEVICE void finish_straight(const Args& args, const Tile& tile, Rows in, const Position& at, int kernel) {
    const View& out = args.tiling.out;
    char* target = out.address(at);
    run_pass<Config, Pass>(
        args, in, at, tile.height, tile.width, kernel, [&](int output, int y, int byte, const Values<Pass>& values) {
            if (y < tile.height)
                store_run<Pass>(target + output * out.stride[RESULT] + y * out.stride[ROW] + byte, values);
        });
}

// The last pass.
template <class Config, int INDEX, class Pass, class Args>
DEVICE void run_passes(const Args& args, const Tile& tile, Rows in) {
#pragma unroll 1
    for (int kernel = 0; kernel < Config::BANK; kernel++) {
        Position at = tile.at;
        at.result = (at.result * Config::BANK + kernel) * Pass::OUTPUTS;
        if constexpr (Config::STORE == STRAIGHT) finish_straight<Config, Pass>(args, tile, in, at, kernel);
        else if constexpr (Config::STORE == STAGED) finish_staged<Config, Pass>(args, tile, in, at, kernel);
        else finish_shifted<Config, Pass>(args, tile, in, at, kernel);
        if (Config::BANK > 1 && Config::STORE != STRAIGHT) __syncthreads();
    }
}

// The entry point.
template <class Config, class First, class... Rest, class Args> DEVICE void stencil(const Args& args) {
    using In = typename First::In;
    constexpr int LANES = Config::LANES / First::FANS;
    const Tile tile(args.tiling);
    // Only the first pass may have a stride.
    Position at = input_origin<Config>(args, tile.at, 0);
    at.y *= First::STRIDE_Y;
    at.x *= First::STRIDE_X;
    const int height = (tile.height - 1) * First::STRIDE_Y + 1 + First::EXTRA_ROWS;
    const int width = (tile.width - 1) * First::STRIDE_X + 1 + First::EXTRA_COLUMNS;
    Rows in = {First::IN_OFFSET, First::IN_PITCH};
    if constexpr (First::SHIFTED)
        in = load_shifted_tile<In, LANES, Config::THREADS>(in, args.tiling.in, args.borders[0], at, height, width);
    else
        load_tile<In, LANES, First::IN_PITCH, First::LEAD, Config::THREADS>(in.start, args.tiling.in, args.borders[0],
                                                                            at, height, width);
    run_passes<Config, 0, First, Rest...>(args, tile, in);
}
