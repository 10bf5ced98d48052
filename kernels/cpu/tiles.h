// The histograms of a frame's tiles, and curves that are blended between tiles. imgpipe/graph/tiles.py defines both.
#pragma once
#include "convert.h"
#include "views.h"
#include "wholes.h"

// A task is one row of counts.
struct TileCounting {
    View counts, values;
    i64 item, tile_height, tile_width, length, skipped;

    void cell(i64 number) const {
        const i64 tile = take(number, counts.size[RESULT]), row = take(number, counts.size[ROW]);
        const i64 channel = take(number, counts.size[CHANNEL]), cells = (tile_height - 1) / length + 1,
                  bins = counts.size[COLUMN];
        const i64 within = (row + skipped) % cells * length;
        const i64 top = (row + skipped) / cells * tile_height + within - skipped * length;
        u32* const own = (u32*)counts.address({number, tile, channel, row, 0});
        memset(own, 0, bins * sizeof(u32));
        run(Counting{values.address({number, 0, channel, top, tile * tile_width}), item,
                     min(length, tile_height - within), tile_width, values.stride[ROW], values.stride[COLUMN], bins - 1,
                     own});
    }
};

// A task is a band of rows. The curves' rows are runs of memory.
struct TileCurving {
    View out, values, curves;
    Convert convert;  // to the result's type
    i64 tile_height, tile_width, top, left, band_rows, is_stepped;
    double scale, offset;

    static constexpr int PIECE = 512, MOST_BLENDED = 256;

    // A pixel lies `share` of the way from the centre of tile `before` to that of `after`, as do those up to `end`.
    struct Between {
        i64 before, after, end;
        double share;

        Between(i64 position, i64 side, i64 count) {
            const i64 next = (2 * position + side) / (2 * side);
            before = min(max<i64>(next - 1, 0), count - 1), after = min(next, count - 1);
            end = (2 * next * side + side + 1) / 2, share = double((2 * position + side) % (2 * side)) / (2 * side);
        }
    };

    // The first pixel lies `phase` half pixels past the centre of a tile.
    template <class In, class Real, class Entry>
    void piece(const char* in, int count, int phase, Real* found, Entry entry) const {
        const i64 step = values.stride[COLUMN];
        const int last = curves.size[COLUMN] - 1;
        const Real growth = Real(0.5) / tile_width, own_scale = scale, own_offset = offset;
        Real starts[PIECE], rises[PIECE];
        for (int i = 0; i < count; i++) {
            const In value = load<In>(in + i * step);
            if (!is_real<In> && is_stepped) {
                entry(min<int>(value, last), starts[i], rises[i]);
                continue;
            }
            // An entry is the curve's value at the upper edge of its bin. At the lower edge of the first, that is 0.
            const Real place = min<Real>(last + 1, max<Real>(0, (value + own_offset) * own_scale));
            const int bin = min(int(place), last);
            Real start = 0, rise = 0, part = value == value ? place - bin : value;
            if (bin) entry(bin - 1, start, rise);
            entry(bin, starts[i], rises[i]);
            starts[i] = start + part * (starts[i] - start), rises[i] = rise + part * (rises[i] - rise);
        }
        for (int i = 0; i < count; i++) found[i] = starts[i] + (phase + 2 * i) * growth * rises[i];
    }

    template <class In> void band(i64 number) const {
        using Real = typename Choice<same<In, double>, double, float>::Type;
        const i64 first = take(number, (out.size[ROW] - 1) / band_rows + 1) * band_rows,
                  channel = take(number, out.size[CHANNEL]);
        const i64 bins = curves.size[COLUMN], width = out.size[COLUMN];
        Real found[PIECE], blended[2][MOST_BLENDED];
        for (i64 y = first; y < min(first + band_rows, out.size[ROW]); y++) {
            const Between down(top + y, tile_height, curves.size[ROW]);
            for (i64 x = 0; x < width;) {
                const Between across(left + x, tile_width, curves.size[RESULT]);
                const auto curve = [&](i64 column, i64 row) {
                    return (const Real*)curves.address({number, column, channel, row, 0});
                };
                const Real *a = curve(across.before, down.before), *b = curve(across.before, down.after);
                const Real *c = curve(across.after, down.before), *d = curve(across.after, down.after),
                           share = down.share;
                // The value between the tiles on the left, and how much higher that on the right is.
                const auto blend = [=](int bin, Real& start, Real& rise) {
                    start = a[bin] + share * (b[bin] - a[bin]), rise = c[bin] + share * (d[bin] - c[bin]) - start;
                };
                const i64 end = min(across.end - left, width);
                const bool is_blended_first = bins <= MOST_BLENDED && 4 * (end - x) >= bins;
                if (is_blended_first)
                    for (int bin = 0; bin < bins; bin++) blend(bin, blended[0][bin], blended[1][bin]);
                while (x < end) {
                    const int count = min<i64>(PIECE, end - x);
                    const i64 at[5] = {number, 0, channel, y, x},
                              phase = (2 * (left + x) + tile_width) % (2 * tile_width);
                    if (is_blended_first)
                        piece<In>(values.address(at), count, phase, found, [&](int bin, Real& start, Real& rise) {
                            start = blended[0][bin], rise = blended[1][bin];
                        });
                    else piece<In>(values.address(at), count, phase, found, blend);
                    convert(out.address(at), out.stride[COLUMN], (char*)found, sizeof(Real), count);
                    x += count;
                }
            }
        }
    }
};
