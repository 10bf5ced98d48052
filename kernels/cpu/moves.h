// Loops that move rows: between types, through borders, and to memory.
#pragma once
#include "tile.h"

enum Mode { CONSTANT, REPLICATE, REFLECT, SYMMETRIC, WRAP };

// The smallest vector that every processor has, and whether it can move single bytes about in that.
using Sixteen = LanesOf<u8, 16>::Type;
#if defined(__FMA__) || defined(__aarch64__)
constexpr bool SHUFFLES_BYTES = true;
#else
constexpr bool SHUFFLES_BYTES = false;
#endif

// Calls function(Group<size>()) if pixels of this size have loops of their own: up to four channels of the usual types.
template <class Function> INLINE bool with_pixel_size(i64 size, Function function) {
    const auto tried = [&](auto group) { return size == group.COUNT && (function(group), true); };
    return tried(Group<1>()) || tried(Group<2>()) || tried(Group<3>()) || tried(Group<4>()) || tried(Group<6>()) ||
           tried(Group<8>()) || tried(Group<12>()) || tried(Group<16>());
}

// Copies pixels of SIZE bytes that lie STEP pixels apart, as many at once as lie within 16 bytes.
template <int SIZE, int STEP, int... BYTE>
INLINE void pick_pixels(char* out, const char* in, i64 count, i64 ahead, Indices<BYTE...>) {
    constexpr int APART = STEP * SIZE, AT_ONCE = SHUFFLES_BYTES ? (16 - SIZE) / (STEP < 0 ? -APART : APART) + 1 : 1;
    // Going backwards, a load starts at the last pixel that it takes. Its excess lies on those that are done.
    constexpr int BACK = STEP < 0 ? (1 - AT_ONCE) * APART : 0, AT_THE_ENDS = 16 / SIZE + 1;
    const auto exactly = [=](i64 x) { memcpy(out + x * SIZE, in + x * APART, SIZE); };
    i64 x = 0;
    for (; x < min<i64>(AT_THE_ENDS, count); x++) exactly(x);
#pragma GCC unroll 4
    for (; x + AT_THE_ENDS <= count; x += AT_ONCE) {
        if constexpr (STEP < 0) prefetch<0>(in, ahead + x * SIZE);
        const Sixteen bytes = load<Sixteen>(in + x * APART - BACK);
        store(out + x * SIZE, SHUFFLE(Sixteen, bytes, bytes,
                                      (BYTE < AT_ONCE * SIZE ? BACK + BYTE / SIZE * APART + BYTE % SIZE : BYTE)...));
    }
    for (; x < count; x++) exactly(x);
}

// Copies whole pixels of `size` bytes that lie `step` pixels apart.
static void pick_pixels(char* out, const char* in, i64 size, i64 step, i64 count, i64 row_bytes) {
    // Processors do not foresee rows that are each read backwards, so the next one is asked for from its start.
    const i64 ahead = row_bytes - count * size;
    const auto in_vectors = [=](auto pixel) {
        if (step == -1) pick_pixels<pixel.COUNT, -1>(out, in, count, ahead, IndicesBelow<16>());
        else pick_pixels<pixel.COUNT, 2>(out, in, count, ahead, IndicesBelow<16>());
    };
    if ((step != -1 && step != 2) || !with_pixel_size(size, in_vectors))
        for (i64 x = 0; x < count; x++) memcpy(out + x * size, in + x * step * size, size);
}

// Converts a row to the type of its step, and takes every stride_x-th column. Interleaved channels get only one of
// these.
static void copy(Tile& tile, Ring& ring, char* out, i64 y) {
    const Step& step = *ring.step;
    const Ring& from = tile.rings[step.inputs[0].step];
    const char* in = tile.input(ring, 0, y);
    const i64 lanes = tile.pass.lanes, apart = from.pixel_bytes * step.stride_x, columns = ring.end - ring.begin;
    if (lanes > 1 && (apart < 0 || step.stride_x > 1)) {
        const i64 size = lanes * step.item;
        return pick_pixels(out, in, size, apart / size, columns, from.row_bytes);
    }
    const i64 in_step = lanes > 1 ? from.step->item : apart, out_step = lanes > 1 ? step.item : ring.pixel_bytes;
    tile.expect_next_row(from, in, ring.items * in_step);
    prefetch_next_row<1>(ring, out, ring.items * out_step);
    step.convert(out, out_step, in, in_step, ring.items);
}

// Fills a vector with one value: a constant in the table, or else the first column of the input.
static void fill_vector(Tile& tile, Ring& ring, char* out, i64 y) {
    const Step& step = *ring.step;
    const char* value = step.count ? tile.input(ring, 0, y) : step.table;
    step.convert(out, step.item, value, 0, max<i64>(VECTOR_BYTES / step.item, 1));
}

