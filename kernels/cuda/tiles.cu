// The histograms of a frame's tiles, and curves that are blended between tiles. imgpipe/graph/tiles.py defines both.
#include "pack.cuh"
#include "tile.cuh"

struct TileCounting {
    View counts, values;
    i64 tile_height, tile_width, length, skipped;
};

// A block has one row of counts. It counts in shared memory first, if the bins fit there.
template <class Config> DEVICE void count_tiles(const TileCounting& job) {
    using In = typename Config::In;
    Position at = {};
    u32 rest = blockIdx.x;
    at.result = rest % job.counts.size[RESULT], rest /= job.counts.size[RESULT];
    at.y = rest % job.counts.size[ROW], rest /= job.counts.size[ROW];
    at.channel = rest % job.counts.size[CHANNEL], at.frame = rest / job.counts.size[CHANNEL];
    const int bins = job.counts.size[COLUMN], cells = (job.tile_height - 1) / job.length + 1, width = job.tile_width;
    const i64 within = (at.y + job.skipped) % cells * job.length, step = job.values.stride[COLUMN];
    const i64 top = (at.y + job.skipped) / cells * job.tile_height + within - job.skipped * job.length;
    const int height = min(job.length, job.tile_height - within);
    const char* corner = job.values.address({at.frame, 0, at.channel, top, at.result * width});
    char* const row = job.counts.address(at);
    const auto total = [&](int bin) { return (u32*)(row + bin * job.counts.stride[COLUMN]); };
    const auto count = [&](int bin) { return Config::SHARED ? (u32*)shared_memory() + bin : total(bin); };
    for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) *count(bin) = 0;
    __syncthreads();
    // A warp has a row, and a value is held to the bins, whatever range was predicted for it.
    for (int y = threadIdx.x / 32; y < height; y += blockDim.x / 32) {
        const char* values = corner + y * job.values.stride[ROW];
        if (step == sizeof(In)) {
#pragma unroll 4
            for (int x = threadIdx.x % 32 * 4; x < width; x += 128) {
                const auto four = load_four<In>(values + x * sizeof(In), (width - 1 - x) * sizeof(In));
#pragma unroll
                for (int i = 0; i < 4; i++)
                    if (x + i < width) atomicAdd(count(min(int(four.items[i]), bins - 1)), 1);
            }
        } else {
            for (int x = threadIdx.x % 32; x < width; x += 32)
                atomicAdd(count(min(int(*(const In*)(values + x * step)), bins - 1)), 1);
        }
    }
    __syncthreads();
    for (int bin = threadIdx.x; Config::SHARED && bin < bins; bin += blockDim.x) *total(bin) = *count(bin);
}

struct TileCurving {
    View curves;
    i64 tile_height, tile_width, top, left;
    double scale, offset;
};

// A pixel lies `share` of the way from the centre of tile `before` to that of `after`.
template <class Real> struct Between {
    int before, after;
    Real share;

    Between() = default;
    DEVICE Between(u32 position, u32 side, int count) {
        const int next = (2 * position + side) / (2 * side);
        before = min(max(next - 1, 0), count - 1), after = min(next, count - 1);
        share = Real((2 * position + side) % (2 * side)) / (2 * side);
    }
    DEVICE bool is_like(const Between& other) const { return before == other.before && after == other.after; }
};

// A thread has a column of its block's rows. A block that lies between only four tiles keeps their curves at hand.
template <class Config, class Args> DEVICE void curve_tiles(const Args& args) {
    using Real = typename Config::Sum;
    using Out = typename Config::Out;
    struct alignas(16) Corners {
        Real of[4];
    };
    __shared__ Corners staged[Config::STAGED];
    __shared__ Between<Real> rows[Config::ROWS];
    const TileCurving& job = args.job;
    const Tile tile(args.tiling);
    const int bins = job.curves.size[COLUMN];
    const auto column = [&](int x) {
        return Between<Real>(job.left + tile.at.x + x, job.tile_width, job.curves.size[RESULT]);
    };
    const auto read = [&](const Between<Real>& across, const Between<Real>& down, int bin) {
        Corners found;
#pragma unroll
        for (int i = 0; i < 4; i++)
            found.of[i] = job.curves.item<Real>({tile.at.frame, i / 2 ? across.after : across.before, tile.at.channel,
                                                 i % 2 ? down.after : down.before, bin});
        return found;
    };
    if (threadIdx.x < tile.height)
        rows[threadIdx.x] = Between<Real>(job.top + tile.at.y + threadIdx.x, job.tile_height, job.curves.size[ROW]);
    __syncthreads();
    const Between<Real> first = column(0), across = column(threadIdx.x);
    const bool is_staged =
        bins <= Config::STAGED && rows[0].is_like(rows[tile.height - 1]) && first.is_like(column(tile.width - 1));
    for (int bin = threadIdx.x; is_staged && bin < bins; bin += blockDim.x) staged[bin] = read(first, rows[0], bin);
    __syncthreads();
    if (threadIdx.x >= tile.width) return;
    Position at = tile.at;
    at.x += threadIdx.x;
    const char* __restrict__ source = args.tiling.in.address(at);
    char* __restrict__ target = args.tiling.out.address(at);
    const auto all_rows = [&](auto corners_of) {
#pragma unroll 4
        for (int y = 0; y < tile.height;
             y++, at.y++, source += args.tiling.in.stride[ROW], target += args.tiling.out.stride[ROW]) {
            const auto entry = [&](int bin) {
                const Corners own = corners_of(y, bin);
                const Real left = fma(rows[y].share, own.of[1] - own.of[0], own.of[0]);
                return fma(across.share, fma(rows[y].share, own.of[3] - own.of[2], own.of[2]) - left, left);
            };
            const auto value = __ldg((const typename Config::In*)source);
            Real found;
            if constexpr (Config::IS_STEPPED) {
                found = entry(min(int(value), bins - 1));
            } else {
                // An entry is the curve's value at the upper edge of its bin. At the lower edge of the first, that is
                // 0.
                const Real place =
                    fmin(fmax((convert<Real>(value) + Real(job.offset)) * Real(job.scale), Real(0)), Real(bins));
                const int bin = min(int(place), bins - 1);
                const Real start = bin ? entry(bin - 1) : 0;
                found = value == value ? fma(place - bin, entry(bin) - start, start) : value;
            }
            *(Out*)target = saturate<Out>(Config::finish(&found, args.pointwise, at));
        }
    };
    if (is_staged) all_rows([&](int, int bin) { return staged[bin]; });
    else all_rows([&](int y, int bin) { return read(across, rows[y], bin); });
}
