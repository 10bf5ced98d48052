// Floods contiguous planes or volumes: each pixel takes the least that a neighbour offers, until none can.
// A rule says what is offered. Scans down and up the rows settle most pixels, and a priority queue the rest, so that
// no shape makes a pixel wait for many scans. imgpipe/backends/cpu/floods.py runs the tasks.
#pragma once
#include "flood_tiles.h"

constexpr u32 NO_STEPS = ~0u;

template <class T> constexpr T LOWEST_LEVEL = T(-1) < 0 ? T(~0ull << (8 * sizeof(T) - 1)) : 0;
// The level of a pixel that no path reaches.
template <class T> constexpr T DRY = T(~LOWEST_LEVEL<T>);

// In each rule, `offer` is what the pixel `from`, which lies that `way` from the pixel `to`, offers it. The lower
// `rank` wins, and an offer never ranks below the state that it comes from.
template <class T> struct LevelRule {
    using State = T;
    T* state;
    const T* values;
    static T rank(T level) { return level; }
    T offer(i64 to, i64 from, int) const { return max(state[from], values[to]); }
};

template <class T> struct StepRule {
    using State = u32;
    u32* state;
    const T* levels;
    static u32 rank(u32 steps) { return steps; }
    u32 offer(i64 to, i64 from, int) const {
        return (min(state[from], NO_STEPS - 1) + 1) | -u32(levels[to] != levels[from]);
    }
};

template <class T> struct LabelRule {
    using State = T;
    T* state;
    const u8* downhill;
    static T rank(T label) { return label - 1; }  // 0 comes last
    T offer(i64 to, i64 from, int way) const { return state[from] & -T(downhill[to] == u8(way)); }
};

struct RowSpan {
    i64 first, end;
    bool has(i64 row) const { return row >= first && row < end; }
};

// Rows are numbered through all planes. A task is a band of them, counted from the first of `own`.
struct Flooding {
    char* state;                           // what a task changes
    const char *ground, *seeds, *counted;  // what it looks at: see each task
    i64 seed_bytes;
    i64 rows, width, height, layers, diagonal;
    RowSpan own;
    i64 band_rows;
    i64 is_alone;   // whether a band must not look at other rows, since other threads are changing them
    i64 is_new;     // whether a band is new. If not, only its rows at the seams can be offered anything.
    i64 seam_rows;  // the rows of the bands whose seams those are
    const FloodedTiles* tiles;  // if the arrays lie tile by tile. A task that floods then takes no band.
    mutable u64 least_changed;
    mutable i64 is_out_of_memory;

    static constexpr i64 CHUNK = 256;
    // Scans are repeated while they change over one pixel in so many, since the queue takes far longer for each.
    static constexpr i64 MOST_SCANS = 12, WORTH_A_SCAN = 24;

    struct Neighbour {
        i64 offset;
        int way, across;
    };

    // The neighbours of the pixels of one row, in raster order.
    struct Around {
        Neighbour all[WAYS - 1];
        int count = 0;
        const Neighbour* begin() const { return all; }
        const Neighbour* end() const { return all + count; }
    };

    // Lists the neighbours that lie in the rows `seen`.
    Around around(i64 row, RowSpan seen) const {
        const i64 y = row % height, z = layers > 1 ? row / height % layers : 0;
        Around found;
        for (int deep = -(z > 0); deep <= (z + 1 < layers); deep++)
            for (int down = -(y > 0); down <= (y + 1 < height); down++) {
                const i64 other = row + deep * height + down;
                if (!seen.has(other) || (deep && down && !diagonal)) continue;
                const int reach = diagonal || other == row;
                for (int across = -reach; across <= reach; across++)
                    if (const int way = OWN_WAY + 9 * deep + 3 * down + across; way != OWN_WAY)
                        found.all[found.count++] = {(other - row) * width + across, way, across};
            }
        return found;
    }

    // How many rows away a neighbour may lie.
    i64 row_reach() const { return layers > 1 ? height + 1 : 1; }

