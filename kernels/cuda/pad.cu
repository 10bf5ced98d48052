// A border and nothing else: the load, then the store. T only has to have the pixel type's size.
#include "tile.cuh"

struct Args {
    Tiling tiling;
    Border border;
};

template <class Config> DEVICE void pad(const Args& args) {
    using T = typename Config::Item;
    const Tile tile(args.tiling);
    const View& out = args.tiling.out;
    load_tile<T, Config::LANES, Config::PITCH, 0, Config::THREADS>(0, args.tiling.in, args.border, tile.at, tile.height,
                                                                   tile.width);
    store_tile<T, Config::PITCH, Config::THREADS>(shared_memory(), out.address(tile.at), out.stride[ROW], tile.height,
                                                  tile.width * Config::LANES * sizeof(T));
}
