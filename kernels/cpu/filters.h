// Weighted sums of rows, and sums of many rows at a cost that does not follow their number.
#pragma once
#include "tile.h"

// A longer chain of float32 additions could drift past the error bound.
constexpr int TAPS_AT_ONCE = 128;
constexpr int REGISTERS = VECTOR_BYTES == 64 ? 32 : 16;

// Adds some taps to VECTORS vectors of each kernel, from `at` bytes into the rows. The sums stay in registers.
// With no KERNELS, it adds up the rows as they are.
template <class T, int KERNELS, int VECTORS>
INLINE void weigh_vectors(char* out, i64 pitch, const char* const* in, const char* taps, i64 count, i64 at, bool adds) {
    using V = Vector<T>;
    constexpr int SUMS = KERNELS ? KERNELS : 1;
    V sums[SUMS][VECTORS] = {};
    for (i64 tap = 0; tap < count; tap++) {
        V values[VECTORS];
#pragma GCC unroll 8
        for (int v = 0; v < VECTORS; v++) values[v] = load<V>(in[tap] + at + v * sizeof(V));
#pragma GCC unroll 4
        for (int k = 0; k < SUMS; k++) {
            const V weight = KERNELS ? splat(load<T>(taps + (tap * KERNELS + k) * sizeof(T))) : V{};
#pragma GCC unroll 8
            for (int v = 0; v < VECTORS; v++)
                sums[k][v] = KERNELS ? multiply_add<T>(weight, values[v], sums[k][v]) : V(sums[k][v] + values[v]);
        }
    }
#pragma GCC unroll 4
    for (int k = 0; k < SUMS; k++)
#pragma GCC unroll 8
        for (int v = 0; v < VECTORS; v++) {
            char* place = out + k * pitch + at + v * sizeof(V);
            store(place, adds ? V(load<V>(place) + sums[k][v]) : sums[k][v]);
        }
}

// Weighs a whole row, with as many sums at once as fit in half of the registers. If it `adds`, `out` has earlier sums.
template <class T, int KERNELS>
INLINE void weigh_row(Tile& tile, const Ring& ring, char* out, const char* const* in, const char* taps, i64 count,
                      bool adds) {
    constexpr int SIZE = sizeof(Vector<T>), MOST = same<T, i128> ? 2 : KERNELS <= 1 ? 8 : REGISTERS / 2 / KERNELS;
    const i64 bytes = round_up(ring.items * sizeof(T), SIZE), pitch = ring.pitch;
    i64 at = 0;
    for (; at + MOST * SIZE <= bytes; at += MOST * SIZE) {
        tile.fetch_ahead<MOST * SIZE>();
        weigh_vectors<T, KERNELS, MOST>(out, pitch, in, taps, count, at, adds);
    }
    for (; at + 2 * SIZE <= bytes; at += 2 * SIZE) weigh_vectors<T, KERNELS, 2>(out, pitch, in, taps, count, at, adds);
    if (at < bytes) weigh_vectors<T, KERNELS, 1>(out, pitch, in, taps, count, at, adds);
}

// Each input is one tap, and the table has its weight in each kernel.
template <class T, int KERNELS> static void weigh(Tile& tile, Ring& ring, char* out, i64 y) {
    const Step& step = *ring.step;
    const char* const* in = tile.inputs(ring, y);
    for (i64 first = 0; first < step.count; first += TAPS_AT_ONCE)
        weigh_row<T, KERNELS>(tile, ring, out, in + first, step.table + first * KERNELS * sizeof(T),
                              min<i64>(step.count - first, TAPS_AT_ONCE), /* adds */ first > 0);
}

