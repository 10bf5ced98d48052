// Sorts the values that a pixel has along one axis, and sums them up. The CPU and the GPU share this file.
// imgpipe/graph/sorting.py says what is computed.

// Batcher's merge exchange, for any count. exchange(a, b) has to put the lesser of two places into the first.
// Of a `team` that shares the work this is number `member`, and all wait for each other in meet().
template <class Exchange, class Meet>
ON_BOTH void sort_places(int count, int member, int team, Exchange exchange, Meet meet) {
    int top = 1;
    while (2 * top < count) top *= 2;
    for (int bit = top; bit; bit /= 2)
        for (int next = top, distance = bit, side = 0; distance > 0; distance = next - bit, next /= 2, side = bit) {
            // Only those places take part that have `side` for this bit.
            for (int pair = member, place; (place = pair + (pair & -bit) + side) < count - distance; pair += team)
                exchange(place, place + distance);
            meet();
        }
}

struct RankPair {
    int low, high;
};

struct SortedSummary {
    i64 has_absent, skips, is_of_floats, numerator, denominator;
    double sigma;

    // Those just below and above a share of the way through the keys that are present.
    ON_BOTH RankPair ranks(int present, int count) const {
        if (!present || (present < count && !skips)) return {count - 1, count - 1};
        const u64 place = (present - 1) * numerator, below = place / denominator;
        return {int(below), int(below + (below * denominator != place))};
    }
};

// The sorted keys of one pixel, which lie `step` items apart. Absent ones are the last.
template <class Key> struct SortedLine {
    const Key* keys;
    int step, count;
    const SortedSummary& asked;

    ON_BOTH Key key(int place) const { return keys[place * step]; }

    ON_BOTH int count_present(Key absent) const {
        int present = count;
        while (asked.has_absent && present && key(present - 1) == absent) present--;
        return present;
    }

    template <bool FLOATS> ON_BOTH double value(int place) const {
        const Key own = key(place);
        if constexpr (!FLOATS) return double(own);
        else if constexpr (sizeof(Key) == 4) return bit_cast<float>(Key(own ^ (own >> 31 & 0x7fffffff)));
        else return bit_cast<double>(Key(own ^ (own >> 63 & 0x7fffffffffffffff)));
    }

    // Sums are of the differences from the median. The mean is within one deviation of that, so little cancels.
    struct Moments {
        double count, median, sum, squares;

        ON_BOTH double deviation() const { return square_root(count * squares - sum * sum) / count; }
    };

    template <bool FLOATS> ON_BOTH Moments moments(int first, int end) const {
        const double low = value<FLOATS>((first + end - 1) / 2), high = value<FLOATS>((first + end) / 2);
        Moments found = {double(end - first), low == high ? low : low / 2 + high / 2, 0, 0};
        for (int place = first; place < end; place++) {
            const double apart = value<FLOATS>(place) - found.median;
            found.sum += apart, found.squares += apart * apart;
        }
        return found;
    }

    // Each round takes new bounds from what the last one left. The last bounds then judge all values.
    template <bool FLOATS> ON_BOTH double clipped_mean(int present) const {
        constexpr int ROUNDS = 5;  // as in astropy's sigma_clip
        const double nan = bit_cast<double>(0x7ff8000000000000ll);
        if (!present) return nan;
        int first = 0, end = present;
        Moments left = moments<FLOATS>(first, end);
        for (int round = 1; round <= ROUNDS; round++) {
            const double reach = asked.sigma * left.deviation();
            const double least = left.median - reach, most = left.median + reach;
            const int old_first = first, old_end = end;
            while (first < end && value<FLOATS>(first) < least) first++;
            while (first < end && value<FLOATS>(end - 1) > most) end--;
            const bool is_settled = first == old_first && end == old_end;
            if (is_settled || round == ROUNDS) {
                while (first > 0 && !(value<FLOATS>(first - 1) < least)) first--;
                while (end < present && !(value<FLOATS>(end) > most)) end++;
                if (first == end) return nan;
                round = ROUNDS;
            } else if (first == end) {  // nothing is left to take bounds from, so all values pass
                first = 0, end = present, round = ROUNDS;
            }
            if (first != old_first || end != old_end) left = moments<FLOATS>(first, end);
        }
        // The sum of whole numbers is exact, so their mean is rounded only once.
        return FLOATS ? left.median + left.sum / left.count : (left.median * left.count + left.sum) / left.count;
    }
};
