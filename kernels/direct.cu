// One output for each thread, straight from global memory: any stride, dilation, layer and type.
#include "border.cuh"

struct Window {
    const char* taps;  // [kernel][channel][row][column]
    i64 kernels, channels, rows, columns, stride_y, stride_x, gap_y, gap_x;
};

template <class Config, class Args> DEVICE void direct(const Args& args) {
    using Total = typename Config::Total;
    const Window& window = args.window;
    const i64* size = args.out.size;
    u64 rest = u64(blockIdx.x) * Config::THREADS + threadIdx.x;
    const auto take = [&](u64 count) {
        const u64 quotient = (rest | count) >> 32 ? rest / count : u32(rest) / u32(count);  // 64-bit division is long
        const u64 remainder = rest - quotient * count;
        rest = quotient;
        return i64(remainder);
    };
    Position at;
    at.x = take(size[COLUMN]);
    at.y = take(size[ROW]);
    at.channel = take(size[CHANNEL]);
    at.result = take(size[RESULT]);
    at.frame = rest;
    if (at.frame >= size[FRAME]) return;

    constexpr int SUMS = Config::KERNELS;
    const i64 result = Config::MIXES || SUMS > 1 ? at.result : at.result / window.kernels;
    const i64 first = Config::MIXES ? at.channel : SUMS > 1 ? 0 : at.result % window.kernels;
    const i64 count = window.channels * window.rows * window.columns;
    const Total* taps = (const Total*)window.taps + first * count;
    Total totals[SUMS] = {};
    const auto add_window = [&](auto read) {
        const int channels = window.channels, rows = window.rows, columns = window.columns;
#pragma unroll 1
        for (int channel = 0; channel < channels; channel++)
#pragma unroll 1
            for (int row = 0; row < rows; row++)
#pragma unroll 1
                for (int column = 0; column < columns; column++, taps++) {
                    const Total value = convert<Total>(read(channel, row, column));
#pragma unroll
                    for (int k = 0; k < SUMS; k++) totals[k] = multiply_add(taps[k * count], value, totals[k]);
                }
    };
    using In = typename Config::In;
    const Border& border = args.border;
    const i64 channel = Config::MIXES ? 0 : at.channel, y = at.y * window.stride_y, x = at.x * window.stride_x;
    const i64 top = y - border.top, left = x - border.left;
    if (top >= 0 && left >= 0 && top + (window.rows - 1) * window.gap_y < border.height &&
        left + (window.columns - 1) * window.gap_x < border.width) {
        const char* corner = args.in.address({at.frame, result, channel, top, left});
        const i64 deep = args.in.stride[CHANNEL], down = window.gap_y * args.in.stride[ROW],
                  across = window.gap_x * args.in.stride[COLUMN];
        add_window(
            [&](int c, int row, int column) { return *(const In*)(corner + c * deep + row * down + column * across); });
    } else {
        add_window([&](int c, int row, int column) {
            return border.read<In>(args.in,
                                   {at.frame, result, channel + c, y + row * window.gap_y, x + column * window.gap_x});
        });
    }
    typename Config::Sum sums[SUMS];
#pragma unroll
    for (int k = 0; k < SUMS; k++) sums[k] = totals[k];
    args.out.template item<typename Config::Out>(at) =
        saturate<typename Config::Out>(Config::finish(sums, args.pointwise, at));
}