// Makes three interleaved channels from three, with the sums that `weigh` would give. The table has a row of three
// weights for each channel of the input. A vector takes as many whole pixels as fit.
template <class T> struct Mixing {
    using V = Vector<T>;
    using Places = Vector<typename Choice<is_real<T>, i32, T>::Type>;
    static constexpr int CHANNELS = 3, ITEMS = LANES<T> / CHANNELS * CHANNELS;

    template <int... LANE> INLINE void row(char* out, const char* in, const char* table, i64 items, Indices<LANE...>) {
        V weights[CHANNELS];
        for (int c = 0; c < CHANNELS; c++)
            weights[c] = V{load<T>(table + (c * CHANNELS + LANE % CHANNELS) * sizeof(T))...};
#pragma GCC unroll 2
        for (i64 at = 0; at < items * i64(sizeof(T)); at += ITEMS * sizeof(T)) {
            const V pixels = load<V>(in + at);
            V sum = multiply_add<T>(weights[0], SHUFFLE(Places, pixels, pixels, source(LANE, 0)...), V{});
            sum = multiply_add<T>(weights[1], SHUFFLE(Places, pixels, pixels, source(LANE, 1)...), sum);
            store(out + at, multiply_add<T>(weights[2], SHUFFLE(Places, pixels, pixels, source(LANE, 2)...), sum));
        }
    }

    static constexpr int source(int lane, int channel) {
        return lane < ITEMS ? lane - lane % CHANNELS + channel : lane;
    }

    static void loop(Tile& tile, Ring& ring, char* out, i64 y) {
        row(out, tile.input(ring, 0, y), ring.step->table, ring.items, IndicesBelow<LANES<T>>());
    }
};

// The table has each input's weights for even rows and then for odd ones: in even and odd columns, over and over,
// for PATTERN bytes. Only taps that count in this row are loaded.
template <class T, bool IS_FINITE> static void mosaic(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    constexpr int PATTERN = 128, MOST_TAPS = 25, AT_ONCE = LANES<T> > 1 ? 8 : 1;
    const char *const *all = tile.inputs(ring, y), *table = ring.step->table + (y & 1) * ring.step->count * PATTERN;
    const char *in[MOST_TAPS], *taps[MOST_TAPS];
    i64 count = 0;
    for (i64 tap = 0; tap < ring.step->count; tap++, table += PATTERN)
        if (load<T>(table) != 0 || load<T>(table + sizeof(T)) != 0) {
            in[count] = all[tap];
            taps[count++] = table;
        }
    in_groups<AT_ONCE, sizeof(V)>(ring.items * sizeof(T), [&, count, begin = ring.begin](i64 at, auto vectors) {
        const i64 phase = (begin + at / sizeof(T)) % 2 * sizeof(T);
        V sums[vectors.COUNT] = {};
        for (i64 tap = 0; tap < count; tap++)
#pragma GCC unroll 8
            for (int v = 0; v < vectors.COUNT; v++) {
                const V weight = load<V>(taps[tap] + phase), value = load<V>(in[tap] + at + v * sizeof(V));
                sums[v] = IS_FINITE ? multiply_add<T>(weight, value, sums[v]) : add_weighed<T>(weight, value, sums[v]);
            }
#pragma GCC unroll 8
        for (int v = 0; v < vectors.COUNT; v++) store(out + at + v * sizeof(V), sums[v]);
    });
}

