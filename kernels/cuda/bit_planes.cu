// Any rank of a large window. The input is first stored as one plane of bits for each bit of its keys. A window is then
// a few words of candidates, and from the highest bit down, a count of bits says whether those with 0 or with 1 stay.
#include "tile.cuh"

// [image][word of 32 columns][row][bit]. Floats have one more plane, which marks NaN.
struct Planes {
    u32* bits;
    const u32* footprint;  // [word][row]
    i64 words, rows, lowest, rank;
};

template <class Config> constexpr int PLANES = is_real<typename Config::In> ? Config::BITS + 1 : Config::BITS;

template <class Config> DEVICE u32* planes_at(const Planes& planes, const View& image, const Position& at) {
    const i64 number = (at.frame * image.size[RESULT] + at.result) * image.size[CHANNEL] + at.channel;
    return planes.bits + ((number * planes.words + at.x / 32) * planes.rows + at.y) * PLANES<Config>;
}

// The first launch stores the planes. A warp has 32 columns, and some rows.
template <class Config, class Args> DEVICE void split_bits(const Args& args) {
    using In = typename Config::In;
    const Tile tile(args.tiling);
    const int lane = threadIdx.x % 32;
    if (threadIdx.x - lane >= tile.width) return;
    Position at = tile.at;
    at.x += threadIdx.x;
    u32* target = planes_at<Config>(args.planes, args.tiling.in, at);
#pragma unroll 2
    for (int row = 0; row < tile.height; row++, at.y++, target += PLANES<Config>) {
        const auto key = key_of<false>(args.tiling.in.template nearest<In>(at));
        const u64 bits = u64(key) - args.planes.lowest;
        u32 own = 0;
#pragma unroll
        for (int bit = 0; bit < PLANES<Config>; bit++) {
            const bool is_nan = key == highest<decltype(key + 0)>();
            const u32 word = __ballot_sync(WHOLE_WARP, bit < Config::BITS ? bits >> bit % 64 & 1 : is_nan);
            // Each lane keeps one plane's word, so that 32 of them are stored at once.
            own = lane == bit % 32 ? word : own;
            if ((bit % 32 == 31 || bit == PLANES<Config> - 1) && lane <= bit % 32) target[bit / 32 * 32 + lane] = own;
        }
    }
}

