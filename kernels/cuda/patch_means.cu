// Non-local means. A thread has ROWS x COLUMNS pixels, and a warp's lanes lie side by side. For each offset, a thread
// sums squared differences down its columns, and gets the rest of each patch from the lanes beside it. So the outer
// HALO lanes on each side only serve their neighbours. No sum subtracts, so NaN stays in its window.
#include "tile.cuh"

template <class Sum> struct Search {
    i32 height, width, layers;
    i32 part_height, part_width;  // so many offsets are staged in shared memory at a time
    i32 unused;
    alignas(8) Sum exponent;  // a weight is 2 to the power of this times the sum of squared differences
};

template <class Config> struct PatchMeans {
    using In = typename Config::In;
    using Sum = typename Config::Sum;
    static constexpr int ROWS = Config::ROWS, COLUMNS = Config::COLUMNS, CHANNELS = Config::CHANNELS;
    static constexpr int PATCH = Config::PATCH, RIM = PATCH / 2, HALO = (RIM + COLUMNS - 1) / COLUMNS;
    // The rows that a thread's patches cover.
    static constexpr int COVERED = ROWS + PATCH - 1;
    // In shared memory, each channel of a row has one run for each of a thread's columns, so that lanes never meet on a
    // bank. A run has RUN values.
    static constexpr int RUN = Config::RUN, CHANNEL_PITCH = COLUMNS * RUN, ROW_PITCH = CHANNELS * CHANNEL_PITCH;

    const View& in;
    const Border& border;
    const Search<Sum>& search;
    // In the bordered input: the corner of the block's patches for the search window's first offset.
    Position corner;
    int lane = threadIdx.x % 32, top = threadIdx.x / 32 * ROWS;
    Sum own[COVERED][COLUMNS][CHANNELS], totals[ROWS][COLUMNS] = {}, sums[ROWS][COLUMNS][CHANNELS] = {};

    // Tiles also read positions that no window has, whose results go unused.
    DEVICE Sum read(int layer, int channel, int y, int x) const {
        const Position at = {corner.frame, corner.result, layer * CHANNELS + channel, corner.y + y, corner.x + x};
        return convert<Sum>(border.read<In>(in, at));
    }

    // Copies the neighbours for the offsets from (left, above) on.
    DEVICE void stage(int layer, int above, int left) const {
        const int rows = blockDim.x / 32 * ROWS + PATCH - 1 + min(search.part_height, search.height - above) - 1;
        const Grid grid(rows, 32 * COLUMNS + min(search.part_width, search.width - left) - 1);
        __syncthreads();
#pragma unroll 2
        for (int cell = threadIdx.x; cell < grid.cells; cell += blockDim.x) {
            const int y = grid.row(cell), x = grid.column(cell);
            Sum* place = (Sum*)shared_memory() + y * ROW_PITCH + x % COLUMNS * RUN + x / COLUMNS;
#pragma unroll
            for (int c = 0; c < CHANNELS; c++) place[c * CHANNEL_PITCH] = read(layer, c, above + y, left + x);
        }
        __syncthreads();
    }

    // For each of a thread's rows, the sum of PATCH rows from that one on. add(row, sum) adds a row to a sum.
    // Up to PATCH + 1 windows meet at one edge, so they share their sums from there up and from there down.
    template <class Add> static DEVICE void down_column(Sum (&column)[ROWS], Add add) {
#pragma unroll
        for (int first = 0; first < ROWS; first += PATCH + 1) {
            Sum upper = 0, lower = 0;
#pragma unroll
            for (int row = first + PATCH - 1; row >= first; row--) {
                upper = add(row, upper);
                if (row < ROWS) column[row] = upper;
            }
#pragma unroll
            for (int row = first + 1; row <= first + PATCH && row < ROWS; row++) {
                lower = add(row + PATCH - 1, lower);
                column[row] = row < first + PATCH ? column[row] + lower : lower;
            }
        }
    }

    // Turns the sums of a row's columns into those of its patches. It needs COLUMNS to be at most RIM + 1.
    static DEVICE void along_row(Sum (&row)[COLUMNS]) {
        Sum up_to[COLUMNS], from[COLUMNS];
#pragma unroll
        for (int j = 0; j < COLUMNS; j++) up_to[j] = j ? up_to[j - 1] + row[j] : row[j];
#pragma unroll
        for (int j = COLUMNS - 1; j > 0; j--) from[j] = j < COLUMNS - 1 ? from[j + 1] + row[j] : row[j];
        from[0] = up_to[COLUMNS - 1];
        // So many lanes on each side lie wholly in all of this lane's patches.
        constexpr int SHARED = (RIM + 1 - COLUMNS) / COLUMNS;
        Sum common = from[0];
#pragma unroll
        for (int away = 1; away <= SHARED; away++)
            common += __shfl_up_sync(WHOLE_WARP, from[0], away) + __shfl_down_sync(WHOLE_WARP, from[0], away);
#pragma unroll
        for (int j = 0; j < COLUMNS; j++) {
            row[j] = common;
#pragma unroll
            for (int away = SHARED + 1; away <= HALO; away++) {
                const int passed = (away - 1) * COLUMNS;
                const int left = min(RIM - j - passed, COLUMNS), right = min(RIM + j + 1 - COLUMNS - passed, COLUMNS);
                if (left > 0) row[j] += __shfl_up_sync(WHOLE_WARP, from[COLUMNS - left], away);
                if (right > 0) row[j] += __shfl_down_sync(WHOLE_WARP, up_to[right - 1], away);
            }
        }
    }

    // Takes in one offset, at which neighbour(row, column, channel) gives the values.
    template <class Neighbour> DEVICE void take(Neighbour neighbour) {
        Sum differences[COLUMNS][COVERED][CHANNELS], columns[COLUMNS][ROWS];
#pragma unroll
        for (int j = 0; j < COLUMNS; j++) {
#pragma unroll
            for (int i = 0; i < COVERED; i++)
#pragma unroll
                for (int c = 0; c < CHANNELS; c++) differences[j][i][c] = neighbour(i, j, c) - own[i][j][c];
            down_column(columns[j], [&](int i, Sum sum) {
#pragma unroll
                for (int c = 0; c < CHANNELS; c++) sum = fma(differences[j][i][c], differences[j][i][c], sum);
                return sum;
            });
        }
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            Sum patches[COLUMNS];
#pragma unroll
            for (int j = 0; j < COLUMNS; j++) patches[j] = columns[j][i];
            along_row(patches);
#pragma unroll
            for (int j = 0; j < COLUMNS; j++) {
                const Sum weight = power_of_two(patches[j] * search.exponent);
                totals[i][j] += weight;
#pragma unroll
                for (int c = 0; c < CHANNELS; c++) sums[i][j][c] = fma(weight, differences[j][i + RIM][c], sums[i][j][c]);
            }
        }
    }

    // Takes in the offsets of one part of the search window.
    DEVICE void take_part(int layer, int above, int left) {
        if constexpr (Config::STAGED) stage(layer, above, left);
        const int height = min(search.part_height, search.height - above);
        const int width = min(search.part_width, search.width - left);
#pragma unroll 1
        for (int y = 0; y < height; y++)
#pragma unroll 1
            for (int x = 0; x < width; x++) {
                const Sum* row = (const Sum*)shared_memory() + (top + y) * ROW_PITCH + lane;
                take([&](int i, int j, int c) {
                    const u32 column = x + j;
                    if constexpr (Config::STAGED)
                        return (row + column % COLUMNS * RUN + column / COLUMNS)[i * ROW_PITCH + c * CHANNEL_PITCH];
                    else return read_slowly(layer, c, above + y + top + i, left + column + lane * COLUMNS);
                });
            }
    }

    // Out of line, since it is called for each of a thread's values.
    static __device__ __noinline__ Sum read_at(const View& in, const Border& border, Position at) {
        return convert<Sum>(border.read<In>(in, at));
    }
    DEVICE Sum read_slowly(int layer, int channel, int y, int x) const {
        return read_at(in, border, {corner.frame, corner.result, layer * CHANNELS + channel, corner.y + y, corner.x + x});
    }

    DEVICE void take_centres() {
        const int layer = search.layers / 2, above = search.height / 2, left = search.width / 2;
        if constexpr (Config::STAGED) stage(layer, above, left);
        const Sum* first = (const Sum*)shared_memory() + top * ROW_PITCH + lane;
#pragma unroll
        for (int i = 0; i < COVERED; i++)
#pragma unroll
            for (int j = 0; j < COLUMNS; j++)
#pragma unroll
                for (int c = 0; c < CHANNELS; c++)
                    own[i][j][c] = Config::STAGED ? first[i * ROW_PITCH + c * CHANNEL_PITCH + j * RUN]
                                                  : read_slowly(layer, c, above + top + i, left + lane * COLUMNS + j);
    }
};

