// Ranks of integers in a window with a depth, by a network that is written for it. Any border is already in the input.
// A thread has ROWS rows, which share the sorting of what they share. With two COLUMNS, those are the halves of a word.
#include "tile.cuh"

template <class Config, class Args> struct Patch {
    using In = typename Config::In;
    static constexpr bool IS_PAIR = Config::COLUMNS == 2, IS_SIGNED = In(-1) < In(0);

    const Args& args;
    const Position at;
    const char* corner;

    DEVICE auto load(int layer, int row, int column) const {
        const View& in = args.tiling.in;
        const i64 step = Config::STEP ? Config::STEP : in.stride[COLUMN];
        const char* address = corner + layer * args.layer_stride + row * in.stride[ROW] + column * step;
        const In first = __ldg((const In*)address);
        if constexpr (IS_PAIR) return __byte_perm(first, __ldg((const In*)(address + step)), 0x5410);
        else return first;
    }

    template <class T> static DEVICE T min(T a, T b) {
        if constexpr (IS_PAIR) return IS_SIGNED ? __vmins2(a, b) : __vminu2(a, b);
        else return b < a ? b : a;
    }

    template <class T> static DEVICE T max(T a, T b) {
        if constexpr (IS_PAIR) return IS_SIGNED ? __vmaxs2(a, b) : __vmaxu2(a, b);
        else return b > a ? b : a;
    }

    template <class T> DEVICE void store(int row, T values) const {
        using Out = typename Config::Out;
#pragma unroll
        for (int column = 0; column < Config::COLUMNS; column++) {
            const Position own = {at.frame, at.result, at.channel, at.y + row, at.x + column};
            const auto value = convert<typename Config::Sum>(In(values >> 16 * column));
            args.tiling.out.template item<Out>(own) = saturate<Out>(Config::finish(&value, args.pointwise, own));
        }
    }
};

template <class Config, class Args> DEVICE void deep_ranks(const Args& args) {
    const View& out = args.tiling.out;
    Position at = Tile(args.tiling).at;
    at.x += threadIdx.x * Config::COLUMNS;
    if (at.x >= out.size[COLUMN]) return;
    // The last patches move back inside the frame, and store again what their neighbours store.
    at.x = min(at.x, out.size[COLUMN] - Config::COLUMNS);
    at.y = min(at.y, out.size[ROW] - Config::ROWS);
    Config::compute(Patch<Config, Args>{args, at, args.tiling.in.address(at)});
}
