// Changes of scale, whose windows start where a table says.
#pragma once
#include "filters.h"

// The table has the start of each of the `option` rows, and then each row's `height` weights. It takes `window_rows`
// of them at once.
template <class T> static void resample_down(Tile& tile, Ring& ring, char* out, i64 y) {
    const Step& step = *ring.step;
    const i64 taps = step.height, start = load<i64>(step.table + y * sizeof(i64));
    const char* weights = step.table + step.option * sizeof(i64) + y * taps * sizeof(T);
    const char* in[TAPS_AT_ONCE];
    T used[TAPS_AT_ONCE];
    for (i64 first = 0; first < taps; first += step.window_rows) {
        i64 count = 0;
        for (i64 tap = first; tap < min(first + step.window_rows, taps); tap++)
            if (const T weight = load<T>(weights + tap * sizeof(T)); weight != 0) {
                used[count] = weight;
                in[count++] = tile.at(step.inputs[0], start + tap, ring.begin);
            }
        weigh_row<T, 1>(tile, ring, out, in, (const char*)used, count, /* adds */ first > 0);
    }
}

// Lane i gets item `places[i]` of two vectors. Other processors read one item at a time.
#if defined(__AVX512F__)
INLINE Vector<float> picked(Vector<float> low, Vector<float> high, Vector<i32> places) {
    return _mm512_permutex2var_ps(low, __m512i(places), high);
}
#elif defined(__AVX2__)
INLINE Vector<float> picked(Vector<float> low, Vector<float> high, Vector<i32> places) {
    return places < 8 ? _mm256_permutevar8x32_ps(low, __m256i(places))
                      : _mm256_permutevar8x32_ps(high, __m256i(places));
}
#endif

// The table has rows of `option` entries, one for each item: first its place in the input as an integer, and then
// each of its weights. Windows start at most stride_x apart, on average over a vector.
template <class T> static void resample_across(Tile& tile, Ring& ring, char* out, i64 y) {
    const Step& step = *ring.step;
    const i64 lanes = tile.pass.lanes, pixel = lanes * sizeof(T), taps = step.inputs[0].right + 1,
              pitch = step.option * sizeof(T);
    const char* const in = tile.at(step.inputs[0], y, step.starts[ring.begin]);
    const char* table = step.table + ring.begin * pixel;
    const auto window = [&](i64 x) { return in + (step.starts[x] - step.starts[ring.begin]) * pixel; };
#ifdef __AVX2__
    if constexpr (same<T, float>) {
        using V = Vector<T>;
        // As many columns as fill a vector, if their windows start within two vectors of the input.
        const i64 columns = min(LANES<T> / lanes, (2 * LANES<T> / lanes - 1) / step.stride_x + 1);
        const auto weigh_windows = [&](auto together) {
            for (i64 x = ring.begin; x < ring.end; x += columns, table += columns * pixel, out += columns * pixel) {
                const Vector<i32> places = load<Vector<i32>>(table) - load<i32>(table);
                const char *values = window(x), *weights = table;
                V sum = {};
                for (i64 tap = 0; tap < taps; tap += together.COUNT, values += together.COUNT * pixel) {
                    const V low = load<V>(values), high = load<V>(values + sizeof(V));
                    for (int next = 0; next < together.COUNT; next++) {
                        const V own = picked(low, high, places + i32(next * lanes));
                        sum = add_weighed<T>(load<V>(weights += pitch), own, sum);
                    }
                }
                store(out, sum);
            }
        };
        // Loading takes longest, so taps go in pairs if the same two vectors hold the values of both.
        const bool holds_pairs = (columns - 1) * step.stride_x + 2 <= 2 * LANES<T> / lanes;
        if (holds_pairs && taps % 2 == 0) weigh_windows(Group<2>());
        else weigh_windows(Group<1>());
        return;
    }
#endif
    for (i64 x = ring.begin; x < ring.end; x++)
        for (i64 at = 0; at < pixel; at += sizeof(T), table += sizeof(T), out += sizeof(T)) {
            const char* first = window(x) + at;
            T sum = 0;
            for (i64 tap = 0; tap < taps; tap++)
                if (const T weight = load<T>(table + (tap + 1) * pitch); weight != 0)
                    sum += weight * load<T>(first + tap * pixel);
            store(out, sum);
        }
}

// The table has each row's start.
static void nearest(Tile& tile, Ring& ring, char* out, i64 y) {
    const Step& step = *ring.step;
    const i64 *starts = step.starts + ring.begin, columns = ring.end - ring.begin, lanes = tile.pass.lanes;
    const i64 pixel = tile.rings[step.inputs[0].step].pixel_bytes;
    const char* in = tile.at(step.inputs[0], load<i64>(step.table + y * sizeof(i64)), starts[0]);
    with_size(step.item, [=](auto item) {
        using T = decltype(item);
        for (i64 lane = 0; lane < lanes; lane++)
            for (i64 x = 0, first = starts[0]; x < columns; x++)
                store(out + (x * lanes + lane) * sizeof(T),
                      load<T>(in + (starts[x] - first) * pixel + lane * sizeof(T)));
    });
}
