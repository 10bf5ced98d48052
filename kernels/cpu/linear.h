// Exact work on narrow pixels from memory to memory in one loop: a weighted sum, a quotient, and a change of type.
// Items may lie STEP apart, as channels and the phases of a stride do; they are picked out of whole words.
#pragma once
#include "maps.h"

// No division; one of whole numbers by a constant; any division; or one that gives 0 for a divisor of 0.
enum Quotient { NONE, WHOLE, EXACT, OR_ZERO };

// The inputs are rows, or splats that serve a whole row. The table has a weight for each input, and then one more for
// each input, of which the divisor is the weighted sum. The option is the kind of quotient.
// Sums in integers are always divided by a constant. Those of 16 bits are twice as fast, but take only powers of two.
template <class To, class From, int STEP, class Sum = float> struct Linear {
    using V = Vector<Sum>;
    using Word = typename Choice<is_real<Sum>, i32, Sum>::Type;
    using Words = Vector<Word>;
    static constexpr int APART = STEP * sizeof(From), WORD = sizeof(Word), LOADED = (APART > WORD ? 2 : 1) * sizeof(V);
    static constexpr int VECTORS = BLOCK / LANES<Sum>, MOST_ROWS = 16;
    // The bytes that a block reads.
    static constexpr int SPAN = (BLOCK - LANES<Sum>)*APART + LOADED;

    // Each lane takes the word that holds its item, and shifts and masks the item out of that.
    template <int... LANE> INLINE V picked(const char* in, Indices<LANE...>) {
        const Words low = load<Words>(in), high = load<Words>(in + LOADED - sizeof(V));
        const Words words = SHUFFLE(Words, low, high, LANE * APART / WORD...);
        return __builtin_convertvector(words >> Words{LANE * APART % WORD * 8 ...} & HIGHEST<From>, V);
    }

    template <int QUOTIENT> INLINE V divided(V sum, V by) {
        if constexpr (QUOTIENT == NONE) return sum;
        else if constexpr (same<Sum, i16>) return Ops<Sum>::round_shift(sum, splat<Sum>(__builtin_ctz(by[0])));
        else if constexpr (same<Sum, i32>) return Ops<Sum>::round_div(sum, by);
        else return QUOTIENT == WHOLE ? Ops<Sum>::div_whole(sum, by) : sum / by;
    }

    template <int QUOTIENT>
    INLINE void row(char* out, const char* const* in, const Sum* weights, int count, Sum bias, Sum divisor, i64 items) {
        const V by = splat(divisor), low = unknown<Sum>(0), high = unknown<Sum>(HIGHEST<To>);
        const auto block = [&](char* to, auto input) __attribute__((always_inline)) {
            V sums[VECTORS];
            for (V& sum : sums) sum = splat(bias);
            for (int tap = 0; tap < count; tap++) {
                const char* from = input(tap);
                for (int line = 0; line < APART; line++) prefetch<0>(from, PREFETCH_BYTES + line * BLOCK);
#pragma GCC unroll 16
                for (int v = 0; v < VECTORS; v++) {
                    const V values = picked(from + v * LANES<Sum> * APART, IndicesBelow<LANES<Sum>>());
                    sums[v] = multiply_add<Sum>(splat(weights[tap]), values, sums[v]);
                }
            }
            for (V& sum : sums) sum = divided<QUOTIENT>(sum, by);
            convert_block<To, Sum, 1>(to, (const char*)sums, low, high);
        };
        const i64 bytes = (items - 1) * APART + sizeof(From);
        i64 x = 0;
        for (; x * APART + SPAN <= bytes; x += BLOCK)
            block(out + x * sizeof(To), [&](int tap) { return in[tap] + x * APART; });
        // The last blocks go through copies, since they would touch bytes beyond the rows.
        for (char from[SPAN] = {}, to[BLOCK * sizeof(To)]; x < items; x += BLOCK) {
            block(to,
                  [&](int tap) { return (char*)memcpy(from, in[tap] + x * APART, min<i64>(bytes - x * APART, SPAN)); });
            memcpy(out + x * sizeof(To), to, min<i64>(items - x, BLOCK) * sizeof(To));
        }
    }

    static void loop(Tile& tile, Ring& ring, char* out, i64 y) {
        const Step& step = *ring.step;
        const auto table = [&](i64 index) { return Sum(load<float>(step.table + index * sizeof(float))); };
        const char* in[MOST_ROWS];
        Sum weights[MOST_ROWS], bias = 0, divisor = 0;
        int count = 0;
        for (i64 index = 0; index < step.count; index++) {
            const char* values = tile.input(ring, index, y);
            if (tile.rings[step.inputs[index].step].step->is_splat) {
                bias += table(index) * Sum(load<float>(values));
                divisor += table(step.count + index) * Sum(load<float>(values));
            } else {
                in[count] = values, weights[count++] = table(index);
            }
        }
        if (!is_real<Sum> || step.option == WHOLE) row<WHOLE>(out, in, weights, count, bias, divisor, ring.items);
        else if (step.option == OR_ZERO && divisor == 0) memset(out, 0, ring.items * sizeof(To));
        else if (step.option == NONE) row<NONE>(out, in, weights, count, bias, divisor, ring.items);
        else row<EXACT>(out, in, weights, count, bias, divisor, ring.items);
    }
};
