// The one border: the mapping of imgpipe/graph/borders.py.
#include "view.cuh"

enum Mode { CONSTANT, REPLICATE, REFLECT, SYMMETRIC, WRAP };

// Kept out of line: few threads get here, and 64-bit division is long.
__device__ __noinline__ i64 fold_far(i64 position, i64 size, int mode) {
    const i64 period = mode == WRAP ? size : mode == SYMMETRIC ? 2 * size : max(2 * size - 2, 1ll);
    const i64 phase = (position % period + period) % period;
    return phase < size ? phase : period - phase - (mode == SYMMETRIC);
}

// Right for positions less than one frame away. Others stay outside.
template <class Index> DEVICE Index fold_once(Index position, Index size, int mode) {
    // Without branches, since neighbouring threads lie on different sides.
    const Index slope = mode <= REPLICATE ? 0 : mode == WRAP ? 1 : -1;
    const Index step_in = mode == WRAP ? size : -(mode == SYMMETRIC), last = size - 1;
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
