// Several light steps as one loop. A block of a row stays in registers while a short program works on it, so no ring
// lies between the steps, and reading, work and writing overlap. imgpipe/backends/cpu/chains.py writes the programs.
#pragma once
#include "maps.h"

// clang-format off
enum Code {
    // These fill the registers: from one operand, or from as many as the first instruction counts.
    LOAD, FROM_U1, FROM_U2, FROM_I2, FROM_I4, FROM_F4, WEIGH, SUM, LEAST, GREATEST,
    // These fill them from every third item, which is one channel of RGB.
    THIRD_U2, THIRD_F4,
    // This puts them aside, as the operand of a later instruction.
    KEEP,
    // These saturate them to int32 from float32, and to uint32 from int32. WHERE takes two instructions' operands.
    TO_I4, TO_U4, WHERE,
    // This multiplies them by the instruction's weight.
    TIMES,
    // These apply one of Ops to them and an operand.
    ADD, SUB, MUL, MIN, MAX, ABOVE, ABS, ROUND_SHIFT, KEY, LOW_KEY, UNKEY, WHOLE_MUL, DIV, DIV_WHOLE, DIV_OR_ZERO,
    FINITE_OR_NAN, SCALE, SQRT, LENGTH, SATURATED_ADD, SATURATED_SUB, SATURATED_MUL, SATURATED_DIV, ROUND_DIV
};
// clang-format on

struct Instruction {
    u8 code;        // twice a Code, and one more if it works in the chain's second type
    u8 operand;     // the step's inputs come first, and then what was put aside
    u8 item_bytes;  // 0 if the operand does not move along the row
    u8 is_splat;
    u32 count;
    char weight[8];
};

// Fills a vector of words with every third item of 2 or 4 bytes. It reads no byte beyond the last of those.
template <class From, int... LANE> INLINE Vector<i32> every_third(const char* in, Indices<LANE...>) {
    using V = Vector<i32>;
    constexpr int N = LANES<i32>, LAST = (3 * N - 2) * sizeof(From) - sizeof(V);
    const V first = load<V>(in), last = load<V>(in + LAST);
    if constexpr (sizeof(From) == 2) {
        const V words = SHUFFLE(V, first, last, (6 * LANE / 4 < N ? 6 * LANE / 4 : N + (6 * LANE - LAST) / 4)...);
        return words >> V{6 * LANE % 4 * 8 ...} & HIGHEST<u16>;
    } else {
        const V early = SHUFFLE(V, first, load<V>(in + sizeof(V)), 3 * LANE % (2 * N)...);
        return SHUFFLE(V, early, last, (3 * LANE < 2 * N ? LANE : N + 3 * LANE - LAST / 4)...);
    }
}

// A long run of memory that a chain reads. Its loads come in bursts, which even a processor that follows runs does not
// foresee, so each block asks for what lies further on. Doing so for a second run gains nothing.
struct LongRun {
    const char* start = nullptr;
    i64 item_bytes = 0;

    void fetch_beyond(i64 item, i64 items) const {
        for (i64 at = item * item_bytes; at < (item + items) * item_bytes; at += CACHE_LINE)
            prefetch<0>(start, at + 2 * PREFETCH_BYTES);
    }
};

