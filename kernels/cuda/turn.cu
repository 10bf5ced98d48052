// Copies an array whose columns lie further apart than its rows, through a square of SIDE pixels in shared memory,
// or one that is only flipped.
#include "tile.cuh"

struct Args {
    Tiling tiling;
};

template <class Config> DEVICE void turn(const Args& args) {
    using T = typename Config::Item;
    constexpr int SIDE = Config::SIDE, LANES = Config::LANES, EACH = SIDE * SIDE * LANES / Config::THREADS;
    const View &in = args.tiling.in, &out = args.tiling.out;
    const Tile tile(args.tiling);
    // Neighbouring threads differ in `fast`, which follows the memory both when reading and when writing.
    const int lane = threadIdx.x % LANES, fast = threadIdx.x / LANES % SIDE, slow = threadIdx.x / LANES / SIDE;
    const char* from = in.address(tile.at) + lane * in.stride[CHANNEL] + fast * in.stride[Config::TURNS ? ROW : COLUMN];
    char* to =
        out.address(tile.at) + lane * out.stride[CHANNEL] + fast * out.stride[COLUMN] + slow * EACH * out.stride[ROW];
    const i64 step = in.stride[Config::TURNS ? COLUMN : ROW];
    const int lines = Config::TURNS ? tile.width : tile.height;
    T items[EACH] = {};
    from += slow * EACH * step;
#pragma unroll
    for (int i = 0; i < EACH; i++, from += step)
        if (fast < (Config::TURNS ? tile.height : tile.width) && slow * EACH + i < lines) items[i] = *(const T*)from;
    if constexpr (Config::TURNS) {
        // The spare word puts a column's pixels on different banks.
        __shared__ T square[SIDE][SIDE * LANES + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
#pragma unroll
        for (int i = 0; i < EACH; i++) square[fast][(slow * EACH + i) * LANES + lane] = items[i];
        __syncthreads();
#pragma unroll
        for (int i = 0; i < EACH; i++) items[i] = square[slow * EACH + i][fast * LANES + lane];
    }
#pragma unroll
    for (int i = 0; i < EACH; i++, to += out.stride[ROW])
        if (slow * EACH + i < tile.height && fast < tile.width) *(T*)to = items[i];
}
