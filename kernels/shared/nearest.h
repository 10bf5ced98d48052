// One pass of `grow`, for both back ends. A key has a squared distance in its upper half and a label in its lower, so
// the least key is the nearest label, and of those the lowest. A key of -1 is a wall, which ends the search along its
// line. The arrays are contiguous. The including file defines MEMBER.
struct Nearest {
    i64* out;
    const i64* in;
    i64 width;
    i64 stride, length;  // of the axis, in pixels
    double weight;       // the square of one step along it

    // Does `count` pixels of one row, which are at most LANES, side by side.
    template <int LANES> MEMBER void side_by_side(i64 first, int count) const {
        const i64 place = first / stride % length;
        const i64* const own = in + first;
        // Without a sign, a wall is the greatest key. It is also a mask that makes all keys behind it walls.
        u64 best[LANES], hidden[2][LANES];
        for (int at = 0; at < LANES; at++) best[at] = at < count ? own[at] : 0, hidden[0][at] = i64(best[at]) >> 63;
        for (int at = 0; at < LANES; at++) hidden[1][at] = hidden[0][at];
        for (i64 steps = 1; steps < length; steps++) {
            // No key is above the one that stands for no label, so that also ends the search.
            i64 worst = -1;
            for (int at = 0; at < LANES; at++) worst = i64(best[at]) > worst ? best[at] : worst;
            const double square = double(steps) * double(steps) * weight;
            if (square >= double((worst >> 32) + 1)) break;
            const u64 cost = u64(square) << 32;
            const auto look = [&](i64 offset, u64* walls, i64 from, i64 to) {
                const auto take = [&](int at) {
                    const i64 key = own[at + offset];
                    const u64 offer = (key + cost) | (walls[at] |= key >> 63);
                    best[at] = offer < best[at] ? offer : best[at];
                };
                if (from <= 0 && to >= LANES)
                    for (int at = 0; at < LANES; at++) take(at);
                else if (LANES > 1)
                    for (i64 at = from < 0 ? 0 : from; at < to; at++) take(at);
            };
            // The pixels of a row have a place each along it, and one place along any other axis.
            const i64 behind = steps - place, ahead = length - place - steps;
            const bool is_across = stride > 1;
            look(-steps * stride, hidden[0], is_across && behind > 0 ? count : behind, count);
            look(steps * stride, hidden[1], 0, ahead >= (is_across ? 1 : count) ? count : ahead);
        }
        for (int at = 0; at < count; at++) out[first + at] = best[at];
    }

    MEMBER void whole_row(i64 row) const {
        constexpr int LANES = 32;
        for (i64 x = 0; x < width; x += LANES)
            side_by_side<LANES>(row * width + x, width - x < LANES ? width - x : LANES);
    }
};
