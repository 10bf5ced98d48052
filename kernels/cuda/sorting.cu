// Sorts each pixel's values along the frames of a view, and gives two ranks of them or their clipped mean.
// A block takes PIXELS at a time, and all of its threads share their sorting.
// A short line is sorted in one thread's registers instead, by the generated network Config::sort.
#include "view.cuh"
// This needs the types of the header above.
#include "../shared/sorted_lines.h"

struct Args {
    View out, in;
    SortedSummary asked;
    Bits absent;
    char* spare;  // for lines that do not fit in shared memory
    i64 pixels;
};

template <class Config> DEVICE void sort_lines(const Args& args) {
    using Key = typename Config::Key;
    constexpr int PIXELS = Config::PIXELS, TEAM = Config::THREADS / PIXELS;
    const int count = args.in.size[FRAME], member = threadIdx.x / PIXELS;
    Key* const all = Config::SHARED ? (Key*)shared_memory() : (Key*)args.spare + i64(blockIdx.x) * PIXELS * count;
    Key* const keys = all + threadIdx.x % PIXELS;
    const auto meet = [] {
        if (TEAM > 1) __syncthreads();
    };
    const auto exchange = [&](int first, int second) {
        const Key a = keys[first * PIXELS], b = keys[second * PIXELS];
        keys[first * PIXELS] = b < a ? b : a, keys[second * PIXELS] = b < a ? a : b;
    };
    for (i64 start = i64(blockIdx.x) * PIXELS; start < args.pixels; start += i64(gridDim.x) * PIXELS) {
        const i64 wanted = start + threadIdx.x % PIXELS;
        u64 rest = min(wanted, args.pixels - 1);
        const char* in = args.in.data;
        char* out = args.out.data;
#pragma unroll
        for (int axis = COLUMN; axis > FRAME; axis--) {
            const u64 size = args.in.size[axis], at = rest < size ? rest : rest % size;
            rest = rest < size ? 0 : rest / size;
            in += at * args.in.stride[axis], out += at * args.out.stride[axis];
        }
        const auto load = [&](int place) { return *(const Key*)(in + place * args.in.stride[FRAME]); };
        if constexpr (Config::HAS_NETWORK) {
            // The network may have more places than the line, and those sort to the end.
            Config::sort([&](int place) { return +(place < count ? load(place) : highest<Key>()); },
                         [&](int place, Key key) {
                             if (place < count) keys[place * PIXELS] = key;
                         });
        } else {
#pragma unroll 8
            for (int place = member; place < count; place += TEAM) keys[place * PIXELS] = load(place);
            meet();
            sort_places(count, member, TEAM, exchange, meet);
        }
        if (!member && wanted < args.pixels) {
            const SortedLine<Key> line = {keys, PIXELS, count, args.asked};
            const int present = line.count_present(bit_cast<Key>(args.absent));
            if constexpr (Config::CLIPS) {
                *(double*)out = line.template clipped_mean<Config::FLOATS>(present);
            } else {
                const RankPair found = args.asked.ranks(present, count);
                *(Key*)out = line.key(found.low), *(Key*)(out + args.out.stride[FRAME]) = line.key(found.high);
            }
        }
        meet();
    }
}
