// Takes each value from a place that a matrix, a map or a lens gives. imgpipe/graph/warps.py says what is computed.
#pragma once
#include "functions.h"
#include "moves.h"
#include "views.h"

#define MEMBER inline __attribute__((always_inline))
#include "../shared/warp_parameters.h"

// A task is a tile of one plane, in all channels. The image's rows are runs of memory, with 1 or 3 `lanes`.
struct Warping {
    View out, image, parameters, map;
    Convert convert, read_map;  // to the result's type, and from the map's to float64
    i64 lanes, item, mode, depth_axis, has_perspective, has_lens, tile_height, tile_width;
    char fill[16];
};

// So many pixels of a row go through each step together.
constexpr int PIECE = 64;

// A slanting path through the image defeats the processor's own prefetching, so memory is asked for so many rows early.
constexpr int ROWS_AHEAD = 2;

// Reading these is quicker than converting a loop's counter.
constexpr struct Counted {
    double up[PIECE] = {};
    constexpr Counted() {
        for (int i = 0; i < PIECE; i++) up[i] = i;
    }
} COUNTED;

// One of x, y and z of the image, which may be only a box of a larger one.
struct Line {
    i64 origin, size, length, stride;

    // How many bytes into the box a pixel lies, or OUTSIDE for the fill. No position leads out of the box.
    static constexpr i64 OUTSIDE = LOWEST<i64>;
    i64 offset(i64 position, i64 mode) const {
        if (u64(position) >= u64(size)) {
            if (mode == CONSTANT) return OUTSIDE;
            position = fold(position, size, mode).first;
        }
        position -= origin;
        return min(position < 0 ? position + size : position, length - 1) * stride;
    }
};

INLINE double rounded_down(double value) {
    if (FUSES) return __builtin_floor(value);  // such processors have an instruction for it
    // Adding and taking this away rounds to a whole number.
    const double nearest = value + 0x1.8p52 - 0x1.8p52;
    return nearest > value ? nearest - 1 : nearest;
}

// Where a piece's pixels come from: along each axis the first pixel that is weighed, and how far past a centre it lies.
template <class Real, int TAPS> struct Places {
    const Warping& job;
    const int axes = job.depth_axis < 0 ? 2 : 3;
    double given[PARAMETERS];
    Line lines[3];
    // Vectors are stored a little quicker if none lies across two cache lines.
    alignas(VECTOR_BYTES) i32 first[3][PIECE] = {};
    alignas(VECTOR_BYTES) Real fraction[3][PIECE];
    i64 ahead = 0;  // how many bytes further on the places of a later row lie

    Places(const Warping& job, const i64 (&at)[5]) : job(job) {
        const char* own = job.parameters.address({at[FRAME], at[RESULT], 0, 0, 0});
        for (int index = 0; index < PARAMETERS; index++)
            given[index] = load<double>(own + index * job.parameters.stride[COLUMN]);
        const i64 numbers[3] = {COLUMN, ROW, job.depth_axis};
        lines[2] = {0, 1, 1, 0};
        for (int axis = 0; axis < axes; axis++)
            lines[axis] = {i64(given[IN_ORIGIN + axis]), i64(given[IN_SIZE + axis]), job.image.size[numbers[axis]],
                           job.image.stride[numbers[axis]]};
        for (int axis = 0; axis < axes; axis++) {
            const double step = job.map.data || job.has_lens ? axis == 1 : given[MATRIX + 4 * axis + 1];
            ahead += i64(min(FARTHEST, max(-FARTHEST, step * (TAPS + ROWS_AHEAD)))) * lines[axis].stride;
        }
    }

    void along_row(const double* row, const i64 (&at)[5], double* places) const {
        const double z = given[OUT_ORIGIN + 2] + (axes == 3 ? at[job.depth_axis] : 0),
                     x = given[OUT_ORIGIN] + at[COLUMN];
        const double step = row[0], start = row[1] * (given[OUT_ORIGIN + 1] + at[ROW]) + (row[2] * z + row[3]);
        for (int i = 0; i < PIECE; i++) places[i] = step * (x + COUNTED.up[i]) + start;
    }

    void through_lens(const i64 (&at)[5], double (&places)[3][PIECE]) const {
        const Lens lens = load<Lens>((const char*)(given + LENS));
        const double x = given[OUT_ORIGIN] + at[COLUMN], y = given[OUT_ORIGIN + 1] + at[ROW];
        for (int i = 0; i < PIECE; i++) lens.find(x + COUNTED.up[i], y, places[0][i], places[1][i]);
    }

    void find(const i64 (&at)[5], int count) {
        alignas(VECTOR_BYTES) double all[3][PIECE], scales[PIECE];
        if (job.has_lens) through_lens(at, all);
        if (job.has_perspective && !job.map.data) along_row(given + MATRIX + 12, at, scales);
        for (int axis = 0; axis < axes; axis++) {
            double* const places = all[axis];
            if (job.map.data) {
                memset(places, 0, sizeof all[axis]);
                const char* row = job.map.address({at[FRAME], at[RESULT], axis, at[ROW], at[COLUMN]});
                job.read_map((char*)places, sizeof(double), row, job.map.stride[COLUMN], count);
            } else if (!job.has_lens) {
                along_row(given + MATRIX + 4 * axis, at, places);
                if (job.has_perspective)
                    for (int i = 0; i < PIECE; i++) places[i] = scales[i] > 0 ? places[i] / scales[i] : -FARTHEST;
            }
            // Along a straight line, the ends speak for all.
            const bool is_near = absolute(places[0]) < FARTHEST && absolute(places[PIECE - 1]) < FARTHEST;
            if (job.map.data || job.has_perspective || job.has_lens || !is_near)
                for (int i = 0; i < PIECE; i++) places[i] = min(FARTHEST, max(-FARTHEST, places[i]));
            for (int i = 0; i < PIECE; i++) {
                const double held = TAPS == 1 ? places[i] + 0.5 : places[i];
                const double whole = rounded_down(held);
                first[axis][i] = i32(whole) - (TAPS - 1) / 2, fraction[axis][i] = held - whole;
            }
        }
    }
};