// The bits of one pixel's window, whose rows have WORDS words.
template <class Config> struct Bitmap {
    static constexpr int ROWS = Config::ROWS, WORDS = Config::WORDS, BITS = Config::BITS;
    const u32 *corner, *footprint;
    i64 next;   // from one word of columns to the next
    int shift;  // where the window starts in its first word

    DEVICE u32 bits(const u32* low) const { return __funnelshift_r(__ldg(low), __ldg(low + next), shift); }
    DEVICE const u32* place(int word, int row, int bit) const {
        return corner + word * next + row * PLANES<Config> + bit;
    }

    DEVICE bool has_nan() const {
        u32 any = 0;
        for (int word = 0; word < WORDS && PLANES<Config> > BITS; word++)
#pragma unroll 4
            for (int row = 0; row < ROWS; row++)
                any |= __ldg(footprint + word * ROWS + row) & bits(place(word, row, BITS));
        return any;
    }

    // With the candidates in registers, and a bit's words too if there is room for both.
    DEVICE u64 select_keeping(int rank) const {
        u32 candidates[WORDS * ROWS];
        const auto each_word = [&](int bit, auto work) {
#pragma unroll
            for (int word = 0; word < WORDS; word++) {
                const u32* low = place(word, 0, bit);
                // Without room for both, this makes the compiler load the words again.
                if (WORDS * ROWS > 64) asm volatile("" : "+l"(low));
#pragma unroll
                for (int row = 0; row < ROWS; row++)
                    work(candidates[word * ROWS + row], bits(low + row * PLANES<Config>));
            }
        };
#pragma unroll
        for (int word = 0; word < WORDS * ROWS; word++) candidates[word] = __ldg(footprint + word);
        u64 found = 0;
#pragma unroll 1
        for (int bit = BITS - 1; bit >= 0; bit--) {
            int zeros = 0;
            each_word(bit, [&](u32& own, u32 ones) { zeros += __popc(own & ~ones); });
            const bool is_one = rank >= zeros;
            rank -= is_one ? zeros : 0;
            found = 2 * found + (is_one ? 1 : 0);
            const u32 flips = is_one ? 0 : ~0u;
            each_word(bit, [&](u32& own, u32 ones) { own &= ones ^ flips; });
        }
        return found;
    }

    // Too many candidates for registers are faster found again than kept in memory. It goes two bits at a time.
    DEVICE u64 select_afresh(int rank) const {
        constexpr int TOGETHER = ROWS < 8 ? ROWS : 8;
        u64 found = 0;
#pragma unroll 1
        for (int bit = (BITS - 1) / 2 * 2; bit >= 0; bit -= 2) {
            int below[3] = {};  // candidates whose next two bits are less than 1, 2 and 3
#pragma unroll 1
            for (int word = 0; word < WORDS; word++)
#pragma unroll 1
                for (int first = 0; first < ROWS; first += TOGETHER) {
                    const int top = min(first, ROWS - TOGETHER);  // the last rows overlap those before them
                    u32 own[TOGETHER];
#pragma unroll
                    for (int i = 0; i < TOGETHER; i++)
                        own[i] = top + i >= first ? __ldg(footprint + word * ROWS + top + i) : 0;
#pragma unroll 2
                    for (int known = bit + 2; known < BITS; known++) {
                        const u32 *low = place(word, top, known), flips = u32(found >> known & 1) - 1;
#pragma unroll
                        for (int i = 0; i < TOGETHER; i++) own[i] &= bits(low + i * PLANES<Config>) ^ flips;
                    }
#pragma unroll
                    for (int i = 0; i < TOGETHER; i++) {
                        const u32 *low = place(word, top + i, bit), ones = bits(low),
                                  twos = bit + 1 < BITS ? bits(low + 1) : 0;
                        below[0] += __popc(own[i] & ~(twos | ones));
                        below[1] += __popc(own[i] & ~twos);
                        below[2] += __popc(own[i] & ~(twos & ones));
                    }
                }
            const int digit = rank >= below[2] ? 3 : rank >= below[1] ? 2 : rank >= below[0] ? 1 : 0;
            found |= u64(digit) << bit;
            rank -= rank >= below[2] ? below[2] : rank >= below[1] ? below[1] : rank >= below[0] ? below[0] : 0;
        }
        return found;
    }
};

// The second launch finds the rank. A warp has 32 columns of one row.
template <class Config, class Args> DEVICE void select_bits(const Args& args) {
    using In = typename Config::In;
    using Out = typename Config::Out;
    using Key = decltype(key_of<false>(In()));
    const Planes& planes = args.planes;
    const Tile tile(args.tiling);
    const int lane = threadIdx.x % 32;
    if (lane >= tile.width || threadIdx.x / 32 >= tile.height) return;
    Position at = tile.at;
    at.x += lane;
    at.y += threadIdx.x / 32;
    const Bitmap<Config> window = {planes_at<Config>(planes, args.tiling.out, at), planes.footprint,
                                   planes.rows * PLANES<Config>, lane};
    constexpr int MOST_WORDS_IN_REGISTERS = 104;
    u64 found;
    if constexpr (Config::ROWS * Config::WORDS <= MOST_WORDS_IN_REGISTERS) found = window.select_keeping(planes.rank);
    else found = window.select_afresh(planes.rank);
    const auto value = chosen<typename Config::Sum, In>(window.has_nan() ? highest<Key>() : Key(found + planes.lowest));
    args.tiling.out.template item<Out>(at) = saturate<Out>(Config::finish(&value, args.pointwise, at));
}
