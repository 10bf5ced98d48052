// Totals and running totals along one axis, a segment of a line at a time. Long lines take several launches: the
// segments' totals, a sweep over those, and for running totals a last launch that starts each segment from them.
// Each item passes through Config::finish as it is read, which does any pointwise work before the sweep.
#include "pack.cuh"
#include "warp.cuh"

struct Lines {
    View in, out, carry;
    i64 segment, has_carry, seeks_max;
};

// A segment belongs to a warp (TEAM 32) along rows, and to one thread (TEAM 1) along other axes.
// If there are few rows, all the warps of a block (TEAMS) share a segment, and each has a part of it.
template <class Config, class Args> struct Segment {
    using In = typename Config::In;
    using Total = typename Config::Total;
    using Out = typename Config::Out;
    static constexpr int AXIS = Config::AXIS, TEAM = AXIS == COLUMN ? 32 : 1, TEAMS = Config::TEAMS;

    const Args& args;
    const int lane = threadIdx.x % TEAM, team = threadIdx.x / TEAM % TEAMS;
    i64 index[5];  // of its line; along AXIS, its own number in the line
    i64 start;
    int count;
    const char* in;

    // False for the spare threads of the last block.
    DEVICE bool locate() {
        const i64 length = args.in.size[AXIS];
        u64 rest = (u64(blockIdx.x) * Config::THREADS + threadIdx.x) / (TEAM * TEAMS);
#pragma unroll
        for (int axis = 4; axis >= 0; axis--) {
            const u64 size = axis == AXIS ? (length + args.segment - 1) / args.segment : args.in.size[axis];
            index[axis] = rest % size;
            rest /= size;
        }
        if (rest) return false;
        start = index[AXIS] * args.segment;
        count = min(args.segment, length - start);
        if constexpr (TEAMS > 1) {
            const int part = TEAM * ceil_div(count, TEAM * TEAMS);
            start += min(team * part, count - 1);  // an empty part, too, starts at a value
            count = min(max(count - team * part, 0), part);
        }
        in = address(args.in, start);
        return true;
    }

    DEVICE char* address(const View& view, i64 along) const {
        i64 offset = 0;
#pragma unroll
        for (int axis = 0; axis < 5; axis++) offset += (axis == AXIS ? along : index[axis]) * view.stride[axis];
        return view.data + offset;
    }

    DEVICE Total value_of(In item) const {
        return convert<Total>(saturate<typename Config::Value>(Config::finish(&item, args.pointwise, Position{})));
    }

    DEVICE Total read(int i) const { return value_of(*(const In*)(in + i * args.in.stride[AXIS])); }

    // Minima and maxima share a binary, since they are used together. Both pass over NaN.
    DEVICE Total combine(Total a, Total b) const {
        if constexpr (Config::SUMS) return Total(a + b);
        else return (args.seeks_max ? b > a : b < a) || a != a ? b : a;
    }

    // What changes no total.
    DEVICE Total before_any() const { return Config::SUMS ? Total(0) : read(0); }

    // Combines the values of a team's lanes, and gives each of them the result.
    DEVICE Total of_all_lanes(Total total) const {
#pragma unroll
        for (int distance = 1; distance < TEAM; distance *= 2)
            total = combine(total, from_lane(total, lane ^ distance));
        return total;
    }

    // Gives the total of so many of the block's first parts. All its threads call it.
    DEVICE Total of_first_parts(int parts) const {
        __shared__ Total totals[TEAMS];
        const Total own = own_total();
        if (lane == 0) totals[team] = own;
        __syncthreads();
        return of_all_lanes(lane < parts ? totals[lane] : before_any());
    }

    DEVICE void write_running_totals() const {
        char* out = address(args.out, start);
        const i64 number = index[AXIS];
        Total carry = args.has_carry && number ? *(const Total*)address(args.carry, number - 1) : before_any();
        if constexpr (TEAMS > 1) carry = combine(carry, of_first_parts(team));
#pragma unroll 4
        for (int base = 0; base < count; base += TEAM) {
            Total value = base + lane < count ? read(base + lane) : Total(0);
            if constexpr (TEAM > 1) value = running_total(value, [&](Total a, Total b) { return combine(a, b); });
            value = combine(carry, value);
            if (base + lane < count) *(Out*)(out + (base + lane) * args.out.stride[AXIS]) = convert<Out>(value);
            if constexpr (TEAM > 1) value = from_lane(value, TEAM - 1);
            carry = value;
        }
    }

    // Narrow items that lie side by side are read 16 bytes at a time, from the first aligned one on.
    // Gives how many items the team has then read.
    DEVICE int combine_pieces(Total& total) const {
        constexpr int ITEMS = 16 / sizeof(In);
        const int head = min(int(-u64(in) % 16 / sizeof(In)), count), pieces = (count - head) / ITEMS;
        if (lane < head) total = combine(total, read(lane));
#pragma unroll 4
        for (int i = lane; i < pieces; i += TEAM) {
            const auto piece = load_piece<In, ITEMS>(in + head * sizeof(In) + 16 * i);
#pragma unroll
            for (const In item : piece.items) total = combine(total, value_of(item));
        }
        return head + pieces * ITEMS;
    }

    DEVICE Total own_total() const {
        Total total = before_any();
        int done = 0;
        if constexpr (Config::PIECES) done = combine_pieces(total);
#pragma unroll 8
        for (int i = done + lane; i < count; i += TEAM) total = combine(total, read(i));
        return of_all_lanes(total);
    }

    DEVICE void write_total() const {
        Total total;
        if constexpr (TEAMS > 1) total = of_first_parts(TEAMS);
        else total = own_total();
        if (lane == 0 && team == 0) *(Out*)address(args.out, index[AXIS]) = convert<Out>(total);
    }
};

template <class Config, class Args> DEVICE void sweep(const Args& args) {
    Segment<Config, Args> segment = {args};
    if (!segment.locate()) return;
    if constexpr (Config::RUNNING) segment.write_running_totals();
    else segment.write_total();
}
