// Sums up the cells of planes, one in each task. See imgpipe/graph/cells.py and histogram.py.
#pragma once
#include "convert.h"
#include "views.h"
// This needs the types of the headers above.
#include "../shared/cell_moments.h"

struct Cells {
    static constexpr int PIECE = 512;

    View in;
    Convert read;
    i64 axis, length, count;  // of the cells of a plane

    // Where the results of a task go: its plane, and the cell's number as the row.
    struct Place {
        i64 at[5];
    };

    Place place(i64 number) const {
        const i64 cell = take(number, count), channel = take(number, in.size[CHANNEL]);
        const i64 result = take(number, in.size[RESULT]);
        return {{number, result, channel, cell, 0}};
    }

    // Calls visit(values, count) for runs of a cell's values. There is room after them, up to a whole PIECE.
    template <class T, class Visit> void each_piece(Place own, Visit visit) const {
        i64 first[5] = {}, end[5] = {0, 0, 0, in.size[ROW], in.size[COLUMN]}, (&at)[5] = own.at;
        first[axis] = at[ROW] * length, end[axis] = min(end[axis], first[axis] + length);
        alignas(VECTOR_BYTES) T values[PIECE];
        int held = 0;
        for (at[ROW] = first[ROW]; at[ROW] < end[ROW]; at[ROW]++)
            for (at[COLUMN] = first[COLUMN]; at[COLUMN] < end[COLUMN];) {
                const int more = min<i64>(PIECE - held, end[COLUMN] - at[COLUMN]);
                read((char*)(values + held), sizeof(T), in.address(at), in.stride[COLUMN], more);
                at[COLUMN] += more, held += more;
                if (held == PIECE) visit(values, PIECE), held = 0;
            }
        if (held) visit(values, held);
    }
};

struct CellSumming {
    View out;
    Cells cells;

    template <class T, class Sum> static CellMoments<T, Sum> of_piece(T* values, int count) {
        using Moments = CellMoments<T, Sum>;
        constexpr int LONG = 4 * LANES<T>;
        // Whole vectors are filled up with what changes nothing: first any of the values, and then the least.
        const int padded = round_up(count, LONG);
        for (int x = count; x < padded; x++) values[x] = values[0];
        Vector<T> lows = splat(values[0]), highs = lows;
        if constexpr (is_real<T>) lows = splat<T>(__builtin_inf()), highs = -lows;
        for (int x = 0; x < padded; x += 2 * LANES<T>) {
            const auto a = load<Vector<T>>((char*)(values + x)), b = load<Vector<T>>((char*)(values + x + LANES<T>));
            lows = min(min(lows, a), b), highs = max(max(highs, a), b);
        }
        Moments found = {lows[0], highs[0], 0, 0, 0};
        for (int lane = 1; lane < LANES<T>; lane++)
            found.low = min<T>(found.low, lows[lane]), found.high = max<T>(found.high, highs[lane]);
        const T low = found.low;
        int present = 0;
        for (int x = 0; x < count; x++) present += values[x] == values[x];
        for (int x = present < count ? 0 : count; x < padded; x++)
            values[x] = x < count && values[x] == values[x] ? values[x] : low;
        found.count = present;
        if constexpr (is_real<Sum>) {
            Sum apart[Cells::PIECE];
            for (int x = 0; x < padded; x++) apart[x] = Moments::apart(values[x], low);
            Vector<Sum> first[2] = {}, second[2] = {};
            for (int x = 0; x < padded; x += 2 * LANES<Sum>)
                for (int v = 0; v < 2; v++) {
                    const auto each = load<Vector<Sum>>((char*)(apart + x + v * LANES<Sum>));
                    first[v] += each, second[v] = multiply_add<Sum>(each, each, second[v]);
                }
            for (int lane = 0; lane < LANES<Sum>; lane++)
                found.first += first[0][lane] + first[1][lane], found.second += second[0][lane] + second[1][lane];
        } else {
            u64 first = 0, second = 0;
            for (int x = 0; x < count; x++) {
                const u32 apart = u32(values[x]) - u32(low);
                first += apart, second += u64(apart) * apart;
            }
            found.first = first, found.second = second;
        }
        return found;
    }

    template <class T, class Sum> void cell(i64 number) const {
        const Cells::Place own = cells.place(number);
        CellMoments<T, Sum> total = {};
        i64 all = 0;
        cells.each_piece<T>(own, [&](T* values, int count) {
            total.merge(of_piece<T, Sum>(values, count));
            all += count;
        });
        total.write(out.address(own.at), out.stride[COLUMN], all);
    }
};

// Counts one digit of the values' keys, for each of a few starts. The counts lie side by side along their columns.
struct DigitCounting {
    static constexpr int MOST_STARTS = 8, MOST_BINS = 2049;
    // Values that are not counted go to so many spare bins in turn, so that none waits for the one before.
    static constexpr int SPARE_BINS = 16;

    View counts, starts;
    Cells cells;
    i64 shift, skips_infinite;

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
        const Cells::Place own = cells.place(number);
        const i64 frame = own.at[FRAME], channel = own.at[CHANNEL], cell = own.at[ROW];
        const int wanted = counts.size[RESULT], bins = counts.size[COLUMN];
        // Equal starts share the bins of the first of them.
        Key distinct[MOST_STARTS];
        int which[MOST_STARTS], found = 0;
        for (int k = 0; k < wanted; k++) {
            distinct[found] = load<Key>(starts.address({frame, k, channel, 0, 0}));
            for (which[k] = 0; distinct[which[k]] != distinct[found];) which[k]++;
            found += which[k] == found;
        }
        u32 all[SPARE_BINS + MOST_STARTS * MOST_BINS];
        memset(all, 0, (SPARE_BINS + found * bins) * sizeof(u32));
        cells.each_piece<T>(own, [&](const T* given, int count) {
            Key leading[Cells::PIECE];
            u32 places[Cells::PIECE], any = 0;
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
        });
        for (int k = 0; k < wanted; k++)
            memcpy(counts.address({frame, k, channel, cell, 0}), all + SPARE_BINS + which[k] * bins, 4 * bins);
    }
};
