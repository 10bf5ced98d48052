// Weighted sums of rows, and sums of many rows at a cost that does not follow their number.
#pragma once
#include "tile.h"

// A longer chain of float32 additions could drift past the error bound.
constexpr int TAPS_AT_ONCE = 128;

// Adds some taps to VECTORS vectors of each kernel, from `at` bytes into the rows. The sums stay in registers.
template <class T, int KERNELS, int VECTORS>
INLINE void weigh_vectors(char* out, i64 pitch, const char* const* in, const char* taps, i64 count, i64 at, bool adds) {
    using V = Vector<T>;
    V sums[KERNELS][VECTORS] = {};
    for (i64 tap = 0; tap < count; tap++) {
        V values[VECTORS];
#pragma GCC unroll 8
        for (int v = 0; v < VECTORS; v++) values[v] = load<V>(in[tap] + at + v * sizeof(V));
#pragma GCC unroll 4
        for (int k = 0; k < KERNELS; k++) {
            const V weight = splat(load<T>(taps + (tap * KERNELS + k) * sizeof(T)));
#pragma GCC unroll 8
            for (int v = 0; v < VECTORS; v++) sums[k][v] = multiply_add<T>(weight, values[v], sums[k][v]);
        }
    }
#pragma GCC unroll 4
    for (int k = 0; k < KERNELS; k++)
#pragma GCC unroll 8
        for (int v = 0; v < VECTORS; v++) {
            char* place = out + k * pitch + at + v * sizeof(V);
            store(place, adds ? V(load<V>(place) + sums[k][v]) : sums[k][v]);
        }
}

// Each input is one tap, and the table has its weight in each kernel.
template <class T, int KERNELS> static void weigh(Tile& tile, Ring& ring, char* out, i64 y) {
    constexpr int SIZE = sizeof(Vector<T>), MOST = same<T, i128> ? 2 : KERNELS == 1 ? 8 : VECTOR_BYTES == 64 ? 4 : 2;
    const Step& step = *ring.step;
    const Input* inputs = step.inputs;
    const i64 bytes = round_up(ring.items * sizeof(T), SIZE), pixel = tile.pass.lanes * sizeof(T);
    for (i64 tap = 0; tap < step.count; tap++) {
        const Input &input = inputs[tap], &before = inputs[max<i64>(tap - 1, 0)];
        const bool same_row = tap && input.step == before.step && input.top == before.top && input.plane == before.plane;
        ring.pointers[tap] = same_row ? ring.pointers[tap - 1] + (input.left - before.left) * pixel : tile.input(ring, tap, y);
    }
    for (i64 first = 0; first < step.count; first += TAPS_AT_ONCE) {
        const i64 count = min<i64>(step.count - first, TAPS_AT_ONCE), pitch = ring.pitch;
        const char *const *in = ring.pointers + first, *taps = step.table + first * KERNELS * sizeof(T);
        i64 at = 0;
        for (; at + MOST * SIZE <= bytes; at += MOST * SIZE) weigh_vectors<T, KERNELS, MOST>(out, pitch, in, taps, count, at, first);
        for (; at + 2 * SIZE <= bytes; at += 2 * SIZE) weigh_vectors<T, KERNELS, 2>(out, pitch, in, taps, count, at, first);
        if (at < bytes) weigh_vectors<T, KERNELS, 1>(out, pitch, in, taps, count, at, first);
    }
}

template <class T> INLINE void add_rows(char* out, const char* a, const char* b, i64 items) {
    using V = Vector<T>;
#pragma GCC unroll 4
    for (i64 at = 0; at < items * i64(sizeof(T)); at += sizeof(V)) store(out + at, V(load<V>(a + at) + load<V>(b + at)));
}

// The sum of `option` rows, by van Herk's method: rows come in blocks of that many, and a window is the end of one
// block and the start of the next. Nothing is subtracted, so NaN stays inside its windows.
template <class T> static void box(Tile& tile, Ring& ring, char* out, i64 y) {
    const Step& step = *ring.step;
    const Input& input = step.inputs[0];
    const i64 length = step.option, first = y * step.stride_y, block = first - first % length, bytes = ring.items * sizeof(T);
    const auto in = [&](i64 row) { return tile.at(input, input.top + row, ring.begin + input.left); };
    const auto end_from = [&](i64 row) { return ring.scratch + (row - block) * ring.pitch; };
    char* start = ring.scratch + length * ring.pitch;
    // `next` is the first row that is not yet in `start`.
    if (ring.next < block + length || ring.next > first + length) {
        for (i64 row = block; row < block + length; row++) memcpy(end_from(row), in(row), round_up(bytes, VECTOR_BYTES));
        for (i64 row = block + length - 1; row-- > block;) add_rows<T>(end_from(row), end_from(row), end_from(row + 1), ring.items);
        memset(start, 0, ring.pitch);
        ring.next = block + length;
    }
    for (; ring.next < first + length; ring.next++) add_rows<T>(start, start, in(ring.next), ring.items);
    add_rows<T>(out, end_from(first), start, ring.items);
}
