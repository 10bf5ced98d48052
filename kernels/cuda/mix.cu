// Pointwise work that makes one value of the LANES interleaved channels of each pixel. Rows come and go through shared
// memory, since threads that read whole pixels from global memory fetch each piece of it twice.
#include "pack.cuh"
#include "tile.cuh"

template <class Config, class Args> DEVICE void mix(const Args& args) {
    using In = typename Config::In;
    using Sum = typename Config::Sum;
    using Out = typename Config::Out;
    constexpr int LANES = Config::LANES, THREADS = Config::THREADS;
    const View& out = args.tiling.out;
    const Tile tile(args.tiling);
    const Rows given = load_shifted_tile<In, LANES, THREADS>({0, Config::IN_PITCH}, args.tiling.in, args.border,
                                                             tile.at, tile.height, tile.width);
    char* const target = out.address(tile.at);
    const Rows results = Rows{Config::OUT_START, Config::OUT_PITCH}.shifted_like(target, out.stride[ROW]);
    // A thread has some columns. Any beyond the tile's edge stay in shared memory.
#pragma unroll(8 / Config::COLUMNS)
    for (int row = 0; row < tile.height; row++) {
        const In* pixels = (const In*)(shared_memory() + given.start + row * given.pitch) + threadIdx.x * LANES;
        Out* const own = (Out*)(shared_memory() + results.start + row * results.pitch) + threadIdx.x;
        Sum values[Config::COLUMNS][LANES];
#pragma unroll
        for (int i = 0; i < Config::COLUMNS; i++)
#pragma unroll
            for (int lane = 0; lane < LANES; lane++) values[i][lane] = load_as<Sum>(pixels + i * THREADS * LANES + lane);
#pragma unroll
        for (int i = 0; i < Config::COLUMNS; i++)
            own[i * THREADS] = saturate<Out>(Config::finish(values[i], args.pointwise, tile.at));
    }
    __syncthreads();
    store_shifted_tile<THREADS>(results, target, out.stride[ROW], tile.height, tile.width * sizeof(Out));
}
