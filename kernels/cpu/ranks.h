// Extremes, medians and other ranks of a window, for integers. Floats come as keys.
#pragma once
#include "maps.h"

// Each input is one place of the window.
template <class T, class Op> static void extreme(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    const char* const* in = tile.inputs(ring, y);
    in_groups<4, sizeof(V)>(ring.items * sizeof(T), [=, count = ring.step->count](i64 at, auto vectors) {
        V best[vectors.COUNT];
        for (int v = 0; v < vectors.COUNT; v++) best[v] = load<V>(in[0] + at + v * sizeof(V));
        for (i64 place = 1; place < count; place++)
            for (int v = 0; v < vectors.COUNT; v++) best[v] = Op::of(best[v], load<V>(in[place] + at + v * sizeof(V)));
        for (int v = 0; v < vectors.COUNT; v++) store(out + at + v * sizeof(V), best[v]);
    });
}

// Batcher's network for sorting COUNT values: step i puts those at first[i] and second[i] in order.
template <int COUNT> struct Network {
    int length = 0, first[COUNT * 8] = {}, second[COUNT * 8] = {};

    constexpr Network() {
        for (int run = 1; run < COUNT; run *= 2)
            for (int gap = run; gap; gap /= 2)
                for (int start = gap % run; start + gap < COUNT; start += 2 * gap)
                    for (int at = start; at < start + gap && at + gap < COUNT; at++)
                        if (at / (2 * run) == (at + gap) / (2 * run)) {
                            first[length] = at;
                            second[length++] = at + gap;
                        }
    }
};
template <int COUNT> constexpr Network<COUNT> NETWORK;

template <class V> INLINE void put_in_order(V& a, V& b) {
    const V least = min(a, b);
    b = max(a, b);
    a = least;
}

template <class V, int COUNT, int... STEP> INLINE void sort(V (&values)[COUNT], Indices<STEP...>) {
    (put_in_order(values[NETWORK<COUNT>.first[STEP]], values[NETWORK<COUNT>.second[STEP]]), ...);
}

// The compiler drops the comparisons whose results go unused.
template <class V, int COUNT> INLINE void sort(V (&values)[COUNT]) {
    sort(values, IndicesBelow<NETWORK<COUNT>.length>());
}

// Plane k of the result has number k of the SIDE inputs.
template <class T, int SIDE> static void sorted_column(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    const char* in[SIDE];
    memcpy(in, tile.inputs(ring, y), sizeof in);
    const i64 bytes = ring.items * sizeof(T), pitch = ring.pitch;
    for (i64 at = 0; at < bytes; at += sizeof(V)) {
        tile.fetch_ahead<sizeof(V)>();
        V values[SIDE];
#pragma GCC unroll 7
        for (int k = 0; k < SIDE; k++) values[k] = load<V>(in[k] + at);
        sort(values);
#pragma GCC unroll 7
        for (int k = 0; k < SIDE; k++) store(out + k * pitch + at, values[k]);
    }
}

// Number RANK of the values whose row and column add up to SUM.
template <int SUM, int RANK, class V, int SIDE> INLINE V on_diagonal(const V (&square)[SIDE][SIDE]) {
    constexpr int FIRST = SUM < SIDE ? 0 : SUM - SIDE + 1, COUNT = SUM - 2 * FIRST + 1;
    V values[COUNT];
#pragma GCC unroll 7
    for (int k = 0; k < COUNT; k++) values[k] = square[FIRST + k][SUM - FIRST - k];
    sort(values);
    return values[RANK];
}

// Once a square's columns and then its rows are sorted, only values near one diagonal can be its median.
template <class V, int SIDE> INLINE V median_of(const V (&square)[SIDE][SIDE]) {
    if constexpr (SIDE == 3) {
        return on_diagonal<2, 1>(square);
    } else if constexpr (SIDE == 5) {
        V last[] = {on_diagonal<3, 3>(square), on_diagonal<4, 2>(square), on_diagonal<5, 0>(square)};
        sort(last);
        return last[1];
    } else {
        static_assert(SIDE == 7);
        // A value is known to be no less than (y + 1) * (x + 1) of the 49, and no greater than (7 - y) * (7 - x).
        // Neither can be over 25 for the median, which rules out ten values at each end.
        V near[29];
        int count = 0;
#pragma GCC unroll 49
        for (int cell = 0; cell < 49; cell++)
            if (const int y = cell / 7, x = cell % 7; (y + 1) * (x + 1) <= 25 && (7 - y) * (7 - x) <= 25)
                near[count++] = square[y][x];
        sort(near);
        return near[14];
    }
}

