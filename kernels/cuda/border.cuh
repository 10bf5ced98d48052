// The one border. imgpipe/graph/borders.py names its modes.
#include "view.cuh"

enum Mode { CONSTANT, REPLICATE, REFLECT, SYMMETRIC, WRAP };

// The position in a line of `size` that any other repeats. Kept out of line: few threads get here, and
// 64-bit division is long.
__device__ __noinline__ i64 fold_far(i64 position, i64 size, int mode) {
    const i64 period = mode == WRAP ? size : mode == SYMMETRIC ? 2 * size : max(2 * size - 2, 1ll);
    const i64 phase = (position % period + period) % period;
    const i64 mirror = mode == SYMMETRIC ? period - 1 : period;
    return phase < size ? phase : mirror - phase;
}

// The same for positions less than one frame away. Others stay outside.
template <class Index> DEVICE Index fold_once(Index position, Index size, int mode) {
    // Without branches, since neighbouring threads lie on different sides.
    const Index slope = mode <= REPLICATE ? 0 : mode == WRAP ? 1 : -1;
    const Index step_in = mode == WRAP ? size : mode == SYMMETRIC ? -1 : 0;
    const Index last = size - 1;
    const Index before = slope * position + step_in, after = last + slope * (position - last) - step_in;
    return position < 0 ? before : position > last ? after : position;
}

DEVICE i64 fold(i64 position, i64 size, int mode) {
    const i64 once = fold_once(position, size, mode);
    return u64(once) < u64(size) ? once : fold_far(position, size, mode);
}

// A frame of height x width, placed at (left, top) of an endless plane.
struct Border {
    i64 top, left, height, width, mode;
    Bits fill;

    template <class Index> DEVICE bool fills(Index position, Index size) const {
        return mode == CONSTANT && (position < 0 || position >= size);
    }

    // Positions of 32 bits are known to need only one fold, which takes no branch.
    DEVICE i32 folded(i32 position, i32 size) const { return fold_once(position, size, mode); }
    DEVICE i64 folded(i64 position, i64 size) const { return fold(position, size, mode); }

    // `at` counts in the endless plane.
    template <class T> DEVICE T read(const View& frame, Position at) const {
        at.y -= top;
        at.x -= left;
        if (u64(at.y) >= u64(height) || u64(at.x) >= u64(width)) {
            if (mode == CONSTANT) return bit_cast<T>(fill);
            at.y = fold(at.y, height, mode);
            at.x = fold(at.x, width, mode);
        }
        return frame.item<T>(at);
    }
};

// A row or column of the endless plane, from `at` on along AXIS.
template <class T, int AXIS, class Index> struct Line {
    const Border& border;
    const char* origin;
    i64 step;
    Index first, size;
    bool filled;

    DEVICE Line(const View& frame, const Border& border, Position at)
        : border(border), step(frame.stride[AXIS]), size(AXIS == ROW ? border.height : border.width) {
        at.y -= border.top;
        at.x -= border.left;
        i64 &along = AXIS == ROW ? at.y : at.x, &across = AXIS == ROW ? at.x : at.y;
        const Index breadth = AXIS == ROW ? border.width : border.height;
        filled = border.fills(Index(across), breadth);
        first = along;
        along = 0;
        across = border.folded(Index(across), breadth);
        origin = settled(frame.address(at));
    }

    DEVICE T anywhere(int index) const {
        const T value = *(const T*)(origin + border.folded(first + index, size) * step);
        return filled || border.fills(first + index, size) ? bit_cast<T>(border.fill) : value;
    }

    // Calls body(read) with the fastest function that gives the first `count` values.
    template <class Body> DEVICE void reading(int count, Body body) const {
        const char* start = settled(origin + first * step);
        if (!filled && first >= 0 && first + count <= size)
            body([&](int i) { return *(const T*)(start + u32(i) * step); });
        else body([&](int i) { return anywhere(i); });
    }
};
