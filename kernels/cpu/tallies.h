// Measures labelled objects run by run, and makes the rows of their table. imgpipe/backends/cpu/tallies.py packs jobs.
#pragma once
#include "views.h"

#define MEMBER inline __attribute__((always_inline))
#include "../shared/tally.h"
#include "forms.h"

struct RunMeasuring : Measuring {
    i64* numbers;  // of each slot's tally

    // A bit for each of up to 64 words that differs from the one before it.
    template <class Word> static u64 changes(const Word* words, i64 count) {
        char differs[64] = {};
        if (count >= 64)
            for (int at = 0; at < 64; at++) differs[at] = words[at] != words[at - 1];
        else
            for (int at = 0; at < count; at++) differs[at] = words[at] != words[at - 1];
        u64 found = 0;
        // The product gathers the lowest bits of eight bytes.
        for (int at = 0; at < 64; at += 8) found |= load<u64>(differs + at) * 0x0102040810204080 >> 56 << at;
        return found;
    }

    // Gives the tally of a label, which may be new, or null if there is no room for it.
    Tally* tally_of(i64 table, i64 label) const {
        const u64 key = label ^ background;
        const i64 slot = probe(table, key, [&](i64 slot) { return slots[slot] == key || !slots[slot]; });
        if (slot < 0) return outcome[1] = true, nullptr;
        if (!slots[slot]) {
            slots[slot] = key;
            if ((numbers[slot] = outcome[0]++) < room) {
                Tally& made = tally(numbers[slot]);
                made.clear();
                made.place = places[table];
                made.label = label;
                if (shape_axes) shape_axes == 2 ? Form<2>::of(made).clear() : Form<3>::of(made).clear();
            }
        }
        return numbers[slot] < room ? &tally(numbers[slot]) : nullptr;
    }

    // Calls visit(tally, values, length, x, y, z) for each run of one label along a row.
    template <class Word, class Visit> void each_run(Visit visit) const {
        const i64 width = words.size[COLUMN], rows = words.size[FRAME] * planes() * words.size[ROW];
        for (i64 row = 0; row < rows && !outcome[1]; row++) {
            i64 frame = row;
            const i64 y = take(frame, words.size[ROW]), plane = take(frame, planes());
            const i64 result = plane / words.size[CHANNEL], channel = plane % words.size[CHANNEL];
            const Word* labels = (const Word*)words.address({frame, 0, channel, y, 0});
            const Word* values = (const Word*)words.address({frame, 1 + result, channel, y, 0});
            const FrameFacts facts = frames[frame];
            i64 start = 0;
            const auto end_run = [&](i64 end) {
                if (i64(labels[start]) != background)
                    if (Tally* tally = tally_of(facts.table + plane, labels[start]))
                        visit(*tally, values + start, end - start, facts.left + start, facts.top + y, facts.z);
                start = end;
            };
            for (i64 x = 1; x < width; x += 64)
                for (u64 bits = changes(labels + x, width - x); bits; bits &= bits - 1)
                    end_run(x + __builtin_ctzll(bits));
            end_run(width);
        }
    }

    template <class Word, int AXES> void whole_numbers() const {
        each_run<Word>([&](Tally& tally, const Word* values, i64 length, i64 x, i64 y, i64 z) {
            Word low = values[0], high = low;
            u64 sum = 0, squares = 0, sums = 0, entries = 0;
            const u32 narrow_base = base;
            const Word* const bits = (const Word*)((const char*)values + (AXES ? to_entries() : 0));
#pragma GCC unroll 1
            for (i64 at = 0; at < length; at++) {
                const u32 value = u32(values[at]) - narrow_base;
                low = min(low, values[at]), high = max(high, values[at]);
                sum += value, squares += value * value;
                // The product moves each of four bits into a counter of 16.
                if constexpr (AXES == 2) sums += sum, entries += bits[at] * 0x200040008001ull & 0x1000100010001;
            }
            if constexpr (AXES > 0) {
                Form<AXES>& form = Form<AXES>::of(tally);
                if (AXES == 2 && is_narrow && length < 1 << 16) {
                    for (int at = 0; at < 4; at++) form.entries[at] += u16(entries >> 16 * at);
                    form.add_run({x, y, z}, length, sum, sum * length - sums);
                } else {
                    add_to_form(form, values, length, x, y, z, [&](Word own) { return u64(own) - base; });
                }
            }
            if (is_narrow && length <= 1ll << 32) tally.sum.add(sum), tally.squares.add(squares);
            else
                for (i64 at = 0; at < length; at++) tally.add_powers(u64(values[at]) - base);
            tally.count += length;
            tally.add_extreme(low);
            tally.add_extreme(high);
            tally.add_run(x, y, z, length);
        });
    }

