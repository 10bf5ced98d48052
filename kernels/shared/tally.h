// What is known of an object from some of its pixels. Both back ends measure with this, and the host merges.
// imgpipe/graph/tallies.py says what the arrays hold. The including file defines MEMBER.

using Unsigned128 = unsigned __int128;
constexpr i64 GREATEST_WORD = 0x7fffffffffffffff;

// A sum of several words, the lowest first, which is exact in any order.
template <int WORDS> struct LongSum {
    u64 words[WORDS];

    MEMBER void add(u64 value, int at = 0) {
        for (int word = 0; word < WORDS; word++)
            if (word >= at) value = (words[word] += value) < value;
    }

    MEMBER void add_product(u64 a, u64 b, int at = 0) {
        const Unsigned128 product = Unsigned128(a) * b;
        add(u64(product), at);
        add(u64(product >> 64), at + 1);
    }

    MEMBER void add_wide(Unsigned128 value) { add(u64(value)), add(u64(value >> 64), 1); }

    MEMBER Unsigned128 wide() const { return Unsigned128(words[1]) << 64 | words[0]; }

    MEMBER void add(const LongSum& other) {
        for (int word = 0; word < WORDS; word++) add(other.words[word], word);
    }

    MEMBER double rounded() const {
        double total = 0;
        for (int word = WORDS - 1; word >= 0; word--) total = total * 0x1p64 + double(words[word]);
        return total;
    }
};

template <class To, class From> MEMBER To same_bits(From value) {
    To result;
    memcpy(&result, &value, sizeof(To));
    return result;
}

// The float of so many bytes that has this key (imgpipe/graph/keys.py).
MEMBER double real_of_key(i64 key, int bytes) {
    if (bytes == 8) return same_bits<double>(key < 0 ? key ^ GREATEST_WORD : key);
    const i32 magnitude = i32(key < 0 ? ~key : key);
    // A GPU would take the tiniest floats for zero.
    const double value = magnitude < 0x800000 ? magnitude * 0x1p-149 : double(same_bits<float>(magnitude));
    return key < 0 ? -value : value;
}

// The key of NaN.
MEMBER i64 missing_key(int bytes) { return bytes == 8 ? GREATEST_WORD : 0x7fffffff; }

// Floats are summed as whole numbers of steps above their object's least value. Its range has 2^61 steps or more.
struct Steps {
    double low, root;  // of the steps in a unit, which may be more than a double holds

    MEMBER Steps(i64 low_key, i64 high_key, int bytes) : low(real_of_key(low_key, bytes)) {
        const i64 exponent = same_bits<i64>(real_of_key(high_key, bytes) - low) >> 52 & 0x7ff;
        root = exponent == 0x7ff ? 0 : same_bits<double>((3 * 1023 + 62 - exponent) / 2 << 52);
    }

    MEMBER u64 up_to(double value) const { return root ? u64(i64((value - low) * root * root)) : 0; }
};

// Each field merges by sum, least or greatest, so that another one only has to be added to `each_field`.
struct Tally {
    i64 place, label;
    i64 count, missing, low, high;
    // Of whole numbers, less the job's `base`. Of floats, less `low`: at first in `Steps`, and once `settled` as a
    // double in the first word.
    LongSum<2> sum;
    LongSum<3> squares;
    // Along x, y and z.
    i64 positions[3], first[3], last[3];

    MEMBER void clear() {
        *this = {};
        low = first[0] = first[1] = first[2] = GREATEST_WORD;
        high = ~GREATEST_WORD;
    }

    // Calls one of the functions with each field and that of the other tally. It leaves out the sums of values.
    template <class Sum, class Least, class Greatest>
    MEMBER void each_field(const Tally& other, Sum add, Least lower, Greatest raise) {
        add(count, other.count);
        add(missing, other.missing);
        lower(low, other.low);
        raise(high, other.high);
        for (int axis = 0; axis < 3; axis++) {
            add(positions[axis], other.positions[axis]);
            lower(first[axis], other.first[axis]);
            raise(last[axis], other.last[axis]);
        }
    }

    MEMBER void add(const Tally& other) {
        each_field(
            other, [](i64& own, i64 more) { own += more; }, [](i64& own, i64 more) { own = more < own ? more : own; },
            [](i64& own, i64 more) { own = more > own ? more : own; });
        sum.add(other.sum);
        squares.add(other.squares);
    }

    // Takes in where so many pixels of a row lie.
    MEMBER void add_run(i64 x, i64 y, i64 z, i64 length) {
        const i64 from[3] = {x, y, z}, to[3] = {x + length - 1, y, z};
        for (int axis = 0; axis < 3; axis++) {
            positions[axis] += u64(from[axis] + to[axis]) * length / 2;
            first[axis] = from[axis] < first[axis] ? from[axis] : first[axis];
            last[axis] = to[axis] > last[axis] ? to[axis] : last[axis];
        }
    }

    MEMBER void add_extreme(i64 key) {
        low = key < low ? key : low;
        high = key > high ? key : high;
    }

    MEMBER void add_powers(u64 value) {
        sum.add(value);
        squares.add_product(value, value);
    }

    // For floats of so many bytes, turns the sums of steps into sums of values.
    MEMBER void settle(int bytes) {
        const double root = count ? 1 / Steps(low, high, bytes).root : 0;
        sum = {same_bits<u64>(sum.rounded() * root * root)};
        squares = {same_bits<u64>(squares.rounded() * root * root * root * root)};
    }
};

#include "form.h"

// The tally with this number, where each is followed by a form of so many axes, or by none.
MEMBER Tally& tally_at(const Tally* tallies, i64 number, i64 shape_axes) {
    const i64 form = shape_axes == 0 ? 0 : shape_axes == 2 ? sizeof(Form<2>) : sizeof(Form<3>);
    return *(Tally*)((char*)tallies + number * (sizeof(Tally) + form));
}

// Of a piece of a frame: the hash table of its first plane, and where it starts in the image.
struct FrameFacts {
    i64 table, left, top, z;
};

// The work on one piece of an image. Each plane, or each volume, finds its labels in a hash table of its own.
struct Measuring {
    View words;
    Tally* tallies;
    i64* outcome;  // the number of objects, even if they had no room; and whether a table was too crowded
    const FrameFacts* frames;
    const i64* places;  // of each hash table
    u64* slots;  // 0, or a label's bits that differ from the background's
    i64 room, tables, capacity, background, base, real_bytes, is_narrow, shape_axes;

    static constexpr int MOST_PROBES = 64;

    MEMBER i64 results() const { return (words.size[RESULT] - 1) >> (shape_axes != 0); }
    MEMBER i64 planes() const { return results() * words.size[CHANNEL]; }
    // The bytes from a value to the bits of its pixel's entries.
    MEMBER i64 to_entries() const { return results() * words.stride[RESULT]; }
    MEMBER Tally& tally(i64 number) const { return tally_at(tallies, number, shape_axes); }

    // Gives the first slot in the sequence of a key that `suits`, or -1. Small labels get their slots in order.
    template <class Suits> MEMBER i64 probe(i64 table, u64 key, Suits suits) const {
        u64 mixed = key * 0x9e3779b97f4a7c15;
        mixed = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15;
        const u64 step = mixed >> 24 | 1;
        for (int tried = 0; tried < MOST_PROBES; tried++)
            if (const i64 slot = table * capacity + ((key + tried * step) & (capacity - 1)); suits(slot)) return slot;
        return -1;
    }
};
