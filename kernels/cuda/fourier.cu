// Large kernels by FFT (overlap-save), in three launches: the rows forward, the columns there and back, the rows back.
// A tile is two stretches of rows, which travel as the real and imaginary parts of a HEIGHT x WIDTH transform.
// A transform would spread NaN, infinity or a huge value over its tile. Such "wild" values are left out and marked, and
// the last launch adds their products one by one.
#include "fft.cuh"
#include "tile.cuh"

template <class Real> struct Transforms {
    Complex<Real>* tiles;  // [tile][group of columns][row][column]
    u32* wild;             // [tile][row][stretch][column / 32]
    const Complex<Real>* twiddles;
    const Complex<Real>* spectra;
    const Real* taps;
    const Real* scales;  // for each kernel
    i64 rows, columns;
};

template <class Config> struct Fourier {
    using In = typename Config::In;
    using Real = typename Config::Real;
    using C = Complex<Real>;
    static constexpr int THREADS = Config::THREADS, HEIGHT = Config::HEIGHT, WIDTH = Config::WIDTH;
    // A block has POINTS points: LINES whole rows with a TEAM of threads each, or a GROUP of whole columns.
    static constexpr int POINTS = 16 * THREADS, BLOCKS = HEIGHT * WIDTH / POINTS, LINES = POINTS / WIDTH;
    static constexpr int TEAM = WIDTH / 16, GROUP = POINTS / HEIGHT, WORDS = WIDTH / 32;
    // So many columns lie side by side between launches. Fewer would leave most of each access unused.
    static constexpr int STORED = GROUP < 4 ? 4 : GROUP, SHARING = STORED / GROUP;

    const u32 number = blockIdx.x / BLOCKS, top = blockIdx.x % BLOCKS * LINES;
    const int line = threadIdx.x / TEAM, member = threadIdx.x % TEAM, y = top + line;

    DEVICE C& point(const Transforms<Real>& job, u32 x) const {
        return (job.tiles + i64(number) * HEIGHT * WIDTH)[(x / STORED * HEIGHT + y) * STORED + x % STORED];
    }

    DEVICE u32* marks(const Transforms<Real>& job, int row, int stretch) const {
        return job.wild + ((i64(number) * HEIGHT + row) * 2 + stretch) * WORDS;
    }

    DEVICE void transform_row(C (&v)[16], const Transforms<Real>& job) const {
        if constexpr (Config::ALONG_ROWS)
            transform<WIDTH, 1>(v, job.twiddles, (C*)shared_memory() + line * (WIDTH + TEAM), member);
    }

    // The first launch. The second stretch starts `hop` rows down, which is how many results a stretch gives.
    template <class Args> DEVICE void rows_forward(const Args& args) const {
        const Transforms<Real>& job = args.job;
        const Tile tile(args.tiling, number);
        const int hop = HEIGHT - job.rows + 1, needed = tile.width + job.columns - 1;
        Real values[2][16] = {};
        u32 mark = 0;
#pragma unroll
        for (int stretch = 0; stretch < 2; stretch++) {
            // Values that no output needs count as zero, so that a cut in the image changes no rounding.
            if (tile.height > stretch * hop && stretch * hop + y < tile.height + job.rows - 1) {
                Position at = tile.at;
                at.result /= Config::BANK;
                at.y += stretch * hop + y;
                Line<In, COLUMN, typename Config::Index>(args.tiling.in, args.border, at)
                    .reading(needed, [&](auto read) {
#pragma unroll
                        for (int r = 0; r < 16; r++)
                            if (member + r * TEAM < needed) values[stretch][r] = convert<Real>(read(member + r * TEAM));
                    });
            }
        }
        C v[16];
#pragma unroll
        for (int i = 0; Config::WILD && i < 32; i++) {
            Real& value = values[i / 16][i % 16];
            const bool is_wild = !(fabs(value) < Real(WILD_FROM));
            const u32 word = __ballot_sync(WHOLE_WARP, is_wild);
            mark = threadIdx.x % 32 == i ? word : mark;
            value = is_wild ? 0 : value;
        }
        if (Config::WILD) marks(job, y, member % 32 / 16)[(member + member % 16 * TEAM) / 32] = mark;
#pragma unroll
        for (int r = 0; r < 16; r++) v[r] = {values[0][r], values[1][r]};
        transform_row(v, job);
#pragma unroll
        for (int r = 0; r < 16; r++) point(job, member + r * TEAM) = v[r];
    }

    // The second launch: each column goes forward, is multiplied by the kernel's spectrum, and comes back.
    template <class Args> DEVICE void columns(const Args& args) const {
        const Transforms<Real>& job = args.job;
        const int kernel = Tile(args.tiling, number).at.result % Config::BANK, thread = threadIdx.x / GROUP;
        C* points = job.tiles + i64(blockIdx.x / SHARING) * SHARING * POINTS + blockIdx.x % SHARING * GROUP +
                    thread * STORED + threadIdx.x % GROUP;
        C* exchange = (C*)shared_memory() + threadIdx.x % GROUP;
        // The spectrum of a lone column is the same for every group.
        const C* spectrum = job.spectra + threadIdx.x +
                            i64(Config::ALONG_ROWS ? kernel * BLOCKS + blockIdx.x % BLOCKS : kernel) * POINTS;
        C v[16];
#pragma unroll
        for (int r = 0; r < 16; r++) v[r] = points[r * THREADS * SHARING];
        transform<HEIGHT, GROUP>(v, job.twiddles, exchange, thread);
#pragma unroll
        for (int r = 0; r < 16; r++) v[r] = (v[r] * spectrum[r * THREADS]).swapped();
        transform<HEIGHT, GROUP>(v, job.twiddles, exchange, thread);
#pragma unroll
        for (int r = 0; r < 16; r++)
            if (thread + r * (HEIGHT / 16) <= HEIGHT - job.rows) points[r * THREADS * SHARING] = v[r];
    }

    // Adds the wild values of the window that starts at column x of this row, which is `at` in the bordered input.
    template <class Args>
    static __device__ __noinline__ Real with_wild(Real sum, const Args& args, const u32* marks, int x, Position at) {
        const int rows = args.job.rows, columns = args.job.columns, end = x + columns;
        const Real* taps = args.job.taps + at.result % Config::BANK * rows * columns;
        for (int row = 0; row < rows && sum == sum; row++, marks += 2 * WORDS)
            for (int first = x & ~31; first < end; first += 32) {
                // The marks of these 32 columns, less those left and right of the window.
                u32 bits = marks[first / 32] & ~0u << max(x - first, 0) & ~0u >> max(first + 32 - end, 0);
                for (; bits; bits &= bits - 1) {
                    const int column = first + __ffs(bits) - 1 - x;
                    const Position from = {at.frame, at.result / Config::BANK, at.channel, at.y + row, at.x + column};
                    const In value = args.border.template read<In>(args.tiling.in, from);
                    sum = fma(taps[row * columns + column], convert<Real>(value), sum);
                }
            }
        return sum;
    }

    // The third launch.
    template <class Args> DEVICE void rows_back(const Args& args) const {
        using Out = typename Config::Out;
        const Transforms<Real>& job = args.job;
        const Tile tile(args.tiling, number);
        const int hop = HEIGHT - job.rows + 1;
        if (top >= min(hop, tile.height)) return;
        C v[16];
#pragma unroll
        for (int r = 0; r < 16; r++) v[r] = point(job, member + r * TEAM);
        u32 any = 0;
        if constexpr (Config::WILD) {
            const uint4* words = (const uint4*)marks(job, top, 0);
            for (int i = threadIdx.x; i < min(LINES + int(job.rows) - 1, HEIGHT - int(top)) * WORDS / 2; i += THREADS)
                any |= words[i].x | words[i].y | words[i].z | words[i].w;
            any = __syncthreads_or(any);
        }
        transform_row(v, job);
        const Real scale = job.scales[tile.at.result % Config::BANK];
#pragma unroll
        for (int stretch = 0; stretch < 2; stretch++) {
            if (y >= hop || stretch * hop + y >= tile.height) return;
            Position at = tile.at;
            at.y += stretch * hop + y;
            at.x += member;
            char* out = args.tiling.out.address(at);
#pragma unroll
            for (int r = 0; r < 16; r++, at.x += TEAM, out += TEAM * args.tiling.out.stride[COLUMN]) {
                if (member + r * TEAM >= tile.width) break;
                Real value = (stretch ? v[r].x : v[r].y) * scale;
                if (Config::WILD && any) value = with_wild(value, args, marks(job, y, stretch), member + r * TEAM, at);
                const typename Config::Sum sum = Config::EXACT ? rint(value) + 0 : value;
                *(Out*)out = saturate<Out>(Config::finish(&sum, args.pointwise, at));
            }
        }
    }
};