    RowSpan band(i64 number) const {
        return {own.first + number * band_rows, min(own.first + (number + 1) * band_rows, own.end)};
    }

    // Calls visit(place in the chunk, pixel, its neighbour) for those of `count` pixels from `x` that have one.
    template <class Visit> ON_BOTH void each_pair(i64 row, i64 x, i64 count, Neighbour other, Visit visit) const {
        const i64 start = row * width + x, end = count - (other.across > 0 && x + count == width);
        for (i64 at = other.across < 0 && !x; at < end; at++) visit(at, start + at, start + at + other.offset);
    }

    // Finds the best of a chunk's own states and the offers to it. Gives how many pixels would change.
    template <class Rule>
    __attribute__((noinline)) int best_offers(const Rule rule, i64 row, i64 x, i64 count, const Neighbour* first,
                                              const Neighbour* end, typename Rule::State* __restrict best) const {
        const auto* const now = rule.state + row * width + x;
        for (i64 at = 0; at < count; at++) best[at] = now[at];
        for (; first < end; first++)
            each_pair(row, x, count, *first, [&, way = first->way](i64 at, i64 to, i64 from) {
                const auto offer = rule.offer(to, from, way), kept = best[at];
                best[at] = Rule::rank(offer) < Rule::rank(kept) ? offer : kept;
            });
        u16 changes = 0;
        for (i64 at = 0; at < count; at++) changes += best[at] != now[at];
        return changes;
    }

    // Carries offers along a row, to the right for a `STEP` of 1 and to the left for -1.
    template <int STEP, class Rule> void scan_along(const Rule rule, i64 row) const {
        const Neighbour before = {-STEP, OWN_WAY - STEP, -STEP};
        constexpr i64 PIECE = 64;
        for (i64 done = 1; done < width; done += PIECE) {
            const i64 count = min(PIECE, width - done), low = row * width + (STEP > 0 ? done : width - done - count);
            u8 changes = 0;
            for (i64 to = low; to < low + count; to++)
                changes |= Rule::rank(rule.offer(to, to - STEP, before.way)) < Rule::rank(rule.state[to]);
            if (!changes) continue;
            for (i64 at = 0, to = STEP > 0 ? low : low + count - 1; at < count; at++, to += STEP) {
                const auto offer = rule.offer(to, to - STEP, before.way), kept = rule.state[to];
                rule.state[to] = Rule::rank(offer) < Rule::rank(kept) ? offer : kept;
            }
        }
    }

    // Each row takes the offers of the rows before it in the scan. Gives how many pixels those changed.
    template <class Rule> i64 scan(const Rule rule, RowSpan changed, RowSpan seen, bool is_down) const {
        i64 changes = 0;
        typename Rule::State best[CHUNK];
        for (i64 row = is_down ? changed.first : changed.end - 1; changed.has(row); row += is_down ? 1 : -1) {
            const Around earlier = around(row, is_down ? RowSpan{seen.first, row} : RowSpan{row + 1, seen.end});
            for (i64 x = 0; x < width; x += CHUNK) {
                const i64 count = min(CHUNK, width - x);
                const int found = best_offers(rule, row, x, count, earlier.begin(), earlier.end(), best);
                if (found) memcpy(rule.state + row * width + x, best, count * sizeof *best);
                changes += found;
            }
            scan_along<1>(rule, row);
            scan_along<-1>(rule, row);
        }
        return changes;
    }

    template <class Rule> static u64 key_of(typename Rule::State state) {
        return u64(Rule::rank(state)) - u64(LOWEST_LEVEL<typename Rule::State>);
    }

    // The pixels of a row take what they are offered, and those that change join the queue.
    template <class Rule> void enqueue(const Rule rule, i64 row, RowSpan seen, RisingQueue& queue) const {
        typename Rule::State best[CHUNK];
        const Around all = around(row, seen);
        for (i64 x = 0; x < width; x += CHUNK) {
            int changes = best_offers(rule, row, x, min(CHUNK, width - x), all.begin(), all.end(), best);
            for (i64 at = 0, pixel = row * width + x; changes; at++, pixel++)
                if (best[at] != rule.state[pixel])
                    rule.state[pixel] = best[at], queue.push({key_of<Rule>(best[at]), pixel}), changes--;
        }
    }

