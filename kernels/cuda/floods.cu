// Floods contiguous planes or volumes. imgpipe/stages/methods/flooding/mechanism.py says what is computed.
//
// Levels come from merging, as in Boruvka's spanning tree. In each round every set of pixels leaves by its lowest
// exit, which is a neighbour in another set or one of its own starts, and that exit bounds the levels of all its
// pixels. A set that has reached a start is done. The others are at least halved in number, whatever their shapes.
// The first sets, and the watershed's basins, are the pixels whose ways down end at the same place.
#include "sets.cuh"
#include "view.cuh"
#include "warp.cuh"

// The 27 places round a pixel are its `ways`, numbered in raster order. The middle one is the pixel itself.
constexpr int WAYS = 27, OWN_WAY = 13;
// Marks a pixel all of whose neighbours are in its own set.
constexpr u8 INSIDE = 255;
constexpr u32 NO_STEPS = ~0u;

// A pixel's member in the sets is its index plus 1.
template <class Config> struct Flooding {
    using Level = typename Config::Level;
    using Exit = typename Config::Exit;  // a type for levels that has atomic operations
    using Index = typename Config::Index;
    using Label = typename Config::Label;
    static constexpr int FIRST_WAY = Config::DEEP ? 0 : 9, END_WAY = WAYS - FIRST_WAY;

    Level* levels;
    const Level *values, *starts;
    Index *parents, *sets;  // `sets` has each pixel's root as it was when the round began
    Exit* exits;            // for each root, its lowest
    u32* rounds;            // for each root, the last round in which it left
    u8* ways;               // for each pixel, the way to its lowest exit
    u32* is_busy;           // for each round, whether any set is left
    u32* is_short;          // for each turn of `shorten`, whether the one before it left a way short of its end
    const Label* seeds;
    Label* labels;
    u32* steps;
    Index* queue;
    u64* front;  // for three turns in a ring: how many pixels each has in the queue, and then where they start
    i64 count, width, height, layers;

    template <class Visit> DEVICE void each_below(u64 end, Visit visit) const {
        for (u64 at = u64(blockIdx.x) * blockDim.x + threadIdx.x; at < end; at += u64(gridDim.x) * blockDim.x)
            visit(at);
    }

    DEVICE Index neighbour(Index pixel, int way) const {
        const Index rows = Index(way / 9 - 1) * Index(height) + Index(way / 3 % 3 - 1);
        return pixel + rows * Index(width) + Index(way % 3 - 1);
    }

    // Calls visit(way, its pixel) for the neighbours in raster order.
    template <class Visit> DEVICE void each_neighbour(Index pixel, Visit visit) const {
        const Index x = pixel % Index(width), row = pixel / Index(width), y = row % Index(height),
                    z = Config::DEEP ? row / Index(height) % Index(layers) : 0;
#pragma unroll
        for (int way = FIRST_WAY; way < END_WAY; way++) {
            const int deep = way / 9 - 1, down = way / 3 % 3 - 1, across = way % 3 - 1;
            if (way == OWN_WAY || (!Config::DIAGONAL && deep * deep + down * down + across * across > 1)) continue;
            if (Index(x + across) < Index(width) && Index(y + down) < Index(height) && Index(z + deep) < Index(layers))
                visit(way, neighbour(pixel, way));
        }
    }

    DEVICE Exit height_of_exit(Index pixel, int way) const {
        return way == OWN_WAY ? Exit(starts[pixel]) : max(Exit(values[pixel]), Exit(values[neighbour(pixel, way)]));
    }

    // The root of a set, while no sets are united. Plain reads keep a huge set's root in each processor's cache.
    DEVICE Index settled_root(Index member) const {
        const Index parent = parents[member - 1];
        return !parent || parents[parent - 1] == parent ? parent : Sets<Index>{parents}.root(member);
    }

    // Each pixel leads to its lowest neighbour, or on a plateau to an earlier one, unless it is its own start.
    DEVICE void lead_down(Index pixel) const {
        const Level own = values[pixel];
        const bool is_start = starts[pixel] <= own;
        Level lowest = own;
        Index best = pixel;
        if (!is_start)
            each_neighbour(pixel, [&](int way, Index other) {
                const Level value = values[other];
                if (value < lowest || (way < OWN_WAY && value == own && best == pixel)) lowest = value, best = other;
            });
        levels[pixel] = own, ways[pixel] = OWN_WAY, parents[pixel] = pixel + 1, sets[pixel] = is_start ? 0 : best + 1;
    }

    // A pixel comes to lead to the end of its way, or at least HOPS times as far as before. Others may be shortening
    // the same way, but whatever is read of them lies on it.
    DEVICE void shorten(Index pixel, int turn) const {
        const Index first = sets[pixel];
        Index member = first;
        int hops = 0;
        for (Index next; hops < Config::HOPS && member && (next = sets[member - 1]) != member; hops++) member = next;
        if (member != first) sets[pixel] = member;
        if (hops == Config::HOPS && !is_short[turn + 1]) is_short[turn + 1] = 1;
    }

    DEVICE void flatten(Index pixel, int round) const {
        const Index before = sets[pixel];
        if (!before) return;
        const Index root = settled_root(before);
        if (root != before) sets[pixel] = root;
        if (root != pixel + 1) return;
        exits[pixel] = highest<Exit>(), rounds[pixel] = round;
        if (!is_busy[round + 1]) is_busy[round + 1] = 1;
    }

    DEVICE void find_exit(Index pixel) const {
        const Index set = sets[pixel];
        if (!set) return;
        Exit lowest = starts[pixel];
        if (ways[pixel] != INSIDE) {
            const Exit own = values[pixel];
            int best = INSIDE;
            each_neighbour(pixel, [&](int way, Index other) {
                if (sets[other] == set) return;
                if (best == INSIDE) best = OWN_WAY;
                if (const Exit exit = max(own, Exit(values[other])); exit < lowest) lowest = exit, best = way;
            });
            ways[pixel] = best;
        }
        Exit* const known = exits + set - 1;
        if (lowest < *known && lowest < *(volatile Exit*)known) atomicMin(known, lowest);
    }

    // A set takes only one of its lowest exits: two would join sets that are apart at their own lower levels.
    DEVICE void leave_sets(Index pixel, u32 round) const {
        const Index set = sets[pixel];
        if (!set) return;
        const Exit lowest = exits[set - 1];
        if (lowest > Exit(levels[pixel])) levels[pixel] = lowest;
        const int way = ways[pixel] == INSIDE ? OWN_WAY : ways[pixel];
        u32* const left_in = rounds + set - 1;
        if (height_of_exit(pixel, way) != lowest || *left_in == round || *(volatile u32*)left_in == round) return;
        if (atomicExch(left_in, round) != round)
            Sets<Index>{parents}.unite(set, way == OWN_WAY ? 0 : sets[neighbour(pixel, way)]);
    }

    DEVICE void start_steps(Index pixel) const {
        const Level own = levels[pixel];
        bool is_flat = own != highest<Level>() && !seeds[pixel];
        if (is_flat) each_neighbour(pixel, [&](int, Index other) { is_flat &= levels[other] >= own; });
        steps[pixel] = is_flat ? NO_STEPS : 0;
    }

    DEVICE void start_front(Index pixel) const {
        const Level own = levels[pixel];
        if (steps[pixel] || own == highest<Level>()) return;
        bool leads_on = false;
        each_neighbour(pixel, [&](int, Index other) { leads_on |= steps[other] && levels[other] == own; });
        if (leads_on) queue[atomicAdd(front, 1ull)] = pixel;
    }

    // Counts the steps of the neighbours that have none yet, and gives a bit for the way to each.
    DEVICE u32 step_from(Index pixel) const {
        const u32 next = steps[pixel] + 1;
        u32 open = 0, taken = 0;
        // Neighbours that both have no lower one are on one level.
        each_neighbour(pixel, [&](int way, Index other) {
            open |= u32(steps[other] == NO_STEPS && (next > 1 || levels[other] == levels[pixel])) << way;
        });
#pragma unroll
        for (int way = FIRST_WAY; way < END_WAY; way++)
            if (open >> way & 1)
                taken |= u32(atomicCAS(steps + neighbour(pixel, way), NO_STEPS, next) == NO_STEPS) << way;
        return taken;
    }

    // The front moves on by one step, breadth first. Each pixel joins the queue once.
    DEVICE void take_step(int turn) const {
        const u64 length = front[turn % 3], first = front[3 + turn % 3];
        if (!blockIdx.x && !threadIdx.x) front[3 + (turn + 1) % 3] = first + length, front[(turn + 2) % 3] = 0;
        // Whole warps take part, since each makes room in the queue for all of its lanes.
        each_below((length + 31) / 32 * 32, [&](u64 at) {
            const Index pixel = at < length ? queue[first + at] : 0;
            u32 taken = at < length ? step_from(pixel) : 0;
            const u32 so_far = running_sum(u32(__popc(taken)));
            u64 place = threadIdx.x % 32 == 31 && so_far ? atomicAdd(front + (turn + 1) % 3, u64(so_far)) : 0;
            place = first + length + from_lane(place, 31) + so_far - __popc(taken);
            for (; taken; taken &= taken - 1) queue[place++] = neighbour(pixel, __ffs(taken) - 1);
        });
    }

    // Each pixel leads to the neighbour whose label it takes. The ways end at seeds.
    DEVICE void lead_to_seed(Index pixel) const {
        const bool is_dry = levels[pixel] == highest<Level>();
        Level lowest = highest<Level>();
        u32 fewest = 0;
        Index best = pixel;
        if (!is_dry && !seeds[pixel])
            each_neighbour(pixel, [&](int, Index other) {
                const Level level = levels[other];
                const u32 count = steps[other];
                if (level < lowest || (level == lowest && count < fewest)) lowest = level, fewest = count, best = other;
            });
        sets[pixel] = best + 1;
    }
};

