// Counts the values of a cell, or one digit of their keys. A block has a whole cell, and counts in shared memory.
// Several blocks share out bins that do not fit there. imgpipe/graph/histogram.py says what is counted.
#include "pack.cuh"

struct Args {
    View counts, in, starts;
    i64 axis, length, block_bins, shift, skips_infinite;
};

DEVICE u32 wrapping_difference(i32 a, i32 b) { return u32(a) - u32(b); }
DEVICE u64 wrapping_difference(i64 a, i64 b) { return u64(a) - u64(b); }
DEVICE unsigned __int128 wrapping_difference(i128 a, i128 b) { return (unsigned __int128)a - (unsigned __int128)b; }

template <class Config> DEVICE void histogram(const Args& args) {
    using In = typename Config::In;
    using Key = typename Config::Key;
    constexpr int THREADS = Config::THREADS, ITEMS = Config::ITEMS, STARTS = Config::STARTS, AT_ONCE = 4;
    const int all_bins = args.counts.size[COLUMN], shift = args.shift;
    u32 rest = blockIdx.x;
    const auto take = [&](u32 count) {
        const u32 remainder = rest % count;
        rest /= count;
        return remainder;
    };
    const int first_bin = take(ceil_div(all_bins, args.block_bins)) * args.block_bins;
    const int bins = min(all_bins - first_bin, int(args.block_bins)), cell = take(args.counts.size[ROW]);
    Position at = {};
    at.channel = take(args.counts.size[CHANNEL]), at.result = take(args.in.size[RESULT]), at.frame = rest;

    u32* const own = (u32*)shared_memory();
    for (int bin = threadIdx.x; bin < STARTS * bins; bin += THREADS) own[bin] = 0;
    Key starts[STARTS];
#pragma unroll
    for (int k = 0; k < STARTS; k++)
        starts[k] = Config::DIGITS ? args.starts.item<Key>({at.frame, k, at.channel, 0, 0}) : first_bin;
    __syncthreads();

    const auto count = [&](In value) {
        if constexpr (is_real<In>)
            if (args.skips_infinite ? !isfinite(value) : isnan(value)) return;
        // A value is held to the bins, whatever range was predicted for it.
        const Key leading = Config::DIGITS ? key_of<false>(value) >> shift : min(int(value), all_bins - 1);
#pragma unroll
        for (int k = 0; k < STARTS; k++)
            if (const auto digit = wrapping_difference(leading, starts[k]); digit < u32(bins))
                atomicAdd(own + k * bins + int(digit), 1);
    };
    const bool is_of_rows = args.axis == ROW;
    (is_of_rows ? at.y : at.x) = cell * args.length;
    const int height = is_of_rows ? min(args.length, args.in.size[ROW] - at.y) : args.in.size[ROW];
    const int pieces = (is_of_rows ? args.in.size[COLUMN] : min(args.length, args.in.size[COLUMN] - at.x)) / ITEMS;
    const char* const corner = args.in.address(at);
    const int rows_on = THREADS / pieces, pieces_on = THREADS % pieces;
    for (int row = threadIdx.x / pieces, piece = threadIdx.x % pieces; row < height;) {
        Piece<In, ITEMS> loaded[AT_ONCE];
        bool is_inside[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const char* address = corner + row * args.in.stride[ROW] + piece * (ITEMS * args.in.stride[COLUMN]);
            if ((is_inside[i] = row < height)) loaded[i] = load_piece<In, ITEMS>(address);
            row += rows_on, piece += pieces_on;
            if (piece >= pieces) piece -= pieces, row++;
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (is_inside[i])
#pragma unroll
                for (const In value : loaded[i].items) count(value);
    }
    __syncthreads();
    for (int k = 0; k < STARTS; k++)
        for (int bin = threadIdx.x; bin < bins; bin += THREADS)
            args.counts.item<u32>({at.frame, at.result + k, at.channel, cell, first_bin + bin}) = own[k * bins + bin];
}