    template <class Word> void floats() const {
        const i64 missing = missing_key(real_bytes);
        each_run<Word>([&](Tally& tally, const Word* values, i64 length, i64 x, i64 y, i64 z) {
            Tally own = tally;
            for (i64 at = 0; at < length; at++)
                if (values[at] == missing) own.missing++;
                else own.count++, own.add_extreme(values[at]);
            own.add_run(x, y, z, length);
            tally = own;
        });
        if (outcome[1] || outcome[0] > room) return;
        each_run<Word>([&](Tally& tally, const Word* values, i64 length, i64, i64, i64) {
            const Steps steps(tally.low, tally.high, real_bytes);
            Tally own = {};
            for (i64 at = 0; at < length; at++)
                if (values[at] != missing) own.add_powers(steps.up_to(real_of_key(values[at], real_bytes)));
            tally.sum.add(own.sum);
            tally.squares.add(own.squares);
        });
        for (i64 number = 0; number < outcome[0]; number++) tally(number).settle(real_bytes);
    }

    // Takes in a run, whose values above(value) makes whole, in pieces that no missing pixel interrupts.
    template <class Word, class Own, class Above>
    void add_to_form(Own& form, const Word* values, i64 length, i64 x, i64 y, i64 z, Above above) const {
        const Word* entries = (const Word*)((const char*)values + to_entries());
        for (i64 at = 0; at < length;) {
            const i64 start = at, end = min(length, start + form.LONGEST_RUN);
            // The sum of the running sums weighs each value by its distance from the end.
            Unsigned128 sum = 0, sums = 0;
            for (; at < end && !(real_bytes && values[at] == missing_key(real_bytes)); at++) {
                sums += sum += above(values[at]);
                if (entries[at]) form.add_entries(entries[at]);
            }
            if (at == start) at++;
            else form.add_run({x + start, y, z}, at - start, sum, sum * u64(at - start) - sums);
        }
    }

    template <class Word, class Own> void forms_of_floats() const {
        if (outcome[1] || outcome[0] > room) return;
        each_run<Word>([&](Tally& tally, const Word* values, i64 length, i64 x, i64 y, i64 z) {
            const Steps steps(tally.low, tally.high, real_bytes);
            const auto above = [&](Word key) { return steps.up_to(real_of_key(key, real_bytes)); };
            add_to_form(Own::of(tally), values, length, x, y, z, above);
        });
        for (i64 number = 0; number < outcome[0]; number++) Own::of(tally(number)).settle(tally(number), real_bytes);
    }

    template <class Word, int AXES> void with_axes() const {
        if (!real_bytes) return whole_numbers<Word, AXES>();
        floats<Word>();
        if constexpr (AXES > 0) forms_of_floats<Word, Form<AXES>>();
    }

    template <class Word> void piece(i64) const {
        shape_axes == 0 ? with_axes<Word, 0>() : shape_axes == 2 ? with_axes<Word, 2>() : with_axes<Word, 3>();
    }
};

// Object n has the tallies whose numbers are in `order` from starts[n] to starts[n + 1]. A task takes `band` objects.
struct Merging {
    i64* out;
    const Tally* tallies;
    const i64 *order, *starts;
    i64 objects, band, base, real_bytes, shape_axes;
    // For rows: the sizes of the axes that a place counts through, whether there is a z, and whether words are
    // unsigned numbers less 2^63.
    const i64* sizes;
    i64 axes, is_deep, is_shifted, columns;
    const Gauge* gauge;

    static double real(u64 bits) { return same_bits<double>(bits); }
    static i64 word(double value) { return same_bits<i64>(value); }

    const Tally& part_at(i64 at) const { return tally_at(tallies, order[at], shape_axes); }

    Tally merged(i64 object) const {
        Tally total = part_at(starts[object]);
        for (i64 at = starts[object] + 1; at < starts[object + 1]; at++) total.add(part_at(at));
        if (!real_bytes || starts[object + 1] - starts[object] == 1) return total;
        double sum = 0, squares = 0;
        for (i64 at = starts[object]; at < starts[object + 1]; at++)
            if (const Tally& part = part_at(at); part.count) {
                const double shift = real_of_key(part.low, real_bytes) - real_of_key(total.low, real_bytes);
                const double own = real(part.sum.words[0]);
                sum += own + part.count * shift;
                squares += real(part.squares.words[0]) + (2 * own + part.count * shift) * shift;
            }
        total.sum = {u64(word(sum))};
        total.squares = {u64(word(squares))};
        return total;
    }

    template <int AXES> Form<AXES> merged_form(i64 object, const Tally& total) const {
        Form<AXES> form = Form<AXES>::of(part_at(starts[object]));
        for (i64 at = starts[object] + 1; at < starts[object + 1]; at++) form.add(Form<AXES>::of(part_at(at)));
        for (int axis = 0; real_bytes && axis < AXES; axis++) {
            double sum = 0;
            for (i64 at = starts[object]; at < starts[object + 1]; at++)
                if (const Tally& part = part_at(at); part.count) {
                    const double shift = real_of_key(part.low, real_bytes) - real_of_key(total.low, real_bytes);
                    const Form<AXES>& own = Form<AXES>::of(part);
                    sum += real(own.weighted[axis].words[0]) + own.positions[axis] * shift;
                }
            form.weighted[axis] = {u64(word(sum))};
        }
        return form;
    }