enum Step {
    CLEAR_FLAGS, SHORTEN, LEAD_DOWN, FLATTEN, FIND_EXIT, LEAVE_SETS,
    CLEAR_FRONT, START_STEPS, START_FRONT, TAKE_STEP, LEAD_TO_SEED, LABEL
};

template <class Config, class Args> DEVICE void flood(const Args& args) {
    const auto& job = args.job;
    const int step = args.step, round = args.round;
    const auto each_pixel = [&](auto visit) { job.each_below(job.count, visit); };
    using Index = typename Config::Index;
    if (step == CLEAR_FLAGS) {
        if (job.is_busy) job.each_below(round, [&](Index at) { job.is_busy[at] = !at; });
        job.each_below(round, [&](Index at) { job.is_short[at] = !at; });
    } else if (step == SHORTEN) {
        if (job.is_short[round]) each_pixel([&](Index pixel) { job.shorten(pixel, round); });
    } else if constexpr (Config::FINDS_LEVELS) {
        if (!job.is_busy[round]) return;
        if (step == LEAD_DOWN) each_pixel([&](Index pixel) { job.lead_down(pixel); });
        else if (step == FLATTEN) each_pixel([&](Index pixel) { job.flatten(pixel, round); });
        else if (step == FIND_EXIT) each_pixel([&](Index pixel) { job.find_exit(pixel); });
        else each_pixel([&](Index pixel) { job.leave_sets(pixel, round); });
    } else {
        if (step == CLEAR_FRONT) job.each_below(6, [&](Index at) { job.front[at] = 0; });
        else if (step == START_STEPS) each_pixel([&](Index pixel) { job.start_steps(pixel); });
        else if (step == START_FRONT) each_pixel([&](Index pixel) { job.start_front(pixel); });
        else if (step == TAKE_STEP) job.take_step(round);
        else if (step == LEAD_TO_SEED) each_pixel([&](Index pixel) { job.lead_to_seed(pixel); });
        else each_pixel([&](Index pixel) { job.labels[pixel] = job.seeds[job.sets[pixel] - 1]; });
    }
}