template <class Config, class Args> DEVICE void patch_means(const Args& args) {
    using Means = PatchMeans<Config>;
    using Out = typename Config::Out;
    const Tile tile(args.tiling);
    const auto& search = args.search;
    Means means = {args.tiling.in, args.border, search, tile.at};
    means.corner.x += Means::RIM - Means::HALO * Means::COLUMNS;
    means.take_centres();
    for (int layer = 0; layer < search.layers; layer++)
        for (int above = 0; above < search.height; above += search.part_height)
            for (int left = 0; left < search.width; left += search.part_width) means.take_part(layer, above, left);

#pragma unroll
    for (int i = 0; i < Means::ROWS; i++)
#pragma unroll
        for (int j = 0; j < Means::COLUMNS; j++) {
            const int y = means.top + i, x = (means.lane - Means::HALO) * Means::COLUMNS + j;
            if (y >= tile.height || x < 0 || x >= tile.width) continue;
#pragma unroll
            for (int c = 0; c < Means::CHANNELS; c++) {
                const auto mean = means.own[i + Means::RIM][j][c] + means.sums[i][j][c] / means.totals[i][j];
                const Position at = {tile.at.frame, tile.at.result, c, tile.at.y + y, tile.at.x + x};
                args.tiling.out.template item<Out>(at) = saturate<Out>(Config::finish(&mean, args.pointwise, at));
            }
        }
}
