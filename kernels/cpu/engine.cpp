// The CPU's library. Python plans a pass from the loops that are named here, and this runs its tiles.
#include "block_ranks.h"
#include "cells.h"
#include "chains.h"
#include "distances.h"
#include "edges.h"
#include "filters.h"
#include "floods.h"
#include "fourier.h"
#include "labels.h"
#include "layers.h"
#include "linear.h"
#include "maps.h"
#include "moves.h"
#include "patch_means.h"
#include "pool.h"
#include "ranks.h"
#include "resample.h"
#include "sorting.h"
#include "sweeps.h"
#include "nearest.h"
#include "tallies.h"
#include "text.h"
#include "tiles.h"
#include "warps.h"
#include "wholes.h"

template <class T> struct Tag {
    using Type = T;
};

// Types are named as NumPy names them: kind and size.
// clang-format off
template <class Function> static void* with_type(const char* name, Function function) {
#define TYPE(NAME, T) if (!strcmp(name, NAME)) return (void*)function(Tag<T>());
    TYPE("u1", u8) TYPE("i1", i8) TYPE("u2", u16) TYPE("i2", i16) TYPE("u4", u32) TYPE("i4", i32)
    TYPE("u8", u64) TYPE("i8", i64) TYPE("V16", i128) TYPE("f2", f16) TYPE("f4", float) TYPE("f8", double)
    return nullptr;
}