// The input is from `sorted_column`. The last vector overlaps the one before, since `out` may be the caller's memory.
// Floats come as keys and leave as values, with NaN for a square that has one.
template <class T, int SIDE> static void square_median(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<typename Choice<is_real<T>, i32, T>::Type>;
    const Ring& from = tile.rings[ring.step->inputs[0].step];
    const char* in = tile.input(ring, 0, y);
    const i64 bytes = ring.items * sizeof(T), pitch = from.pitch, pixel = from.pixel_bytes;
    const i64 last = max<i64>(bytes - sizeof(V), 0);
    const bool prefetches = needs_prefetch(ring, bytes);
    char few[sizeof(V)], *to = bytes < sizeof(V) ? few : out;
    for (i64 next = 0; next < bytes; next += sizeof(V)) {
        const i64 at = min(next, last);
        if (prefetches) prefetch<1>(to, at + PREFETCH_BYTES);
        V square[SIDE][SIDE];
#pragma GCC unroll 7
        for (int k = 0; k < SIDE; k++) {
#pragma GCC unroll 7
            for (int x = 0; x < SIDE; x++) square[k][x] = load<V>(in + k * pitch + at + x * pixel);
            sort(square[k]);
        }
        const V median = median_of(square), greatest = square[SIDE - 1][SIDE - 1];
        if constexpr (!is_real<T>) store(to + at, median);
        else store(to + at, Ops<T>::unkey(Vector<T>(greatest == HIGHEST<i32> ? greatest : median), Vector<T>{}));
    }
    if (to == few) memcpy(out, few, bytes);
}

// Sorts by a network that is data, for windows of any shape. The table has `option` pairs of inputs (u16), which are
// put in order in turn, and then the input that ends up with each plane's result. The state has BYTES of each input.
template <class T> static void network(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    constexpr int BYTES = 128;
    const Step& step = *ring.step;
    const char* const* in = tile.inputs(ring, y);
    const u16 *const pairs = (const u16*)step.table, *const results = pairs + 2 * step.option;
    const i64 count = step.count, planes = step.planes, pitch = ring.pitch;
    char* const held = ring.scratch;
    in_groups<BYTES / sizeof(V), sizeof(V)>(ring.items * sizeof(T), [=](i64 at, auto vectors) {
        constexpr int SIZE = vectors.COUNT * sizeof(V);
        for (i64 index = 0; index < count; index++)
            for (int v = 0; v < SIZE; v += sizeof(V)) store(held + index * BYTES + v, load<V>(in[index] + at + v));
        for (const u16* pair = pairs; pair < results; pair += 2) {
            char *const low = held + pair[0] * BYTES, *const high = held + pair[1] * BYTES;
            for (int v = 0; v < SIZE; v += sizeof(V)) {
                const V a = load<V>(low + v), b = load<V>(high + v);
                store(low + v, min(a, b)), store(high + v, max(a, b));
            }
        }
        for (i64 plane = 0; plane < planes; plane++)
            for (int v = 0; v < SIZE; v += sizeof(V))
                store(out + plane * pitch + at + v, load<V>(held + results[plane] * BYTES + v));
    });
}

// Finds the result bit by bit, by counting the values below a guess. The option is the rank. The table has the lowest
// value, the highest, and the highest bit of their difference. T can count all the inputs.
// If it SKIPS, the table goes on with the value that stands for an absent one, and a rank (i32) for each count of others.
template <class T, bool SKIPS> static void counted_rank(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    const Step& step = *ring.step;
    const char* const* in = tile.inputs(ring, y);
    const V lowest = splat(load<T>(step.table)), highest = splat(load<T>(step.table + sizeof(T)));
    const V one = splat<T>(1);
    const char* ranks_by_count = step.table + (SKIPS ? 4 * sizeof(T) : 0);
    const i64 count = step.count, first_bit = load<T>(step.table + 2 * sizeof(T));
    in_groups<4, sizeof(V)>(ring.items * sizeof(T), [&](i64 at, auto vectors) {
        V found[vectors.COUNT], guess[vectors.COUNT], below[vectors.COUNT], rank[vectors.COUNT];
        for (int v = 0; v < vectors.COUNT; v++) {
            found[v] = lowest, rank[v] = splat<T>(step.option);
            if constexpr (SKIPS) {
                const V absent = splat(load<T>(step.table + 3 * sizeof(T)));
                V present = {};
                for (i64 place = 0; place < count; place++)
                    present = load<V>(in[place] + at + v * sizeof(V)) < absent ? V(present + one) : present;
                rank[v] = each_lane<T>(present, present,
                                       [=](T number, T) { return T(load<i32>(ranks_by_count + 4 * i64(number))); });
            }
        }
        for (i64 bit = first_bit; bit >= 0; bit--) {
            for (int v = 0; v < vectors.COUNT; v++) {
                const V sum = found[v] + splat<T>(T(1) << bit);
                guess[v] = sum < found[v] ? highest : sum;  // the sum may have wrapped around
                below[v] = V{};
            }
            for (i64 place = 0; place < count; place++)
                for (int v = 0; v < vectors.COUNT; v++)
                    below[v] = load<V>(in[place] + at + v * sizeof(V)) < guess[v] ? V(below[v] + one) : below[v];
            for (int v = 0; v < vectors.COUNT; v++) found[v] = below[v] <= rank[v] ? guess[v] : found[v];
        }
        for (int v = 0; v < vectors.COUNT; v++) store(out + at + v * sizeof(V), found[v]);
    });
}

