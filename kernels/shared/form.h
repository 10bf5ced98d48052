// What is known of an object's shape from some of its pixels. It follows the object's `Tally` in memory.
// imgpipe/stages/methods/tallies/shapes.py says what the directions are. Missing pixels count for nothing here.

// All fields merge by their sums.
template <int AXES> struct Form {
    static constexpr int DIRECTIONS = AXES == 2 ? 4 : 13, PAIRS = AXES * (AXES + 1) / 2;

    // How often the lines of pixels in each direction enter the object.
    i64 entries[DIRECTIONS];
    i64 positions[AXES];
    // Of two coordinates: xx, yx, yy, zx, zy and zz.
    LongSum<2> products[PAIRS];
    // Of each coordinate times the value, which counts as in the tally's sum.
    LongSum<2> weighted[AXES];

    static MEMBER Form& of(const Tally& tally) { return *(Form*)(&tally + 1); }

    MEMBER void clear() { *this = {}; }

    template <class Short, class Long> MEMBER void each_field(const Form& other, Short add, Long add_long) {
        for (int at = 0; at < DIRECTIONS; at++) add(entries[at], other.entries[at]);
        for (int at = 0; at < PAIRS; at++) add_long(products[at], other.products[at]);
        for (int axis = 0; axis < AXES; axis++) {
            add(positions[axis], other.positions[axis]);
            add_long(weighted[axis], other.weighted[axis]);
        }
    }

    MEMBER void add(const Form& other) {
        each_field(
            other, [](i64& own, i64 more) { own += more; },
            [](LongSum<2>& own, const LongSum<2>& more) { own.add(more); });
    }

    // Takes in a pixel that has a bit for each direction in which it is an entry.
    MEMBER void add_entries(u32 bits) {
        for (int at = 0; at < DIRECTIONS; at++) entries[at] += bits >> at & 1;
    }

    // Takes in so many pixels of a row, with the sums of their values and of those times their place in the run.
    MEMBER void add_run(const i64 (&start)[3], u32 length, Unsigned128 sum, Unsigned128 moment) {
        const u64 offsets = u64(length) * (length - 1) / 2;
        for (int axis = 0, pair = 0; axis < AXES; axis++) {
            positions[axis] += start[axis] * length + (axis ? 0 : offsets);
            weighted[axis].add_wide(sum * u64(start[axis]) + (axis ? 0 : moment));
            for (int other = 0; other <= axis; other++)
                products[pair++].add_product(start[other] * length + (other ? 0 : offsets), start[axis]);
        }
        products[0].add_product(start[0], offsets);
        products[0].add(offsets * (2 * length - 1) / 3);
    }

    // The sum of the squares of a run's offsets has to fit a word.
    static constexpr i64 LONGEST_RUN = 1 << 20;

    // As `Tally::settle`.
    MEMBER void settle(const Tally& tally, int bytes) {
        const double root = tally.count ? 1 / Steps(tally.low, tally.high, bytes).root : 0;
        for (LongSum<2>& each : weighted) each = {same_bits<u64>(each.rounded() * root * root)};
    }
};
