// Non-local means. For one offset after another, it compares each patch of a band of rows with the patch at that offset.
// Two pixels of one layer share their weight, so only half of that layer's offsets are compared.
// Every sum has a fixed order and subtracts nothing, so neither tiles nor NaN further away can change a result.
#pragma once
#include "powers.h"
#include "tile.h"

// 2 to a power that is not positive, within 3e-6 of itself. Those below 2^-60 are 0: they would add nothing, and their
// products could be subnormal, which is slow.
INLINE Floats weight_of(Floats power) {
    // Adding this rounds, and leaves the integer in the low bits, with the bias of an exponent.
    constexpr float ROUNDER = 1.5f * WHOLE_FROM<float> + 127;
    const Floats shifted = power + ROUNDER, rest = power - (shifted - ROUNDER), square = rest * rest;
    // A minimax polynomial, whose two halves do not wait for each other.
    const Floats low = multiply_add<float>(rest, splat(0.69312419f), splat(1.0f));
    const Floats high = multiply_add<float>(rest, splat(0.05590642f), splat(0.24024099f));
    const Floats sum = multiply_add<float>(multiply_add<float>(square, splat(0.00958285f), high), square, low);
    return power < -60 ? Floats{} : sum * bit_cast<Floats>(bit_cast<Vector<u32>>(shifted) << 23);
}

INLINE Vector<double> weight_of(Vector<double> power) { return power < -60 ? Vector<double>{} : power_of_two(power); }

