// One pass of a distance transform: along each line, the least of value[c] + (spacing * (x - c))^2 over all c.
// The best c never falls as x grows. So a block solves the middle of its line, then the quarters, and so on, and looks
// for each only between the answers of its two neighbours.
#include "view.cuh"
#include "warp.cuh"

struct Args {
    View out, in;
    i32* nearest;  // the best c for each x of each line
    i64 no_steps;  // unless it is 0, the input counts steps, and from so many on has found nothing
    double step, spacing;
};

struct Candidate {
    double cost;
    int place;

    DEVICE void take_if_better(Candidate other) {
        if (other.cost < cost || (other.cost == cost && other.place < place)) *this = other;
    }
};

template <class Config> DEVICE void distances(const Args& args) {
    using In = typename Config::In;
    // A warp shares the search of a longer range.
    constexpr int LONGEST_ALONE = 24;
    const double infinity = __longlong_as_double(0x7ffll << 52), weight = args.spacing * args.spacing,
                 inverse = 1 / weight;
    Position at = {};
    u32 line = blockIdx.x;
    at.y = line % args.in.size[ROW], line /= args.in.size[ROW];
    at.channel = line % args.in.size[CHANNEL], line /= args.in.size[CHANNEL];
    at.result = line % args.in.size[RESULT], at.frame = line / args.in.size[RESULT];
    const int length = args.in.size[COLUMN], lane = threadIdx.x % 32;
    const char* in = args.in.address(at);
    i32* const nearest = args.nearest + i64(blockIdx.x) * length;

    const auto candidate = [&](int x, int c) {
        const In given = __ldg((const In*)(in + c * args.in.stride[COLUMN]));
        const double across = given * args.step, apart = x - c;
        const double value = is_real<In> ? given : given >= args.no_steps ? infinity : across * across;
        return Candidate{value + weight * apart * apart, c};
    };
    // Each round has the x for which x + 1 is an odd multiple of the gap.
    for (int gap = 1 << (31 - __clz(length)); gap; gap /= 2) {
        for (i64 start = gap - 1; start < length; start += 2ll * gap * blockDim.x) {
            const i64 wanted = start + 2ll * gap * threadIdx.x;
            const int x = min(wanted, length - 1ll);
            Candidate best = candidate(x, x);
            int first = 0, last = -1;
            if (wanted < length && best.cost > 0) {
                // Nothing further away than its own value allows can be better.
                const int reach = min(rough_sqrt(float(best.cost * inverse)) * 1.001f, float(length));
                first = max(x >= gap ? nearest[x - gap] : 0, x - reach);
                last = min(x + gap < length ? nearest[x + gap] : length - 1, x + reach);
            }
            if (last - first < LONGEST_ALONE)
                for (int c = first; c <= last; c++) best.take_if_better(candidate(x, c));
            for (u32 long_ones = __ballot_sync(WHOLE_WARP, last - first >= LONGEST_ALONE); long_ones;
                 long_ones &= long_ones - 1) {
                const int owner = __ffs(long_ones) - 1, own_x = from_lane(x, owner), own_last = from_lane(last, owner);
                Candidate found = {infinity, length};
                for (int c = from_lane(first, owner) + lane; c <= own_last; c += 32)
                    found.take_if_better(candidate(own_x, c));
#pragma unroll
                for (int distance = 1; distance < 32; distance *= 2)
                    found.take_if_better(from_lane(found, lane ^ distance));
                if (lane == owner) best.take_if_better(found);
            }
            if (wanted < length) nearest[x] = best.place;
        }
        __syncthreads();
    }
    for (at.x = threadIdx.x; at.x < length; at.x += blockDim.x) {
        const double cost = candidate(at.x, nearest[at.x]).cost;
        args.out.item<typename Config::Out>(at) = same<typename Config::Out, float> ? sqrt(cost) : cost;
    }
}