template <class T> static Loop find_loop(const char* name) {
#define LOOP(NAME, ...) if (!strcmp(name, NAME)) return __VA_ARGS__;
#define MAP(NAME) LOOP(#NAME, map<T, Ops<T>::NAME>)
#define FUNCTION(NAME) LOOP(#NAME, map_long<T, Ops<T>::NAME>)
    LOOP("copy", copy) LOOP("fill", fill_vector) LOOP("border", border)
    LOOP("turn", turn) LOOP("nearest", nearest)
    if constexpr (same<T, u8>) LOOP("chain", Chain<u8, u8>::loop)
    if constexpr (one_of<T, i16, u16>) LOOP("chain", Chain<i16, u16>::loop)
    if constexpr (one_of<T, i32, u32, float>) LOOP("chain", Chain<i32, float>::loop)
    if constexpr (one_of<T, i64, u64, double>) LOOP("chain", Chain<i64, double>::loop)
    if constexpr (one_of<T, u8, u16, i32>) LOOP("look up", look_up<T>)
    if constexpr (one_of<T, u8, u16, u32, u64>) {
        LOOP("interleave2", interleave<T, 2>) LOOP("interleave3", interleave<T, 3>) LOOP("interleave4", interleave<T, 4>)
    }
    if constexpr (one_of<T, u8, u16, i16, i32, i64, i128, float, double>) {
        LOOP("row min", sweep_row<T, Least>) LOOP("column min", sweep_columns<T, Least>)
        LOOP("row max", sweep_row<T, Greatest>) LOOP("column max", sweep_columns<T, Greatest>)
        MAP(add) MAP(sub) MAP(mul) MAP(min) MAP(max) MAP(above) MAP(at_least) MAP(equal) LOOP("where", where<T>)
    }
    if constexpr (one_of<T, u8, u16, i16, i32, i64, i128>) {
        LOOP("least", extreme<T, Least>) LOOP("greatest", extreme<T, Greatest>)
        LOOP("counted rank", counted_rank<T, false>) LOOP("rank of present", counted_rank<T, true>)
        MAP(bit_and) MAP(bit_or) MAP(bit_xor)
    }
    if constexpr (one_of<T, u8, u16, i16, i32, i64>) LOOP("network", network<T>)
    if constexpr (one_of<T, u8, u16, i16, i32>) {
        LOOP("sorted column 3", sorted_column<T, 3>) LOOP("median 3", square_median<T, 3>)
        LOOP("sorted column 5", sorted_column<T, 5>) LOOP("median 5", square_median<T, 5>)
        LOOP("sorted column 7", sorted_column<T, 7>) LOOP("median 7", square_median<T, 7>)
    }
    if constexpr (one_of<T, u8, u16>) {
        MAP(saturated_add) MAP(saturated_sub) LOOP("above times", map<T, Ops<T>::all_if_above, true>)
        LOOP("sliding rank", sliding_rank<T>)
    }
    if constexpr (one_of<T, u8, u16, float>) {
#define LINEAR(STEP) LOOP("linear u1 " #STEP, Linear<T, u8, STEP>::loop) LOOP("linear u2 " #STEP, Linear<T, u16, STEP>::loop)
        LINEAR(1) LINEAR(2) LINEAR(3) LINEAR(4)
    }
    if constexpr (one_of<T, u8, u16>) {
#define LONG_LINEAR(STEP) LOOP("long linear u2 " #STEP, Linear<T, u16, STEP, i32>::loop)
        LONG_LINEAR(1) LONG_LINEAR(2) LONG_LINEAR(3) LONG_LINEAR(4)
    }
    if constexpr (same<T, u8>) {
        LOOP("short linear u1 2", Linear<T, u8, 2, i16>::loop) LOOP("short linear u1 4", Linear<T, u8, 4, i16>::loop)
        LOOP("rectangle rank", rectangle_rank)
    }
    if constexpr (one_of<T, i16, i32, i64, i128, float, double>) {
        LOOP("row sum", sweep_row<T, Sum>) LOOP("column sum", sweep_columns<T, Sum>)
        LOOP("weigh0", weigh<T, 0>) LOOP("weigh1", weigh<T, 1>) LOOP("running box", running_box<T>)
        LOOP("mosaic", mosaic<T, !is_real<T>>) LOOP("finite mosaic", mosaic<T, true>) MAP(abs)
    }
    if constexpr (one_of<T, i16, i32, i64, i128>) {
        FUNCTION(floor_div) FUNCTION(floor_mod) FUNCTION(shift_left) FUNCTION(shift_right) MAP(round_shift)
    }
    if constexpr (one_of<T, i16, i32>) LOOP("column sum uint8", sweep_columns<T, Sum, u8>)
    if constexpr (same<T, i32>) LOOP("column sum uint16", sweep_columns<T, Sum, u16>)
    if constexpr (same<T, double>) LOOP("column sum float32", sweep_columns<T, Sum, float>)
    if constexpr (one_of<T, i16, i32, float>) LOOP("mix", Mixing<T>::loop)
    if constexpr (same<T, i32>) {
        LOOP("row box 1", RowBox<T, 1>::loop) LOOP("row box 2", RowBox<T, 2>::loop)
        LOOP("row box 3", RowBox<T, 3>::loop) LOOP("row box 4", RowBox<T, 4>::loop)
        MAP(round_div)
    }
    if constexpr (one_of<T, i32, i64>) {
        MAP(key) MAP(low_key)
        LOOP("block rank", BlockRank<T, false>::loop) LOOP("block rank of present", BlockRank<T, true>::loop)
    }
    if constexpr (same<T, float>) {
        MAP(saturated_add) MAP(saturated_sub) MAP(saturated_mul) MAP(saturated_div)
        LOOP("median 3", square_median<T, 3>) LOOP("median 5", square_median<T, 5>)
        LOOP("median 7", square_median<T, 7>)
        LOOP("patch means 3", PatchMeans<T, 3, 0>::loop)
        LOOP("patch means 1 of 7", PatchMeans<T, 1, 7>::loop) LOOP("patch means 3 of 7", PatchMeans<T, 3, 7>::loop)
    }
    if constexpr (is_real<T>) {
        LOOP("weigh2", weigh<T, 2>) LOOP("weigh3", weigh<T, 3>) LOOP("weigh4", weigh<T, 4>)
        LOOP("column", Column<T, false>::loop) LOOP("symmetric column", Column<T, true>::loop)
        LOOP("box", box<T>) LOOP("fourier", Fourier<T>::loop)
        LOOP("resample down", resample_down<T>) LOOP("resample across", resample_across<T>) LOOP("ridges", ridges<T>)
        LOOP("bilateral 1", bilateral<T, 1>) LOOP("bilateral 3", bilateral<T, 3>) LOOP("bilateral", bilateral<T, 0>)
        LOOP("patch means 1", PatchMeans<T, 1, 0>::loop) LOOP("patch means", PatchMeans<T, 0, 0>::loop)
        LOOP("row min finite_or_nan", sweep_row<T, Least, FINITE>)
        LOOP("row max finite_or_nan", sweep_row<T, Greatest, FINITE>)
        LOOP("row max abs finite_or_nan", sweep_row<T, Greatest, FINITE_SIZE>)
        LOOP("combine2", combine<T, 2>) LOOP("combine3", combine<T, 3>) LOOP("combine4", combine<T, 4>)
        MAP(length) MAP(whole_mul) MAP(div) MAP(div_whole) MAP(div_or_zero) MAP(finite_or_nan)
        MAP(scale) MAP(sqrt) MAP(rough_sqrt) MAP(hypot) MAP(power) MAP(unkey) MAP(floor) MAP(trunc)
        LOOP("half-up", map<T, Ops<T>::half_up>)
        MAP(minimum) MAP(maximum)
        FUNCTION(rint) FUNCTION(modulo) FUNCTION(pow) FUNCTION(exp) FUNCTION(log) FUNCTION(log2) FUNCTION(log10)
        FUNCTION(sin) FUNCTION(cos) FUNCTION(tan) FUNCTION(asin) FUNCTION(acos) FUNCTION(atan) FUNCTION(atan2)
        FUNCTION(sinh) FUNCTION(cosh) FUNCTION(tanh) FUNCTION(asinh)
    }
    return nullptr;
}