// The inputs are the channels of each layer in turn. With CHANNELS or PATCH 0, the step says what that is.
template <class T, int CHANNELS, int PATCH> struct PatchMeans {
    using V = Vector<T>;
    // The step's table.
    struct Settings {
        i64 patch, search_height, search_width, band_rows;
        T exponent;  // a weight is 2 to the power of this times the sum of squared differences
    };
    struct Offset {
        i64 layer, y, x;
    };
    static constexpr int LARGEST_PATCH = 31;
    // The rows in use then fit the first cache.
    static constexpr i64 MOST_COLUMNS = (CHANNELS == 1 ? 1024 : 768) / sizeof(T);

    Tile& tile;
    Ring& ring;
    const Step& step = *ring.step;
    const Settings given = load<Settings>(step.table);
    const i64 channels = CHANNELS ? CHANNELS : step.planes, layers = step.count / channels;
    const i64 rim = given.patch / 2;
    const i64 above = given.search_height / 2 + rim, before = given.search_width / 2 + rim;
    const i64 pitch = ring.pitch, window_rows = given.band_rows + 2 * above;

    i64 patch() const { return PATCH ? PATCH : given.patch; }

    // The scratch rows. For each row of the band: the sum of the weights, and each channel's weighed differences.
    char* totals(i64 y) const { return ring.scratch + y * (channels + 1) * pitch; }
    char* sums(i64 y, i64 channel) const { return totals(y) + (channel + 1) * pitch; }
    // Then a ring of rows of squared differences, their sums down the columns, and the weights.
    char* squares(i64 slot) const { return totals(given.band_rows) + slot * pitch; }
    char* column_sums() const { return squares(patch()); }
    char* weights() const { return squares(patch() + 1); }
    // And then the address of each input's rows.
    const char** addresses() const { return (const char**)(ring.scratch + step.scratch_rows * pitch); }

    // Positions count from the band's corner.
    const char* pixel(i64 layer, i64 channel, i64 y, i64 x) const {
        return addresses()[(layer * channels + channel) * window_rows + y + above] + (x + before) * sizeof(T);
    }

    // One row of pixels and of their partners at an offset.
    struct Pairs {
        const char *own[CHANNELS ? CHANNELS : 16], *other[CHANNELS ? CHANNELS : 16];

        V difference(i64 channel, i64 at) const { return load<V>(other[channel] + at) - load<V>(own[channel] + at); }
    };

    Pairs pairs(i64 y, i64 x, Offset offset) const {
        Pairs found;
        for (i64 c = 0; c < channels; c++) {
            found.own[c] = pixel(layers / 2, c, y, x);
            found.other[c] = pixel(offset.layer, c, y + offset.y, x + offset.x);
        }
        return found;
    }

    // Squares the differences of a patch's last row into the last of `rows`, and adds up all of those.
    // Out of line, so that the rows' addresses stay in registers.
    __attribute__((noinline)) void sum_columns(char* const* given_rows, const Pairs row, i64 count) const {
        // Copies, which the compiler knows that no store changes.
        const i64 last = patch() - 1, own_channels = CHANNELS ? CHANNELS : channels;
        char *const out = column_sums(), *rows[LARGEST_PATCH];
        for (i64 n = 0; n <= last; n++) rows[n] = given_rows[n];
        for (i64 at = 0; at < count * i64(sizeof(T)); at += sizeof(V)) {
            V sum = row.difference(0, at) * row.difference(0, at);
            for (i64 c = 1; c < own_channels; c++)
                sum = multiply_add<T>(row.difference(c, at), row.difference(c, at), sum);
            store(rows[last] + at, sum);
            for (i64 n = 0; n < last; n += 2) sum += load<V>(rows[n] + at) + load<V>(rows[n + 1] + at);
            store(out + at, sum);
        }
    }

    // Finds the weights of a row of `count` pixels, from the sums of their patches' columns.
    // These are two loops, since in one each vector would wait too long for its own results.
    void weigh(i64 count) const {
        char *const columns = column_sums(), *const out = weights();
        const V exponent = splat(given.exponent);
        const i64 terms = patch(), bytes = count * sizeof(T);
        for (i64 at = 0; at < bytes; at += sizeof(V)) {
            const auto column = [&](i64 n) { return load<V>(columns + at + n * sizeof(T)); };
            V sum = column(0);
            for (i64 n = 1; n < terms; n += 2) sum += column(n) + column(n + 1);
            store(out + at, V(sum * exponent));
        }
#pragma GCC unroll 2
        for (i64 at = 0; at < bytes; at += sizeof(V)) store(out + at, weight_of(load<V>(out + at)));
    }

    // Adds each pixel's partner at an offset to its sums.
    void add_partners(i64 y, i64 x, i64 count, Offset offset, const char* row_weights) const {
        const Pairs row = pairs(y, x, offset);
        char* const first = totals(y) + x * sizeof(T);
        const i64 apart = pitch, own_channels = CHANNELS ? CHANNELS : channels;
        for (i64 at = 0; at < count * i64(sizeof(T)); at += sizeof(V)) {
            const V weight = load<V>(row_weights + at);
            store(first + at, V(load<V>(first + at) + weight));
            for (i64 c = 0; c < own_channels; c++) {
                char* sum = first + (c + 1) * apart + at;
                store(sum, multiply_add<T>(weight, row.difference(c, at), load<V>(sum)));
            }
        }
    }

    // Takes in one offset for a rectangle of the band. If it is `mutual`, also the opposite one; then it points down.
    void take_offset(i64 rows, i64 left, i64 count, Offset offset, bool mutual) const {
        const i64 top = mutual ? -offset.y : 0, first = left - (mutual ? max<i64>(offset.x, 0) : 0);
        const i64 compared = count + (mutual ? absolute(offset.x) : 0);
        char* latest[LARGEST_PATCH];
        for (i64 n = 0; n < patch(); n++) latest[n] = squares(n);
        for (i64 y = top - 2 * rim; y < rows; y++) {
            char* const reused = latest[0];
            for (i64 n = 1; n < patch(); n++) latest[n - 1] = latest[n];
            latest[patch() - 1] = reused;
            sum_columns(latest, pairs(y + rim, first - rim, offset), compared + 2 * rim);
            if (y < top) continue;
            weigh(compared);
            if (y >= 0) add_partners(y, left, count, offset, weights() + (left - first) * sizeof(T));
            if (mutual && y + offset.y < rows)
                add_partners(y + offset.y, left, count, {offset.layer, -offset.y, -offset.x},
                             weights() + (left - offset.x - first) * sizeof(T));
        }
    }

    void take_all_offsets(i64 rows, i64 left, i64 count) const {
        const i64 down = given.search_height / 2, across = given.search_width / 2;
        for (i64 layer = 0; layer < layers; layer++) {
            const bool is_own = layer == layers / 2;
            for (i64 y = is_own ? 0 : -down; y <= down; y++)
                for (i64 x = is_own && y == 0 ? 1 : -across; x <= across; x++)
                    take_offset(rows, left, count, {layer, y, x}, is_own);
        }
    }

    void start_band(i64 top) {
        const i64 rows = min(given.band_rows, step.height - 2 * above - top);
        for (i64 y = 0; y < rows + 2 * above; y++)
            for (i64 index = 0; index < step.count; index++)
                addresses()[index * window_rows + y] = tile.input(ring, index, top + y);
        memset(ring.scratch, 0, step.scratch_rows * pitch);
        const i64 pieces = (ring.items - 1) / MOST_COLUMNS + 1;
        const i64 columns = round_up((ring.items - 1) / pieces + 1, LANES<T>);
        for (i64 left = 0; left < ring.items; left += columns)
            take_all_offsets(rows, left, min(columns, ring.items - left));
        // The sums become means. The centre itself has a weight of 1, and differs by nothing.
        for (i64 y = 0; y < rows; y++)
            for (i64 c = 0; c < channels; c++)
                for (i64 at = 0; at < ring.items * i64(sizeof(T)); at += sizeof(V)) {
                    const V shift = load<V>(sums(y, c) + at) / (load<V>(totals(y) + at) + 1);
                    store(sums(y, c) + at, V(load<V>(pixel(layers / 2, c, y, 0) + at) + shift));
                }
    }

    // `ring.next` is the first row of the band that it holds.
    static void loop(Tile& tile, Ring& ring, char* out, i64 y) {
        PatchMeans self = {tile, ring};
        if (ring.next < 0 || y < ring.next || y >= ring.next + self.given.band_rows) {
            self.start_band(y);
            ring.next = y;
        }
        memcpy(out, self.sums(y - ring.next, 0), self.channels * ring.pitch);
    }
};
