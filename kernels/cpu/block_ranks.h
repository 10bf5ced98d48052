// Ranks of large windows of wide values. A block of the input is sorted once, which gives each value a number of its
// own. A window is then a set of those numbers, one bit for each, in which the wanted one moves only a little.
#pragma once
#include "tile.h"

// The start of a step's table. The first and last place (i32) of each run of the window's columns follow, and then a
// rank (i32) for each count of values that are present. Places count in a block's input, layer by layer and row by row.
struct BlockShape {
    i64 height, width;  // of the result
    i64 runs;
    i64 absent;  // the value that stands for a missing one, in the loops that skip those
};

// A set of numbers that finds its member of a given rank, starting from the last that it found.
class RankedSet {
    u64* words;
    u32 at = 0;     // a word
    i64 below = 0;  // how many members the words before it have

    static int count_of(u64 word) { return __builtin_popcountll(word); }

    static int place_of_bit(u64 word, int rank) {
#ifdef __BMI2__
        return __builtin_ctzll(_pdep_u64(u64(1) << rank, word));
#else
        while (rank--) word &= word - 1;
        return __builtin_ctzll(word);
#endif
    }

   public:
    // It starts empty, with room for the numbers up to `count`.
    RankedSet(u64* room, i64 count) : words(room) { memset(words, 0, (count / 64 + 1) * sizeof(u64)); }

    // Adds a number (1) or removes it (-1).
    template <int CHANGE> void change(u32 number) {
        words[number / 64] ^= u64(1) << number % 64;
        below += CHANGE * (number / 64 < at);
    }

    u32 member(i64 rank) {
        while (below > rank) below -= count_of(words[--at]);
        while (below + count_of(words[at]) <= rank) below += count_of(words[at++]);
        return at * 64 + place_of_bit(words[at], rank - below);
    }
};

// The inputs are the window's layers. It makes the rows of a whole block at once, and the option is the rank.
// The state has two `Entry`s, a number and a bit for each place.
template <class T, bool SKIPS> struct BlockRank {
    using Unsigned = typename Choice<sizeof(T) == 4, u32, u64>::Type;
    struct Entry {
        T value;
        u32 place;
    };

    // Sorts by the digits in which the values differ, from the lowest. Gives the buffer that has the result.
    static Entry* sorted(Entry* entries, Entry* spare, i64 count) {
        constexpr int MOST_DIGIT_BITS = 11;
        T least = HIGHEST<T>, greatest = LOWEST<T>;
        for (i64 at = 0; at < count; at++)
            least = min(least, entries[at].value), greatest = max(greatest, entries[at].value);
        const int bits = 64 - __builtin_clzll((Unsigned(greatest) - Unsigned(least)) | 1);
        const int digits = (bits - 1) / MOST_DIGIT_BITS + 1, digit_bits = (bits - 1) / digits + 1;
        const u32 mask = (1 << digit_bits) - 1;
        for (int shift = 0; shift < bits; shift += digit_bits) {
            const auto digit = [=](Entry entry) { return (Unsigned(entry.value) - Unsigned(least)) >> shift & mask; };
            u32 starts[1 << MOST_DIGIT_BITS];
            memset(starts, 0, (mask + 1) * sizeof(u32));
            for (i64 at = 0; at < count; at++) starts[digit(entries[at])]++;
            for (u32 each = 0, total = 0; each <= mask; each++) {
                const u32 own = starts[each];
                starts[each] = total, total += own;
            }
            for (i64 at = 0; at < count; at++) {
                const Entry entry = entries[at];
                spare[starts[digit(entry)]++] = entry;
            }
            Entry* const done = spare;
            spare = entries, entries = done;
        }
        return entries;
    }

    // Slides the window along one row, whose `numbers` these are. Those from `present` on stand for absent values.
    static void slide(const Step& step, T* out, i64 columns, const u32* numbers, const Entry* in_order, u32 present,
                      RankedSet window) {
        const BlockShape shape = load<BlockShape>(step.table);
        const i32 *const runs = (const i32*)(step.table + sizeof shape), *const ranks = runs + 2 * shape.runs;
        i64 counted = 0;
        const auto add = [&](u32 number) { window.change<1>(number), counted += number < present; };
        const auto remove = [&](u32 number) { window.change<-1>(number), counted -= number < present; };
        for (const i32* run = runs; run < ranks; run += 2)
            for (i64 place = run[0]; place < run[1]; place++) add(numbers[place]);
        for (i64 x = 0; x < columns; x++, numbers++) {
            for (const i32* run = runs; run < ranks; run += 2) add(numbers[run[1]]);
            out[x] = in_order[window.member(SKIPS ? ranks[counted] : step.option)].value;
            for (const i32* run = runs; run < ranks; run += 2) remove(numbers[run[0]]);
        }
    }

    static void loop(Tile& tile, Ring& ring, char*, i64 y) {
        const Step& step = *ring.step;
        const BlockShape shape = load<BlockShape>(step.table);
        const i64 more_rows = step.window_rows - shape.height;
        const i64 more_columns = step.inputs[0].right - step.inputs[0].left;
        const i64 pitch = shape.width + more_columns, places = step.count * step.window_rows * pitch;
        const i64 rows = min(shape.height, step.height - more_rows - y);
        Entry* const entries = (Entry*)ring.scratch;
        u64* const bits = (u64*)(entries + 2 * places);
        u32* const numbers = (u32*)(bits + places / 64 + 1);
        for (i64 left = 0; left < ring.items; left += shape.width) {
            const i64 columns = min(shape.width, ring.items - left);
            i64 count = 0;
            for (i64 row = 0; row < rows + more_rows; row++)
                for (i64 layer = 0; layer < step.count; layer++) {
                    const T* in = (const T*)tile.input(ring, layer, y + row) + left;
                    const i64 first = (layer * step.window_rows + row) * pitch;
                    for (i64 x = 0; x < columns + more_columns; x++) entries[count++] = {in[x], u32(first + x)};
                }
            const Entry* const in_order = sorted(entries, entries + places, count);
            for (i64 number = 0; number < count; number++) numbers[in_order[number].place] = number;
            i64 present = count;
            while (SKIPS && present && in_order[present - 1].value == shape.absent) present--;
            for (i64 row = 0; row < rows; row++) {
                T* const out = (T*)(ring.rows + ((y + row) & ring.mask) * ring.row_bytes) + left;
                slide(step, out, columns, numbers + row * pitch, in_order, present, RankedSet(bits, count));
            }
        }
        for (i64 row = y; row < y + rows; row++) ring.held[row & ring.mask] = row;
    }
};
