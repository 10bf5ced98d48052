// Sorts each pixel's values along the frames of a view, with a pixel in each lane of the vectors.
#pragma once
#include <stdlib.h>

#include "convert.h"
#include "views.h"
// This needs the types of the headers above.
#include "../shared/sorted_lines.h"

// A task has `rows` rows, and takes `pixels` of a row at a time. Those fill whole vectors.
struct Sorting {
    View out, in;
    Convert read, write;  // to the keys' type, and from that of the results
    SortedSummary asked;
    i64 absent[2];
    i64 rows, pixels;
    i64 is_out_of_memory;

    template <class Key> void sort(Key* keys, i64 width) const {
        const i64 step = pixels * sizeof(Key), bytes = width * sizeof(Key);
        const auto exchange = [=](int first, int second) {
            char *const low = (char*)keys + first * step, *const high = (char*)keys + second * step;
            for (i64 x = 0; x < bytes; x += sizeof(Vector<Key>)) {
                const auto a = load<Vector<Key>>(low + x), b = load<Vector<Key>>(high + x);
                store(low + x, min(a, b)), store(high + x, max(a, b));
            }
        };
        sort_places(in.size[FRAME], 0, 1, exchange, [] {});
    }

    template <class Key> void sum_up(const Key* keys, i64 width, char* spare, char* to) const {
        const SortedSummary own = asked;
        const Key mark = load<Key>((const char*)absent);
        const int count = in.size[FRAME], step = pixels;
        if (own.sigma) {
            for (i64 x = 0; x < width; x++) {
                const SortedLine<Key> line = {keys + x, step, count, own};
                const int present = line.count_present(mark);
                ((double*)spare)[x] = own.is_of_floats ? line.template clipped_mean<one_of<Key, i32, i64>>(present)
                                                       : line.template clipped_mean<false>(present);
            }
            return write(to, out.stride[COLUMN], spare, sizeof(double), width);
        }
        // Pixels with nothing absent all take the same two rows.
        Key *const lows = (Key*)spare, *const highs = lows + pixels;
        const RankPair usual = own.ranks(count, count);
        memcpy(lows, keys + usual.low * pixels, width * sizeof(Key));
        memcpy(highs, keys + usual.high * pixels, width * sizeof(Key));
        for (i64 x = 0; own.has_absent && x < width; x++)
            if (const SortedLine<Key> line = {keys + x, step, count, own}; line.key(count - 1) == mark) {
                const RankPair found = own.ranks(line.count_present(mark), count);
                lows[x] = line.key(found.low), highs[x] = line.key(found.high);
            }
        write(to, out.stride[COLUMN], (char*)lows, sizeof(Key), width);
        write(to + out.stride[FRAME], out.stride[COLUMN], (char*)highs, sizeof(Key), width);
    }

    template <class Key> void band(i64 number) const {
        const i64 count = in.size[FRAME], top = take(number, (in.size[ROW] - 1) / rows + 1) * rows;
        const i64 channel = take(number, in.size[CHANNEL]);
        // The results have room after the keys.
        char* const memory = (char*)calloc((count + 8) * pixels * sizeof(Key) + VECTOR_BYTES, 1);
        if (!memory) return __atomic_store_n((i64*)&is_out_of_memory, 1, __ATOMIC_RELAXED);
        Key* const keys = (Key*)round_up(i64(memory), VECTOR_BYTES);
        for (i64 y = top; y < min(top + rows, in.size[ROW]); y++)
            for (i64 x = 0; x < in.size[COLUMN]; x += pixels) {
                const i64 at[5] = {0, number, channel, y, x}, width = min(pixels, in.size[COLUMN] - x);
                const char* const from = in.address(at);
                for (i64 place = 0; place < count; place++)
                    read((char*)(keys + place * pixels), sizeof(Key), from + place * in.stride[FRAME],
                         in.stride[COLUMN], width);
                sort(keys, width);
                sum_up(keys, width, (char*)(keys + count * pixels), out.address(at));
            }
        free(memory);
    }
};
