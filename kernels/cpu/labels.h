// Finds the connected nonzero pixels of masks, as a union of their runs along rows.
// imgpipe/backends/cpu/labels.py has the memory, and runs the steps in their order here.
#pragma once
#include "views.h"

struct RowRun {
    u32 start, end;
};

// Rows are numbered through all planes. A task is a band of them.
struct Labelling {
    View mask, out;   // their rows are runs of memory; a volume's layers are their channels
    u64* bits;        // `words` for each row, of which the last bit is never set
    i64* first_runs;  // the number of each row's first run, and one more
    RowRun* runs;
    u32* parents;  // each leads to an earlier run of its object, or to itself; once numbered, the objects' numbers
    i64* weights;  // null, or each run's weight; a root has that of its object, which is kept if it is least..most
    i64 rows, words, band_rows, layers, diagonal, least, most;
    // For Canny: runs are of weak ridges, and have a weight if they touch a strong one. Those that are kept become
    // strong.
    i64 marks_strong;

    static constexpr u8 STRONG = 255;

    char* row_of(const View& view, i64 row) const {
        const i64 y = take(row, view.size[ROW]), channel = take(row, view.size[CHANNEL]),
                  result = take(row, view.size[RESULT]);
        return view.address({row, result, channel, y, 0});
    }

    template <class Visit> void each_row(i64 band, Visit visit) const {
        for (i64 row = band * band_rows; row < min((band + 1) * band_rows, rows); row++) visit(row);
    }

    // Calls visit(bits) for each word of a row, with a bit for each pixel that differs from the one before.
    template <class Visit> void each_change(i64 row, Visit visit) const {
        u64 carry = 0;
        for (i64 word = 0; word < words; word++) {
            const u64 own = bits[row * words + word];
            visit(word, own ^ (own << 1 | carry));
            carry = own >> 63;
        }
    }

    // A bit for each of 64 pixels that belongs to a run. Of the ridges, only the strong ones have their highest bit
    // set.
    u64 in_runs(const char* bytes) const {
        const u64 left_out = marks_strong ? ~0ull : 0;
        u64 found = 0;
#ifdef __AVX2__
        for (int half = 0; half < 64; half += 32) {
            const __m256i own = load<__m256i>(bytes + half);
            const u32 zeros = _mm256_movemask_epi8(_mm256_cmpeq_epi8(own, __m256i{}));
            found |= u64(u32(~(zeros | (_mm256_movemask_epi8(own) & left_out)))) << half;
        }
#else
        // The sum carries into a byte's highest bit, and the product gathers those of all eight.
        constexpr u64 LOW_BITS = 0x7f7f7f7f7f7f7f7f, GATHERER = 0x0002040810204081;
        for (int part = 0; part < 64; part += 8) {
            const u64 eight = load<u64>(bytes + part);
            const u64 nonzero = ((eight & LOW_BITS) + LOW_BITS) | eight;
            found |= (nonzero & ~(eight & left_out) & ~LOW_BITS) * GATHERER >> 56 << part;
        }
#endif
        return found;
    }

    // Leaves each row's count of runs after its own place in `first_runs`.
    void count_runs(i64 band) const {
        each_row(band, [&](i64 row) {
            const char* pixels = row_of(mask, row);
            for (i64 word = 0; word < words - 1; word++) bits[row * words + word] = in_runs(pixels + 64 * word);
            char rest[64] = {};
            memcpy(rest, pixels + 64 * (words - 1), mask.size[COLUMN] % 64);
            bits[(row + 1) * words - 1] = in_runs(rest);
            i64 changes = 0;
            each_change(row, [&](i64, u64 changed) { changes += __builtin_popcountll(changed); });
            first_runs[row + 1] = changes / 2;
        });
    }

    u32 parent_of(u32 run) const { return __atomic_load_n(parents + run, __ATOMIC_RELAXED); }

    // It halves the path as it goes. Threads may do that at once, since any ancestor is a right parent.
    u32 root(u32 run) const {
        while (parent_of(run) != run) {
            const u32 ancestor = parent_of(parent_of(run));
            __atomic_store_n(parents + run, ancestor, __ATOMIC_RELAXED);
            run = ancestor;
        }
        return run;
    }

    bool is_kept(u32 root) const { return !weights || (weights[root] >= least && weights[root] <= most); }