    // Pixels leave the queue with their final states, the lowest first. Each is shown to
    // goes_on(entry, its z, y and x), and if that is false, so is this.
    template <class Rule, class GoesOn>
    bool drain(const Rule rule, RowSpan changed, RisingQueue& queue, GoesOn goes_on) const {
        const i64 reach = row_reach();
        const Around usual = around(reach, {0, rows});  // the first row that has all of its neighbours
        Around unusual;
        for (RisingQueue::Entry entry; queue.pop(entry);) {
            const i64 from = entry.pixel, row = from / width, x = from % width;
            if (entry.key != key_of<Rule>(rule.state[from])) continue;
            const i64 y = row % height, z = layers > 1 ? row / height % layers : 0;
            if (!goes_on(entry, {z, y, x})) return false;
            const bool is_inner = y && y + 1 < height && (layers == 1 || (z && z + 1 < layers)) &&
                                  changed.has(row - reach) && changed.has(row + reach);
            if (!is_inner) unusual = around(row, changed);
            for (const Neighbour& other : is_inner ? usual : unusual) {
                if (u64(x + other.across) >= u64(width)) continue;
                const i64 to = from + other.offset;
                const auto offer = rule.offer(to, from, WAYS - 1 - other.way);
                if (Rule::rank(offer) < Rule::rank(rule.state[to]))
                    rule.state[to] = offer, queue.push({key_of<Rule>(offer), to});
            }
        }
        return true;
    }

    bool is_at_seam(i64 row) const {
        const i64 reach = row_reach(), place = row % seam_rows;
        return place < reach || place >= seam_rows - reach;
    }

    template <class Rule> void flood(const Rule rule, i64 number) const {
        if (tiles) return void(is_out_of_memory = !tiles->flood(*this, rule));
        const RowSpan changed = band(number), seen = is_alone ? changed : RowSpan{0, rows};
        const i64 worth_a_scan = (changed.end - changed.first) * width / WORTH_A_SCAN;
        u64 least = ~0ull;
        const auto by_queue = [&](bool only_seams, i64 most_pixels) {
            RisingQueue queue;
            for (i64 row = changed.first; row < changed.end; row++)
                if (!only_seams || is_at_seam(row)) enqueue(rule, row, seen, queue);
            const bool is_done = drain(rule, changed, queue, [&](RisingQueue::Entry entry, const i64 (&)[3]) {
                least = min(least, entry.key);
                return most_pixels-- > 0;
            });
            if (queue.is_out_of_memory) __atomic_store_n(&is_out_of_memory, true, __ATOMIC_RELAXED);
            return is_done;
        };
        // What comes across the seams is mostly little. If it is not, the band is flooded as a new one is.
        if (is_new || !by_queue(true, worth_a_scan)) {
            for (i64 turn = 0; turn < MOST_SCANS; turn++)
                if (scan(rule, changed, seen, turn % 2 == 0) <= worth_a_scan && turn) break;
            by_queue(false, DRY<i64>);
        }
        __atomic_store_n(&least_changed, least, __ATOMIC_RELAXED);
    }

    template <class T> void flood_levels(i64 number) const { flood(LevelRule<T>{(T*)state, (T*)ground}, number); }
    template <class T> void flood_steps(i64 number) const { flood(StepRule<T>{(u32*)state, (T*)ground}, number); }
    template <class T> void flood_labels(i64 number) const { flood(LabelRule<T>{(T*)state, (u8*)ground}, number); }

