// Ranks of large windows of wide values. A block of the input is sorted once, which gives each value a number of its
// own. A window is then a set of those numbers, one bit for each, in which the wanted one moves only a little.
#pragma once
#include "tile.h"

// The start of a step's table. The first and last place (i32) of each run of the window's columns follow, and then a
// rank (i32) for each count of values that are present. Places count in a block's input, layer by layer and row by row.
struct BlockShape {
    i64 height, width;  // of the result
    i64 runs;           // none for a rectangle or a box
    i64 absent;         // the value that stands for a missing one, in the loops that skip those
};
// As in imgpipe/backends/cpu/ranks.py.
constexpr int WIDEST_BLOCK = 256;

// Adds a number to a set, or takes it out.
INLINE void toggle(u64* set, u32 number) { set[number / 64] ^= u64(1) << number % 64; }

INLINE int place_of_bit(u64 word, int rank) {
#ifdef __BMI2__
    return __builtin_ctzll(_pdep_u64(u64(1) << rank, word));
#else
    while (rank--) word &= word - 1;
    return __builtin_ctzll(word);
#endif
}

// Finds the member of a given rank in the set whose words are word(0), word(1) and so on. The search starts at the
// word `at`, before which there are `below` members, and leaves those two at the word that it found.
template <class Word> INLINE u32 member(Word word, i32 rank, u32& at, i32& below) {
    while (below > rank) below -= __builtin_popcountll(word(--at));
    while (below + __builtin_popcountll(word(at)) <= rank) below += __builtin_popcountll(word(at++));
    return at * 64 + place_of_bit(word(at), rank - below);
}

