// Counts one digit of the keys of a cell's values, for each of a few starts. See imgpipe/graph/histogram.py.
#pragma once
#include "convert.h"
#include "views.h"

// A task has one cell. The counts lie side by side along their columns.
struct DigitCounting {
    static constexpr int MOST_STARTS = 8, MOST_BINS = 2049, PIECE = 512;
    // Values that are not counted go to so many spare bins in turn, so that none waits for the one before.
    static constexpr int SPARE_BINS = 16;

    View counts, values, starts;
    Convert read;  // within their type
    i64 axis, length, shift, skips_infinite;

    // Gives each value's leading digits. Those of a value that takes no part are beyond any start's bins.
    template <class T, class Key> void lead(const T* given, Key* leading, int count) const {
        const int by = shift;
        if constexpr (is_real<T>) {
            const Key largest = bit_cast<Key>(skips_infinite ? HIGHEST<T> : T(__builtin_inf()));
            for (int x = 0; x < count; x++) {
                const Key bits = load<Key>((const char*)(given + x)), size = bits & HIGHEST<Key>;
                leading[x] = size > largest ? HIGHEST<Key> : (bits < 0 ? ~size : size) >> by;
            }
        } else {
            for (int x = 0; x < count; x++) leading[x] = given[x] >> by;
        }
    }

    template <class T> void cell(i64 number) const {
        using Key = typename Choice<is_real<T>, WholeLike<T>, T>::Type;
        using Wide = typename Choice<sizeof(T) == 8, u64, unsigned __int128>::Type;
        using Gap = typename Choice<sizeof(T) == 4, u32, Wide>::Type;
        const i64 cell = take(number, counts.size[ROW]), channel = take(number, counts.size[CHANNEL]);
        const int wanted = counts.size[RESULT], bins = counts.size[COLUMN];
        // Equal starts share the bins of the first of them.
        Key distinct[MOST_STARTS];
        int which[MOST_STARTS], found = 0;
        for (int k = 0; k < wanted; k++) {
            distinct[found] = load<Key>(starts.address({number, k, channel, 0, 0}));
            for (which[k] = 0; distinct[which[k]] != distinct[found];) which[k]++;
            found += which[k] == found;
        }
        u32 all[SPARE_BINS + MOST_STARTS * MOST_BINS];
        memset(all, 0, (SPARE_BINS + found * bins) * sizeof(u32));
        i64 first[5] = {}, end[5] = {0, 0, 0, values.size[ROW], values.size[COLUMN]};
        first[axis] = cell * length, end[axis] = min(end[axis], first[axis] + length);
        for (i64 y = first[ROW]; y < end[ROW]; y++)
            for (i64 left = first[COLUMN]; left < end[COLUMN]; left += PIECE) {
                const int count = min<i64>(PIECE, end[COLUMN] - left);
                T given[PIECE];
                Key leading[PIECE];
                u32 places[PIECE], any = 0;
                const char* const from = values.address({number, 0, channel, y, left});
                read((char*)given, sizeof(T), from, values.stride[COLUMN], count);
                lead(given, leading, count);
                for (int x = 0; x < count; x++) places[x] = x % SPARE_BINS;
                for (int k = 0; k < found; k++) {
                    const Gap start = distinct[k];
                    for (int x = 0; x < count; x++) {
                        const Gap digit = Gap(leading[x]) - start;
                        const bool is_counted = (digit < Gap(bins)) & !(is_real<T> & (leading[x] == HIGHEST<Key>));
                        places[x] = is_counted ? SPARE_BINS + k * bins + u32(digit) : places[x];
                    }
                }
                for (int x = 0; x < count; x++) any |= places[x];
                if (any >= SPARE_BINS)
                    for (int x = 0; x < count; x++) all[places[x]]++;
            }
        for (int k = 0; k < wanted; k++)
            memcpy(counts.address({number, k, channel, cell, 0}), all + SPARE_BINS + which[k] * bins, 4 * bins);
    }
};
