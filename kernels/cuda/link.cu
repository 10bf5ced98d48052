// Canny's hysteresis in place, as a union of sets in three launches. A weak ridge is the member with its number in
// the plane, and all strong ridges are the set 0.
#include "pack.cuh"
#include "sets.cuh"
#include "tile.cuh"

constexpr u8 WEAK = 1, STRONG = 255;
enum Launch { START, UNITE, FINISH };

// A block first lists the weak ridges of its tile, which are few, so that all its threads have work.
template <class Config, class Args> DEVICE void link(const Args& args) {
    using Label = typename Config::Label;
    constexpr int ACROSS = Config::WIDTH / 4, DOWN = Config::THREADS / ACROSS, EACH = Config::HEIGHT / DOWN;
    __shared__ u16 list[Config::HEIGHT * Config::WIDTH];
    __shared__ int count;
    const View& view = args.tiling.out;
    const Tile tile(args.tiling);
    const i64 pitch = view.stride[ROW], height = view.size[ROW], width = view.size[COLUMN];
    u8* const corner = (u8*)view.address(tile.at);
    const int left = threadIdx.x % ACROSS * 4, top = threadIdx.x / ACROSS;
    if (!threadIdx.x) count = 0;
    // A thread looks at four columns of EACH rows. Bit 8 * column + row says whether that pixel is weak.
    u32 weak = 0;
#pragma unroll
    for (int i = 0; i < EACH; i++)
        if (const int y = top + i * DOWN; y < tile.height && left < tile.width) {
            const u32 four = bit_cast<u32>(load_four<u8>((char*)corner + y * pitch + left, tile.width - 1 - left));
            weak |= (four & ~(four >> 7) & 0x01010101) << i;  // the lowest bit without the highest
        }
    weak &= tile.width - left < 4 ? (1u << 8 * max(tile.width - left, 0)) - 1 : ~0u;
    __syncthreads();
    for (int place = weak ? atomicAdd(&count, __popc(weak)) : 0; weak; weak &= weak - 1) {
        const int bit = __ffs(weak) - 1;
        list[place++] = (top + bit % 8 * DOWN) * Config::WIDTH + left + bit / 8;
    }
    __syncthreads();
    const i64 plane = (tile.at.frame * view.size[RESULT] + tile.at.result) * view.size[CHANNEL] + tile.at.channel;
    const Sets<Label> sets = {args.labels + plane * height * width};
    for (int index = threadIdx.x; index < count; index += Config::THREADS) {
        const int row = list[index] / Config::WIDTH, column = list[index] % Config::WIDTH;
        const i64 y = tile.at.y + row, x = tile.at.x + column;
        u8* const pixel = corner + row * pitch + column;
        const Label own = y * width + x + 1;
        const auto is = [&](int dy, int dx, u8 kind) {
            return u64(y + dy) < u64(height) && u64(x + dx) < u64(width) && pixel[dy * pitch + dx] == kind;
        };
        if (args.launch == START) {
            bool touches = false;
#pragma unroll
            for (int i = 0; i < 9; i++) touches |= is(i / 3 - 1, i % 3 - 1, STRONG);
            sets.labels[own - 1] = touches ? 0 : own;
        } else if (args.launch == UNITE) {
            // The four neighbours that come before this pixel, row by row, as bits.
            u32 earlier = 0;
#pragma unroll
            for (int i = 0; i < 4; i++) earlier |= is(i / 3 - 1, i % 3 - 1, WEAK) ? 1 << i : 0;
#pragma unroll 1
            for (; earlier; earlier &= earlier - 1) {
                const int i = __ffs(earlier) - 1;
                sets.unite(own, own + (i / 3 - 1) * width + i % 3 - 1);
            }
        } else if (!sets.root(own)) {
            *pixel = STRONG;
        }
    }
}
