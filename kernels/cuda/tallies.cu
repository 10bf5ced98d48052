// Measures labelled objects. The labels first find their slots; a running sum then numbers the slots that were taken,
// and each thread adds a piece of a column of pixels to the tallies with those numbers.
#include "view.cuh"
#include "warp.cuh"

#define MEMBER DEVICE
#include "../shared/tally.h"

enum Step { CLEAR_SLOTS, TAKE_SLOTS, CLEAR_TALLIES, MEASURE, ADD_STEPS, SETTLE, ADD_FORMS };

struct Args {
    Measuring job;
    i32* is_taken;
    i64* taken_so_far;
    i64 rows, step;  // a thread has so many rows
};

template <int WORDS> DEVICE void add_atomically(LongSum<WORDS>& total, const LongSum<WORDS>& more) {
    u64 carry = 0;
#pragma unroll
    for (int word = 0; word < WORDS; word++) {
        const u64 value = more.words[word] + carry;
        carry = value < carry;
        if (value) carry += atomicAdd(&total.words[word], value) + value < value;
    }
}

// The piece of a column that one thread has. The lanes of a warp have columns side by side in one plane.
template <class Word> struct Column {
    const Measuring& job;
    const char *labels, *values;
    i64 table, left, top, z;
    int rows;

    DEVICE Column(const Args& args, i64 thread) : job(args.job) {
        const View& words = job.words;
        const auto take = [&](i64 count) {
            const i64 remainder = thread % count;
            thread /= count;
            return remainder;
        };
        const i64 x = take((words.size[COLUMN] + 31) / 32 * 32);
        const i64 y = take((words.size[ROW] + args.rows - 1) / args.rows) * args.rows;
        const i64 channel = take(words.size[CHANNEL]), result = take(job.results());
        const i64 frame = min(thread, words.size[FRAME] - 1);
        rows = frame == thread && x < words.size[COLUMN] ? min(args.rows, words.size[ROW] - y) : 0;
        labels = words.address({frame, 0, channel, y, x});
        values = words.address({frame, 1 + result, channel, y, x});
        const FrameFacts facts = job.frames[frame];
        table = facts.table + result * words.size[CHANNEL] + channel;
        left = facts.left + x, top = facts.top + y, z = facts.z;
    }

    // Calls visit(key, value, row) for each pixel that has a label. Several loads are under way at a time.
    template <bool HAS_VALUES, class Visit> DEVICE void each_pixel(Visit visit) const {
        constexpr int AT_ONCE = HAS_VALUES ? 4 : 8;
        const i64 stride = job.words.stride[ROW];
        for (int row = 0; row < rows; row += AT_ONCE) {
            Word label[AT_ONCE], value[AT_ONCE] = {};
#pragma unroll
            for (int at = 0; at < AT_ONCE; at++) {
                const i64 offset = min(row + at, rows - 1) * stride;
                label[at] = __ldg((const Word*)(labels + offset));
                if (HAS_VALUES) value[at] = __ldg((const Word*)(values + offset));
            }
#pragma unroll
            for (int at = 0; at < AT_ONCE; at++)
                if (const u64 key = i64(label[at]) ^ job.background; key && row + at < rows)
                    visit(key, value[at], row + at);
        }
    }
};

// A warp waits whenever one of its lanes looks for a slot. So the latest keys are held, and all lanes look together.
template <class Word> DEVICE void take_slots(const Args& args, const Column<Word>& column) {
    const Measuring& job = args.job;
    const auto take_slot = [&](u64 key) {
        const auto takes = [&](i64 slot) {
            u64 held = job.slots[slot];
            if (!held && !(held = atomicCAS(job.slots + slot, 0, key))) args.is_taken[slot] = 1;
            return !held || held == key;
        };
        if (key && job.probe(column.table, key, takes) < 0) job.outcome[1] = true;
    };
    if (job.outcome[1]) return;
    u64 latest = 0, second = 0, third = 0;
    column.template each_pixel<false>([&](u64 key, Word, int) {
        if (key == latest) return;
        take_slot(third);
        third = second, second = latest, latest = key;
    });
    take_slot(latest), take_slot(second), take_slot(third);
}

// Adds up each label's pixels with add(own sums, value, row), and gives those to hand_in(tally, own sums).
// start(tally) comes before the first pixel of each label.
template <class Sums, class Word, class Start, class Add, class HandIn>
DEVICE void by_label(const Args& args, const Column<Word>& column, Start start, Add add, HandIn hand_in) {
    const Measuring& job = args.job;
    Sums own;
    own.clear();
    u64 latest = 0;
    i64 number = -1;
    column.template each_pixel<true>([&](u64 key, Word value, int row) {
        if (key != latest) {
            if (latest) hand_in(job.tally(number), own);
            own.clear();
            latest = key;
            number = args.taken_so_far[job.probe(column.table, key, [&](i64 at) { return job.slots[at] == key; })] - 1;
            start(job.tally(number));
        }
        add(own, value, row);
    });
    // Within a large object all lanes would queue at one tally, so they add up first.
    const u32 at_work = __ballot_sync(WHOLE_WARP, latest);
    const i64 first = from_lane(number, __ffs(at_work) - 1);
    if (__popc(at_work) > 16 && __all_sync(WHOLE_WARP, !latest || number == first)) {
#pragma unroll 1
        for (int distance = 1; distance < 32; distance *= 2) own.add(from_lane(own, threadIdx.x % 32 ^ distance));
        if (threadIdx.x % 32 == 0) hand_in(job.tally(first), own);
    } else if (latest) {
        hand_in(job.tally(number), own);
    }
}

