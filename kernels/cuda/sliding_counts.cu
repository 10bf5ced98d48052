// Any rank of a large window of values that have at most 8 bits, by Huang's method. A thread goes down one column with
// a histogram of its window, in which each step changes only the window's upper and lower edges.
#include "tile.cuh"

// Offsets are in bytes, from the window's corner. A step starts at the corner of the window above.
struct Sliding {
    const i64 *all, *leaving, *entering;
    i64 count, edge_count, lowest, rank;
};

// A thread's words lie a block apart, so that no two lanes of a warp share a bank.
template <class Config> struct Histogram {
    static constexpr int BITS = Config::COUNT_BITS, EACH = 32 / BITS, WORDS = 256 / EACH;
    u32* words;
    int level = 0, below = 0;  // the latest result, and how many values are less

    DEVICE Histogram() : words((u32*)shared_memory() + threadIdx.x) {
        for (int word = 0; word < WORDS; word++) words[word * Config::THREADS] = 0;
    }

    // Nobody else has these words. But an atomic addition need not wait for the one before it.
    DEVICE void change(u32 value, int by) {
        atomicAdd(words + value / EACH * Config::THREADS, u32(by) << value % EACH * BITS);
        below += int(value) < level ? by : 0;
    }

    DEVICE int count(u32 value) const {
        return words[value / EACH * Config::THREADS] >> value % EACH * BITS & ((1 << BITS) - 1);
    }

    DEVICE int ranked(int rank) {
        while (below > rank) below -= count(--level);
        for (int own; below + (own = count(level)) <= rank; level++) below += own;
        return level;
    }
};

template <class Config, class Args> DEVICE void slide_counts(const Args& args) {
    using In = typename Config::In;
    using Out = typename Config::Out;
    const Sliding& sliding = args.sliding;
    const View &in = args.tiling.in, &out = args.tiling.out;
    const Tile tile(args.tiling);
    if (threadIdx.x >= tile.width) return;
    Position at = tile.at;
    at.x += threadIdx.x;
    const char* corner = in.address(at);
    Histogram<Config> histogram;
    // Loads come in batches, since the compiler keeps them behind any atomic operation.
    const auto change_all = [&](const i64* offsets, int count, int by) {
        constexpr int BATCH = 8;
        const auto value = [&](int place) {
            return u32(__ldg((const In*)(corner + __ldg(offsets + place))) - In(sliding.lowest)) & 255;
        };
        int place = 0;
        for (; place + BATCH <= count; place += BATCH) {
            u32 values[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++) values[i] = value(place + i);
#pragma unroll
            for (int i = 0; i < BATCH; i++) histogram.change(values[i], by);
        }
        for (; place < count; place++) histogram.change(value(place), by);
    };
    change_all(sliding.all, sliding.count, 1);
    for (int row = 0; row < tile.height; row++, at.y++) {
        if (row) {
            change_all(sliding.leaving, sliding.edge_count, -1);
            change_all(sliding.entering, sliding.edge_count, 1);
            corner += in.stride[ROW];
        }
        const auto value = typename Config::Sum(histogram.ranked(sliding.rank) + sliding.lowest);
        out.template item<Out>(at) = saturate<Out>(Config::finish(&value, args.pointwise, at));
    }
}
