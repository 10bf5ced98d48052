// Loops that move rows: between types, through borders, and to memory.
#pragma once
#include "tile.h"

enum Mode { CONSTANT, REPLICATE, REFLECT, SYMMETRIC, WRAP };

// Copies pixels of `size` bytes from `in` backwards. Each moves as one Word, whose excess the next pixel overwrites.
template <class Word> INLINE void mirror_pixels(char* out, const char* in, i64 size, i64 count) {
    memcpy(out, in, size);
#pragma GCC unroll 8
    for (i64 x = 1; x < count - 1; x++) store(out + x * size, load<Word>(in - x * size));
    memcpy(out + (count - 1) * size, in - (count - 1) * size, size);
}

static void mirror(char* out, const char* in, i64 size, i64 count) {
    if (size == 2) mirror_pixels<u16>(out, in, size, count);
    else if (size <= 4) mirror_pixels<u32>(out, in, size, count);
    else if (size <= 8) mirror_pixels<u64>(out, in, size, count);
    else if (size <= 16) mirror_pixels<i128>(out, in, size, count);
    else
        for (i64 x = 0; x < count; x++) memcpy(out + x * size, in - x * size, size);
}

// Converts a row to the type of its step, and takes every stride_x-th column.
static void copy(Tile& tile, Ring& ring, char* out, i64 y) {
    const Step& step = *ring.step;
    const Ring& from = tile.rings[step.inputs[0].step];
    const char* in = tile.input(ring, 0, y);
    if (tile.pass.lanes > 1 && from.pixel_bytes < 0) return mirror(out, in, -from.pixel_bytes, ring.end - ring.begin);
    const i64 in_step = tile.pass.lanes > 1 ? from.step->item : from.pixel_bytes * step.stride_x;
    const i64 out_step = tile.pass.lanes > 1 ? step.item : ring.pixel_bytes;
    prefetch_next_row<0>(from, in, ring.items * in_step);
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
    const i64 phase = (position % period + period) % period;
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
            prefetch_next_row<0>(from, in, length * in_pixel);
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

// For memory whose columns lie further apart than its rows. It makes `option` rows at once, which share cache lines.
static void turn(Tile& tile, Ring& ring, char*, i64 y) {
    const Step& step = *ring.step;
    const Ring& from = tile.rings[step.inputs[0].step];
    const i64 first = y - y % step.option, rows = min(step.option, step.height - first), items = ring.items;
    const i64 across = from.pixel_bytes, down = from.row_bytes, pitch = ring.row_bytes;
    const char* in = tile.input(ring, 0, first);
    char* out = ring.rows + (first & ring.mask) * pitch;
    with_size(step.item, [=](auto item) {
        using T = decltype(item);
        for (i64 x = 0; x < items; x++) {
            constexpr int COLUMNS_AHEAD = 16;
            prefetch<0>(in, (x + COLUMNS_AHEAD) * across);
#pragma GCC unroll 8
            for (i64 row = 0; row < rows; row++)
                store(out + row * pitch + x * sizeof(T), load<T>(in + x * across + row * down));
        }
    });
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
