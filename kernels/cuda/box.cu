// Sums of equal taps down columns or along rows, at a cost that does not follow their number.
#include "tile.cuh"
#include "warp.cuh"

template <class Total> struct alignas(8) Box {
    char* ends;  // for floats: one value for each output, in the order of the threads
    i64 length;
    alignas(8) Total tap;
};

constexpr int BATCH = 8;

// Calls use(i, load(i)) for each i below `count`, with several loads under way at once.
template <class Load, class Use> DEVICE void in_batches(int count, Load load, Use use) {
    int first = 0;
#pragma unroll 1
    for (; first + BATCH <= count; first += BATCH) {
        decltype(load(0)) values[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) values[i] = load(first + i);
#pragma unroll
        for (int i = 0; i < BATCH; i++) use(first + i, values[i]);
    }
#pragma unroll 1
    for (; first < count; first++) use(first, load(first));
}

// Whole numbers are multiplied by the tap once they are added up, and floats before.
template <class Config, class Args>
DEVICE void put(const Args& args, char* out, const Position& at, typename Config::Total total) {
    const typename Config::Sum sum = Config::EXACT ? total * args.box.tap : total;
    *(typename Config::Out*)out = saturate<typename Config::Out>(Config::finish(&sum, args.pointwise, at));
}

// Calls keep(row, total) with the sums of `length` terms from each of `count` rows, by adding the row that enters and
// subtracting the one that leaves. That is exact only for whole numbers.
template <class Config, class Term, class Keep> DEVICE void slide(int length, int count, Term term, Keep keep) {
    using Total = typename Config::Total;
    Total total = 0;
    in_batches(length, term, [&](int, Total value) { total += value; });
    keep(0, total);
    if constexpr (Config::SLIDES)
        in_batches(
            count - 1, [&](int row) { return term(row + length) - term(row); },
            [&](int row, Total change) { keep(row + 1, total += change); });
}

// The same by van Herk's method: a window is the end of one block of rows and the start of the next. Nothing is
// subtracted, so NaN and rounding errors stay inside their windows. `ends` has room for this thread's sums.
template <class Config, class Total, class Term, class Keep>
DEVICE void slide_by_blocks(int length, int count, Total* ends, Term term, Keep keep) {
    constexpr u32 STRIDE = Config::STRIDE;
    struct Pair {
        Total end, term;
    };
    const auto end = [&](u32 row) -> Total& { return ends[row / STRIDE * blockDim.x]; };
    for (int first = 0; first < count; first += length) {
        const int last = first + length - 1;
        Total total = 0;
        in_batches(
            length, [&](int i) { return term(last - i); },
            [&](int i, Total value) {
                total += value;
                if (last - i < count && (last - i) % STRIDE == 0) end(last - i) = total;
            });
        keep(first, total);
        total = 0;
        in_batches(
            min(length, count - first) - 1, [&](int i) { return Pair{end(first + 1 + i), term(last + 1 + i)}; },
            [&](int i, Pair pair) { keep(first + 1 + i, pair.end + (total += pair.term)); });
    }
}

// A thread has one column of a tile. It slides the window a row at a time, and keeps every STRIDE-th sum.
template <class Config, class Args> DEVICE void box_columns(const Args& args) {
    using Total = typename Config::Total;
    constexpr u32 STRIDE = Config::STRIDE;
    const Tile tile(args.tiling);
    if (threadIdx.x / Config::LANES >= tile.width) return;
    Position at = tile.at;
    at.channel += threadIdx.x % Config::LANES;
    at.x += threadIdx.x / Config::LANES;
    char* out = settled(args.tiling.out.address(at));
    const int length = args.box.length, count = (tile.height - 1) * STRIDE + 1;
    const auto keep = [&](u32 row, Total total) {
        if (row % STRIDE) return;
        const Position here = {at.frame, at.result, at.channel, at.y + row / STRIDE, at.x};
        put<Config>(args, out + row / STRIDE * args.tiling.out.stride[ROW], here, total);
    };
    const Position start = {at.frame, at.result, at.channel, at.y * STRIDE, at.x};
    Line<typename Config::In, ROW, typename Config::Index>(args.tiling.in, args.border, start)
        .reading(count + length - 1, [&](auto read) {
            const auto term = [&](int row) { return convert<Total>(read(row)) * (Config::EXACT ? 1 : args.box.tap); };
            if constexpr (Config::EXACT || !Config::SLIDES) {
                slide<Config>(length, count, term, keep);
            } else {
                Total* ends = (Total*)args.box.ends + i64(blockIdx.x) * args.tiling.height * blockDim.x + threadIdx.x;
                slide_by_blocks<Config>(length, count, ends, term, keep);
            }
        });
}

