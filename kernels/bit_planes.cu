// Any rank of a large window. The input is first stored as one plane of bits for each bit of its keys. A window is then
// a few words of candidates, and from the highest bit down, a count of bits says whether those with 0 or with 1 stay.
#include "tile.cuh"

// [image][word of 32 columns][row][bit]. Floats have one more plane, which marks NaN.
struct Planes {
    u32* bits;
    const u32* footprint;  // [word][row]
    i64 words, rows, lowest, rank;
};

template <class Config> constexpr int PLANES = Config::BITS + is_real<typename Config::In>;

template <class Config> DEVICE u32* planes_at(const Planes& planes, const View& image, const Position& at) {
    const i64 number = (at.frame * image.size[RESULT] + at.result) * image.size[CHANNEL] + at.channel;
    return planes.bits + ((number * planes.words + at.x / 32) * planes.rows + at.y) * PLANES<Config>;
}

// A warp has 32 columns, and some rows.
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
            const u32 word =
                __ballot_sync(~0u, bit < Config::BITS ? bits >> bit % 64 & 1 : key == highest<decltype(key + 0)>());
            own = lane == bit % 32 ? word : own;
            if ((bit % 32 == 31 || bit == PLANES<Config> - 1) && lane <= bit % 32) target[bit / 32 * 32 + lane] = own;
        }
    }
}

// A warp has 32 columns of one row.
template <class Config, class Args> DEVICE void select_bits(const Args& args) {
    using In = typename Config::In;
    using Out = typename Config::Out;
    using Key = decltype(key_of<false>(In()));
    // Candidates stay in registers if they fit, and so do a bit's words if there is room for both.
    constexpr int ROWS = Config::ROWS, WORDS = Config::WORDS;
    constexpr bool FITS = ROWS * WORDS <= 104, KEEPS = ROWS * WORDS <= 64;
    const Tile tile(args.tiling);
    const int lane = threadIdx.x % 32;
    if (lane >= tile.width || threadIdx.x / 32 >= tile.height) return;
    Position at = tile.at;
    at.x += lane, at.y += threadIdx.x / 32;
    const u32* corner = planes_at<Config>(args.planes, args.tiling.out, at);
    const i64 next = args.planes.rows * PLANES<Config>;
    u32 candidates[WORDS][ROWS], has_nan = 0;
    // Calls work(candidates, bits) for each word of the window.
    const auto each_word = [&](int bit, auto work) {
#pragma unroll(FITS ? WORDS : 1)
        for (int word = 0; word < WORDS; word++) {
            const u32* low = corner + word * next + bit;
            if (!KEEPS) asm volatile("" : "+l"(low));
#pragma unroll(FITS ? ROWS : 16)
            for (int row = 0; row < ROWS; row++)
                work(candidates[word][row], __funnelshift_r(__ldg(low + row * PLANES<Config>),
                                                            __ldg(low + next + row * PLANES<Config>), lane));
        }
    };
    const u32* footprint = args.planes.footprint;
    each_word(PLANES<Config> - 1, [&](u32& own, u32 bits) {
        own = __ldg(footprint++);
        if constexpr (is_real<In>) has_nan |= own & bits;
    });
    int rank = args.planes.rank;
    u64 found = 0;
#pragma unroll 1
    for (int bit = Config::BITS - 1; bit >= 0; bit--) {
        int zeros = 0;
        each_word(bit, [&](u32& own, u32 bits) { zeros += __popc(own & ~bits); });
        const bool is_one = rank >= zeros;
        rank -= is_one ? zeros : 0;
        found = 2 * found + is_one;
        each_word(bit, [&](u32& own, u32 bits) { own &= bits ^ (is_one - 1); });
    }
    const auto value = chosen<typename Config::Sum, In>(has_nan ? highest<Key>() : Key(found + args.planes.lowest));
    args.tiling.out.template item<Out>(at) = saturate<Out>(Config::finish(&value, args.pointwise, at));
}
