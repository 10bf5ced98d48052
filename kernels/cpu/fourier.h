// Large kernels by FFT down the columns, and plain sums across them. Each lane of a vector transforms a column of its
// own, so nothing is shuffled. Two blocks of rows travel as the real and imaginary parts.
#pragma once
#include "tile.h"

template <class T> struct Fourier {
    using V = Vector<T>;
    struct Complex {
        T re, im;
    };

    Tile& tile;
    Ring& ring;
    const Step& step = *ring.step;
    const i64 points = step.option, rows = step.window_rows, columns = step.inputs[0].right - step.inputs[0].left + 1;
    const i64 valid = points - rows + 1;  // results of a transform whose windows do not wrap around
    const i64 gap = tile.pass.lanes * sizeof(T);
    const i64 in_bytes = ring.items * sizeof(T) + (columns - 1) * gap;
    // The table has the roots of unity, the taps' spectra in the order that `forward` leaves, and the taps.
    const char *roots = step.table, *spectra = roots + points / 2 * sizeof(Complex),
               *taps = spectra + points * columns * sizeof(Complex);

    char* re(i64 point) const { return ring.scratch + point * ring.pitch; }
    char* im(i64 point) const { return re(points + point); }
    char* result(i64 row) const { return row < valid ? re(row) : im(row - valid); }

    // As in imgpipe/graph/windows.py. NaN and values from this size on are wild.
    static constexpr T WILD_FROM = 1e25;

    // Scales down, which `loop` undoes, and takes out wild values, which a transform would spread.
    // True if the row has any.
    bool take(char* to, i64 y) const {
        if (y >= step.height) {
            memset(to, 0, ring.pitch);
            return false;
        }
        const char* in = tile.input(ring, 0, y);
        auto all_tame = V{} == 0;
        for (i64 at = 0; at < in_bytes; at += sizeof(V)) {
            const V value = load<V>(in + at);
            const auto is_tame = max(value, -value) < WILD_FROM;
            store(to + at, is_tame ? value * (T(0.5) / points) : V{});
            all_tame &= is_tame;
        }
        for (int lane = 0; lane < LANES<T>; lane++)
            if (!all_tame[lane]) return true;
        return false;
    }

    struct Point {
        V x, y;
    };

    template <bool FORWARD> INLINE void butterfly(Point& a, Point& b, Complex root) {
        const V c = splat(root.re), s = splat(FORWARD ? root.im : -root.im);
        const auto turned = [&](Point p) {
            return Point{multiply_add<T>(p.x, c, p.y * -s), multiply_add<T>(p.x, s, p.y * c)};
        };
        const Point other = FORWARD ? b : turned(b), difference = {a.x - other.x, a.y - other.y};
        a = {a.x + other.x, a.y + other.y};
        b = FORWARD ? turned(difference) : difference;
    }

    // One or two levels of butterflies, on COUNT points that lie `apart`. Going forward they leave the points in
    // bit-reversed order, and going back they undo it.
    template <bool FORWARD, int COUNT> void levels(i64 at, i64 apart) const {
        const i64 to_im = points * ring.pitch, to_next = apart * ring.pitch, turn = points / COUNT / apart;
        const auto root = [&](i64 index) { return load<Complex>(roots + index * sizeof(Complex)); };
        for (i64 j = 0; j < apart; j++) {
            const Complex first = root(j * turn), second = root(j * turn + (COUNT == 4 ? points / 4 : 0)),
                          inner = root(COUNT / 2 * j * turn);
            for (char *place = re(j) + at, *end = im(0); place < end; place += COUNT * to_next) {
                Point p[4];
#pragma GCC unroll 4
                for (int n = 0; n < COUNT; n++)
                    p[n] = {load<V>(place + n * to_next), load<V>(place + n * to_next + to_im)};
                if (COUNT == 4 && FORWARD)
                    butterfly<FORWARD>(p[0], p[2], first), butterfly<FORWARD>(p[1], p[3], second);
                butterfly<FORWARD>(p[0], p[1], inner);
                if (COUNT == 4) butterfly<FORWARD>(p[2], p[3], inner);
                if (COUNT == 4 && !FORWARD)
                    butterfly<FORWARD>(p[0], p[2], first), butterfly<FORWARD>(p[1], p[3], second);
#pragma GCC unroll 4
                for (int n = 0; n < COUNT; n++)
                    store(place + n * to_next, p[n].x), store(place + n * to_next + to_im, p[n].y);
            }
        }
    }

    void forward(i64 at) const {
        i64 length = points;
        for (; length >= 4; length /= 4) levels<true, 4>(at, length / 4);
        if (length == 2) levels<true, 2>(at, 1);
    }

    void back(i64 at) const {
        const bool is_odd = __builtin_ctzll(points) % 2;
        if (is_odd) levels<false, 2>(at, 1);
        for (i64 apart = is_odd ? 2 : 1; apart < points; apart *= 4) levels<false, 4>(at, apart);
    }

    // In place, since a sum reads nothing to the left of itself.
    template <int VECTORS> void sum_columns(i64 point, i64 at) const {
        V x[VECTORS] = {}, y[VECTORS] = {};
        char *const real = re(point) + at, *const imaginary = im(point) + at;
        for (i64 column = 0; column < columns; column++) {
            const Complex tap = load<Complex>(spectra + (point * columns + column) * sizeof(Complex));
#pragma GCC unroll 8
            for (int v = 0; v < VECTORS; v++) {
                const V a = load<V>(real + column * gap + v * sizeof(V)),
                        b = load<V>(imaginary + column * gap + v * sizeof(V));
                x[v] = multiply_add<T>(b, splat(-tap.im), multiply_add<T>(a, splat(tap.re), x[v]));
                y[v] = multiply_add<T>(b, splat(tap.re), multiply_add<T>(a, splat(tap.im), y[v]));
            }
        }
#pragma GCC unroll 8
        for (int v = 0; v < VECTORS; v++) store(real + v * sizeof(V), x[v]), store(imaginary + v * sizeof(V), y[v]);
    }

    // Adds the NaNs, or the other wild values, of one input row to the results whose windows cover them.
    void add_wild(i64 top, i64 row, bool nans) const {
        const char* in = tile.input(ring, 0, top + row);
        for (i64 at = 0; at < in_bytes; at += sizeof(T)) {
            const T value = load<T>(in + at);
            if (nans ? value == value : !(absolute(value) >= WILD_FROM)) continue;
            for (i64 column = 0; column < columns && column * gap <= at; column++)
                for (i64 y = min(row, 2 * valid - 1); y > row - rows && y >= 0; y--) {
                    char* place = result(y) + at - column * gap;
                    const T sum = load<T>(place);
                    if (nans && sum != sum) break;  // an earlier NaN has covered the rows above
                    const T tap = load<T>(taps + ((row - y) * columns + column) * sizeof(T));
                    store(place, sum + value * (T(0.5) / points) * tap);
                }
        }
    }

    // Leaves the results of 2 * valid rows from `top` in the scratch rows.
    void block(i64 top) const {
        constexpr int AT_ONCE = VECTOR_BYTES == 64 ? 6 : 4;
        const i64 bytes = ring.items * sizeof(T);
        i64 first_wild = HIGHEST<i64>, last_wild = -1;
        for (i64 row = 0; row < valid + points; row++) {
            if (take(row < points ? re(row) : im(row - valid), top + row))
                first_wild = min(first_wild, row), last_wild = row;
            if (row >= valid && row < points) memcpy(im(row - valid), re(row), ring.pitch);
        }
        for (i64 at = 0; at < in_bytes; at += sizeof(V)) forward(at);
        for (i64 point = 0; point < points; point++) {
            i64 at = 0;
            for (; at + AT_ONCE * sizeof(V) <= bytes; at += AT_ONCE * sizeof(V)) sum_columns<AT_ONCE>(point, at);
            for (; at + 2 * sizeof(V) <= bytes; at += 2 * sizeof(V)) sum_columns<2>(point, at);
            for (; at < bytes; at += sizeof(V)) sum_columns<1>(point, at);
        }
        for (i64 at = 0; at < bytes; at += sizeof(V)) back(at);
        for (i64 row = first_wild; row <= last_wild; row++) add_wild(top, row, /* nans */ true);
        for (i64 row = first_wild; row <= last_wild; row++) add_wild(top, row, /* nans */ false);
    }

    // The option is the number of points. `next` is the first row of the block that the scratch rows hold.
    static void loop(Tile& tile, Ring& ring, char* out, i64 y) {
        const Fourier self = {tile, ring};
        const i64 top = y - y % (2 * self.valid);
        if (ring.next != top) self.block(top);
        ring.next = top;
        const char* sums = self.result(y - top);
        for (i64 at = 0, bytes = ring.items * sizeof(T); at < bytes; at += sizeof(V))
            store(out + at, V(load<V>(sums + at) * T(2 * self.points)));
    }
};