// So many positions of a bordered line, which read `first`, `first + direction` and so on of the line itself.
struct Run {
    i64 first, direction, length;
};

// The run that starts at `position`, which may lie before or after a line of `size`.
static Run fold(i64 position, i64 size, i64 mode) {
    if (position >= 0 && position < size) return {position, 1, size - position};
    if (mode <= REPLICATE || size == 1) return position < 0 ? Run{0, 0, -position} : Run{size - 1, 0, HIGHEST<i64>};
    const i64 period = mode == WRAP ? size : mode == SYMMETRIC ? 2 * size : 2 * size - 2;
    i64 phase = position < 0 ? position + period : position;
    if (u64(phase) >= u64(period)) phase = (position % period + period) % period;  // seldom, and slow
    if (phase < size) return {phase, 1, size - phase};
    const i64 mirror = mode == SYMMETRIC ? period - 1 : period;
    return {mirror - phase, -1, period - phase};
}

// The option is the mode, and the table has the fill. Modes that reach far into the frame read only from memory.
static void border(Tile& tile, Ring& ring, char* out, i64 y) {
    const Step& step = *ring.step;
    const Input& input = step.inputs[0];
    const Ring& from = tile.rings[input.step];
    const i64 lanes = tile.pass.lanes, pixel = lanes * step.item, in_pixel = from.pixel_bytes;
    const auto is_filled = [&](i64 position, i64 size) {
        return step.option == CONSTANT && u64(position) >= u64(size);
    };
    const i64 row = fold(y + input.top, step.height, step.option).first;
    for (i64 x = ring.begin; x < ring.end;) {
        const Run run = fold(x + input.left, step.width, step.option);
        const i64 length = min(run.length, ring.end - x);
        if (is_filled(y + input.top, step.height) || is_filled(x + input.left, step.width)) {
            // Each copy doubles what is filled.
            memcpy(out, step.table, step.item);
            for (i64 done = step.item; done < length * pixel; done *= 2)
                memcpy(out + done, out, min(done, length * pixel - done));
        } else if (const char* in = tile.at(input, row, run.first); run.direction == 1) {
            tile.expect_next_row(from, in, length * in_pixel);
            step.convert(out, step.item, in, lanes > 1 ? from.step->item : in_pixel, length * lanes);
        } else {
            for (i64 lane = 0; lane < lanes; lane++)
                step.convert(out + lane * step.item, pixel, in + lane * from.step->item, run.direction * in_pixel,
                             length);
        }
        x += length;
        out += length * pixel;
    }
}

template <class T, int CHANNELS>
INLINE void weave(char* __restrict out, const char* const (&in)[CHANNELS], i64 start, i64 count) {
    for (i64 x = start; x < start + count; x++)
        for (int channel = 0; channel < CHANNELS; channel++)
            store(out + (x * CHANNELS + channel) * sizeof(T), load<T>(in[channel] + x * sizeof(T)));
}

// Stores planes as the channels of pixels. The table says which channel each input is.
template <class T, int CHANNELS> static void interleave(Tile& tile, Ring& ring, char* out, i64 y) {
    const char* in[CHANNELS];
    for (int index = 0; index < CHANNELS; index++) in[int(ring.step->table[index])] = tile.input(ring, index, y);
    prefetch_next_row<1>(ring, out, ring.items * CHANNELS * sizeof(T));
    if (ring.items < BLOCK) weave<T>(out, in, 0, ring.items);
    else in_blocks(ring.items, [&](i64 start) { weave<T>(out, in, start, BLOCK); });
}