// Huang's method, for any shape: a histogram slides along the row. The inputs come in pairs, which are the first and
// last places of a run of columns. The option is the rank. The state has a count for each value, and for each 64.
template <class T> static void sliding_rank(Tile& tile, Ring& ring, char* out, i64 y) {
    constexpr int VALUES = 1 << 8 * sizeof(T), GROUP = sizeof(T) == 1 ? 0 : 64;
    const i64 count = ring.step->count, rank = ring.step->option, items = ring.items;
    const T* const* in = (const T* const*)tile.inputs(ring, y);
    u16 *const counts = (u16*)ring.scratch, *const groups = counts + VALUES;
    // Each row leaves the counts at zero, so only the first has to clear them.
    if (ring.next++ < 0) memset(counts, 0, ring.step->state_bytes);
    i64 found = 0, below = 0;  // the last result, and how many values of the window are less
    const auto add = [&](T value, int change) {
        counts[value] += change;
        below += value < found ? change : 0;
        if constexpr (GROUP) groups[value / GROUP] += change;
    };
    for (i64 run = 0; run < count; run += 2)
        for (const T* at = in[run]; at < in[run + 1]; at++) add(*at, 1);
    for (i64 x = 0; x < items; x++) {
        for (i64 run = 0; run < count; run += 2) add(in[run + 1][x], 1);
        while (below > rank) {
            if constexpr (GROUP)
                for (; found % GROUP == 0 && below - groups[found / GROUP - 1] > rank; found -= GROUP)
                    below -= groups[found / GROUP - 1];
            below -= counts[--found];
        }
        for (;; below += counts[found++]) {
            if constexpr (GROUP)
                for (; found % GROUP == 0 && below + groups[found / GROUP] <= rank; found += GROUP)
                    below += groups[found / GROUP];
            if (below + counts[found] > rank) break;
        }
        ((T*)out)[x] = found;
        for (i64 run = 0; run < count; run += 2) add(in[run][x], -1);
    }
    for (i64 run = 0; run < count; run += 2)
        for (const T* at = in[run] + items; at < in[run + 1] + items; at++) add(*at, -1);
}

// For a rectangle of bytes, at a cost that does not follow its size. The state of a column counts, for each value, its
// pixels that are no greater. A window's counts are those of its columns added up. The option is the rank.
static void rectangle_rank(Tile& tile, Ring& ring, char* out, i64 y) {
    using Bytes = Vector<u8>;
    using Words = Vector<u16>;
    constexpr int PARTS = 256 / sizeof(Bytes);
    const Step& step = *ring.step;
    const Input& input = step.inputs[0];
    const i64 height = step.window_rows, width = input.right - input.left + 1, items = ring.items;
    Bytes* const columns = (Bytes*)ring.scratch;
    const auto row = [&](i64 index) { return (const u8*)tile.at(input, input.top + index, ring.begin + input.left); };
    // What a pixel adds to its column's counts: ones from its value on. The table has 256 zeros and 256 ones.
    const auto from = [table = step.table + 256](u8 value, int part) {
        return load<Bytes>(table - value + part * sizeof(Bytes));
    };
    if (ring.next != y) {
        memset(columns, 0, 256 * (items + width - 1));
        for (i64 index = y; index < y + height - 1; index++) {
            const u8* values = row(index);
            for (i64 x = 0; x < items + width - 1; x++)
                for (int part = 0; part < PARTS; part++) columns[x * PARTS + part] += from(values[x], part);
        }
    }
    ring.next = y + 1;
    const u8 *newest = row(y + height - 1), *oldest = row(y);
    const Words rank = splat<u16>(step.option);
    // `pairs` adds up two counts as one word, from which the odd one's share is taken out again.
    Words pairs[PARTS] = {}, odd[PARTS] = {};
    for (i64 x = 0; x < items + width - 1; x++) {
        for (int part = 0; part < PARTS; part++) {
            const Words counts = Words(columns[x * PARTS + part] += from(newest[x], part));
            pairs[part] += counts, odd[part] += counts >> 8;
        }
        const i64 left = x - width + 1;
        if (left < 0) continue;
        int found = 0;
        for (int part = 0; part < PARTS; part++) {
            found += count_up_to(odd[part], rank) + count_up_to(pairs[part] - (odd[part] << 8), rank);
            Bytes& column = columns[left * PARTS + part];
            pairs[part] -= Words(column), odd[part] -= Words(column) >> 8;
            column -= from(oldest[left], part);
        }
        out[left] = found;
    }
    for (i64 x = items; x < items + width - 1; x++)
        for (int part = 0; part < PARTS; part++) columns[x * PARTS + part] -= from(oldest[x], part);
}