// The two types have one size. The table is the program, and the option is its length.
template <class First, class Second> struct Chain {
    using Bits = Vector<First>;
    static constexpr int SIZE = sizeof(Bits), ITEMS = LANES<First>, VECTORS = 8, MOST_INPUTS = 64, MOST_KEPT = 4;
    static constexpr int HALF = VECTORS / 2, LONG_ROW = 3 * VECTORS * ITEMS;

    template <class T, int COUNT, class Function> INLINE void each(Bits (&held)[COUNT], Function function) {
#pragma GCC unroll 8
        for (int v = 0; v < COUNT; v++) held[v] = Bits(function(Vector<T>(held[v]), v));
    }

    template <class T, Vector<T> OPERATION(Vector<T>, Vector<T>), int COUNT>
    INLINE void apply(Bits (&held)[COUNT], const char* in, bool is_splat) {
        using V = Vector<T>;
        if (is_splat) each<T>(held, [constant = load<V>(in)](V a, int) { return OPERATION(a, constant); });
        else each<T>(held, [=](V a, int v) { return OPERATION(a, load<V>(in + v * SIZE)); });
    }

    // Does one instruction, or as many as it counts, and gives the last of them.
    template <class T, int CODE, int COUNT, class Address>
    INLINE const Instruction* run(Bits (&held)[COUNT], const Instruction* now, Address address) {
        using V = Vector<T>;
        constexpr bool REAL = is_real<T>, SINGLE = same<T, float>, SIGNED = T(-1) < 0, WIDE = sizeof(T) >= 4;
        char* in = (char*)address(now);
        // clang-format off
#define WIDEN(NAME, From, IF) if constexpr (CODE == NAME && (IF)) \
    each<T>(held, [=](V, int v) { return widened<T, From>(in + v * ITEMS * sizeof(From)); });
#define APPLY(NAME, name, IF) if constexpr (CODE == NAME && (IF)) apply<T, Ops<T>::name>(held, in, now->is_splat);
#define UNARY(NAME, name, IF) if constexpr (CODE == NAME && (IF)) \
    each<T>(held, [](V a, int) { return Ops<T>::name(a, a); });
        WIDEN(FROM_U1, u8, sizeof(T) == 2 || sizeof(T) == 4) WIDEN(FROM_U2, u16, sizeof(T) == 4)
        WIDEN(FROM_I2, i16, sizeof(T) == 4) WIDEN(FROM_I4, i32, WIDE) WIDEN(FROM_F4, float, REAL && !SINGLE)
        APPLY(ADD, add, true) APPLY(SUB, sub, true) APPLY(MUL, mul, true) APPLY(MIN, min, true) APPLY(MAX, max, true)
        APPLY(ABOVE, above, true) UNARY(ABS, abs, SIGNED) APPLY(ROUND_SHIFT, round_shift, SIGNED && !REAL)
        UNARY(KEY, key, WIDE && !REAL) UNARY(LOW_KEY, low_key, WIDE && !REAL) UNARY(UNKEY, unkey, REAL)
        APPLY(WHOLE_MUL, whole_mul, REAL) APPLY(DIV, div, REAL) APPLY(DIV_WHOLE, div_whole, REAL)
        APPLY(DIV_OR_ZERO, div_or_zero, REAL) UNARY(FINITE_OR_NAN, finite_or_nan, REAL) APPLY(SCALE, scale, REAL)
        UNARY(SQRT, sqrt, REAL) APPLY(LENGTH, length, REAL) APPLY(ROUND_DIV, round_div, (same<T, i32>))
        APPLY(SATURATED_ADD, saturated_add, !SIGNED || SINGLE) APPLY(SATURATED_MUL, saturated_mul, SINGLE)
        APPLY(SATURATED_SUB, saturated_sub, !SIGNED || SINGLE) APPLY(SATURATED_DIV, saturated_div, SINGLE)
#undef WIDEN
#undef APPLY
#undef UNARY
            // clang-format on
            if constexpr (CODE == LOAD) {
            each<T>(held, [=, step = now->is_splat ? 0 : SIZE](V, int v) { return load<V>(in + v * step); });
        }
        else if constexpr (CODE == THIRD_U2 && sizeof(T) == 4) {
            each<T>(held, [=](V, int v) {
                return __builtin_convertvector(every_third<u16>(in + v * ITEMS * 6, IndicesBelow<ITEMS>()), V);
            });
        }
        else if constexpr (CODE == THIRD_F4 && same<T, float>) {
            each<T>(held, [=](V, int v) { return every_third<float>(in + v * ITEMS * 12, IndicesBelow<ITEMS>()); });
        }
        else if constexpr (CODE == TIMES && REAL) {
            each<T>(held, [weight = splat(load<T>(now->weight))](V a, int) { return a * weight; });
        }
        else if constexpr (CODE == KEEP) {
            each<T>(held, [=](V a, int v) { return store(in + v * SIZE, a), a; });
        }
        else if constexpr (CODE == TO_I4 && same<T, float>) {
            each<T>(held, [](V a, int) {
                constexpr float LAST = 0x1p31f - 128;
                const V within = min(max(nearest_whole<T>(a == a ? a : V{}), splat(-0x1p31f)), splat(LAST));
                return a > LAST ? splat(HIGHEST<i32>) : __builtin_convertvector(within, Vector<i32>);
            });
        }
        else if constexpr (CODE == TO_U4 && same<T, i32>) {
            each<T>(held, [](V a, int) { return max(a, V{}); });
        }
        else if constexpr (CODE == WHERE) {
            const char* other = address(now + 1);
            each<T>(held, [=, step = now[0].is_splat ? 0 : SIZE, other_step = now[1].is_splat ? 0 : SIZE](V a, int v) {
                return a != 0 ? load<V>(in + v * step) : load<V>(other + v * other_step);
            });
            now++;
        }
        else if constexpr (CODE == WEIGH || CODE == SUM ? SIGNED : (CODE == LEAST || CODE == GREATEST) && !REAL) {
            const Instruction* const last = now + now->count - 1;
            if constexpr (CODE == WEIGH || CODE == SUM) each<T>(held, [](V, int) { return V{}; }), now--;
            else each<T>(held, [=](V, int v) { return load<V>(in + v * SIZE); });
            while (now < last) {
                const char* row = address(++now);
                each<T>(held, [=, weight = splat(load<T>(now->weight))](V a, int v) -> V {
                    const V b = load<V>(row + v * SIZE);
                    if constexpr (CODE == WEIGH) return multiply_add<T>(weight, b, a);
                    else return CODE == SUM ? a + b : CODE == LEAST ? min(a, b) : max(a, b);
                });
            }
        }
        return now;
    }

    // Runs the program on blocks of COUNT vectors, from `item` on. The last one ends at `end`, and may overlap.
    template <int COUNT>
    __attribute__((flatten, noinline)) static void blocks(Tile& tile, const Step& step, LongRun source, char* out,
                                                          const char* const* in, i64 item, i64 end) {
        const Instruction *const program = (const Instruction*)step.table, *const stop = program + step.option;
        Bits held[COUNT] = {};
        for (; item < end; item += COUNT * ITEMS) {
            item = min(item, end - COUNT * ITEMS);
            tile.fetch_ahead<COUNT * SIZE>();
            if (source.start) source.fetch_beyond(item, COUNT * ITEMS);
            const auto address = [=](const Instruction* each) { return in[each->operand] + item * each->item_bytes; };
            for (const Instruction* now = program; now < stop; now++) switch (now->code) {
                // clang-format off
#define CASE(CODE) case 2 * (CODE): now = run<First, CODE>(held, now, address); break; \
    case 2 * (CODE) + 1: if constexpr (!same<First, Second>) now = run<Second, CODE>(held, now, address); break;
                CASE(LOAD) CASE(FROM_U1) CASE(FROM_U2) CASE(FROM_I2) CASE(FROM_I4) CASE(FROM_F4) CASE(WEIGH) CASE(SUM)
                CASE(LEAST) CASE(GREATEST) CASE(KEEP) CASE(TO_I4) CASE(TO_U4) CASE(WHERE)
                CASE(THIRD_U2) CASE(THIRD_F4) CASE(TIMES)
                CASE(ADD) CASE(SUB) CASE(MUL) CASE(MIN) CASE(MAX) CASE(ABOVE)
                CASE(ABS) CASE(ROUND_SHIFT) CASE(KEY) CASE(LOW_KEY) CASE(UNKEY) CASE(WHOLE_MUL) CASE(DIV)
                CASE(DIV_WHOLE) CASE(DIV_OR_ZERO) CASE(FINITE_OR_NAN) CASE(SCALE) CASE(SQRT) CASE(LENGTH)
                CASE(SATURATED_ADD) CASE(SATURATED_SUB) CASE(SATURATED_MUL) CASE(SATURATED_DIV) CASE(ROUND_DIV)
#undef CASE
                    // clang-format on
                }
#pragma GCC unroll 8
            for (int v = 0; v < COUNT; v++) store(out + item * sizeof(First) + v * SIZE, held[v]);
        }
    }

    // Any of the rows may lie in the caller's memory, so it touches no byte beyond them.
    static void loop(Tile& tile, Ring& ring, char* out, i64 y) {
        const Step& step = *ring.step;
        const i64 items = ring.items;
        const char* in[MOST_INPUTS + MOST_KEPT];
        Bits kept[MOST_KEPT][VECTORS];
        memcpy(in, tile.inputs(ring, y), step.count * sizeof(char*));
        for (int slot = 0; slot < MOST_KEPT; slot++) in[step.count + slot] = (const char*)kept[slot];
        if (items < ITEMS) return short_row(tile, ring, out, in);
        LongRun source;
        for (i64 index = 0; index < step.count; index++)
            if (const Ring& from = tile.rings[step.inputs[index].step]; !from.step->loop) {
                const i64 bytes = (ring.end - ring.begin) * from.pixel_bytes;
                if (needs_prefetch(from, bytes)) prefetch_next_row<0>(from, in[index], bytes);
                else source = {in[index], from.pixel_bytes / tile.pass.lanes};
            }
        prefetch_next_row<1>(ring, out, items * sizeof(First));
        // A store that straddles two cache lines is slow, so in a long row one vector goes ahead of the aligned ones.
        const i64 ahead = items >= LONG_ROW ? -u64(out) % SIZE / sizeof(First) : 0;
        if (ahead) blocks<1>(tile, step, source, out, in, 0, ITEMS);
        // What is left after the whole blocks goes in the smallest that covers it.
        const i64 rest = (items - ahead) % (VECTORS * ITEMS);
        const i64 done = rest > HALF * ITEMS && items >= VECTORS * ITEMS ? items : items - rest;
        if (done > ahead) blocks<VECTORS>(tile, step, source, out, in, ahead, done);
        if (items - done > ITEMS && items >= HALF * ITEMS) blocks<HALF>(tile, step, source, out, in, done, items);
        else if (items > done) blocks<1>(tile, step, source, out, in, done, items);
    }

    // Goes by way of whole vectors.
    __attribute__((noinline)) static void short_row(Tile& tile, const Ring& ring, char* out, const char** in) {
        const Step& step = *ring.step;
        char few[MOST_INPUTS][3 * SIZE];
        Bits result;
        for (i64 index = 0; index < step.count; index++)
            if (const Ring& from = tile.rings[step.inputs[index].step]; !from.step->is_splat) {
                const i64 bytes = (ring.end - ring.begin - 1) * from.pixel_bytes + tile.pass.lanes * from.step->item;
                in[index] = (const char*)memcpy(memset(few[index], 0, sizeof few[index]), in[index], bytes);
            }
        blocks<1>(tile, step, LongRun(), (char*)&result, in, 0, ITEMS);
        memcpy(out, &result, ring.items * sizeof(First));
    }
};