// One column of taps makes ROWS rows at a time, which share their loads. Each still adds its own taps in order.
// Taps that are SYMMETRIC weigh two rows at once, since many processors add beside their multiplications.
template <class T, bool SYMMETRIC> struct Column {
    using V = Vector<T>;
    static constexpr int ROWS = 4;

    // Row `index` of the input is under the taps of results FIRST to LAST.
    template <int VECTORS, int FIRST, int LAST>
    INLINE void add(V (&sums)[ROWS][VECTORS], const char* in, const char* taps, i64 index) {
        V values[VECTORS];
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; v++) values[v] = load<V>(in + v * sizeof(V));
#pragma GCC unroll 4
        for (int k = FIRST; k <= LAST; k++)
#pragma GCC unroll 4
            for (int v = 0; v < VECTORS; v++)
                sums[k][v] = multiply_add<T>(splat(load<T>(taps + (index - k) * sizeof(T))), values[v], sums[k][v]);
    }

    template <int VECTORS>
    INLINE void add_each(V (&sums)[ROWS][VECTORS], const char* const* in, const char* taps, i64 count, i64 at) {
        add<VECTORS, 0, 0>(sums, in[0] + at, taps, 0);
        add<VECTORS, 0, 1>(sums, in[1] + at, taps, 1);
        add<VECTORS, 0, 2>(sums, in[2] + at, taps, 2);
        for (i64 index = 3; index < count; index++) add<VECTORS, 0, 3>(sums, in[index] + at, taps, index);
        add<VECTORS, 1, 3>(sums, in[count] + at, taps, count);
        add<VECTORS, 2, 3>(sums, in[count + 1] + at, taps, count + 1);
        add<VECTORS, 3, 3>(sums, in[count + 2] + at, taps, count + 2);
    }

    // The rows under each result's outermost taps move inwards, until they meet.
    template <int VECTORS>
    INLINE void add_pairs(V (&sums)[ROWS][VECTORS], const char* const* in, const char* taps, i64 count, i64 at) {
        const auto value = [&](i64 index, int v) { return load<V>(in[index] + at + v * sizeof(V)); };
        const auto weight = [&](i64 index) { return splat(load<T>(taps + index * sizeof(T))); };
        V upper[ROWS][VECTORS], lower[ROWS][VECTORS];
        for (int k = 0; k < ROWS; k++)
            for (int v = 0; v < VECTORS; v++) upper[k][v] = value(k, v), lower[k][v] = value(count - 1 + k, v);
        // Each new row takes the register of the one that it outdates.
        const auto add_pair = [&](i64 index, int turn) __attribute__((always_inline)) {
            for (int v = 0; v < VECTORS; v++) {
                for (int k = 0; k < ROWS; k++) {
                    const V pair = upper[(k + turn) % ROWS][v] + lower[(k + ROWS - turn) % ROWS][v];
                    sums[k][v] = multiply_add<T>(weight(index), pair, sums[k][v]);
                }
                upper[turn][v] = value(index + ROWS, v), lower[ROWS - 1 - turn][v] = value(count - 2 - index, v);
            }
        };
        const i64 pairs = count / 2, whole = pairs - pairs % ROWS;
        for (i64 index = 0; index < whole; index += ROWS)
            add_pair(index, 0), add_pair(index + 1, 1), add_pair(index + 2, 2), add_pair(index + 3, 3);
        if (pairs > whole) add_pair(whole, 0);
        if (pairs > whole + 1) add_pair(whole + 1, 1);
        if (pairs > whole + 2) add_pair(whole + 2, 2);
        for (int k = 0; k < ROWS && count % 2; k++)
            for (int v = 0; v < VECTORS; v++)
                sums[k][v] = multiply_add<T>(weight(pairs), value(pairs + k, v), sums[k][v]);
    }

    template <int VECTORS>
    INLINE void vectors(char* const (&out)[ROWS], const char* const* in, const char* taps, i64 count, i64 at) {
        V sums[ROWS][VECTORS] = {};
        SYMMETRIC ? add_pairs(sums, in, taps, count, at) : add_each(sums, in, taps, count, at);
#pragma GCC unroll 4
        for (int k = 0; k < ROWS; k++)
#pragma GCC unroll 4
            for (int v = 0; v < VECTORS; v++) store(out[k] + at + v * sizeof(V), sums[k][v]);
    }

    // The inputs are the rows under all the results. Those of results below the last one are not there.
    static void loop(Tile& tile, Ring& ring, char*, i64 y) {
        constexpr int MOST = REGISTERS / (SYMMETRIC ? 4 : 2) / ROWS, FEWEST_PAIRED = 32;
        const Step& step = *ring.step;
        const i64 bytes = ring.items * sizeof(T), count = step.count - ROWS + 1;
        // With one vector at a time, only a long column repays the loading of its outermost rows.
        if (SYMMETRIC && MOST == 1 && count < FEWEST_PAIRED) return Column<T, false>::loop(tile, ring, nullptr, y);
        const Input input = step.inputs[0];
        Ring& from = tile.rings[input.step];
        const i64 offset = from.offset(input.plane, ring.begin + input.left);
        for (i64 index = 0; index < count + ROWS - 1; index++)
            ring.pointers[index] = tile.row(from, input.top + min(y + index, step.height - 1)) + offset;
        char* out[ROWS];
        for (int k = 0; k < ROWS; k++) {
            out[k] = ring.rows + ((y + k) & ring.mask) * ring.row_bytes;
            ring.held[(y + k) & ring.mask] = y + k;
        }
        i64 at = 0;
        for (; at + MOST * sizeof(V) <= bytes; at += MOST * sizeof(V))
            vectors<MOST>(out, ring.pointers, step.table, count, at);
        for (; at < bytes; at += sizeof(V)) vectors<1>(out, ring.pointers, step.table, count, at);
    }
};

