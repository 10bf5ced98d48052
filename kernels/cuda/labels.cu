// Numbers connected pixels, in the launches below. A mask becomes words of 32 bits, and the members of the sets are
// their runs, each known by the place of its first bit. Rows count through all planes; channels may be layers.
#include "sets.cuh"
#include "view.cuh"

template <class Label> struct Labelling {
    View out, mask;
    u32 *bits, *roots;  // for each word: its pixels, and the first pixels of the objects that are kept
    i32* counts;        // for each word: how many of those it has,
    Label* totals;      // and how many all words up to it have
    Label *parents, *areas;
    i64 rows, words, layers, diagonal, least, most;

    DEVICE Position start_of(Label row) const {
        Position at = {};
        at.y = row % Label(mask.size[ROW]), row /= Label(mask.size[ROW]);
        at.channel = row % Label(mask.size[CHANNEL]), row /= Label(mask.size[CHANNEL]);
        at.result = row % Label(mask.size[RESULT]), at.frame = row / Label(mask.size[RESULT]);
        return at;
    }

    // The run that has this bit of a word.
    DEVICE Label member(Label word, u32 own, int bit) const {
        return 32 * word + 32 - __clz(~own & ((1u << bit) - 1)) + 1;
    }

    // Calls visit(its member, its bits) for each run.
    template <class Visit> DEVICE void each_run(Label word, Visit visit) const {
        for (u32 rest = bits[word]; rest;) {
            const u32 after = rest & (rest + (rest & -rest));
            visit(32 * word + __ffs(rest), rest ^ after);
            rest = after;
        }
    }

    // A warp has up to 32 words of one row. Gives that row, and the first of those words.
    DEVICE bool locate_warp(Label& row, Label& first) const {
        const Label warp = blockIdx.x * Label(blockDim.x / 32) + threadIdx.x / 32, groups = (words + 31) / 32;
        row = warp / groups, first = warp % groups * 32;
        return row < rows;
    }

    DEVICE void pack() const {
        Label row, first;
        if (!locate_warp(row, first)) return;
        const int lane = threadIdx.x % 32, count = min(words - first, 32ll);
        const i64 x = 32 * i64(first) + lane, step = mask.stride[COLUMN];
        const char* pixels = mask.address(start_of(row)) + x * step;
        const int left = min(mask.size[COLUMN] - x, 1024ll);
        u32 own = 0;
#pragma unroll 8
        for (int i = 0; i < count; i++) {
            const u32 found = __ballot_sync(WHOLE_WARP, 32 * i < left && pixels[32 * i * step]);
            if (i == lane) own = found;
        }
        if (lane >= count) return;
        const Label word = row * words + first + lane;
        bits[word] = own;
        each_run(word, [&](Label run, u32) {
            parents[run - 1] = run;
            if (areas) areas[run - 1] = 0;
        });
    }

    // Unites a word's runs with those of the `other`, which is in the same place of an earlier row.
    DEVICE void unite_with(Label word, Label other, u32 own, bool has_left, bool has_right) const {
        const Sets<Label> sets = {parents};
        const u32 theirs = bits[other], their_left = has_left ? bits[other - 1] : 0,
                  own_left = has_left ? bits[word - 1] : 0;
        // Where two runs lie side by side, only the first pixel has to be united.
        const u32 both = own & theirs;
        for (u32 rest = both & ~(both << 1 | (own_left & their_left) >> 31); rest; rest &= rest - 1)
            sets.unite(member(word, own, __ffs(rest) - 1), member(other, theirs, __ffs(rest) - 1));
        if (!diagonal) return;
        // Runs that only share a corner.
        const u32 their_right = has_right ? bits[other + 1] : 0, own_right = has_right ? bits[word + 1] : 0,
                  alone = own & ~theirs;
        for (u32 rest = alone & (theirs << 1 | their_left >> 31) & ~(own << 1 | own_left >> 31); rest;
             rest &= rest - 1) {
            const int bit = __ffs(rest) - 1;
            sets.unite(member(word, own, bit),
                       bit ? member(other, theirs, bit - 1) : member(other - 1, their_left, 31));
        }
        for (u32 rest = alone & (theirs >> 1 | their_right << 31) & ~(own >> 1 | own_right << 31); rest;
             rest &= rest - 1) {
            const int bit = __ffs(rest) - 1;
            sets.unite(member(word, own, bit),
                       bit < 31 ? member(other, theirs, bit + 1) : member(other + 1, their_right, 0));
        }
    }

    DEVICE void unite(Label word) const {
        const u32 own = bits[word];
        if (!own) return;
        const Label row = word / Label(words), column = word % Label(words), height = mask.size[ROW], y = row % height;
        if (column && own & 1 && bits[word - 1] >> 31)
            Sets<Label>{parents}.unite(32 * word + 1, member(word - 1, bits[word - 1], 31));
        const bool has_front = row / height % Label(layers);
        // The row above, and then the three in front.
#pragma unroll 1
        for (int turn = 0; turn < (has_front ? 4 : 1); turn++) {
            const int down = turn ? turn - 2 : -1;
            if (Label(y + down) < height && (!turn || !down || diagonal))
                unite_with(word, word + (Label(down) - (turn ? height : 0)) * Label(words), own, column,
                           column + 1 < words);
        }
    }

    DEVICE void flatten(Label word) const {
        each_run(word, [&](Label run, u32 pixels) {
            const Label root = Sets<Label>{parents}.root(run);
            atomicMin(parents + run - 1, root);
            if (areas) atomicAdd(areas + root - 1, Label(__popc(pixels)));
        });
    }

    DEVICE void find_roots(Label word) const {
        u32 found = 0;
        each_run(word, [&](Label run, u32 pixels) {
            const bool is_kept =
                parents[run - 1] == run && (!areas || (i64(areas[run - 1]) >= least && i64(areas[run - 1]) <= most));
            found |= is_kept ? pixels & -pixels : 0;
        });
        roots[word] = found, counts[word] = __popc(found);
    }

    // Each run's label becomes its object's number. No run looks at another's label for that.
    DEVICE void number(Label word) const {
        const Label volume_words = layers * mask.size[ROW] * words, start = word - word % volume_words;
        each_run(word, [&](Label run, u32) {
            const Label root = parents[run - 1] - 1;
            const u32 from_root = roots[root / 32] >> root % 32;
            parents[run - 1] =
                from_root & 1 ? totals[root / 32] - __popc(from_root) + 1 - (start ? totals[start - 1] : 0) : 0;
        });
    }

    DEVICE void paint() const {
        Label row, first;
        if (!locate_warp(row, first)) return;
        const int lane = threadIdx.x % 32, count = min(words - first, 32ll);
        const i64 x = 32 * i64(first) + lane, step = out.stride[COLUMN];
        char* pixels = out.address(start_of(row)) + x * step;
        const int left = min(out.size[COLUMN] - x, 1024ll);
        const Label word = row * words + first;
        const u32 loaded = lane < count ? bits[word + lane] : 0;
#pragma unroll 8
        for (int i = 0; i < count; i++) {
            const u32 own = __shfl_sync(WHOLE_WARP, loaded, i);
            if (32 * i < left)
                *(u32*)(pixels + 32 * i * step) =
                    own >> lane & 1 ? __ldg(parents + member(word + i, own, lane) - 1) : 0;
        }
    }
};

enum Step { PACK, UNITE, FLATTEN, FIND_ROOTS, NUMBER, PAINT };

template <class Config, class Args> DEVICE void label(const Args& args) {
    const auto& job = args.job;
    const i64 word = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (args.step == PACK) job.pack();
    else if (args.step == PAINT) job.paint();
    else if (word >= job.rows * job.words) return;
    else if (args.step == UNITE) job.unite(word);
    else if (args.step == FLATTEN) job.flatten(word);
    else if (args.step == FIND_ROOTS) job.find_roots(word);
    else job.number(word);
}
