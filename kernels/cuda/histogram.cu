// Counts the values of a cell, or one digit of their keys. A block has a whole cell, and counts in shared memory.
// Several blocks share out bins that do not fit there. imgpipe/graph/histogram.py says what is counted.
#include "cells.cuh"

struct Args {
    View counts, starts;
    Cells cells;
    i64 block_bins, shift, skips_infinite;
};

DEVICE u32 wrapping_difference(i32 a, i32 b) { return u32(a) - u32(b); }
DEVICE u64 wrapping_difference(i64 a, i64 b) { return u64(a) - u64(b); }
DEVICE unsigned __int128 wrapping_difference(i128 a, i128 b) { return (unsigned __int128)a - (unsigned __int128)b; }

template <class Config> DEVICE void histogram(const Args& args) {
    using In = typename Config::In;
    using Key = typename Config::Key;
    constexpr int THREADS = Config::THREADS, STARTS = Config::STARTS;
    const int all_bins = args.counts.size[COLUMN], shift = args.shift;
    u32 rest = blockIdx.x;
    const int first_bin = take(rest, ceil_div(all_bins, args.block_bins)) * args.block_bins;
    const int bins = min(all_bins - first_bin, int(args.block_bins));
    const Cell cell(args.cells, rest);
    const Position& at = cell.result;

    u32* const own = (u32*)shared_memory();
    for (int bin = threadIdx.x; bin < STARTS * bins; bin += THREADS) own[bin] = 0;
    Key starts[STARTS];
#pragma unroll
    for (int k = 0; k < STARTS; k++)
        starts[k] = Config::DIGITS ? args.starts.item<Key>({at.frame, k, at.channel, 0, 0}) : first_bin;
    __syncthreads();

    In largest = 0;
    if constexpr (is_real<In>) largest = same<In, float> ? LARGEST_FLOAT : LARGEST_DOUBLE;
    if (!args.skips_infinite) largest *= 2;  // infinity
    cell.each_value<In, THREADS, Config::ITEMS>([&](In value) {
        if constexpr (is_real<In>)
            if (!(fabs(value) <= largest)) return;
        // A value is held to the bins, whatever range was predicted for it.
        const Key leading = Config::DIGITS ? key_of<false>(value) >> shift : min(int(value), all_bins - 1);
        // An atomic takes its time however few lanes take part, so equal starts share the first one's counts.
        int index = -1;
#pragma unroll
        for (int k = STARTS - 1; k >= 0; k--)
            if (const auto digit = wrapping_difference(leading, starts[k]); digit < u32(bins))
                index = k * bins + int(digit);
        if (index >= 0) atomicAdd(own + index, 1);
    });
    __syncthreads();
#pragma unroll
    for (int k = 0; k < STARTS; k++) {
        const u32* counts = own + k * bins;
#pragma unroll
        for (int earlier = k - 1; earlier >= 0; earlier--)
            if (starts[earlier] == starts[k]) counts = own + earlier * bins;
        for (int bin = threadIdx.x; bin < bins; bin += THREADS)
            args.counts.item<u32>({at.frame, at.result + k, at.channel, at.y, first_bin + bin}) = counts[bin];
    }
}