    void unite_rows(i64 row, i64 earlier) const {
        const i64 own_end = first_runs[row + 1], other_end = first_runs[earlier + 1];
        for (i64 own = first_runs[row], other = first_runs[earlier]; own < own_end && other < other_end;) {
            const RowRun a = runs[own], b = runs[other];
            if (a.start < b.end + diagonal && b.start < a.end + diagonal) {
                const u32 first = root(own), second = root(other);
                parents[max(first, second)] = min(first, second);
                if (weights && first != second) weights[min(first, second)] += weights[max(first, second)];
            }
            a.end < b.end ? own++ : other++;
        }
    }

    // Unites a row with those of its earlier neighbours that lie from `begin` to `end`.
    void unite_with(i64 row, i64 begin, i64 end) const {
        const i64 height = mask.size[ROW], y = row % height;
        const auto with = [&](i64 earlier) {
            if (earlier >= begin && earlier < end) unite_rows(row, earlier);
        };
        if (y) with(row - 1);
        if (row / height % layers == 0) return;
        for (i64 other = max<i64>(y - diagonal, 0); other < min(y + diagonal + 1, height); other++)
            with(row - height - y + other);
    }

    // `pixels` are those of row `y` of a plane.
    bool touches_strong(const u8* pixels, i64 y, RowRun run) const {
        const u8 *above = y ? pixels - mask.stride[ROW] : pixels,
                 *below = y + 1 < mask.size[ROW] ? pixels + mask.stride[ROW] : pixels;
        u8 all = 0;
        for (i64 x = max<i64>(i64(run.start) - 1, 0); x < min<i64>(run.end + 1ll, mask.size[COLUMN]); x++)
            all |= above[x] | pixels[x] | below[x];
        return all == STRONG;
    }

    void unite_in_band(i64 band) const {
        each_row(band, [&](i64 row) {
            u32* ends = &runs[first_runs[row]].start;
            each_change(row, [&](i64 word, u64 changed) {
                for (; changed; changed &= changed - 1) *ends++ = 64 * word + __builtin_ctzll(changed);
            });
            const u8* pixels = (const u8*)row_of(mask, row);
            const i64 y = row % mask.size[ROW];
            for (i64 run = first_runs[row]; run < first_runs[row + 1]; run++) {
                parents[run] = run;
                const RowRun own = runs[run];
                if (weights) weights[run] = marks_strong ? touches_strong(pixels, y, own) : own.end - own.start;
            }
            unite_with(row, band * band_rows, row);
        });
    }

    // One task does it all.
    void unite_bands(i64) const {
        const i64 farthest = layers > 1 ? mask.size[ROW] + 1 : 1;
        for (i64 start = band_rows; start < rows; start += band_rows)
            for (i64 row = start; row < min(start + min(farthest, band_rows), rows); row++) unite_with(row, 0, start);
    }

    // One task does it all. A parent comes before its run, so by then it has the object's number.
    void number_objects(i64) const {
        const i64 volume_rows = layers * mask.size[ROW];
        for (i64 start = 0; start < rows; start += volume_rows) {
            u32 count = 0;
            for (i64 run = first_runs[start]; run < first_runs[start + volume_rows]; run++)
                parents[run] = parents[run] != run ? parents[parents[run]] : is_kept(run) ? ++count : 0;
        }
    }

    void paint_numbers(i64 band) const {
        each_row(band, [&](i64 row) {
            char* pixels = row_of(out, row);
            memset(pixels, 0, out.size[COLUMN] * sizeof(u32));
            for (i64 run = first_runs[row]; run < first_runs[row + 1]; run++) {
                const auto [start, end] = runs[run];
                const u32 number = parents[run];
                for (u64 x = start; x < end; x++) store(pixels + x * sizeof(u32), number);
            }
        });
    }

    // Canny's edges need no numbers, which spares the step that only one thread can do.
    void paint_strong(i64 band) const {
        each_row(band, [&](i64 row) {
            char* pixels = row_of(out, row);
            for (i64 run = first_runs[row]; run < first_runs[row + 1]; run++) {
                const auto [start, end] = runs[run];
                if (is_kept(root(run)))
                    for (u32 x = start; x < end; x++) pixels[x] = STRONG;
            }
        });
    }
};
