// A change of scale in one trip through memory. A block weighs down the columns into shared memory, a chunk of items
// at a time, and each thread then weighs along ROWS rows for one item of the output.
#include "pack.cuh"
#include "tile.cuh"

struct Scalings {
    const i64 *tops, *lefts;
    const char *down, *across;  // [row][tap] and [tap][column]
    i64 rows, columns;          // of a window
};

// A weight of zero takes no part, even beside NaN.
template <class Config, class T> DEVICE void add_weighed(T& sum, T weight, T value) {
    if (Config::FINITE || weight != 0) sum = fma(weight, value, sum);
}

template <class Config, class Args> DEVICE void resample(const Args& args) {
    using In = typename Config::In;
    using Sum = typename Config::Sum;
    using Out = typename Config::Out;
    constexpr int LANES = Config::LANES, ROWS = Config::ROWS, CHUNK = Config::CHUNK;
    constexpr int ITEMS = Config::ALIGNED && sizeof(In) == 1 ? 8 : 4, KNOWN = Config::KNOWN_ROWS;
    struct alignas(16) Sums {
        Sum items[ITEMS];
    };
    const View &in = args.tiling.in, &out = args.tiling.out;
    const Scalings& scalings = args.scalings;
    const Tile tile(args.tiling);
    const int rows = KNOWN ? KNOWN : scalings.rows, columns = scalings.columns, lane = threadIdx.x % LANES;
    const i64 x = tile.at.x + min(int(threadIdx.x / LANES), tile.width - 1), left = scalings.lefts[tile.at.x];
    // Aligned loads start so many items before the tile's first window.
    const int early = Config::ALIGNED ? left * LANES % ITEMS : 0;
    const int items = early + (scalings.lefts[tile.at.x + tile.width - 1] - left + columns) * LANES;
    const int own = early + (scalings.lefts[x] - left) * LANES + lane;  // where this thread's window starts
    const char* corner = in.address({tile.at.frame, tile.at.result, tile.at.channel, 0, left}) - early * sizeof(In);
    Sum* const held = (Sum*)shared_memory();
    Sum sums[ROWS] = {};
#pragma unroll 1
    for (int first = 0; first < items; first += CHUNK) {
        const int count = min(items - first, CHUNK);
        const Grid pieces(tile.height, ceil_div(count, ITEMS));
        if (first) __syncthreads();
#pragma unroll 1
        for (int cell = threadIdx.x; cell < pieces.cells; cell += Config::THREADS) {
            const int row = pieces.row(cell), item = ITEMS * pieces.column(cell),
                      last = (count - 1 - item) * sizeof(In);
            const char* address =
                settled(corner + __ldg(scalings.tops + tile.at.y + row) * in.stride[ROW] + (first + item) * sizeof(In));
            const Sum* weights = (const Sum*)scalings.down + (tile.at.y + row) * rows;
            Sums part = {};
#pragma unroll(KNOWN ? KNOWN : 8)
            for (int tap = 0; tap < rows; tap++, address += in.stride[ROW]) {
                Piece<In, ITEMS> piece;
                if constexpr (Config::ALIGNED) piece = load_piece<In, ITEMS>(address);
                else piece = load_four<In>(address, last);
                const Sum weight = __ldg(weights + tap);
#pragma unroll
                for (int i = 0; i < ITEMS; i++)
                    add_weighed<Config>(part.items[i], weight, convert<Sum>(piece.items[i]));
            }
            *(Sums*)(held + row * CHUNK + item) = part;
        }
        __syncthreads();
        // The taps of this thread's window that lie in the chunk.
        const int end = min(ceil_div(max(first + count - own, 0), LANES), columns);
#pragma unroll 4
        for (int tap = ceil_div(max(first - own, 0), LANES); tap < end; tap++) {
            const Sum weight = __ldg((const Sum*)scalings.across + tap * out.size[COLUMN] + x);
#pragma unroll
            for (int row = 0; row < ROWS; row++)
                add_weighed<Config>(sums[row], weight, held[row * CHUNK + own + tap * LANES - first]);
        }
    }
    if (threadIdx.x / LANES >= tile.width) return;
    Position at = {tile.at.frame, tile.at.result, tile.at.channel + lane, tile.at.y, x};
    char* target = out.address(at);
#pragma unroll
    for (int row = 0; row < ROWS; row++, at.y++, target += out.stride[ROW])
        if (row < tile.height) *(Out*)target = saturate<Out>(Config::finish(sums + row, args.pointwise, at));
}

template <class T, int COUNT> struct alignas(COUNT * sizeof(T) < 16 ? COUNT * sizeof(T) : 16) Aligned {
    Piece<T, COUNT> piece;
};