// Calls work(places, at, count) for each piece of a tile.
template <class Real, int TAPS, class Work> INLINE void each_piece(const Warping& job, i64 number, Work work) {
    const i64* size = job.out.size;
    const i64 left = take(number, (size[COLUMN] - 1) / job.tile_width + 1) * job.tile_width;
    const i64 top = take(number, (size[ROW] - 1) / job.tile_height + 1) * job.tile_height,
              result = take(number, size[RESULT]);
    Places<Real, TAPS> places(job, {number, result, 0, 0, 0});
    for (i64 y = top; y < min(top + job.tile_height, size[ROW]); y++)
        for (i64 x = left; x < min(left + job.tile_width, size[COLUMN]); x += PIECE) {
            i64 at[5] = {number, result, 0, y, x};
            const int count = min<i64>(PIECE, size[COLUMN] - x);
            places.find(at, count);
            work(places, at, count);
        }
}

// The first value of the plane or volume from which this place of the result comes.
INLINE const char* source_of(const Warping& job, const i64 (&at)[5]) {
    i64 corner[5] = {at[FRAME], at[RESULT], at[CHANNEL], 0, 0};
    if (job.depth_axis >= 0) corner[job.depth_axis] = 0;
    return job.image.address(corner);
}

static void warp_nearest(const void* given, i64 number) {
    const Warping& job = *(const Warping*)given;
    each_piece<float, 1>(job, number, [&](const auto& places, i64(&at)[5], int count) {
        i64 offsets[PIECE] = {};
        for (int axis = 0; axis < places.axes; axis++)
            for (int i = 0; i < count; i++) {
                const i64 own = places.lines[axis].offset(places.first[axis][i], job.mode);
                offsets[i] = own == Line::OUTSIDE || offsets[i] == Line::OUTSIDE ? Line::OUTSIDE : offsets[i] + own;
            }
        for (; at[CHANNEL] < job.out.size[CHANNEL]; at[CHANNEL]++)
            with_size(job.item, [&](auto bits) {
                using Bits = decltype(bits);
                if constexpr (sizeof(Bits) <= sizeof job.fill) {
                    const char* source = source_of(job, at);
                    Bits values[PIECE];
                    for (int i = 0; i < count; i++)
                        values[i] = load<Bits>(offsets[i] == Line::OUTSIDE ? job.fill : source + offsets[i]);
                    job.convert(job.out.address(at), job.out.stride[COLUMN], (char*)values, sizeof(Bits), count);
                }
            });
    });
}

