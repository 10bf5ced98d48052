// Copies a flipped array. Rows of any alignment come and go in 16-byte pieces, and if they are read BACKWARDS, their
// pixels change order in shared memory. T only has to have the pixel type's size.
#include "tile.cuh"

struct Args {
    Tiling tiling;
    Border border;
};

// For rows of one channel of 1 or 2 bytes that are made of aligned pieces. Those need no shared memory.
template <class Config> DEVICE void mirror_pieces(const Args& args) {
    constexpr int SIZE = sizeof(typename Config::Item), ITEMS = 16 / SIZE;
    constexpr int ACROSS = Config::PITCH / 16 - 1, DOWN = Config::THREADS / ACROSS;
    const View &in = args.tiling.in, &out = args.tiling.out;
    const Tile tile(args.tiling);
    const int column = threadIdx.x % ACROSS * ITEMS, first_row = threadIdx.x / ACROSS;
    if (column >= tile.width) return;
    Position to = tile.at;
    to.y += first_row, to.x += column;
    Position from = to;
    if (Config::BACKWARDS) from.x = in.size[COLUMN] - to.x - ITEMS;
    uint4 pieces[Config::ROWS / DOWN];
#pragma unroll
    for (int i = 0; i < Config::ROWS / DOWN; i++)
        if (first_row + i * DOWN < tile.height)
            pieces[i] = __ldg((const uint4*)(in.address(from) + i * DOWN * in.stride[ROW]));
#pragma unroll
    for (int i = 0; i < Config::ROWS / DOWN; i++) {
        uint4 words = pieces[i];
        if constexpr (Config::BACKWARDS) {
            const auto turned = [](u32 word) { return __byte_perm(word, 0, SIZE == 1 ? 0x0123 : 0x1032); };
            words = make_uint4(turned(words.w), turned(words.z), turned(words.y), turned(words.x));
        }
        if (first_row + i * DOWN < tile.height) *(uint4*)(out.address(to) + i * DOWN * out.stride[ROW]) = words;
    }
}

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
