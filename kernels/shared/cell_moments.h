// The extremes and sums of some values. The CPU and the GPU share this file; see imgpipe/graph/cells.py.

template <class Value, class Sum> struct CellMoments {
    Value low, high;
    Sum first, second;  // of each value less `low`, and of the square of that
    i64 count;

    // For an `upper` that is not below `lower`. The difference of the widest integers needs an unsigned type.
    static ON_BOTH Sum apart(Value upper, Value lower) {
        if constexpr (is_real<Value>) return Sum(upper) - Sum(lower);
        else if constexpr (sizeof(Value) <= 4) return u32(upper) - u32(lower);
        else return u64(upper) - u64(lower);
    }

    // Makes the sums those of values that are all so much greater.
    ON_BOTH void raise(Sum by) {
        second += (2 * first + count * by) * by;
        first += count * by;
    }

    ON_BOTH void merge(CellMoments other) {
        if (!other.count) return;
        if (!count) return void(*this = other);
        if (other.low < low) raise(apart(low, other.low)), low = other.low;
        else other.raise(apart(other.low, low));
        high = other.high > high ? other.high : high;
        first += other.first, second += other.second, count += other.count;
    }

    // Floats are written as their keys.
    template <class T> static ON_BOTH i64 word(T value) {
        if constexpr (same<T, float>) return bit_cast<i32>(value) ^ (bit_cast<i32>(value) >> 31 & 0x7fffffff);
        else if constexpr (same<T, double>) return bit_cast<i64>(value) ^ i64(u64(bit_cast<i64>(value) >> 63) >> 1);
        else return value;
    }

    // The words lie `step` bytes apart. The cell had `all` values, with those that are NaN.
    ON_BOTH void write(char* out, i64 step, i64 all) const {
        const i64 nan = sizeof(Value) == 4 ? 0x7fffffff : 0x7fffffffffffffff;
        const i64 least = count ? word(low) : nan, greatest = count ? word(high) : nan;
        const i64 words[] = {least, greatest, word(double(first)), word(double(second)), count, all - count};
        for (int i = 0; i < 6; i++) *(i64*)(out + i * step) = words[i];
    }
};
