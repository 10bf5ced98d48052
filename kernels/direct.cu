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
        const u64 remainder = rest % count;
        rest /= count;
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
#pragma unroll 1
    for (int channel = 0; channel < window.channels; channel++)
#pragma unroll 1
        for (int row = 0; row < window.rows; row++)
#pragma unroll 1
            for (int column = 0; column < window.columns; column++, taps++) {
                const Position from = {at.frame, result, Config::MIXES ? channel : at.channel, at.y * window.stride_y + row * window.gap_y, at.x * window.stride_x + column * window.gap_x};
                const Total value = convert<Total>(args.border.template read<typename Config::In>(args.in, from));
#pragma unroll
                for (int k = 0; k < SUMS; k++) totals[k] = multiply_add(taps[k * count], value, totals[k]);
            }
    typename Config::Sum sums[SUMS];
#pragma unroll
    for (int k = 0; k < SUMS; k++) sums[k] = totals[k];
    args.out.template item<typename Config::Out>(at) = saturate<typename Config::Out>(Config::finish(sums, args.pointwise, at));
}