template <class T> INLINE void add_rows(char* out, const char* a, const char* b, i64 items) {
    using V = Vector<T>;
#pragma GCC unroll 4
    for (i64 at = 0; at < items * i64(sizeof(T)); at += sizeof(V))
        store(out + at, V(load<V>(a + at) + load<V>(b + at)));
}

// For floats, the sum of a window's rows, by van Herk's method: rows come in blocks of that many, and a window is the
// end of one block and the start of the next. Nothing is subtracted, so NaN stays inside its windows.
template <class T> static void box(Tile& tile, Ring& ring, char* out, i64 y) {
    const Step& step = *ring.step;
    const Input& input = step.inputs[0];
    const i64 length = step.window_rows, first = y * step.stride_y, block = first - first % length,
              bytes = ring.items * sizeof(T);
    const auto in = [&](i64 row) { return tile.at(input, input.top + row, ring.begin + input.left); };
    // The sum from a row to the end of its block. `start` has the sum of the next block so far.
    const auto end_from = [&](i64 row) { return ring.scratch + (row - block) * ring.pitch; };
    char* start = ring.scratch + length * ring.pitch;
    // `next` is the first row that is not yet in `start`.
    if (ring.next < block + length || ring.next > first + length) {
        for (i64 row = block; row < block + length; row++)
            memcpy(end_from(row), in(row), round_up(bytes, VECTOR_BYTES));
        for (i64 row = block + length - 1; row-- > block;)
            add_rows<T>(end_from(row), end_from(row), end_from(row + 1), ring.items);
        memset(start, 0, ring.pitch);
        ring.next = block + length;
    }
    for (; ring.next < first + length; ring.next++) add_rows<T>(start, start, in(ring.next), ring.items);
    add_rows<T>(out, end_from(first), start, ring.items);
}

// For whole numbers: the sum of the row before, with a row added from the first input and one taken from the second.
template <class T> static void running_box(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    const Step& step = *ring.step;
    const i64 length = step.window_rows, first = y * step.stride_y, bytes = ring.items * sizeof(T);
    const auto in = [&](int index, i64 row) {
        return tile.at(step.inputs[index], step.inputs[index].top + row, ring.begin + step.inputs[index].left);
    };
    // Between rows, the scratch row has the sum of the window from `next` on, less its last row.
    char* sums = ring.scratch;
    if (ring.next < 0 || ring.next > first || ring.next + length < first) {
        memset(sums, 0, ring.pitch);
        for (i64 row = first; row < first + length - 1; row++) add_rows<T>(sums, sums, in(0, row), ring.items);
        ring.next = first;
    }
    for (; ring.next <= first; ring.next++) {
        const char *newest = in(0, ring.next + length - 1), *oldest = in(1, ring.next);
#pragma GCC unroll 4
        for (i64 at = 0; at < bytes; at += sizeof(V)) {
            const V sum = load<V>(sums + at) + load<V>(newest + at);
            store(out + at, sum);
            store(sums + at, V(sum - load<V>(oldest + at)));
        }
    }
}

// For whole numbers, the sums of windows along a row of CHANNELS interleaved channels, as differences of running sums.
// Those may wrap around, which the differences undo.
template <class T, int CHANNELS> struct RowBox {
    using V = Vector<T>;

    static void loop(Tile& tile, Ring& ring, char* out, i64 y) {
        constexpr i64 PIXEL = CHANNELS * sizeof(T);
        const Input& input = ring.step->inputs[0];
        const i64 bytes = ring.items * sizeof(T), reach = (input.right - input.left) * PIXEL;
        const char* in = tile.input(ring, 0, y);
        char* running = ring.scratch + sizeof(V);
        V sums = {};
        store(ring.scratch, sums);
        for (i64 at = 0; at < bytes + reach; at += sizeof(V)) {
            sums = running_sums_after<T, CHANNELS>(sums, load<V>(in + at), IndicesBelow<LANES<T>>());
            store(running + at, sums);
        }
#pragma GCC unroll 4
        for (i64 at = 0; at < bytes; at += sizeof(V))
            store(out + at, V(load<V>(running + at + reach) - load<V>(running + at - PIXEL)));
    }
};
