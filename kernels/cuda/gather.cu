// Windows that are a list of places, read straight from global memory. Any border is already in the input.
// A thread has EACH rows of one column: of one channel, or of all OUTS where those are computed together.
#include "bilateral.cuh"
#include "tile.cuh"

struct Places {
    const i64* offsets;  // in bytes, from the window's corner
    const char* table;
    i64 count, option;
};

template <class Config> struct Gather {
    using In = typename Config::In;
    using Sum = typename Config::Sum;
    static constexpr int EACH = Config::EACH, OUTS = Config::OUTS;

    const Places& places;
    Position at;
    const char* windows[EACH];
    i64 channel_stride;
    Sum sums[EACH][OUTS];

    DEVICE In value(int row, i64 offset, int channel = 0) const {
        return *(const In*)settled(windows[row] + offset + channel * channel_stride);
    }
    DEVICE auto key(int row, i64 offset) const { return key_of<Config::NAN_FIRST>(value(row, offset)); }

    // Each row's greatest key, or with NAN_FIRST its least. So NaN wins either way.
    template <class Key> DEVICE void find_extremes(Key (&best)[EACH]) const {
#pragma unroll
        for (int i = 0; i < EACH; i++) best[i] = key(i, places.offsets[0]);
#pragma unroll 2
        for (int place = 1; place < int(places.count); place++)
#pragma unroll
            for (int i = 0; i < EACH; i++) {
                const Key other = key(i, places.offsets[place]);
                best[i] = (Config::NAN_FIRST ? other < best[i] : other > best[i]) ? other : best[i];
            }
    }

    DEVICE void extreme() {
        decltype(key(0, 0)) best[EACH];
        find_extremes(best);
#pragma unroll
        for (int i = 0; i < EACH; i++) sums[i][0] = chosen<Sum, In>(best[i]);
    }

    template <class Key> DEVICE int count_up_to(int row, Key limit) const {
        int count = 0;
#pragma unroll 8
        for (int place = 0; place < int(places.count); place++) count += key(row, places.offsets[place]) <= limit ? 1 : 0;
        return count;
    }

    // Halves the range of the result, by counting the values up to its middle.
    template <class Key> DEVICE Sum ranked(int row, Key low, Key high, int rank) const {
        while (low < high) {
            const Key middle = (low >> 1) + (high >> 1) + (low & high & 1);  // cannot overflow
            if (count_up_to(row, middle) > rank) high = middle;
            else low = middle + 1;
        }
        return chosen<Sum, In>(low);
    }

    // The table has the lowest key, and the option is the rank.
    DEVICE void rank() {
        using Key = decltype(key(0, 0));
        Key greatest[EACH];
        find_extremes(greatest);
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            const bool has_nan = is_real<In> && greatest[i] == highest<Key>();
            sums[i][0] = ranked(i, has_nan ? greatest[i] : *(const Key*)places.table, greatest[i], places.option);
        }
    }

    // The table has the lowest key and that of an absent value. From byte 32 on, it has a rank for each count.
    DEVICE void rank_of_present() {
        using Key = decltype(key(0, 0));
        const Key lowest = ((const Key*)places.table)[0], absent = ((const Key*)places.table)[1];
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            const int present = count_up_to(i, Key(absent - 1));
            sums[i][0] = ranked(i, lowest, absent, ((const i32*)(places.table + 32))[present]);
        }
    }

    // The first place is the centre. The table has `Bilateral.exponents`.
    DEVICE void bilateral() {
        bilateral_means(sums, (const Sum*)places.table, places.offsets, places.count,
                        [&](int row, i64 offset, int channel) { return convert<Sum>(value(row, offset, channel)); });
    }

    // The table has the taps of `Mosaic`: [row % 2][column % 2][colour][place].
    DEVICE void mosaic() {
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            const Sum* taps =
                (const Sum*)places.table + (((at.y + i) % 2 * 2 + at.x % 2) * 3 + at.channel) * places.count;
            sums[i][0] = 0;
            for (int place = 0; place < int(places.count); place++)
                if (taps[place] != 0) sums[i][0] += taps[place] * convert<Sum>(value(i, places.offsets[place]));
        }
    }

    // The option is how far apart the channels' tables are, and the count is their length.
    // An index is held to that, whatever range was predicted for it.
    DEVICE void look_up() {
        const auto* table = (const typename Config::Entry*)places.table + at.channel * places.option;
        const u32 last = places.count - 1;
#pragma unroll
        for (int i = 0; i < EACH; i++) sums[i][0] = convert<Sum>(table[min(u32(value(i, 0)), last)]);
    }
};

template <class Config, class Args> DEVICE void gather(const Args& args) {
    using Out = typename Config::Out;
    const View &in = args.tiling.in, &out = args.tiling.out;
    const Tile tile(args.tiling);
    if (threadIdx.x / Config::LANES >= tile.width) return;
    Gather<Config> own = {args.places, tile.at};
    Position& at = own.at;
    at.channel += threadIdx.x % Config::LANES;
    at.x += threadIdx.x / Config::LANES;
    own.channel_stride = in.stride[CHANNEL];
#pragma unroll
    for (int i = 0; i < Config::EACH; i++) own.windows[i] = in.address(at) + min(i, tile.height - 1) * in.stride[ROW];
    Config::compute(own);
    char* target = out.address(at);
#pragma unroll
    for (int i = 0; i < Config::EACH; i++, target += out.stride[ROW])
#pragma unroll
        for (int c = 0; c < Config::OUTS; c++)
            if (i < tile.height)
                *(Out*)(target + c * out.stride[CHANNEL]) = saturate<Out>(Config::finish(
                    &own.sums[i][c], args.pointwise, {at.frame, at.result, at.channel + c, at.y + i, at.x}));
}
