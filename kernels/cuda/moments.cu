// Finds the extremes and sums of a cell's values in one pass. A block has a whole cell.
#include "cells.cuh"
#include "warp.cuh"
// This needs the types of the headers above.
#include "../shared/cell_moments.h"

struct Args {
    View out;
    Cells cells;
};

template <class Config> DEVICE void moments(const Args& args) {
    using In = typename Config::In;
    using Sum = typename Config::Sum;
    using Moments = CellMoments<In, Sum>;
    constexpr int WARPS = Config::THREADS / 32;
    const Cell cell(args.cells, blockIdx.x);
    // A thread does not know its least value yet, so it first sums the differences from its first one.
    Moments own = {};
    In pivot = 0;
    int count = 0;
    cell.each_value<In, Config::THREADS, Config::ITEMS>([&](In value) {
        if (value != value) return;
        if (!count++) pivot = own.low = own.high = value;
        own.low = value < own.low ? value : own.low, own.high = value > own.high ? value : own.high;
        const Sum apart = is_real<In> || value >= pivot ? Moments::apart(value, pivot) : -Moments::apart(pivot, value);
        own.first += apart, own.second = multiply_add(apart, apart, own.second);
    });
    own.count = count;
    own.raise(Moments::apart(pivot, own.low));
    for (int distance = 1; distance < 32; distance *= 2) own.merge(from_lane(own, threadIdx.x % 32 ^ distance));
    __shared__ Moments of_warps[WARPS];
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
    __syncthreads();
    if (threadIdx.x) return;
    for (int warp = 1; warp < WARPS; warp++) own.merge(of_warps[warp]);
    own.write(args.out.address(cell.result), args.out.stride[COLUMN], i64(cell.height) * cell.width);
}
