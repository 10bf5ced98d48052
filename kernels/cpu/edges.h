// Filters that heed edges.
#pragma once
#include "maps.h"

// Canny's thinning: 255 for a strong ridge of the gradient's size, 1 for a weak one, and 0 elsewhere.
// The inputs are the rows of the gradient's size above, here and below, each from one column to the left; then the Y
// and the X gradient. The table has the two levels. The slopes are those of OpenCV: tan(22.5 degrees) in 15 bits.
template <class T> static void ridges(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    const char* in[5];
    memcpy(in, tile.inputs(ring, y), sizeof in);
    const V low = splat(load<T>(ring.step->table)), high = splat(load<T>(ring.step->table + sizeof(T)));
    const i64 bytes = ring.items * sizeof(T), pixel = ring.pixel_bytes;
    for (i64 at = 0; at < bytes; at += sizeof(V)) {
        const auto size = [&](int row, int column) { return load<V>(in[row] + at + column * pixel); };
        const V down = load<V>(in[3] + at), across = load<V>(in[4] + at), own = size(1, 1);
        const V run = Ops<T>::abs(across, across), rise = Ops<T>::abs(down, down), slope = run * T(13573.0 / 32768);
        const V falls = across < 0 ? -down : down, weak = own > low ? splat<T>(1) : V{};
        const V kind = own > high ? splat<T>(255) : weak, none = {};
        const auto peak = [&](V before, V after) { return own > before ? own >= after ? kind : none : none; };
        const V corner = max(falls < 0 ? size(0, 2) : size(0, 0), falls < 0 ? size(2, 0) : size(2, 2));
        // tan(67.5 degrees) is tan(22.5 degrees) + 2.
        const auto is_flat = rise < slope, is_steep = rise - 2 * run > slope;
        store(out + at, is_flat    ? peak(size(1, 0), size(1, 2))
                        : is_steep ? peak(size(0, 1), size(2, 1))
                                   : peak(corner, none));
    }
}

// For each channel, the inputs are the centre and then the neighbours. The table has `Bilateral.exponents`.
// With CHANNELS 0, the step says how many there are.
template <class T, int CHANNELS> static void bilateral(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    constexpr int MOST = CHANNELS ? CHANNELS : 16;
    const Step& step = *ring.step;
    const i64 channels = CHANNELS ? CHANNELS : step.planes, places = step.count / channels, pitch = ring.pitch;
    const char *const *in = tile.inputs(ring, y), *table = step.table;
    // Values are halved, so that the difference of the largest and the least stays finite.
    const V scale = splat(4 * load<T>(table)), half = splat<T>(0.5);
    for (i64 at = 0; at < ring.items * i64(sizeof(T)); at += sizeof(V)) {
        V centre[MOST], sums[MOST] = {}, total = splat<T>(1);
        for (int c = 0; c < channels; c++) centre[c] = half * load<V>(in[c * places] + at);
        for (i64 place = 1; place < places; place++) {
            V differences[MOST], distance = {};
            for (int c = 0; c < channels; c++) {
                differences[c] = multiply_add<T>(load<V>(in[c * places + place] + at), half, -centre[c]);
                distance = CHANNELS == 1 ? differences[c] : distance + max(differences[c], -differences[c]);
            }
            const V by_place = splat(load<T>(table + place * sizeof(T)));
            const V weight = power_of_two<false>(multiply_add<T>(distance * scale, distance, by_place));
            for (int c = 0; c < channels; c++) sums[c] = multiply_add<T>(weight, differences[c], sums[c]);
            total += weight;
        }
        for (int c = 0; c < channels; c++) store(out + c * pitch + at, V(2 * (centre[c] + sums[c] / total)));
    }
}