// Turns squares of pixels of SIZE bytes, a row of which fits 16 bytes. A pixel is held in a word of a power of two.
template <int SIZE> struct Square {
    static constexpr int WORD = SIZE % 3 ? SIZE : SIZE / 3 * 4, SIDE = WORD == SIZE || SHUFFLES_BYTES ? 16 / WORD : 1;

    template <int... BYTE> INLINE void turn(char* out, i64 pitch, const char* in, i64 across, Indices<BYTE...>) {
        Sixteen rows[SIDE], next[SIDE];
#pragma GCC unroll 16
        for (int k = 0; k < SIDE; k++) {
            rows[k] = load<Sixteen>(in + k * across);
            if constexpr (SIDE > 1) rows[k] = SHUFFLE(Sixteen, rows[k], rows[k], BYTE / WORD * SIZE + BYTE % WORD...);
        }
        // Each round weaves the words of two rows together, as in a perfect shuffle of cards.
#pragma GCC unroll 4
        for (int round = 1; round < SIDE; round *= 2) {
#pragma GCC unroll 8
            for (int k = 0; k < SIDE / 2; k++) {
                const Sixteen a = rows[k], b = rows[k + SIDE / 2];
                next[2 * k] = SHUFFLE(Sixteen, a, b, woven(BYTE)...);
                next[2 * k + 1] = SHUFFLE(Sixteen, a, b, (woven(BYTE) + 8) % 32 ...);
            }
#pragma GCC unroll 16
            for (int k = 0; k < SIDE; k++) rows[k] = next[k];
        }
#pragma GCC unroll 16
        for (int k = 0; k < SIDE; k++) {
            if constexpr (SIDE > 1)
                rows[k] = SHUFFLE(Sixteen, rows[k], rows[k], (BYTE / SIZE * WORD + BYTE % SIZE) % 16 ...);
            store(out + k * pitch, rows[k]);
        }
    }

    static constexpr int woven(int byte) { return byte / WORD % 2 * 16 + byte / WORD / 2 * WORD + byte % WORD; }
};

// For memory whose columns lie further apart than its rows. It makes `option` rows at once, which share cache lines.
static void turn(Tile& tile, Ring& ring, char*, i64 y) {
    const Step& step = *ring.step;
    const Ring& from = tile.rings[step.inputs[0].step];
    const i64 first = y - y % step.option, rows = min(step.option, step.height - first);
    const i64 columns = ring.end - ring.begin, size = ring.pixel_bytes, across = from.pixel_bytes;
    // Rows are taken in the order of their addresses.
    const i64 direction = from.row_bytes < 0 ? -1 : 1, lowest = direction < 0 ? first + rows - 1 : first;
    const i64 down = direction * from.row_bytes, pitch = direction * ring.row_bytes;
    const i64 rows_left = direction < 0 ? first + rows : step.height - first;
    const char* in = tile.input(ring, 0, lowest);
    char* out = ring.rows + (lowest & ring.mask) * ring.row_bytes;
    const auto ask_ahead = [=](i64 x) {
        constexpr int COLUMNS_AHEAD = 32;
        for (i64 at = 0; at < min<i64>(rows * down, 4 * CACHE_LINE) + CACHE_LINE - 1; at += CACHE_LINE)
            prefetch<0>(in, (x + COLUMNS_AHEAD) * across + at);
    };
    const auto one_by_one = [=](auto pixel_bytes, i64 top, i64 left) {
        for (i64 x = left; x < columns && top < rows; x++) {
            ask_ahead(x);
#pragma GCC unroll 4
            for (i64 row = top; row < rows; row++)
                memcpy(out + row * pitch + x * pixel_bytes(), in + x * across + row * down, pixel_bytes());
        }
    };
    const auto in_squares = [=](auto pixel) {
        constexpr int SIZE = pixel.COUNT, SIDE = Square<SIZE>::SIDE;
        // A square may read beyond its own rows, but not beyond the array's.
        const i64 spare = (16 - SIDE * SIZE + SIZE - 1) / SIZE;
        const i64 height = down == SIZE ? max<i64>(min(rows, rows_left - spare), 0) / SIDE * SIDE : 0;
        const i64 width = height ? columns / SIDE * SIDE : 0;
        for (i64 x = 0; x < width; x += SIDE) {
            for (int k = 0; k < SIDE; k++) ask_ahead(x + k);
            for (i64 row = 0; row < height; row += SIDE)
                Square<SIZE>::turn(out + row * pitch + x * SIZE, pitch, in + x * across + row * SIZE, across,
                                   IndicesBelow<16>());
        }
        if (height) one_by_one([] { return SIZE; }, 0, width);
        one_by_one([] { return SIZE; }, height, 0);
    };
    if (!with_pixel_size(size, in_squares)) one_by_one([=] { return size; }, 0, 0);
    for (i64 row = first; row < first + rows; row++) ring.held[row & ring.mask] = row;
}

// The table has the entries, and the option is the last index.
template <class Index> static void look_up(Tile& tile, Ring& ring, char* out, i64 y) {
    const char *in = tile.input(ring, 0, y), *table = ring.step->table;
    // An index is held to the table, whatever range was predicted for it. A table for bytes has all 256 entries.
    const u32 last = sizeof(Index) == 1 ? 255 : ring.step->option;
    with_size(ring.step->item, [=, items = ring.items](auto item) {
        using T = decltype(item);
#pragma GCC unroll 8
        for (i64 x = 0; x < items; x++) {
            const u32 index = min<u32>(load<Index>(in + x * sizeof(Index)), last);
            store(out + x * sizeof(T), load<T>(table + index * sizeof(T)));
        }
    });
}