// The inputs are the window's layers. It makes the rows of a whole block at once, and the option is the rank.
// The state has two `Entry`s, a number and a bit for each place. A rectangle has a further bit for each of the
// block's columns.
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

    // A block that has been sorted. Numbers from `present` on stand for absent values.
    struct Block {
        const Ring& ring;
        const i32 *runs, *ranks;
        i64 top, left, rows, columns;  // of its results
        i64 window_height, window_width, pitch;
        const u32* numbers;
        const Entry* in_order;
        u32 present;
        u64* sets;
        i64 words;  // of one set

        T* results(i64 row) const { return (T*)(ring.rows + ((top + row) & ring.mask) * ring.row_bytes) + left; }
        const u32* line(i64 layer, i64 row) const { return numbers + (layer * ring.step->window_rows + row) * pitch; }
        i32 rank(i64 counted) const { return SKIPS ? ranks[counted] : ring.step->option; }
    };

    // For any shape, one set slides along each row.
    static void slide_shape(const Block block) {
        u64* const set = block.sets;
        for (i64 row = 0; row < block.rows; row++) {
            const u32* numbers = block.line(0, row);
            T* const out = block.results(row);
            u32 at = 0;
            i32 below = 0, counted = 0;
            const auto change = [&](u32 number, i32 sign) {
                toggle(set, number);
                below += sign * (number / 64 < at), counted += sign * (number < block.present);
            };
            memset(set, 0, block.words * sizeof(u64));
            for (const i32* run = block.runs; run < block.ranks; run += 2)
                for (i64 place = run[0]; place < run[1]; place++) change(numbers[place], 1);
            for (i64 x = 0; x < block.columns; x++, numbers++) {
                for (const i32* run = block.runs; run < block.ranks; run += 2) change(numbers[run[1]], 1);
                out[x] = block.in_order[member([=](u32 at) { return set[at]; }, block.rank(counted), at, below)].value;
                for (const i32* run = block.runs; run < block.ranks; run += 2) change(numbers[run[0]], -1);
            }
        }
    }

    // For each column of results, makes the set of all numbers in the columns that its windows cover.
    static void find_column_sets(const Block& block, u64* set) {
        const auto toggle_column = [&](i64 x) {
            for (i64 layer = 0; layer < block.ring.step->count; layer++) {
                const u32* number = block.line(layer, 0) + x;
                for (i64 left = block.rows + block.window_height - 1; left--; number += block.pitch)
                    toggle(set, *number);
            }
        };
        memset(set, 0, block.words * sizeof(u64));
        for (i64 x = 0; x < block.window_width; x++) toggle_column(x);
        for (i64 x = 1; x < block.columns; x++) {
            memcpy(set + block.words, set, block.words * sizeof(u64));
            set += block.words;
            toggle_column(x - 1), toggle_column(x + block.window_width - 1);
        }
    }

    // A rectangle has the numbers that are both in its rows and in its columns, so no window needs a set of its own.
    // All windows of a row move down together, and vectors keep their counts.
    static void slide_rectangles(const Block block) {
        using V = Vector<i32>;
        u64 *const of_rows = block.sets, *const of_columns = of_rows + block.words;
        find_column_sets(block, of_columns);
        memset(of_rows, 0, block.words * sizeof(u64));
        u32 at[WIDEST_BLOCK] = {};
        i32 below[WIDEST_BLOCK] = {}, counted[WIDEST_BLOCK] = {};
        for (i64 x = 0; x < block.columns; x++) at[x] = block.words / 2;
        const auto count_below = [&](const u32* numbers, V limit, i32 sign, i32* counts) {
            V found = {};  // a true comparison is -1
            for (i64 x = 0; x < block.window_width; x++) found -= load<V>((const char*)(numbers + x)) < limit;
            store((char*)counts, load<V>((const char*)counts) + sign * found);
        };
        const auto change_row = [&](i64 row, i32 sign) {
            for (i64 layer = 0; layer < block.ring.step->count; layer++) {
                const u32* const numbers = block.line(layer, row);
                for (i64 x = 0; x < block.columns + block.window_width - 1; x++) toggle(of_rows, numbers[x]);
                for (i64 x = 0; x < block.columns; x += LANES<i32>) {
                    count_below(numbers + x, 64 * load<V>((const char*)(at + x)), sign, below + x);
                    if constexpr (SKIPS) count_below(numbers + x, splat<i32>(block.present), sign, counted + x);
                }
            }
        };
        for (i64 row = 0; row < block.window_height - 1; row++) change_row(row, 1);
        for (i64 row = 0; row < block.rows; row++) {
            change_row(row + block.window_height - 1, 1);
            T* const out = block.results(row);
            for (i64 x = 0; x < block.columns; x++) {
                const auto word = [=, own = of_columns + x * block.words](u32 at) { return of_rows[at] & own[at]; };
                out[x] = block.in_order[member(word, block.rank(counted[x]), at[x], below[x])].value;
            }
            change_row(row, -1);
        }
    }

    static void loop(Tile& tile, Ring& ring, char*, i64 y) {
        const Step& step = *ring.step;
        const BlockShape shape = load<BlockShape>(step.table);
        const i32* const runs = (const i32*)(step.table + sizeof shape);
        const i64 height = step.window_rows - shape.height + 1, width = step.inputs[0].right - step.inputs[0].left + 1;
        const i64 pitch = shape.width + width - 1, places = step.count * step.window_rows * pitch;
        const i64 rows = min(shape.height, step.height - height + 1 - y);
        Entry* const entries = (Entry*)ring.scratch;
        u32* const numbers = (u32*)(entries + 2 * places);
        u64* const sets = (u64*)(numbers + round_up(places, 2));
        for (i64 left = 0; left < ring.items; left += shape.width) {
            const i64 columns = min(shape.width, ring.items - left);
            i64 count = 0;
            for (i64 row = 0; row < rows + height - 1; row++)
                for (i64 layer = 0; layer < step.count; layer++) {
                    const T* in = (const T*)tile.input(ring, layer, y + row) + left;
                    const i64 first = (layer * step.window_rows + row) * pitch;
                    for (i64 x = 0; x < columns + width - 1; x++) entries[count++] = {in[x], u32(first + x)};
                }
            const Entry* const in_order = sorted(entries, entries + places, count);
            for (i64 number = 0; number < count; number++) numbers[in_order[number].place] = number;
            u32 present = count;
            while (SKIPS && present && in_order[present - 1].value == shape.absent) present--;
            const i32* const ranks = runs + 2 * shape.runs;
            const Block block = {ring,  runs,  ranks,   y,        left,    rows, columns,       height,
                                 width, pitch, numbers, in_order, present, sets, count / 64 + 1};
            shape.runs ? slide_shape(block) : slide_rectangles(block);
        }
        for (i64 row = y; row < y + rows; row++) ring.held[row & ring.mask] = row;
    }
};