// The kernels of imgpipe/graph/resampling.py. A fraction of 0 gives one weight of 1, and others of exactly 0.
template <class Real, int TAPS> static void weigh_taps(const Real* fractions, Real (&weights)[TAPS][PIECE]) {
    using V = Vector<Real>;
    using Of = Functions<Real>;
    for (int i = 0; i < PIECE; i += LANES<Real>) {
        const V f = load<V>((const char*)(fractions + i)), g = 1 - f;
        V own[TAPS];
        if constexpr (TAPS == 2) {
            own[0] = g, own[1] = f;
        } else if constexpr (TAPS == 4) {
            own[0] = Real(-0.5) * f * g * g, own[1] = (Real(1.5) * f - Real(2.5)) * f * f + 1;
            own[3] = Real(-0.5) * g * f * f, own[2] = (Real(1.5) * g - Real(2.5)) * g * g + 1;
        } else {
            // sinc(d) sinc(d / 3), less the factor sin(pi f) that all share, and that scaling to a sum of 1 removes.
            V total = {};
            for (int tap = 0; tap < TAPS; tap++) {
                const V d = f + Real(2 - tap), third = Of::sine_of(Of::reduced(d * Real(Of::PI / 3)), 0);
                total += own[tap] = (tap % 2 ? -third : third) / max(d * d, splat<Real>(1e-30));
            }
            for (int tap = 0; tap < TAPS; tap++)
                own[tap] = f < Real(1e-12) ? splat<Real>(tap == 2) : g == 0 ? splat<Real>(tap == 3) : own[tap] / total;
        }
        for (int tap = 0; tap < TAPS; tap++) store((char*)(weights[tap] + i), own[tap]);
    }
}

// Transposes each square that four neighbouring lanes of the four vectors make.
template <class V, int... I> INLINE void transpose_fours(const V (&rows)[4], V (&columns)[4], Indices<I...>) {
    constexpr int COUNT = sizeof...(I);
    const auto low = [](V a, V b) { return SHUFFLE(V, a, b, (I / 4 * 4 + I % 4 / 2 + I % 2 * COUNT)...); };
    const auto high = [](V a, V b) { return SHUFFLE(V, a, b, (I / 4 * 4 + I % 4 / 2 + I % 2 * COUNT + 2)...); };
    const V even[] = {low(rows[0], rows[2]), high(rows[0], rows[2])},
            odd[] = {low(rows[1], rows[3]), high(rows[1], rows[3])};
    columns[0] = low(even[0], odd[0]), columns[1] = high(even[0], odd[0]);
    columns[2] = low(even[1], odd[1]), columns[3] = high(even[1], odd[1]);
}