// Does one of the numbered tasks of a job.
using Work = void (*)(const void* job, i64 number);

template <class T> static Work find_work(const char* name) {
#define TASK(NAME, Job, ...) LOOP(NAME, [](const void* job, i64 number) { ((const Job*)job)->__VA_ARGS__(number); })
    if constexpr (same<T, u8>) {
        TASK("count runs", Labelling, count_runs) TASK("unite runs", Labelling, unite_in_band)
        TASK("unite bands", Labelling, unite_bands) TASK("number objects", Labelling, number_objects)
        TASK("paint numbers", Labelling, paint_numbers) TASK("paint strong", Labelling, paint_strong)
        TASK("distances", Distances, band) TASK("count tiles", TileCounting, cell) LOOP("warp nearest", warp_nearest)
        TASK("merge tallies", Merging, merge) TASK("rows of tallies", Merging, rows)
        TASK("write rows", RowWriting, write) TASK("nearest labels", Nearest, whole_row)
    }
    if constexpr (one_of<T, u8, u16, i16, i32, i64, i128>) TASK("sort", Sorting, band<T>)
    if constexpr (one_of<T, i32, u32, i64>) TASK("tally objects", RunMeasuring, piece<T>)
    if constexpr (one_of<T, i32, i64, i128, float, double>) TASK("count digits", DigitCounting, cell<T>)
    if constexpr (one_of<T, u8, u16, i32, i64>) {
        TASK("start steps", Flooding, start_steps<T>) TASK("flood steps", Flooding, flood_steps<T>)
        TASK("flood levels", Flooding, flood_levels<T>) TASK("find downhill", Flooding, find_downhill<T>)
    }
    if constexpr (one_of<T, u32, u64>) {
        TASK("flood labels", Flooding, flood_labels<T>) TASK("follow downhill", Flooding, follow_downhill<T>)
    }
    if constexpr (one_of<T, i32, i64>) TASK("exact moments", CellSumming, cell<T, i64>)
    if constexpr (one_of<T, i32, i64, float, double>) TASK("moments", CellSumming, cell<T, double>)
    if constexpr (one_of<T, u8, u16, float, double>) TASK("curve tiles", TileCurving, band<T>)
    if constexpr (one_of<T, u8, u16, i16, float, double>) {
        LOOP("warp linear", Interpolation<T, 2>::work) LOOP("warp cubic", Interpolation<T, 4>::work)
        LOOP("warp lanczos", Interpolation<T, 6>::work)
    }
    return nullptr;
}
// clang-format on

EXPORT void* imgpipe_work(const char* name, const char* type) {
    return with_type(type, [&](auto tag) { return find_work<typename decltype(tag)::Type>(name); });
}

EXPORT void* imgpipe_loop(const char* name, const char* type) {
    return with_type(type, [&](auto tag) { return find_loop<typename decltype(tag)::Type>(name); });
}

EXPORT void* imgpipe_convert(const char* to, const char* from) {
    if (!strcmp(to, "V32")) return (void*)convert<Bytes32, Bytes32>;
    return with_type(to, [&](auto to_tag) {
        return with_type(from, [](auto from_tag) -> Convert {
            return convert<typename decltype(to_tag)::Type, typename decltype(from_tag)::Type>;
        });
    });
}