// For scales that grow. The tile's input is copied to shared memory. A thread walks down ITEMS neighbouring items of
// the output, and holds the sums along the latest rows of the input, so that each is weighed only once.
template <class Config, class Args> DEVICE void enlarge(const Args& args) {
    using In = typename Config::In;
    using Sum = typename Config::Sum;
    using Out = typename Config::Out;
    constexpr int LANES = Config::LANES, ITEMS = Config::ITEMS, DOWN = Config::DOWN, ACROSS = Config::ACROSS;
    struct alignas(16) Window {
        Sum weights[DOWN];
        int end;  // the row of the copy below it
    };
    __shared__ Window windows[Config::ROWS];
    const View& out = args.tiling.out;
    const Scalings& scalings = args.scalings;
    const Tile tile(args.tiling);
    const Position& at = tile.at;
    const i64 top = __ldg(scalings.tops + at.y), left = __ldg(scalings.lefts + at.x);
    const int height = __ldg(scalings.tops + at.y + tile.height - 1) - top + DOWN;
    const int width = __ldg(scalings.lefts + at.x + tile.width - 1) - left + ACROSS;
    if (threadIdx.x < tile.height) {
        windows[threadIdx.x].end = __ldg(scalings.tops + at.y + threadIdx.x) - top + DOWN;
#pragma unroll
        for (int tap = 0; tap < DOWN; tap++)
            windows[threadIdx.x].weights[tap] = __ldg((const Sum*)scalings.down + (at.y + threadIdx.x) * DOWN + tap);
    }
    const int first = threadIdx.x * ITEMS, count = tile.width * LANES - first;
    int starts[ITEMS];
    Sum weights[ITEMS][ACROSS];
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        const i64 x = at.x + min((first + i) / LANES, tile.width - 1);
        starts[i] = (int(__ldg(scalings.lefts + x) - left) * LANES + (first + i) % LANES) * sizeof(In);
#pragma unroll
        for (int tap = 0; tap < ACROSS; tap++)
            weights[i][tap] = __ldg((const Sum*)scalings.across + tap * out.size[COLUMN] + x);
    }
    const Rows copy = load_shifted_tile<In, LANES, Config::THREADS>(
        {0, int(args.pitch)}, args.tiling.in, args.border, {at.frame, at.result, at.channel, top, left}, height, width);
    if (count <= 0) return;

    char* target = out.address(at) + first * sizeof(Out);
    Sum held[DOWN][ITEMS] = {};
    int row = 0;
#pragma unroll DOWN
    for (int end = 1; end <= height; end++) {
        const char* line = shared_memory() + copy.start + (end - 1) * copy.pitch;
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
#pragma unroll
            for (int tap = 1; tap < DOWN; tap++) held[tap - 1][i] = held[tap][i];
            held[DOWN - 1][i] = 0;
#pragma unroll
            for (int tap = 0; tap < ACROSS; tap++) {
                const Sum value = load_as<Sum>((const In*)(line + starts[i]) + tap * LANES);
                add_weighed<Config>(held[DOWN - 1][i], weights[i][tap], value);
            }
        }
#pragma unroll 1
        for (; row < tile.height; row++, target += out.stride[ROW]) {
            const Window window = windows[row];
            if (window.end != end) break;
            Piece<Out, ITEMS> results;
#pragma unroll
            for (int i = 0; i < ITEMS; i++) {
                Sum sum = 0;
#pragma unroll
                for (int tap = 0; tap < DOWN; tap++) add_weighed<Config>(sum, window.weights[tap], held[tap][i]);
                const Position own = {at.frame, at.result, at.channel + (first + i) % LANES, at.y + row,
                                      at.x + (first + i) / LANES};
                results.items[i] = saturate<Out>(Config::finish(&sum, args.pointwise, own));
            }
            if (Config::ALIGNED) {
                *(Aligned<Out, ITEMS>*)target = {results};
            } else {
#pragma unroll
                for (int i = 0; i < ITEMS; i++)
                    if (i < count) ((Out*)target)[i] = results.items[i];
            }
        }
    }
}

template <class Config, class Args> DEVICE void nearest(const Args& args) {
    using Out = typename Config::Out;
    const Tile tile(args.tiling);
    if (threadIdx.x / Config::LANES >= tile.width) return;
    Position at = tile.at;
    at.channel += threadIdx.x % Config::LANES;
    at.x += threadIdx.x / Config::LANES;
    const char* column = args.tiling.in.address({at.frame, at.result, at.channel, 0, args.scalings.lefts[at.x]});
    typename Config::In values[Config::ROWS];
#pragma unroll
    for (int row = 0; row < Config::ROWS; row++) {
        const i64 y = args.scalings.tops[at.y + min(row, tile.height - 1)];
        values[row] = *(const typename Config::In*)(column + y * args.tiling.in.stride[ROW]);
    }
    char* target = args.tiling.out.address(at);
#pragma unroll
    for (int row = 0; row < Config::ROWS; row++, at.y++, target += args.tiling.out.stride[ROW]) {
        const auto value = convert<typename Config::Sum>(values[row]);
        if (row < tile.height) *(Out*)target = saturate<Out>(Config::finish(&value, args.pointwise, at));
    }
}
