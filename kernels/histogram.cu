// Counts the values of a tile into its cell's row of the histogram, which an earlier launch has cleared.
#include "tile.cuh"

struct Args {
    Tiling tiling;  // `out` is the input again, so that the tiles cover that
    View counts;
    i64 length, clears;
};

template <class Config> DEVICE void histogram(const Args& args) {
    const Tile tile(args.tiling);
    if (args.clears) {  // now `out` is the histogram
        for (int row = 0; row < tile.height && threadIdx.x < tile.width; row++)
            args.counts.item<u32>(
                {tile.at.frame, tile.at.result, tile.at.channel, tile.at.y + row, tile.at.x + threadIdx.x}) = 0;
        return;
    }
    const i64 cell = (Config::AXIS == ROW ? tile.at.y : tile.at.x) / args.length;
    const auto total = [&](int bin) {
        return &args.counts.item<u32>({tile.at.frame, tile.at.result, tile.at.channel, cell, bin});
    };
    // A block counts in shared memory first, if the bins fit there.
    u32* const own = (u32*)shared_memory();
    const int bins = Config::SHARED ? args.counts.size[COLUMN] : 0;
    for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) own[bin] = 0;
    __syncthreads();
    if (threadIdx.x < tile.width) {
        const char* column = args.tiling.in.address(tile.at) + threadIdx.x * args.tiling.in.stride[COLUMN];
        // A value is held to the bins, whatever range was predicted for it.
        const int last_bin = args.counts.size[COLUMN] - 1;
        const auto value = [&](int row) {
            return min(int(*(const typename Config::In*)(column + row * args.tiling.in.stride[ROW])), last_bin);
        };
        // Equal values are counted together, since flat images would queue at one count.
        int last = value(0), count = 0;
#pragma unroll 8
        for (int row = 0; row < tile.height; row++, count++)
            if (const int next = value(row); next != last) {
                atomicAdd(Config::SHARED ? own + last : total(last), count);
                last = next;
                count = 0;
            }
        atomicAdd(Config::SHARED ? own + last : total(last), count);
    }
    __syncthreads();
    for (int bin = threadIdx.x; bin < bins; bin += blockDim.x)
        if (own[bin]) atomicAdd(total(bin), own[bin]);
}