    // Gives what flood_labels does, and sooner, where all rows are in memory: each pixel walks down to one that has a
    // label, and labels the way. Threads may share a way, since they write the same.
    template <class T> void follow_downhill(i64 number) const {
        T* const labels = (T*)state;
        const u8* const downhill = (u8*)ground;
        i64 offsets[WAYS];
        for (int way = 0; way < WAYS; way++)
            offsets[way] = ((way / 9 - 1) * height + way / 3 % 3 - 1) * width + way % 3 - 1;
        for (i64 pixel = band(number).first * width, end = band(number).end * width; pixel < end; pixel++) {
            if (downhill[pixel] == OWN_WAY) continue;
            i64 known = pixel;
            T label;
            while (!(label = __atomic_load_n(labels + known, __ATOMIC_RELAXED))) known += offsets[downhill[known]];
            for (i64 at = pixel; at != known; at += offsets[downhill[at]])
                __atomic_store_n(labels + at, label, __ATOMIC_RELAXED);
        }
    }

    // Calls visit(row, x, count, neighbours) for each chunk of a band.
    template <class Visit> void each_chunk(i64 number, Visit visit) const {
        for (i64 row = band(number).first; row < band(number).end; row++) {
            const Around all = around(row, {0, rows});
            for (i64 x = 0; x < width; x += CHUNK) visit(row, x, min(CHUNK, width - x), all);
        }
    }

    template <class T> void set_at_seeds(T* states, i64 start, i64 count, int value) const {
        const auto set = [=](const auto* labels) {
            for (i64 at = start; at < start + count; at++) states[at] = labels[at] ? T(value) : states[at];
        };
        seed_bytes == 4 ? set((u32*)seeds) : set((u64*)seeds);
    }

    // Leaves NO_STEPS in `state` for pixels on a plateau, whose steps the flood has to count, and 0 for the others.
    // `ground` has the levels.
    template <class T> void start_steps(i64 number) const {
        const T* const level = (T*)ground;
        u32* const steps = (u32*)state;
        each_chunk(number, [=](i64 row, i64 x, i64 count, const Around& all) {
            const i64 start = row * width + x;
            T lowest[CHUNK];
            for (i64 at = 0; at < count; at++) lowest[at] = DRY<T>;
            for (const Neighbour& other : all)
                each_pair(row, x, count, other,
                          [&](i64 at, i64, i64 from) { lowest[at] = min(lowest[at], level[from]); });
            for (i64 at = 0; at < count; at++) {
                const T own = level[start + at];
                steps[start + at] = -u32((own <= lowest[at]) & (own != DRY<T>));
            }
            set_at_seeds(steps, start, count, 0);
        });
    }

    // Leaves in `state` the way to the neighbour whose label each pixel takes.
    // `ground` has the levels, and `counted` the steps.
    template <class T> void find_downhill(i64 number) const {
        const T* const level = (T*)ground;
        const u32* const steps = (u32*)counted;
        u8* const downhill = (u8*)state;
        each_chunk(number, [=](i64 row, i64 x, i64 count, const Around& all) {
            const i64 start = row * width + x;
            T lowest[CHUNK];
            u32 fewest[CHUNK], ways[CHUNK];
            for (i64 at = 0; at < count; at++) lowest[at] = DRY<T>, fewest[at] = 0, ways[at] = OWN_WAY;
            for (const Neighbour& other : all)
                each_pair(row, x, count, other, [&, way = u32(other.way)](i64 at, i64, i64 from) {
                    const T its_level = level[from], low = lowest[at];
                    const u32 its_steps = steps[from], few = fewest[at], so_far = ways[at];
                    const bool wins = (its_level < low) | ((its_level == low) & (its_steps < few));
                    lowest[at] = min(low, its_level);
                    fewest[at] = wins ? its_steps : few, ways[at] = wins ? way : so_far;
                });
            for (i64 at = 0; at < count; at++) {
                const u32 way = ways[at];
                downhill[start + at] = level[start + at] == DRY<T> ? OWN_WAY : way;
            }
            set_at_seeds(downhill, start, count, OWN_WAY);
        });
    }
};