// 0 for the baseline, 1 for AVX2 and 2 for AVX-512: the best that this processor and system can run.
EXPORT int imgpipe_best_level() {
#ifdef __x86_64__
    const auto has = [](u32 bits, u32 wanted) { return (bits & wanted) == wanted; };
    // The registers that the system saves when it switches threads, as bits of XCR0.
    constexpr u32 SAVES_AVX = 0x06, SAVES_AVX512 = 0xe6;
    u32 a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
    asm("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has(saved, SAVES_AVX) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
    if (!has(b, bit_AVX2 | bit_BMI | bit_BMI2)) return 0;
    const bool has_avx512 = has(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
    return has_avx512 && has(saved, SAVES_AVX512) ? 2 : 1;
#else
    return 0;
#endif
}

// Tiles are numbered with the columns fastest. Threads take `grab` of them at a time.
struct Job {
    const Pass* pass;
    char* const* slots;
    i64 tile_height, tile_width, grab, next;
    double deadline;
    bool out_of_memory;
};

static void run_tiles(void* shared) {
    Job& job = *(Job*)shared;
    const Pass& pass = *job.pass;
    const i64 across = (pass.width - 1) / job.tile_width + 1, down = (pass.height - 1) / job.tile_height + 1;
    const i64 count = across * down * pass.outer[0] * pass.outer[1] * pass.outer[2];
    Tile tile(pass);
    do {
        const i64 first = __atomic_fetch_add(&job.next, job.grab, __ATOMIC_RELAXED);
        if (first >= count) return;
        for (i64 number = first; number < min(first + job.grab, count); number++) {
            const i64 left = number % across * job.tile_width, top = number / across % down * job.tile_height;
            const i64 plane = number / across / down;
            const i64 outer[3] = {plane / pass.outer[2] / pass.outer[1], plane / pass.outer[2] % pass.outer[1],
                                  plane % pass.outer[2]};
            if (!tile.run(job.slots, outer, top, min(top + job.tile_height, pass.height), left,
                          min(left + job.tile_width, pass.width)))
                return __atomic_store_n(&job.out_of_memory, true, __ATOMIC_RELAXED);
        }
    } while (seconds() < job.deadline);
}

constexpr double MOST_SECONDS = 0.1;

// Runs tiles from `first` on, and comes back soon, so that Python can see Ctrl-C. Gives the number of the next tile,
// or -1 if memory ran out.
EXPORT i64 imgpipe_run(const Pass* pass, char* const* slots, i64 tile_height, i64 tile_width, i64 grab, i64 first,
                       i64 threads) {
    Job job = {pass, slots, tile_height, tile_width, grab, first, seconds() + MOST_SECONDS, false};
    pool.run(run_tiles, &job, threads - 1);
    return job.out_of_memory ? -1 : job.next;
}

// Runs the tasks from `first` to `end`, and comes back as imgpipe_run does.
EXPORT i64 imgpipe_run_tasks(Work work, const void* job, i64 first, i64 end, i64 threads) {
    struct Tasks {
        Work work;
        const void* job;
        i64 next, end;
        double deadline;
    } all = {work, job, first, end, seconds() + MOST_SECONDS};
    const auto run = [](void* shared) {
        Tasks& all = *(Tasks*)shared;
        for (i64 number; (number = __atomic_fetch_add(&all.next, 1, __ATOMIC_RELAXED)) < all.end;) {
            all.work(all.job, number);
            if (seconds() > all.deadline) return;
        }
    };
    pool.run(run, &all, min(threads, end - first) - 1);
    return all.next;
}

// Runs the tasks of wholes.h and layers.h; with one thread, in their order. False if memory ran out.
template <class Task> static bool run_each(const Task* tasks, i64 count, i64 threads) {
    struct Tasks {
        const Task* tasks;
        i64 count, next;
        bool are_done;
    } all = {tasks, count, 0, true};
    const auto work = [](void* shared) {
        Tasks& all = *(Tasks*)shared;
        for (i64 index; (index = __atomic_fetch_add(&all.next, 1, __ATOMIC_RELAXED)) < all.count;)
            if (!run(all.tasks[index])) __atomic_store_n(&all.are_done, false, __ATOMIC_RELAXED);
    };
    pool.run(work, &all, min(threads, count) - 1);
    return all.are_done;
}

EXPORT bool imgpipe_count(const Counting* tasks, i64 count, i64 threads) { return run_each(tasks, count, threads); }
EXPORT bool imgpipe_convolve_layers(const LayerConvolution* tasks, i64 count, i64 threads) {
    return run_each(tasks, count, threads);
}
