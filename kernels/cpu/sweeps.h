// Sums, minima and maxima along whole rows or columns.
#pragma once
#include "tile.h"

// Each takes values or vectors. The extremes pass over NaN.
struct Sum {
    template <class V> static V of(V a, V b) { return a + b; }
};
struct Least {
    template <class V> static V of(V a, V b) { return a != a ? b : min(a, b); }
};
struct Greatest {
    template <class V> static V of(V a, V b) { return a != a ? b : max(a, b); }
};

// The option of a sweep.
enum Order { ANY_ORDER, IN_ORDER, RUNNING };

// Reads no byte beyond the row, which may lie in the caller's memory.
template <class T, class Op> static void sweep_row(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    constexpr int AT_ONCE = 4 * LANES<T>;
    const Input& input = ring.step->inputs[0];
    const char* in = tile.input(ring, 0, y);
    const i64 order = ring.step->option, count = order == RUNNING ? ring.items : input.right - input.left + 1;
    T total = load<T>(in);
    i64 done = 1;
    if (order == ANY_ORDER && count >= AT_ONCE) {
        V parts[4];
        for (int v = 0; v < 4; v++) parts[v] = load<V>(in + v * sizeof(V));
        for (done = AT_ONCE; done + AT_ONCE <= count; done += AT_ONCE)
            for (int v = 0; v < 4; v++) parts[v] = Op::of(parts[v], load<V>(in + done * sizeof(T) + v * sizeof(V)));
        T lanes[LANES<T>];
        store((char*)lanes, Op::of(Op::of(parts[0], parts[1]), Op::of(parts[2], parts[3])));
#pragma GCC unroll 6
        for (int half = LANES<T> / 2; half; half /= 2)
            for (int lane = 0; lane < half; lane++) lanes[lane] = Op::of(lanes[lane], lanes[lane + half]);
        total = lanes[0];
    }
    for (; done < count; done++) {
        if (order == RUNNING) store(out + (done - 1) * sizeof(T), total);
        total = Op::of(total, load<T>(in + done * sizeof(T)));
    }
    store(out + (order == RUNNING ? count - 1 : 0) * sizeof(T), total);
}

// Always in order. A running sweep is asked for each row in turn, and goes on from what its one slot holds.
template <class T, class Op> static void sweep_columns(Tile& tile, Ring& ring, char* out, i64 y) {
    using V = Vector<T>;
    const i64 last = ring.step->option == RUNNING ? y : ring.step->height - 1;
    while (ring.next < last) {
        const char* in = tile.input(ring, 0, ++ring.next);
        for (i64 at = 0; at < ring.items * i64(sizeof(T)); at += sizeof(V))
            store(out + at, ring.next ? Op::of(load<V>(out + at), load<V>(in + at)) : load<V>(in + at));
    }
}
