// Straight from global memory, for what no tile in shared memory suits: very wide strides and dilations, small mixes
// of channels, and 128-bit sums. A thread has EACH outputs of one channel, whose loads are under way together.
#include "tile.cuh"

struct Window {
    const char* taps;  // [kernel][channel][row][column]
    i64 kernels, channels, rows, columns, stride_y, stride_x, gap_y, gap_x;
};

template <class Config, class Args> DEVICE void direct(const Args& args) {
    using In = typename Config::In;
    using Total = typename Config::Total;
    constexpr int SUMS = Config::KERNELS, EACH = Config::EACH, LANES = Config::LANES;
    const View& in = args.tiling.in;
    const Window& window = args.window;
    const Border& border = args.border;
    const Tile tile(args.tiling);
    const Grid cells(tile.height, tile.width);
    const i64 channel = tile.at.channel + threadIdx.x % LANES;
    const auto cell = [&](int i) { return int(threadIdx.x / LANES + i * (Config::THREADS / LANES)); };
    // Cells past the tile repeat its last.
    const auto place = [&](int i) {
        const int index = min(cell(i), cells.cells - 1);
        return Position{tile.at.frame, tile.at.result, channel, tile.at.y + cells.row(index),
                        tile.at.x + cells.column(index)};
    };

    const bool is_bank = !Config::MIXES && SUMS == 1;
    const u32 bank = is_bank ? window.kernels : 1, result = u32(tile.at.result) / bank;
    const i64 count = window.channels * window.rows * window.columns;
    const Total* taps = (const Total*)window.taps + (Config::MIXES ? channel : tile.at.result - result * bank) * count;
    const auto corner = [&](int i) {
        const Position at = place(i);
        return Position{at.frame, result, Config::MIXES ? 0 : channel, at.y * window.stride_y, at.x * window.stride_x};
    };
    const auto add_window = [&](auto add) {
        const int channels = window.channels, rows = window.rows, columns = window.columns;
        const Total* tap = taps;
#pragma unroll 1
        for (int c = 0; c < channels; c++)
#pragma unroll 1
            for (int row = 0; row < rows; row++)
#pragma unroll 1
                for (int column = 0; column < columns; column++)
                    add(tap++, c, row * window.gap_y, column * window.gap_x);
    };
    Total totals[EACH][SUMS] = {};
    const auto add = [&](int i, const Total* tap, In value) {
#pragma unroll
        for (int k = 0; k < SUMS; k++) totals[i][k] = multiply_add(tap[k * count], convert<Total>(value), totals[i][k]);
    };

    const char* corners[EACH];
    bool inside = true;
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        Position at = corner(i);
        at.y -= border.top;
        at.x -= border.left;
        corners[i] = settled(in.address(at));
        inside &= at.y >= 0 && at.x >= 0 && at.y + (window.rows - 1) * window.gap_y < border.height &&
                  at.x + (window.columns - 1) * window.gap_x < border.width;
    }
    if (inside) {
        add_window([&](const Total* tap, int c, i64 y, i64 x) {
            const i64 offset = c * in.stride[CHANNEL] + y * in.stride[ROW] + x * in.stride[COLUMN];
#pragma unroll
            for (int i = 0; i < EACH; i++) add(i, tap, *(const In*)(corners[i] + offset));
        });
    } else {
        add_window([&](const Total* tap, int c, i64 y, i64 x) {
#pragma unroll
            for (int i = 0; i < EACH; i++) {
                const Position at = corner(i), from = {at.frame, at.result, at.channel + c, at.y + y, at.x + x};
                add(i, tap, Line<In, COLUMN, Config::FAR>(in, border, from).anywhere(0));
            }
        });
    }
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (cell(i) >= cells.cells) return;
        typename Config::Sum sums[SUMS];
#pragma unroll
        for (int k = 0; k < SUMS; k++) sums[k] = totals[i][k];
        args.tiling.out.template item<typename Config::Out>(place(i)) =
            saturate<typename Config::Out>(Config::finish(sums, args.pointwise, place(i)));
    }
}
