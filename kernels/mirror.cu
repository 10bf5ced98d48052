// Copies a flipped array. Rows of any alignment come and go in 16-byte pieces, and if they are read BACKWARDS, their
// pixels change order in shared memory. T only has to have the pixel type's size.
#include "tile.cuh"

struct Args {
    Tiling tiling;
    Border border;
};

template <class Config> DEVICE void mirror(const Args& args) {
    using T = typename Config::Item;
    constexpr int LANES = Config::LANES, THREADS = Config::THREADS, PITCH = Config::PITCH;
    const View &in = args.tiling.in, &out = args.tiling.out;
    const Tile tile(args.tiling);
    Position from = tile.at;
    if (Config::BACKWARDS) from.x = in.size[COLUMN] - tile.at.x - tile.width;
    const Rows given = load_shifted_tile<T, LANES, THREADS>({0, PITCH}, in, args.border, from, tile.height, tile.width);
    char* const target = out.address(tile.at);
    const Rows results = Rows{Config::ROWS * (PITCH + 16) + 16, PITCH}.shifted_like(target, out.stride[ROW]);
#pragma unroll 1
    for (int item = threadIdx.x; item < tile.width * LANES; item += THREADS) {
        const int column = Config::BACKWARDS ? tile.width - 1 - item / LANES : item / LANES;
        const char* first = shared_memory() + given.start + (column * LANES + item % LANES) * sizeof(T);
        T items[Config::ROWS];
#pragma unroll
        for (int row = 0; row < Config::ROWS; row++) items[row] = *(const T*)(first + row * given.pitch);
#pragma unroll
        for (int row = 0; row < Config::ROWS; row++)
            ((T*)(shared_memory() + results.start + row * results.pitch))[item] = items[row];
    }
    __syncthreads();
    store_shifted_tile<THREADS>(results, target, out.stride[ROW], tile.height, tile.width * LANES * sizeof(T));
}
