// One pass of `grow`, for both back ends. A key has a squared distance in its upper half and a label in its lower, so
// the least key is the nearest label, and of those the lowest. The including file defines MEMBER.
struct Nearest {
    View out, in;
    i64 axis;
    double weight;  // the square of one step along it

    // No key is above the one that stands for no label, so that also ends the search.
    MEMBER i64 least(const char* own, i64 place) const {
        const i64 stride = in.stride[axis], after = in.size[axis] - 1 - place;
        i64 best = *(const i64*)own;
        for (i64 steps = 1; steps <= place || steps <= after; steps++) {
            const double square = double(steps) * double(steps) * weight;
            if (square >= double((best >> 32) + 1)) break;
            const i64 cost = i64(square) << 32;
            const i64 behind = steps <= place ? *(const i64*)(own - steps * stride) + cost : best;
            const i64 ahead = steps <= after ? *(const i64*)(own + steps * stride) + cost : best;
            best = behind < best ? behind : best;
            best = ahead < best ? ahead : best;
        }
        return best;
    }

    // Does these columns of the row with this number.
    MEMBER void columns(i64 row, i64 from, i64 to) const {
        i64 place = 0, source = 0, target = 0;
        for (int each = ROW; each >= 0; each--) {
            const i64 at = row % in.size[each];
            row /= in.size[each];
            source += at * in.stride[each], target += at * out.stride[each];
            if (each == axis) place = at;
        }
        for (i64 x = from; x < to; x++)
            *(i64*)(out.data + target + x * out.stride[COLUMN]) =
                least(in.data + source + x * in.stride[COLUMN], axis == COLUMN ? x : place);
    }

    MEMBER void whole_row(i64 row) const { columns(row, 0, in.size[COLUMN]); }
};