template <class In, int TAPS> struct Interpolation {
    using Real = typename Choice<same<In, double>, double, float>::Type;
    using V = Vector<Real>;
    // A vector has a lane for each of several pixels. The rows of their windows are read 16 bytes at a time.
    using Word = WholeLike<Real>;
    static constexpr int ITEMS_A_WORD = sizeof(Word) / sizeof(In), WORDS = 16 / sizeof(Word), MOST_LANES = 3;

    const Warping& job;
    const Places<Real, TAPS>& places;
    const Real (&weights)[3][TAPS][PIECE];
    const char* source;

    // The 16 bytes at each of a vector's offsets. Gathering instructions take twice as long as this.
    INLINE void read_words(const char* base, const i32* offsets, Vector<Word> (&words)[WORDS]) {
#ifdef __AVX2__
        if constexpr (same<Word, i32>) {
            Vector<Word> rows[4];
            for (int k = 0; k < 4; k++) {
                const auto quarter = [&](int part) { return load<__m128i>(base + offsets[4 * part + k]); };
#ifdef __AVX512F__
                rows[k] =
                    Vector<Word>(_mm512_inserti64x4(_mm512_castsi256_si512(_mm256_set_m128i(quarter(1), quarter(0))),
                                                    _mm256_set_m128i(quarter(3), quarter(2)), 1));
#else
                rows[k] = Vector<Word>(_mm256_set_m128i(quarter(1), quarter(0)));
#endif
            }
            return transpose_fours(rows, words, IndicesBelow<LANES<Word>>());
        }
#endif
        for (int word = 0; word < WORDS; word++) {
            Vector<Word> own = {};
            for (int i = 0; i < LANES<Word>; i++) own[i] = load<Word>(base + offsets[i] + word * sizeof(Word));
            words[word] = own;
        }
    }

    INLINE V item_of(Vector<Word> words, int number) {
        constexpr int BITS = 8 * sizeof(In);
        if constexpr (is_real<In>) return bit_cast<V>(words);
        else if constexpr (same<In, i16>) return __builtin_convertvector(words << (BITS - BITS * number) >> BITS, V);
        else return __builtin_convertvector((words >> BITS * number) & ((1 << BITS) - 1), V);
    }

    // Rounds as `multiply_add` does.
    INLINE Real fused(Real a, Real b, Real sum) { return multiply_add<Real>(splat(a), splat(b), splat(sum))[0]; }

    // For any place, and any values.
    __attribute__((noinline)) Real carefully(int i, int lane) const {
        i64 offsets[3][TAPS] = {};
        for (int axis = 0; axis < places.axes; axis++)
            for (int tap = 0; tap < TAPS; tap++)
                offsets[axis][tap] = places.lines[axis].offset(places.first[axis][i] + tap, job.mode);
        Real sum = 0;
        for (int x = 0; x < TAPS; x++) {
            Real column = 0;
            for (int z = 0; z < (places.axes == 3 ? TAPS : 1); z++)
                for (int y = 0; y < TAPS; y++) {
                    const Real weight = places.axes == 3 ? weights[2][z][i] * weights[1][y][i] : weights[1][y][i];
                    const bool is_fill = min(min(offsets[0][x], offsets[1][y]), offsets[2][z]) == Line::OUTSIDE;
                    const Real value =
                        is_fill ? load<Real>(job.fill)
                                : load<In>(source + offsets[0][x] + offsets[1][y] + offsets[2][z] + lane * sizeof(In));
                    if (weight != 0) column = fused(weight, value, column);
                }
            if (weights[0][x][i] != 0) sum = fused(weights[0][x][i], column, sum);
        }
        return sum;
    }

    // The value of a place whose window has only the fill.
    Real all_fill() const { return load<Real>(job.fill) * Real(places.given[FACTOR]); }

    // Whether the windows of these pixels all lie beyond one edge, in a constant border.
    bool is_all_fill(int start, int stop) const {
        bool is_outside = false;
        for (int axis = 0; axis < places.axes; axis++) {
            i32 low = HIGHEST<i32>, high = LOWEST<i32>;
            for (int i = start; i < stop; i++)
                low = min(low, places.first[axis][i]), high = max(high, places.first[axis][i]);
            is_outside |= high <= -TAPS || low >= places.lines[axis].size;
        }
        return is_outside && job.mode == CONSTANT;
    }

    // Gives how far each pixel's window lies from `base`. A window is quick if it is inside the box, and not too far,
    // and if the `excess` bytes that are read after its rows lie before the end of the box's memory.
    int find_windows(int excess, const char*& base, i32 (&offsets)[PIECE], i32 (&is_quick)[PIECE]) const {
        i64 highest = -excess;
#pragma GCC unroll 3
        for (int axis = 0; axis < 3; axis++) {
            if (axis == 2 && places.axes == 2) break;
            const Line& line = places.lines[axis];
            const i64 last = min(line.origin + line.length, line.size) - TAPS;
            const i64 own = max(min<i64>(places.first[axis][0], last), line.origin);
            const i64 reach = (1 << 29) / max<i64>(max(line.stride, -line.stride), 1);
            const i32 low = max(line.origin, own - reach), high = min(last, own + reach), stride = line.stride;
            base += (own - line.origin) * line.stride;
            highest += max((line.origin - own) * line.stride, (last - own) * line.stride);
            for (int i = 0; i < PIECE; i++) {
                const i32 first = places.first[axis][i];
                is_quick[i] = (axis ? is_quick[i] : -1) & -((first >= low) & (first <= high));
                offsets[i] = (axis ? offsets[i] : 0) + (first - i32(own)) * stride;
            }
        }
        int count = 0;
        const i32 limit = min<i64>(highest, HIGHEST<i32>);
        for (int i = 0; i < PIECE; i++) is_quick[i] &= -(offsets[i] <= limit), count -= is_quick[i];
        // The others read what one that is quick reads.
        for (int safe = 0; safe < PIECE && count < PIECE; safe++)
            if (is_quick[safe]) {
                for (int i = 0; i < PIECE; i++) offsets[i] = is_quick[i] ? offsets[i] : offsets[safe];
                break;
            }
        return count;
    }

    V weights_at(int axis, int tap, int i) const { return load<V>((const char*)(weights[axis][tap] + i)); }

    // First down the columns of each window, and then along what that leaves. It rounds just as `carefully` does.
    template <int CHANNELS> void quickly(const char* base, const i32* offsets, Real (&sums)[CHANNELS][PIECE]) const {
        const i64 down = places.lines[1].stride, deep = places.lines[2].stride, layers = places.axes == 3 ? TAPS : 1;
        for (int i = 0; i < PIECE; i += LANES<Real>) {
            V columns[TAPS * CHANNELS] = {};
            for (int layer = 0; layer < layers; layer++)
                for (int row = 0; row < TAPS; row++) {
                    const V weight =
                        layers > 1 ? weights_at(2, layer, i) * weights_at(1, row, i) : weights_at(1, row, i);
                    Vector<Word> words[WORDS];
#pragma GCC unroll 18
                    for (int item = 0; item < TAPS * CHANNELS; item++) {
                        if (item % (WORDS * ITEMS_A_WORD) == 0)
                            read_words(base + layer * deep + row * down + item * sizeof(In), offsets + i, words);
                        const V value = item_of(words[item / ITEMS_A_WORD % WORDS], item % ITEMS_A_WORD);
                        columns[item] = multiply_add<Real>(weight, value, columns[item]);
                    }
                }
#pragma GCC unroll 3
            for (int lane = 0; lane < CHANNELS; lane++) {
                V sum = {};
#pragma GCC unroll 6
                for (int tap = 0; tap < TAPS; tap++)
                    sum = multiply_add<Real>(weights_at(0, tap, i), columns[tap * CHANNELS + lane], sum);
                store((char*)(sums[lane] + i), sum);
            }
        }
    }

    template <int CHANNELS> void piece(int count, Real* out) const {
        constexpr int BYTES = TAPS * CHANNELS * sizeof(In);
        const char* base = source;
        i32 offsets[PIECE], is_quick[PIECE];
        const int quick_count = find_windows(round_up(BYTES, 16) - BYTES, base, offsets, is_quick);
        int nan_count = 0;
        if (quick_count) {
            for (int i = 0; i < PIECE; i += 4) __builtin_prefetch((char*)(u64(base) + offsets[i] + places.ahead));
            Real sums[CHANNELS][PIECE];
            quickly(base, offsets, sums);
            for (int i = 0; i < PIECE; i++)
                for (int lane = 0; lane < CHANNELS; lane++) out[i * CHANNELS + lane] = sums[lane][i];
            if constexpr (is_real<In>)
                for (int i = 0; i < PIECE * CHANNELS; i++) nan_count += out[i] != out[i];
        }
        if (quick_count == PIECE && !nan_count) return;
        if (!quick_count && is_all_fill(0, count)) {
            for (int i = 0; i < PIECE * CHANNELS; i++) out[i] = all_fill();
            return;
        }
        // NaN may have come from a weight of zero.
        for (int i = 0; i < count; i++, out += CHANNELS)
            for (int lane = 0; lane < CHANNELS; lane++)
                if (!is_quick[i] || out[lane] != out[lane])
                    out[lane] = is_all_fill(i, i + 1) ? all_fill() : carefully(i, lane);
    }

    static void work(const void* given, i64 number) {
        const Warping& job = *(const Warping*)given;
        each_piece<Real, TAPS>(job, number, [&](const auto& places, i64(&at)[5], int count) {
            Real weights[3][TAPS][PIECE], values[PIECE * MOST_LANES];
            for (int axis = 0; axis < places.axes; axis++) weigh_taps(places.fraction[axis], weights[axis]);
            if (const Real factor = places.given[FACTOR]; factor != 1)
                for (auto& row : weights[1])
                    for (Real& weight : row) weight *= factor;
            const i64 lanes = job.lanes, *stride = job.out.stride;
            for (; at[CHANNEL] < job.out.size[CHANNEL]; at[CHANNEL] += lanes) {
                const Interpolation own = {job, places, weights, source_of(job, at)};
                lanes == 1 ? own.piece<1>(count, values) : own.piece<MOST_LANES>(count, values);
                char* out = job.out.address(at);
                for (int i = 0; i < count; i += 16)
                    __builtin_prefetch((char*)(u64(out) + ROWS_AHEAD * stride[ROW] + i * stride[COLUMN]), 1);
                if (lanes > 1 && stride[COLUMN] == lanes * stride[CHANNEL])
                    job.convert(out, stride[CHANNEL], (char*)values, sizeof(Real), count * lanes);
                else
                    for (int lane = 0; lane < lanes; lane++)
                        job.convert(out + lane * stride[CHANNEL], stride[COLUMN], (char*)(values + lane),
                                    lanes * sizeof(Real), count);
            }
        });
    }
};
