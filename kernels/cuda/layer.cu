// A network layer of any type, layout, stride and dilation, as a product of matrices: pixels by terms by channels.
// A term is one tap of one input channel. Channels come to shared memory a chunk at a time, each as a plane.
// Tensor cores take 11 bits of a float, so pixels and taps with more are split into a high and a low limb.
// Where both are float16, a plane and a term have a PAIR of channels in each word.
#include "pack.cuh"
#include "tile.cuh"

struct Layer {
    const char* taps;  // [group of outputs][chunk][step]; templates/layer.py has the order in a step
    const i32* terms;  // where each of a chunk lies, counted from the window's start
    i64 channels;
};

template <class Config> struct Product {
    using Sum = typename Config::Sum;
    // A warp has ROWS rows of 16 pixels, and OCTETS times 8 outputs. Lanes hold sums as mma does.
    static constexpr int THREADS = Config::THREADS, ROWS = Config::ROWS, OCTETS = Config::OCTETS;
    static constexpr int PIXELS = Config::IN_HEIGHT * Config::IN_WIDTH, STEP_TAPS = 64 * OCTETS * Config::TAP_LIMBS;
    static constexpr int DOWN = Config::STRIDE_Y * Config::IN_WIDTH, HALF = 8 * Config::STRIDE_X;
    using Sums = Sum[ROWS][OCTETS][4];

    const int lane = threadIdx.x % 32, group = lane / 4, member = lane % 4, top = threadIdx.x / 32 * ROWS;
    const char** const pixels = (const char**)shared_memory();
    Sum* const planes = (Sum*)(pixels + PIXELS);
    const Sum* const window = planes + top * DOWN + group * Config::STRIDE_X;

    // The address of each pixel's first channel, or none where the border's fill stands.
    DEVICE void find_pixels(const View& in, const Border& border, const Tile& tile) const {
        for (int index = threadIdx.x; index < PIXELS; index += THREADS) {
            const i64 y = (tile.at.y * Config::STRIDE_Y + index / Config::IN_WIDTH) * Config::SKIP_Y - border.top;
            const i64 x = (tile.at.x * Config::STRIDE_X + index % Config::IN_WIDTH) * Config::SKIP_X - border.left;
            const Position at = {tile.at.frame, tile.at.result, 0, border.folded(y, border.height),
                                 border.folded(x, border.width)};
            pixels[index] = border.fills(y, border.height) || border.fills(x, border.width) ? nullptr : in.address(at);
        }
    }

    // A thread takes a pixel's channels, IN_PIECE at a time. Spare planes hold zeros.
    template <class Args> DEVICE void load(const Args& args, int first) const {
        using In = typename Config::In;
        constexpr int ITEMS = Config::IN_PIECE, EACH = Config::CHUNK / ITEMS;
        const int count = min(int(args.layer.channels) - first, Config::CHUNK);
        const i64 channel_stride = args.tiling.in.stride[CHANNEL];
#pragma unroll(EACH < 4 ? 3 : EACH < 12 ? 2 : 1)
        for (int index = threadIdx.x; index < PIXELS; index += THREADS) {
            const char* pixel = pixels[index];
            // Every load has a valid address and no condition, so that all are under way together.
            const char* address = settled((pixel ? pixel : args.tiling.in.data) + first * channel_stride);
            Piece<In, ITEMS> pieces[EACH];
#pragma unroll
            for (int i = 0; i < EACH; i++) {
                pieces[i] = load_piece<In, ITEMS>(address);
                address += (i + 1) * ITEMS < count ? ITEMS * channel_stride : 0;
            }
            const auto value = [&](int channel) {
                const In stored = pieces[channel / ITEMS % EACH].items[channel % ITEMS];
                return channel >= count ? In() : pixel ? stored : bit_cast<In>(args.border.fill);
            };
#pragma unroll
            for (int plane = 0; plane < Config::PLANES; plane++) {
                Sum& word = planes[plane * Config::PLANE + index];
                if constexpr (Config::PAIRS)
                    word = __uint_as_float(value(2 * plane).bits | value(2 * plane + 1).bits << 16);
                else word = convert<Sum>(value(plane)) + 0;  // sets the high bits of NaN, which tensor cores see
            }
        }
    }

    // Each of these three adds one step, which is eight terms.
    DEVICE void add_pairs(Sums& sums, const i32* terms, const Sum* taps) const {
        const int2 offsets = __ldg((const int2*)terms + member);
        const u32 *first = (const u32*)window + offsets.x, *later = (const u32*)window + offsets.y;
#pragma unroll
        for (int pair = 0; pair < OCTETS / 2; pair++) {
            const uint4 weights = __ldg((const uint4*)taps + pair * 32 + lane);
#pragma unroll
            for (int y = 0; y < ROWS; y++) {
                const uint4 values = {first[y * DOWN], first[y * DOWN + HALF], later[y * DOWN], later[y * DOWN + HALF]};
                mma(sums[y][2 * pair], values, uint2{weights.x, weights.y});
                mma(sums[y][2 * pair + 1], values, uint2{weights.z, weights.w});
            }
        }
    }

    DEVICE void add_by_tensor_cores(Sums& sums, const i32* terms, const Sum* taps) const {
        const int2 offsets = __ldg((const int2*)terms + member);
        constexpr u32 HIGH_LIMB = 0xffffe000;  // the sign, the exponent and ten bits of the mantissa
        float high[ROWS][4], finite[ROWS][4], low[ROWS][4];
#pragma unroll
        for (int y = 0; y < ROWS; y++)
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float value = high[y][i] = window[(i < 2 ? offsets.x : offsets.y) + y * DOWN + i % 2 * HALF];
                // An infinity times a low limb, which may have either sign, would give NaN.
                finite[y][i] = fabs(value) <= LARGEST_FLOAT ? value : 0;
                low[y][i] = finite[y][i] - __uint_as_float(__float_as_uint(finite[y][i]) & HIGH_LIMB);
            }
#pragma unroll
        for (int pair = 0; pair < OCTETS / 2; pair++) {
            const auto add = [&](const float (&values)[ROWS][4], float4 weights) {
#pragma unroll
                for (int y = 0; y < ROWS; y++) {
                    mma(sums[y][2 * pair], values[y], weights.x, weights.y);
                    mma(sums[y][2 * pair + 1], values[y], weights.z, weights.w);
                }
            };
            const float4* limbs = (const float4*)taps + pair * Config::TAP_LIMBS * 32 + lane;
            const float4 high_taps = __ldg(limbs);
            add(high, high_taps);
            if constexpr (Config::PIXEL_LIMBS > 1) add(low, high_taps);
            if constexpr (Config::TAP_LIMBS > 1) add(finite, __ldg(limbs + 32));
        }
    }

    DEVICE void add_one_by_one(Sums& sums, const i32* terms, const Sum* taps) const {
        struct alignas(16) Weights {
            Sum of[OCTETS][2];
        };
#pragma unroll 4
        for (int term = 0; term < 8; term++) {
            const Weights weights = ((const Weights*)taps)[4 * term + member];
            const Sum* values = window + __ldg(terms + term);
#pragma unroll
            for (int y = 0; y < ROWS; y++)
#pragma unroll
                for (int i = 0; i < 4 * OCTETS; i++) {
                    Sum& sum = sums[y][i / 4][i % 4];
                    sum = multiply_add(weights.of[i / 4][i % 2], values[y * DOWN + i % 4 / 2 * HALF], sum);
                }
        }
    }

    template <class Args> DEVICE void run(const Args& args) const {
        const Tile tile(args.tiling);
        const int chunks = ceil_div(args.layer.channels, Config::CHUNK);
        const Sum* taps = (const Sum*)args.layer.taps + tile.at.channel * chunks * Config::STEPS * STEP_TAPS;
        const auto add_steps = [&](Sums& sums, int first, int last) {
#pragma unroll Config::UNROLL
            for (int step = first; step < last; step++, taps += STEP_TAPS) {
                if constexpr (Config::PAIRS) add_pairs(sums, args.layer.terms + 8 * step, taps);
                else if constexpr (Config::TENSOR_CORES) add_by_tensor_cores(sums, args.layer.terms + 8 * step, taps);
                else add_one_by_one(sums, args.layer.terms + 8 * step, taps);
            }
        };
        find_pixels(args.tiling.in, args.border, tile);
        Sums totals = {};
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; chunk++) {
            __syncthreads();
            load(args, chunk * Config::CHUNK);
            __syncthreads();
            if constexpr (!Config::STEPS_IN_ONE_SUM) {
                add_steps(totals, 0, Config::STEPS);
            } else {  // one long chain of float32 additions could drift past the error bound
#pragma unroll 1
                for (int first = 0; first < Config::STEPS; first += Config::STEPS_IN_ONE_SUM) {
                    Sums part = {};
                    add_steps(part, first, min(first + Config::STEPS_IN_ONE_SUM, Config::STEPS));
#pragma unroll
                    for (int i = 0; i < ROWS * OCTETS * 4; i++) (&totals[0][0][0])[i] += (&part[0][0][0])[i];
                }
            }
        }
        store(args, tile, totals);
    }

    // A lane has two pixels of each row, 8 apart, and two neighbouring channels of each octet.
    template <class Args> DEVICE void store(const Args& args, const Tile& tile, Sums& totals) const {
        using Out = typename Config::Out;
        const View& out = args.tiling.out;
        const Position corner = {tile.at.frame, tile.at.result, tile.at.channel * 8 * OCTETS + 2 * member,
                                 tile.at.y + top, tile.at.x + group};
        const int channels = out.size[CHANNEL] - corner.channel;
#pragma unroll
        for (int pixel = 0; pixel < 2 * ROWS; pixel++) {
            const int y = pixel / 2, x = pixel % 2 * 8;
            if (top + y >= tile.height || group + x >= tile.width) continue;
            char* address = settled(out.address(corner) + y * out.stride[ROW] + x * out.stride[COLUMN]);
#pragma unroll
            for (int i = 0; i < 2 * OCTETS; i += Config::OUT_PIECE) {
                const int channel = i / 2 * 8 + i % 2;
                if (channel >= channels) continue;
                Piece<Out, Config::OUT_PIECE> piece;
#pragma unroll
                for (int j = 0; j < Config::OUT_PIECE; j++) {
                    const Position at = {corner.frame, corner.result, corner.channel + channel + j, corner.y + y,
                                         corner.x + x};
                    piece.items[j] =
                        saturate<Out>(Config::finish(&totals[y][i / 2][pixel % 2 * 2 + i % 2 + j], args.pointwise, at));
                }
                store_piece(address + channel * out.stride[CHANNEL], piece);
            }
        }
    }
};
