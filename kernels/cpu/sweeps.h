// Sums, minima and maxima along whole rows or columns.
#pragma once
#include "tile.h"

// Each takes values or vectors. The extremes pass over NaN, which is quicker if `a` is known to be a number.
struct Sum {
    template <class V> static V of(V a, V b) { return a + b; }
    template <class V> static V after_number(V a, V b) { return a + b; }
};
struct Least {
    template <class V> static V of(V a, V b) { return a != a ? b : min(a, b); }
    template <class V> static V after_number(V a, V b) { return min(a, b); }
};
struct Greatest {
    template <class V> static V of(V a, V b) { return a != a ? b : max(a, b); }
    template <class V> static V after_number(V a, V b) { return max(a, b); }
};

// What a sweep along a row takes of each value or vector: all of it, NaN for an infinity, or the size of that.
enum Taken { AS_IT_IS, FINITE, FINITE_SIZE };
template <Taken TAKEN, class V> INLINE V taken(const char* address) {
    const V value = load<V>(address);
    if constexpr (TAKEN == AS_IT_IS) return value;
    else return (TAKEN == FINITE ? value : max(value, -value)) + (value - value);
}

// The option of a sweep.
enum Order { ANY_ORDER, IN_ORDER, RUNNING };

template <class T, int COUNT> INLINE bool has_nan(const Vector<T> (&vectors)[COUNT]) {
    Vector<WholeLike<T>> flags = {};
    for (const Vector<T> values : vectors) flags |= values != values;
    const Vector<WholeLike<T>> none = {};
    return memcmp(&flags, &none, sizeof flags);
}

// Gives each of the interleaved CHANNELS its total, from at least one pixel of `count` values in all.
template <class T, class Op, int CHANNELS, Taken TAKEN>
static void total_row(char* out, const char* in, i64 count, bool any_order) {
    using V = Vector<T>;
    // Each lane stays with one channel.
    constexpr int PARTS = CHANNELS == 3 ? 3 : 4, AT_ONCE = PARTS * LANES<T>;
    T totals[AT_ONCE];
    for (int c = 0; c < CHANNELS; c++) totals[c] = taken<TAKEN, T>(in + c * sizeof(T));
    i64 done = CHANNELS;
    if (any_order && count >= AT_ONCE) {
        V parts[PARTS];
        const auto take = [&](i64 first, auto combined) {
            for (int v = 0; v < PARTS; v++)
                parts[v] = combined(parts[v], taken<TAKEN, V>(in + first * sizeof(T) + v * sizeof(V)));
        };
        const auto any = [](V a, V b) { return Op::of(a, b); };
        for (int v = 0; v < PARTS; v++) parts[v] = taken<TAKEN, V>(in + v * sizeof(V));
        done = AT_ONCE;
        if constexpr (is_real<T> && !same<Op, Sum>)
            for (; done + AT_ONCE <= count && has_nan<T>(parts); done += AT_ONCE) take(done, any);
        for (; done + AT_ONCE <= count; done += AT_ONCE) take(done, [](V a, V b) { return Op::after_number(a, b); });
        if constexpr (!same<Op, Sum>) take(count - AT_ONCE, any), done = count;  // an extreme may take values twice
        constexpr bool FOLDS = PARTS == 4 && LANES<T> >= CHANNELS;
        if constexpr (FOLDS) parts[0] = Op::of(Op::of(parts[0], parts[1]), Op::of(parts[2], parts[3]));
        for (int v = 0; v < (FOLDS ? 1 : PARTS); v++) store((char*)totals + v * sizeof(V), parts[v]);
#pragma GCC unroll 6
        for (int half = (FOLDS ? LANES<T> : AT_ONCE) / 2; half >= CHANNELS; half /= 2)
            for (int lane = 0; lane < half; lane++) totals[lane] = Op::of(totals[lane], totals[lane + half]);
    }
    for (; done < count; done += CHANNELS)
        for (int c = 0; c < CHANNELS; c++) totals[c] = Op::of(totals[c], taken<TAKEN, T>(in + (done + c) * sizeof(T)));
    memcpy(out, totals, CHANNELS * sizeof(T));
}

// Gives each value the total of its channel so far. Only integers may be added in another order.
template <class T, class Op, int CHANNELS> static void run_along_row(char* out, const char* in, i64 count) {
    using V = Vector<T>;
    constexpr i64 PIXEL = CHANNELS * sizeof(T);
    const i64 bytes = count * sizeof(T);
    i64 at = 0;
    memcpy(out, in, PIXEL);
    if constexpr (same<Op, Sum> && !is_real<T> && LANES<T> > CHANNELS)
        for (V sums = {}; at + i64(sizeof(V)) <= bytes; at += sizeof(V))
            store(out + at, sums = running_sums_after<T, CHANNELS>(sums, load<V>(in + at), IndicesBelow<LANES<T>>()));
    at = max(at - at % PIXEL, PIXEL);
    T totals[CHANNELS];
    for (int c = 0; c < CHANNELS; c++) totals[c] = load<T>(out + at - PIXEL + c * sizeof(T));
    for (; at < bytes; at += PIXEL)
        for (int c = 0; c < CHANNELS; c++)
            store(out + at + c * sizeof(T), totals[c] = Op::of(totals[c], load<T>(in + at + c * sizeof(T))));
}

// A row has one channel or three. It reads no byte beyond the row, which may lie in the caller's memory.
// A running sweep takes the values as they are.
template <class T, class Op, Taken TAKEN = AS_IT_IS> static void sweep_row(Tile& tile, Ring& ring, char* out, i64 y) {
    const Input& input = ring.step->inputs[0];
    const char* in = tile.input(ring, 0, y);
    const i64 order = ring.step->option, lanes = tile.pass.lanes, count = (input.right - input.left + 1) * lanes;
    if (order == RUNNING) (lanes == 1 ? run_along_row<T, Op, 1> : run_along_row<T, Op, 3>)(out, in, ring.items);
    else (lanes == 1 ? total_row<T, Op, 1, TAKEN> : total_row<T, Op, 3, TAKEN>)(out, in, count, order == ANY_ORDER);
}

// Always in order. A running sweep is asked for each row in turn, and goes on from what its one slot holds.
// It widens the values as it loads them, and reads no byte beyond a row, which may lie in the caller's memory.
template <class T, class Op, class From = T> static void sweep_columns(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    const i64 last = ring.step->option == RUNNING ? y : ring.step->height - 1, items = ring.items;
    const i64 whole = items - items % LANES<T>;
    const auto vector_at = [](const char* place) {
        if constexpr (same<T, From>) return load<V>(place);
        else return widened<T, From>(place);
    };
    while (ring.next < last) {
        const char* in = tile.input(ring, 0, ++ring.next);
        if (!ring.next) {
            convert<T, From>(out, sizeof(T), in, sizeof(From), items);
            continue;
        }
#pragma GCC unroll 4
        for (i64 x = 0; x < whole; x += LANES<T>)
            store(out + x * sizeof(T), Op::of(load<V>(out + x * sizeof(T)), vector_at(in + x * sizeof(From))));
        for (i64 x = whole; x < items; x++)
            store(out + x * sizeof(T), T(Op::of(load<T>(out + x * sizeof(T)), T(load<From>(in + x * sizeof(From))))));
    }
}