// For whole numbers. A warp has one row of a tile, and adds up the changes from each window to the next.
template <class Config, class Args> DEVICE void box_rows(const Args& args) {
    using Total = typename Config::Total;
    constexpr u32 STRIDE = Config::STRIDE;
    const Tile tile(args.tiling);
    const int lane = threadIdx.x % 32, length = args.box.length, count = (tile.width - 1) * STRIDE + 1;
    if (threadIdx.x / 32 >= tile.height) return;
    Position at = tile.at;
    at.y += threadIdx.x / 32;
    char* out = settled(args.tiling.out.address(at));
    const Position start = {at.frame, at.result, at.channel, at.y, at.x * STRIDE};
    Line<typename Config::In, COLUMN, typename Config::Index>(args.tiling.in, args.border, start)
        .reading(count + length - 1, [&](auto read) {
            const auto term = [&](int x, bool wanted) { return wanted ? convert<Total>(read(x)) : Total(0); };
            Total total = 0;
#pragma unroll 4
            for (int x = lane; x < length - 1; x += 32) total += term(x, true);
            total = from_lane(running_sum(total), 31);
            const auto change = [&](int step) {
                const int x = 32 * step + lane;
                return term(x + length - 1, x < count) - term(x - 1, x && x < count);
            };
            in_batches(ceil_div(count, 32), change, [&](int step, Total value) {
                const u32 x = 32 * step + lane;
                const Total sum = running_sum(value);
                const Position here = {at.frame, at.result, at.channel, at.y, at.x + x / STRIDE};
                if (x < count && x % STRIDE == 0)
                    put<Config>(args, out + x / STRIDE * args.tiling.out.stride[COLUMN], here, total + sum);
                total += from_lane(sum, 31);
            });
        });
}

// For floats. A block has one row of a tile, and makes sums of 1, 2, 4... values, of which the length's bits pick some.
// Nothing is subtracted, and no sum depends on where the tile lies.
template <class Config, class Args> DEVICE void box_doubling(const Args& args) {
    using Total = typename Config::Total;
    constexpr u32 STRIDE = Config::STRIDE, THREADS = Config::THREADS, EACH = Config::EACH;
    const Tile tile(args.tiling);
    const int length = args.box.length, count = (tile.width - 1) * STRIDE + 1;
    const Position start = {tile.at.frame, tile.at.result, tile.at.channel, tile.at.y, tile.at.x * STRIDE};
    Total own[EACH] = {}, totals[EACH] = {};
    Line<typename Config::In, COLUMN, typename Config::Index>(args.tiling.in, args.border, start)
        .reading(count + length - 1, [&](auto read) {
#pragma unroll
            for (int i = 0; i < EACH; i++)
                if (threadIdx.x + i * THREADS < count + length - 1)
                    own[i] = convert<Total>(read(threadIdx.x + i * THREADS)) * args.box.tap;
        });
    // Shared memory has room for what is read past the last sum, which no output needs.
    Total* sums = (Total*)shared_memory() + threadIdx.x;
#pragma unroll 1
    for (int span = 1; span <= length; span *= 2) {
#pragma unroll
        for (int i = 0; i < EACH; i++) sums[i * THREADS] = own[i];
        __syncthreads();
        if (length & span) {
#pragma unroll
            for (int i = 0; i < EACH; i++) totals[i] += sums[i * THREADS + (length & (span - 1))];
        }
#pragma unroll
        for (int i = 0; i < EACH; i++) own[i] += sums[i * THREADS + span];
        __syncthreads();
    }
    char* out = settled(args.tiling.out.address(tile.at));
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        const u32 x = threadIdx.x + i * THREADS;
        const Position here = {start.frame, start.result, start.channel, start.y, tile.at.x + x / STRIDE};
        if (x < count && x % STRIDE == 0)
            put<Config>(args, out + x / STRIDE * args.tiling.out.stride[COLUMN], here, totals[i]);
    }
}
