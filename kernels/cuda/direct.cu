// Straight from global memory, for what no tile in shared memory suits: very wide strides and dilations, small mixes
// of channels, and 128-bit sums. A thread has EACH outputs of one column, whose loads are under way together.
#include "tile.cuh"

struct Window {
    const char* taps;  // [kernel][channel][row][column]
    i64 kernels, channels, rows, columns, stride_y, stride_x, gap_y, gap_x;
};

template <class Config, class Args> DEVICE void direct(const Args& args) {
    using In = typename Config::In;
    using Index = typename Config::Index;
    using Total = typename Config::Total;
    constexpr int SUMS = Config::KERNELS, EACH = Config::EACH, LANES = Config::LANES;
    const View& in = args.tiling.in;
    const Window& window = args.window;
    const Border& border = args.border;
    const Tile tile(args.tiling);
    if (threadIdx.x / LANES >= tile.width) return;
    Position at = tile.at;
    at.channel += threadIdx.x % LANES;
    at.x += threadIdx.x / LANES;

    // A bank's kernels give separate results, unless a thread computes them all to combine them.
    const u32 bank = !Config::MIXES && SUMS == 1 ? window.kernels : 1, result = u32(at.result) / bank;
    const int channels = window.channels, rows = window.rows, columns = window.columns,
              count = channels * rows * columns;
    const Total* tap = (const Total*)window.taps + (Config::MIXES ? at.channel : at.result - result * bank) * count;
    const char* plane = in.address({at.frame, result, Config::MIXES ? 0 : at.channel, 0, 0});
    const Index height = border.height, width = border.width;
    const Index top = at.y * window.stride_y - border.top, left = at.x * window.stride_x - border.left;
    const bool rows_inside = top >= 0 && tile.height == EACH &&
                             top + (EACH - 1) * window.stride_y + (rows - 1) * window.gap_y < border.height;
    Total totals[EACH][SUMS] = {};
#pragma unroll 1
    for (int channel = 0; channel < channels; channel++, plane += in.stride[CHANNEL])
#pragma unroll 1
        for (int row = 0; row < rows; row++) {
            const char* lines[EACH];
            u32 filled_lines = 0;  // a bit for each that lies in a constant border
            if (rows_inside) {
                lines[0] = plane + (top + row * window.gap_y) * in.stride[ROW];
#pragma unroll
                for (int i = 1; i < EACH; i++) lines[i] = lines[i - 1] + window.stride_y * in.stride[ROW];
            } else {
#pragma unroll
                for (int i = 0; i < EACH; i++) {
                    const Index y = top + min(i, tile.height - 1) * window.stride_y + row * window.gap_y;
                    lines[i] = plane + border.folded(y, height) * in.stride[ROW];
                    filled_lines |= border.fills(y, height) ? 1 << i : 0;
                }
            }
            Index x = left;
#pragma unroll Config::UNROLL
            for (int column = 0; column < columns; column++, x += window.gap_x, tap++) {
                const i64 offset = border.folded(x, width) * in.stride[COLUMN];
                const u32 filled = border.fills(x, width) ? ~0u : filled_lines;
#pragma unroll
                for (int i = 0; i < EACH; i++) {
                    const In stored = *(const In*)settled(lines[i] + offset);
                    const Total value = convert<Total>(filled >> i & 1 ? bit_cast<In>(border.fill) : stored);
#pragma unroll
                    for (int k = 0; k < SUMS; k++) totals[i][k] = multiply_add(tap[k * count], value, totals[i][k]);
                }
            }
        }
    char* out = args.tiling.out.address(at);
#pragma unroll
    for (int i = 0; i < EACH; i++, at.y++, out += args.tiling.out.stride[ROW]) {
        if (i >= tile.height) return;
        typename Config::Sum sums[SUMS];
#pragma unroll
        for (int k = 0; k < SUMS; k++) sums[k] = totals[i][k];
        *(typename Config::Out*)out = saturate<typename Config::Out>(Config::finish(sums, args.pointwise, at));
    }
}