// Narrow sums never carry, so no thread waits to hear whether they did.
template <class Config> DEVICE void add_sums(Tally& tally, const Tally& own) {
    if (Config::NARROW) {
        atomicAdd(tally.sum.words, own.sum.words[0]);
        atomicAdd(tally.squares.words, own.squares.words[0]);
    } else {
        add_atomically(tally.sum, own.sum);
        add_atomically(tally.squares, own.squares);
    }
}

template <class Config, class Word> DEVICE void measure(const Args& args, const Column<Word>& column) {
    const Measuring& job = args.job;
    const auto add = [&](Tally& own, Word value, int row) {
        own.add_run(column.left, column.top + row, column.z, 1);
        if (Config::REAL_BYTES && value == missing_key(Config::REAL_BYTES)) return void(own.missing++);
        own.count++;
        own.add_extreme(value);
        const u64 above = u64(value) - job.base;
        if (Config::NARROW) own.sum.words[0] += u32(above), own.squares.words[0] += u32(above) * u32(above);
        else if (!Config::REAL_BYTES) own.add_powers(above);
    };
    const auto hand_in = [](Tally& tally, Tally& own) {
        // Extremes that change nothing are dropped first, so that all of the tally's are loaded at once. One that is
        // out of date only lets a needless operation through.
        own.each_field(
            tally, [](i64&, i64) {}, [](i64& least, i64 known) { least = least < known ? least : GREATEST_WORD; },
            [](i64& most, i64 known) { most = most > known ? most : ~GREATEST_WORD; });
        tally.each_field(
            own, [](i64& total, i64 more) { more && atomicAdd((u64*)&total, more); },
            [](i64& total, i64 more) { more != GREATEST_WORD && atomicMin(&total, more); },
            [](i64& total, i64 more) { more != ~GREATEST_WORD && atomicMax(&total, more); });
        if (!Config::REAL_BYTES) add_sums<Config>(tally, own);
    };
    by_label<Tally>(args, column, [](const Tally&) {}, add, hand_in);
}

template <class Config, class Word> DEVICE void add_steps(const Args& args, const Column<Word>& column) {
    constexpr int BYTES = Config::REAL_BYTES;
    Steps steps(0, 0, BYTES);
    const auto start = [&](const Tally& tally) { steps = Steps(tally.low, tally.high, BYTES); };
    const auto add = [&](Tally& own, Word value, int) {
        if (value != missing_key(BYTES)) own.add_powers(steps.up_to(real_of_key(value, BYTES)));
    };
    by_label<Tally>(args, column, start, add, [](Tally& tally, const Tally& own) { add_sums<Config>(tally, own); });
}

template <class Config, class Word> DEVICE void add_forms(const Args& args, const Column<Word>& column) {
    using Own = Form<Config::SHAPE_AXES>;
    constexpr int BYTES = Config::REAL_BYTES;
    const Measuring& job = args.job;
    Steps steps(0, 0, 4);
    const auto start = [&](const Tally& tally) {
        if (BYTES) steps = Steps(tally.low, tally.high, BYTES);
    };
    const auto add = [&](Own& own, Word value, int row) {
        if (BYTES && value == missing_key(BYTES)) return;
        own.add_entries(__ldg((const Word*)(column.values + job.to_entries() + row * job.words.stride[ROW])));
        const u64 above = BYTES ? steps.up_to(real_of_key(value, BYTES)) : u64(value) - job.base;
        own.add_run({column.left, column.top + row, column.z}, 1, above, 0);
    };
    const auto hand_in = [](Tally& tally, const Own& own) {
        Own::of(tally).each_field(
            own, [](i64& total, i64 more) { more && atomicAdd((u64*)&total, more); },
            [](LongSum<2>& total, const LongSum<2>& more) { add_atomically(total, more); });
    };
    by_label<Own>(args, column, start, add, hand_in);
}

template <class Config> DEVICE void tally(const Args& args) {
    constexpr int AXES = Config::SHAPE_AXES;
    using Word = typename Config::In;
    const Measuring& job = args.job;
    const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, slots = job.tables * job.capacity;
    if (args.step == CLEAR_SLOTS) {
        if (thread < slots) job.slots[thread] = args.is_taken[thread] = 0;
        if (thread == 0) job.outcome[1] = false, job.outcome[2] = !job.background;
        return;
    }
    if (args.step == TAKE_SLOTS) return take_slots(args, Column<Word>(args, thread));
    const i64 objects = args.taken_so_far[slots - 1];
    if (thread == 0) job.outcome[0] = objects;
    if (objects > job.room || job.outcome[1]) return;
    if (args.step == MEASURE) measure<Config>(args, Column<Word>(args, thread));
    if (args.step == CLEAR_TALLIES && thread < slots && args.is_taken[thread]) {
        Tally& tally = job.tally(args.taken_so_far[thread] - 1);
        tally.clear();
        if constexpr (AXES > 0) Form<AXES>::of(tally).clear();
        tally.place = job.places[thread / job.capacity];
        tally.label = job.slots[thread] ^ job.background;
        if (job.slots[thread] != thread % job.capacity) job.outcome[2] = false;
    }
    if constexpr (Config::REAL_BYTES > 0) {
        if (args.step == ADD_STEPS) add_steps<Config>(args, Column<Word>(args, thread));
        if (args.step == SETTLE && thread < objects) {
            Tally& tally = job.tally(thread);
            tally.settle(Config::REAL_BYTES);
            if constexpr (AXES > 0) Form<AXES>::of(tally).settle(tally, Config::REAL_BYTES);
        }
    }
    if constexpr (AXES > 0)
        if (args.step == ADD_FORMS) add_forms<Config>(args, Column<Word>(args, thread));
}
