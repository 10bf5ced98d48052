// Takes each value from a place that a matrix, a map or a lens gives. imgpipe/graph/warps.py says what is computed.
// A block makes a tile of HEIGHT rows and ACROSS columns, and a thread has some rows of one column.
// Under a matrix, the part of a plane that the tile reads is first copied into ROOM bytes of shared memory, if it fits.
#include "sampler.cuh"
#include "tile.cuh"

// The rectangle of the input that a tile reads, and what the block does with it.
struct Patch {
    enum Use { NONE, COPY, ALL_FILL };
    int left, top, width, height, pitch, use;
};

template <class Config, class Args> struct Warper {
    using Own = Sampler<Config>;
    using In = typename Config::In;
    using Sum = typename Config::Sum;
    using Out = typename Config::Out;
    static constexpr int AXES = Own::AXES, DEPTH_AXIS = AXES == 3 ? Config::DEPTH_AXIS : 0, LANES = Config::LANES;
    static constexpr int THREADS = Config::THREADS, ACROSS = Config::ACROSS, DOWN = THREADS / ACROSS;
    static constexpr int TAPS = Config::TAPS;
    // From shared memory, so many narrow items load faster one by one than in words.
    static constexpr int FEW = 6;
    // The rows of the matrix that count in a plane: those for x, y and any scale.
    static constexpr int TERMS = Config::HAS_PERSPECTIVE ? 3 : 2;

    const Args& args;
    const Tile& tile;
    const double* given;  // the parameters
    const int* boxes;     // the same as integers
    const Position corner = {tile.at.frame, tile.at.result, tile.at.channel * LANES, tile.at.y, tile.at.x};
    const int column = threadIdx.x % ACROSS, first_row = threadIdx.x / ACROSS;
    const i64 layer = AXES == 2 ? 0 : DEPTH_AXIS == FRAME ? corner.frame : corner.result;

    DEVICE Own sampler() const {
        const View& in = args.tiling.in;
        const char* source = in.address({corner.frame, corner.result, corner.channel, 0, 0});
        Own own = {args.job, source - layer * in.stride[DEPTH_AXIS], in.stride[ROW], in.stride[DEPTH_AXIS]};
        if constexpr (Own::IS_SCALED) own.factor = given[FACTOR];
#pragma unroll
        for (int axis = 0; axis < AXES; axis++)
            own.lines[axis] = {boxes[IN_ORIGIN + axis], boxes[IN_SIZE + axis],
                               int(in.size[axis == 2 ? DEPTH_AXIS : COLUMN - axis])};
        return own;
    }

    // The x and y in the whole result of a column and a row of the tile.
    DEVICE double x_of(int column) const { return given[OUT_ORIGIN] + (int(corner.x) + column); }
    DEVICE double y_of(int row) const { return given[OUT_ORIGIN + 1] + (int(corner.y) + row); }

    // A row of the matrix gives the sum of these two.
    DEVICE double by_column(int term, double x) const { return given[MATRIX + 4 * term] * x; }
    DEVICE double by_row(int term, double y) const {
        const double* row = given + MATRIX + 4 * term;
        return row[1] * y + (row[2] * (given[OUT_ORIGIN + 2] + int(layer)) + row[3]);
    }

    DEVICE double by_matrix(int axis, double x, double y) const {
        const double place = by_column(axis, x) + by_row(axis, y), scale = by_column(3, x) + by_row(3, y);
        return !Config::HAS_PERSPECTIVE ? place : scale > 0 ? place / scale : -FARTHEST;
    }

    // Has a warp write its 32 pixels of three words as three runs, since each store then fills whole sectors.
    DEVICE static void store_together(Out* own, const Out (&pixel)[LANES]) {
        const int lane = threadIdx.x % 32;
        // Word 32 * run + lane of the warp's belongs to this channel in just one of the runs.
        Out words[3];
#pragma unroll
        for (int channel = 0; channel < 3; channel++)
            words[channel] = __shfl_sync(WHOLE_WARP, pixel[channel], (32 * (2 * (channel + 2 * lane) % 3) + lane) / 3);
#pragma unroll
        for (int run = 0; run < 3; run++) {
            const int channel = (32 * run + lane) % 3;
            own[32 * run - 2 * lane] = channel == 0 ? words[0] : channel == 1 ? words[1] : words[2];
        }
    }

    // Writes this thread's pixels, whose sums come from find(row, sums). All threads call it if they go TOGETHER.
    template <int UNROLLED, bool TOGETHER = false, class Find> DEVICE void each_pixel(Find find) const {
        if (column >= tile.width) return;
        const i64 pitch = args.tiling.out.stride[ROW];
        Position at = {corner.frame, corner.result, corner.channel, corner.y + first_row, corner.x + column};
        char* target = args.tiling.out.address(at);
#pragma unroll UNROLLED
        for (int row = first_row; row < tile.height; row += DOWN, target += DOWN * pitch) {
            Sum sums[LANES];
            Out pixel[LANES];
            find(row, sums);
#pragma unroll
            for (int lane = 0; lane < LANES; lane++) {
                at.channel = corner.channel + lane, at.y = corner.y + row;
                pixel[lane] = saturate<Out>(Config::finish(sums + lane, args.pointwise, at));
            }
            if constexpr (TOGETHER && LANES == 3 && sizeof(Out) == 4)
                if (tile.width == ACROSS) {
                    store_together((Out*)target, pixel);
                    continue;
                }
#pragma unroll
            for (int lane = 0; lane < LANES; lane++) ((Out*)target)[lane] = pixel[lane];
        }
    }

    // Makes the tile from global memory, for any places and values.
    DEVICE void directly() const {
        Own own = sampler();
        const double x = x_of(column);
        double y = y_of(first_row);
        each_pixel<1>([&](int row, Sum(&sums)[LANES]) {
            double places[AXES];
            if constexpr (Config::HAS_LENS) ((const Lens*)(given + LENS))->find(x, y, places[0], places[1]);
#pragma unroll
            for (int axis = 0; axis < AXES; axis++) {
                const Position at = {corner.frame, corner.result, axis, corner.y + row, corner.x + column};
                if constexpr (Config::HAS_MAP) places[axis] = args.job.map.template item<typename Config::Place>(at);
                else if constexpr (!Config::HAS_LENS) places[axis] = by_matrix(axis, x, y);
                own.aim(axis, places[axis]);
            }
            own.sample(sums);
            y += DOWN;
        });
    }

    // The places of the tile's corners bound all others. The lanes of one warp find them together.
    DEVICE Patch find_patch() const {
        constexpr int SLACK = Config::HAS_PERSPECTIVE;  // for the rounding of quotients
        Own own = sampler();
        const double x = x_of(threadIdx.x & 1 ? tile.width - 1 : 0), y = y_of(threadIdx.x & 2 ? tile.height - 1 : 0);
        int start[2], count[2];
        bool is_near = true, is_inside = true, is_outside = false, is_whole = true;
#pragma unroll
        for (int axis = 0; axis < 2; axis++) {
            own.aim(axis, by_matrix(axis, x, y));
            int low = own.first[axis] - SLACK, high = own.first[axis] + TAPS + SLACK;
#pragma unroll
            for (int other = 1; other <= 2; other++) {
                low = min(low, __shfl_xor_sync(WHOLE_WARP, low, other));
                high = max(high, __shfl_xor_sync(WHOLE_WARP, high, other));
            }
            const Along& line = own.lines[axis];
            is_near &= low > -int(FARTHEST / 2) && high < int(FARTHEST / 2);
            start[axis] = low, count[axis] = is_near ? min(high - low, Config::ROOM) : 0;
            is_inside &= line.has(low, count[axis]);
            is_outside |= high <= 0 || low >= line.size;
            is_whole &= line.origin == 0 && line.length == line.size;
        }
        // The pitch spreads a warp's reads over the banks, whether they follow a row of wide pixels or cross rows.
        const int pieces = ceil_div(count[0] * Own::PIXEL, 16) + 1;
        const bool follows_rows = Own::PIXEL > 2 && fabs(given[MATRIX]) > fabs(given[MATRIX + 4]);
        const auto fits = [&](int pitch) { return i64(pitch + 16) * count[1] + 32 <= Config::ROOM; };
        const int aligned = 128 * ceil_div(pieces, 8);
        const int pitch = follows_rows && fits(aligned) ? aligned : 16 * (pieces | 1);
        // The copy can have a fill of 0, which is in any type and is its own weighted sum.
        const bool is_constant = args.job.mode == CONSTANT;
        const bool has_border = is_whole && !(is_constant && (args.job.fill.low || args.job.fill.high));
        int use = Patch::NONE;
        if (is_near && is_constant && is_outside) use = Patch::ALL_FILL;
        else if (is_near && fits(pitch) && (is_inside || has_border)) use = Patch::COPY;
        return {start[0], start[1], count[0], count[1], pitch, use};
    }

    // Makes the tile from a copy of its patch. Gives false if this thread's pixels have yet to be made directly.
    DEVICE bool from_patch() const {
        __shared__ Patch found;
        __shared__ __align__(16) double by_rows[Config::HEIGHT][TERMS];
        const auto term_of = [](int index) { return index == 2 ? 3 : index; };
        if (threadIdx.x < 32) {
            const Patch patch = find_patch();
            if (!threadIdx.x) found = patch;
        } else {
            for (int row = threadIdx.x - 32; row < Config::HEIGHT; row += THREADS - 32)
#pragma unroll
                for (int i = 0; i < TERMS; i++) by_rows[row][i] = by_row(term_of(i), y_of(row));
        }
        __syncthreads();
        const Patch patch = found;
        Own own = sampler();
        if (patch.use == Patch::ALL_FILL)
            each_pixel<1>([&](int, Sum(&sums)[LANES]) {
                for (Sum& sum : sums) sum = own.all_fill();
            });
        if (patch.use != Patch::COPY) return patch.use == Patch::ALL_FILL;

        const View& in = args.tiling.in;
        const Border border = {own.lines[1].origin, own.lines[0].origin, in.size[ROW], in.size[COLUMN], args.job.mode};
        const Position first = {corner.frame, corner.result, corner.channel, patch.top, patch.left};
        const Rows copy =
            load_shifted_tile<In, LANES, THREADS>({0, patch.pitch}, in, border, first, patch.height, patch.width);
        const u32 origin = copy.start - u32(patch.top) * copy.pitch - u32(patch.left) * Own::PIXEL;
        const u32 last = copy.start + (patch.height - TAPS) * copy.pitch + (patch.width - TAPS) * Own::PIXEL;
        double by_columns[TERMS];
#pragma unroll
        for (int i = 0; i < TERMS; i++) by_columns[i] = by_column(term_of(i), x_of(column));
        bool is_done = true;
        // Longer windows are bound by their arithmetic, to which storing together would add.
        each_pixel<(TAPS > 4 ? 1 : 4), (TAPS <= 2)>([&](int row, Sum(&sums)[LANES]) {
#pragma unroll
            for (int axis = 0; axis < 2; axis++) {
                const double place = by_columns[axis] + by_rows[row][axis];
                own.aim_near(axis, TERMS == 2 ? place : place / (by_columns[TERMS - 1] + by_rows[row][TERMS - 1]));
            }
            u32 window = origin + u32(own.first[1]) * copy.pitch + u32(own.first[0]) * Own::PIXEL;
            // Just at a horizon, a quotient may be far off.
            if (Config::HAS_PERSPECTIVE) is_done &= window <= last, window = min(window, last);
            const auto start_of = [&](int row) { return shared_memory() + (window + row * copy.pitch); };
            if constexpr (TAPS > 1) {
                is_done &= own.template quickly<FEW>(start_of, sums);
            } else {
#pragma unroll
                for (int lane = 0; lane < LANES; lane++) sums[lane] = convert<Sum>(((const In*)start_of(0))[lane]);
            }
        });
        __syncwarp();  // another lane may have stored what this one will make again
        return is_done;
    }
};

template <class Config, class Args> DEVICE void warp(const Args& args) {
    const Tile tile(args.tiling);
    __shared__ double given[PARAMETERS];
    __shared__ int boxes[PARAMETERS];
    if (threadIdx.x < PARAMETERS)
        boxes[threadIdx.x] = given[threadIdx.x] =
            args.job.parameters.template item<double>({tile.at.frame, tile.at.result, 0, 0, threadIdx.x});
    __syncthreads();
    const Warper<Config, Args> warper = {args, tile, given, boxes};
    if constexpr (Config::ROOM > 0)
        if (warper.from_patch()) return;
    warper.directly();
}
