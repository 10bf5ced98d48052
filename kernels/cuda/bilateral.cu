// Bilateral means of a tile that is held in shared memory with its border, in the type of the sums.
// A thread has EACH rows of one of 32 columns, in all LANES interleaved channels.
#include "bilateral.cuh"
#include "tile.cuh"

struct Disk {
    const int* offsets;  // in bytes of the held tile, from the window's corner
    const char* exponents;
    i64 count, radius;
};

template <class Config, class Args> DEVICE void bilateral(const Args& args) {
    using In = typename Config::In;
    using Sum = typename Config::Sum;
    using Out = typename Config::Out;
    constexpr int LANES = Config::LANES, EACH = Config::EACH, PITCH = Config::PITCH, THREADS = Config::THREADS;
    const Tile tile(args.tiling);
    const int height = tile.height + 2 * args.disk.radius, width = tile.width + 2 * args.disk.radius;
    load_tile<In, LANES, Config::RAW_PITCH, 0, THREADS>(Config::RAW_START, args.tiling.in, args.border, tile.at, height,
                                                        width);
    if constexpr (!same<In, Sum>) {
        const Grid items(height, width * LANES);
#pragma unroll 4
        for (int cell = threadIdx.x; cell < items.cells; cell += THREADS) {
            const int row = items.row(cell), item = items.column(cell);
            const In* raw = (const In*)(shared_memory() + Config::RAW_START + row * Config::RAW_PITCH);
            ((Sum*)(shared_memory() + row * PITCH))[item] = convert<Sum>(raw[item]);
        }
        __syncthreads();
    }
    const int column = threadIdx.x % 32, top = threadIdx.x / 32 * EACH;
    if (column >= tile.width || top >= tile.height) return;
    const char* window = shared_memory() + top * PITCH + column * LANES * sizeof(Sum);
    Sum sums[EACH][LANES];
    bilateral_means(sums, (const Sum*)args.disk.exponents, args.disk.offsets, args.disk.count,
                    [&](int row, int offset, int lane) { return ((const Sum*)(window + offset + row * PITCH))[lane]; });
    const Position at = {tile.at.frame, tile.at.result, tile.at.channel, tile.at.y + top, tile.at.x + column};
    char* target = args.tiling.out.address(at);
#pragma unroll
    for (int i = 0; i < EACH; i++, target += args.tiling.out.stride[ROW])
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
            if (top + i < tile.height)
                ((Out*)target)[lane] = saturate<Out>(
                    Config::finish(&sums[i][lane], args.pointwise, {at.frame, at.result, lane, at.y + i, at.x}));
}