    void merge(i64 task) const {
        for (i64 object = task * band; object < min((task + 1) * band, objects); object++) {
            Tally& total = tally_at((Tally*)out, object, shape_axes) = merged(object);
            if (shape_axes == 2) Form<2>::of(total) = merged_form<2>(object, total);
            if (shape_axes == 3) Form<3>::of(total) = merged_form<3>(object, total);
        }
    }

    static double spread(double sum, double squares, double count) {
        const double scatter = squares - sum * (sum / count);
        return __builtin_sqrt((scatter < 0 ? 0 : scatter) / count);
    }

    // These two write min, max, mean and std.
    void of_floats(const Tally& total, i64* cells) const {
        const double none = __builtin_nan(""), sum = real(total.sum.words[0]);
        const double low = total.count ? real_of_key(total.low, real_bytes) : none;
        const double high = total.count ? real_of_key(total.high, real_bytes) : none;
        const bool is_finite = __builtin_isfinite(low) && __builtin_isfinite(high);
        cells[0] = word(low), cells[1] = word(high);
        cells[2] = word(is_finite ? low + sum / total.count : low + high);
        cells[3] = word(is_finite ? spread(sum, real(total.squares.words[0]), total.count) : none);
    }

    void of_whole_numbers(const Tally& total, i64* cells) const {
        // The sums are moved to the least value while they are exact, or rounding would lose a small spread.
        const u64 shift = u64(total.low) - base;
        const Unsigned128 from_base = total.sum.wide();
        const Unsigned128 moved = from_base - Unsigned128(shift) * total.count, both = from_base + moved;
        LongSum<3> squares = {};
        squares.add_product(u64(both), shift);
        squares.add_product(u64(both >> 64), shift, 1);
        for (u64& each : squares.words) each = ~each;
        squares.add(1);
        squares.add(total.squares);
        const double sum = LongSum<2>{u64(moved), u64(moved >> 64)}.rounded(), count = total.count;
        const double low = is_shifted ? double(u64(total.low) ^ 1ull << 63) : double(total.low);
        cells[0] = total.low, cells[1] = total.high;
        // There is only one division, so that the mean is correctly rounded.
        cells[2] = word((low * count + sum) / count);
        cells[3] = word(spread(sum, squares.rounded(), count));
    }

    // Writes the total brightness, its centre, and the geometry.
    template <int AXES> void of_shape(i64 object, const Tally& total, i64* cell) const {
        const Form<AXES> form = merged_form<AXES>(object, total);
        const Unsigned128 whole_base = Unsigned128(i128(base)) + (Unsigned128(is_shifted) << 63);
        const double low = real_bytes && total.count ? real_of_key(total.low, real_bytes) : 0;
        // The sums count from the base, or from the least float.
        const auto from_zero = [&](const LongSum<2>& above, i64 count) {
            return real_bytes ? real(above.words[0]) + low * count : signed_real(above.wide() + whole_base * count);
        };
        double sum = from_zero(total.sum, total.count);
        if (real_bytes && total.count && !__builtin_isfinite(sum))
            sum = (low + real_of_key(total.high, real_bytes)) * __builtin_inf();
        *cell++ = gauge->has_whole_sum ? i64(total.sum.wide() + whole_base * total.count) : Gauge::word(sum);
        for (int axis = 0; axis < AXES; axis++)
            *cell++ = Gauge::word(sum ? from_zero(form.weighted[axis], form.positions[axis]) / sum : __builtin_nan(""));
        gauge->geometry(total, form, cell);
    }

    // The columns are those of imgpipe/stages/methods/tallies/objects.py.
    void rows(i64 task) const {
        for (i64 object = task * band; object < min((task + 1) * band, objects); object++) {
            i64* cell = out + object * columns;
            const Tally total = merged(object);
            i64 place = total.place;
            for (i64 axis = axes - 1; axis >= 0; axis--) cell[axis] = place ? take(place, sizes[axis]) : 0;
            cell += axes;
            *cell++ = total.label, *cell++ = total.count, *cell++ = total.missing;
            real_bytes ? of_floats(total, cell) : of_whole_numbers(total, cell);
            cell += 4;
            const auto along = [&](int from, int to) {
                const double pixels = total.count + total.missing;
                for (int axis = from; axis < to; axis++) *cell++ = word(total.positions[axis] / pixels);
                for (int axis = from; axis < to; axis++) *cell++ = total.first[axis];
                for (int axis = from; axis < to; axis++) *cell++ = total.last[axis] - total.first[axis] + 1;
            };
            along(0, 2);
            if (is_deep) along(2, 3);
            if (shape_axes) is_deep ? of_shape<3>(object, total, cell) : of_shape<2>(object, total, cell);
        }
    }
};
