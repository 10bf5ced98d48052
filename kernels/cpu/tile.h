// A pass is a list of steps, each of which makes rows from the rows of earlier ones. A tile asks its last steps for
// one row after another. Every step keeps its latest rows in a ring, so a chain's intermediates stay in the cache.
// imgpipe/backends/cpu/steps.py packs the structures up to Tile.
#pragma once
#include <stdlib.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "convert.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) (void)0
#define ASAN_UNPOISON_MEMORY_REGION(address, size) (void)0
#endif

struct Tile;
struct Ring;
using Loop = void (*)(Tile& tile, Ring& ring, char* out, i64 y);

// Output (x, y) reads `plane` of `step` in row y * stride_y + top, from column x * stride_x + left to + right.
struct Input {
    i64 step, plane, top, left, right;
};

// One plane of an array. `outer` are the strides of the pass's outer loops.
struct Memory {
    i64 slot, offset, outer[3], row, column;
};

struct Step {
    Loop loop;  // none if the rows lie in `memory`
    Convert convert;
    const Input* inputs;
    const char* table;
    const i64* starts;  // if there are any, they take the place of x * stride_x
    i64 count, stride_y, stride_x;
    i64 item, planes, capacity, scratch_rows;  // capacity 0: it writes to memory
    i64 is_splat;       // its row is one vector, for every column; with stride_y 0, for every row
    i64 height, width;  // of what it reads
    i64 window_rows, option, state_bytes, column_state_bytes;  // a loop's state follows its scratch rows
    Memory memory;
};

// A row has `lanes` interleaved channels for each column.
struct Pass {
    const Step* steps;
    i64 count, outer[3], height, width, lanes;
};

// A step's state in a tile. Its rows have columns `begin` to `end`, and then room for two vectors.
struct Ring {
    const Step* step;
    char *rows, *scratch;
    i64* held;  // which row each slot has
    const char** pointers;
    i64 begin, end, items, pitch, row_bytes, pixel_bytes, mask;
    i64 next;  // for loops that go on from the row before

    i64 offset(i64 plane, i64 x) const { return plane * pitch + (x - begin) * pixel_bytes; }
};

constexpr int PREFETCH_BYTES = 2048;

// The place may lie outside the array.
template <int WRITES> INLINE void prefetch(const char* row, i64 offset) {
    __builtin_prefetch((const char*)(u64(row) + offset), WRITES);
}

// AMD's processors follow one run of memory fastest if left alone.
static const bool FOLLOWS_RUNS = [] {
#ifdef __x86_64__
    u32 highest, name, rest[2];
    return __get_cpuid(0, &highest, &name, rest, rest + 1) && name == signature_AMD_ebx;
#else
    return false;
#endif
}();

// For rows of which a tile has so many bytes.
INLINE bool needs_prefetch(const Ring& ring, i64 bytes) {
    return !ring.step->capacity && !(FOLLOWS_RUNS && 4 * bytes > 3 * absolute(ring.row_bytes));
}

// A tile's rows are short and far apart, which processors do not foresee. The next arrives while other steps run.
template <int WRITES> INLINE void prefetch_next_row(const Ring& ring, const char* row, i64 bytes) {
    const bool is_dense = ring.pixel_bytes > 0 && ring.pixel_bytes <= 64;
    if (needs_prefetch(ring, bytes) && is_dense && bytes <= 1 << 15)
        for (i64 at = 0; at < bytes + 63; at += 64) prefetch<WRITES>(row, ring.row_bytes + at);
}

template <int VECTORS> struct Group {
    static constexpr int COUNT = VECTORS;
};

// Calls work(at, group) for groups of MOST vectors of SIZE bytes, and then for single ones, until a row is done.
template <int MOST, int SIZE, class Work> INLINE void in_groups(i64 bytes, Work work) {
    i64 at = 0;
    for (; at + MOST * SIZE <= bytes; at += MOST * SIZE) work(at, Group<MOST>());
    for (; at < bytes; at += SIZE) work(at, Group<1>());
}

struct Tile {
    const Pass& pass;
    Ring* rings = nullptr;
    char* arena = nullptr;
    i64 arena_bytes = 0;

    explicit Tile(const Pass& pass) : pass(pass), rings((Ring*)calloc(pass.count, sizeof(Ring))) {}
    ~Tile() {
        free(rings);
        free(arena);
    }

    // The row stays valid until a later row of its step, or any row of a later step, is asked for.
    const char* row(Ring& ring, i64 y) {
        if (!ring.step->loop) return ring.rows + y * ring.row_bytes;
        const i64 slot = y & ring.mask;
        char* out = ring.rows + slot * ring.row_bytes;
        if (ring.held[slot] != y) {
            ring.step->loop(*this, ring, out, y);
            ring.held[slot] = y;
        }
        return out;
    }

    const char* at(const Input& input, i64 y, i64 x) {
        Ring& from = rings[input.step];
        if (from.step->is_splat) return row(from, y * from.step->stride_y);
        return row(from, y) + from.offset(input.plane, x);
    }

    // Where the values for the first column of `ring` are. Inputs of several steps are taken from the latest to the
    // earliest, so that asking for one never replaces another.
    const char* input(const Ring& ring, i64 index, i64 y) {
        const Step& step = *ring.step;
        const Input& input = step.inputs[index];
        return at(input, y * step.stride_y + input.top, ring.begin * step.stride_x + input.left);
    }

    // All of them, which lie in rings.
    const char* const* inputs(const Ring& ring, i64 y) {
        const Input* inputs = ring.step->inputs;
        for (i64 index = 0; index < ring.step->count; index++) {
            const Input &own = inputs[index], &before = inputs[max<i64>(index - 1, 0)];
            const bool same_row =
                index && own.step == before.step && own.top == before.top && own.plane == before.plane;
            ring.pointers[index] =
                same_row ? ring.pointers[index - 1] + (own.left - before.left) * rings[own.step].pixel_bytes
                         : input(ring, index, y);
        }
        return ring.pointers;
    }

    // False if there is no memory for it.
    bool run(char* const* slots, const i64 (&outer)[3], i64 top, i64 bottom, i64 left, i64 right) {
        if (!rings) return false;
        find_columns(left, right);
        if (!lay_out()) return false;
        for (Ring* ring = rings; ring < rings + pass.count; ring++) {
            const Memory& memory = ring->step->memory;
            if (memory.slot < 0) continue;
            ring->rows = slots[memory.slot] + memory.offset + ring->begin * memory.column;
            for (int axis = 0; axis < 3; axis++) ring->rows += outer[axis] * memory.outer[axis];
            ring->row_bytes = memory.row;
        }
        Ring* stores = rings + pass.count;
        while (stores > rings && stores[-1].step->loop && !stores[-1].step->capacity) stores--;
        for (i64 y = top; y < bottom; y++)
            for (Ring* ring = stores; ring < rings + pass.count; ring++)
                ring->step->loop(*this, *ring, ring->rows + y * ring->row_bytes, y);
        return true;
    }

   private:
    void find_columns(i64 left, i64 right) {
        for (i64 index = 0; index < pass.count; index++) {
            const Step& step = pass.steps[index];
            const bool is_store = step.loop && !step.capacity;
            rings[index].step = &step;
            rings[index].begin = is_store ? left : HIGHEST<i64>;
            rings[index].end = is_store ? right : 0;
        }
        for (Ring* ring = rings + pass.count; ring-- > rings;) {
            const Step& step = *ring->step;
            if (step.is_splat) ring->begin = 0, ring->end = 1;
            ring->items = step.is_splat ? 1 : (ring->end - ring->begin) * pass.lanes;
            for (const Input* input = step.inputs; input < step.inputs + step.count; input++) {
                i64 first = ring->begin * step.stride_x + input->left,
                    last = (ring->end - 1) * step.stride_x + input->right;
                if (step.starts) first = step.starts[ring->begin], last = step.starts[ring->end - 1] + input->right;
                if (step.width) {  // a border
                    const auto inside = [&](i64 x) { return min(max<i64>(x, 0), step.width - 1); };
                    first = inside(first), last = inside(last);
                }
                Ring& from = rings[input->step];
                from.begin = min(from.begin, first);
                from.end = max(from.end, last + 1);
            }
        }
    }

    // Goes through the rings twice: to count their bytes, and to place them.
    bool lay_out() {
        constexpr i64 LINE = 64;
        for (int placing = 0; placing < 2; placing++) {
            i64 used = placing ? -u64(arena) % LINE : LINE;  // up to the first whole line
            const auto take = [&](i64 bytes) {
                char* start = placing ? arena + used : nullptr;
                used += round_up(bytes, LINE) + LINE;
                if (placing) ASAN_UNPOISON_MEMORY_REGION(start, bytes);
                return start;
            };
            for (Ring* ring = rings; ring < rings + pass.count; ring++) {
                const Step& step = *ring->step;
                // Scratch rows are as wide as the input's.
                const i64 wider = step.scratch_rows ? (step.inputs[0].right - step.inputs[0].left) * pass.lanes : 0;
                // An odd number of cache lines spreads the rows over the cache's sets.
                ring->pitch = round_up((ring->items + wider) * step.item + 2 * VECTOR_BYTES, LINE) | LINE;
                ring->row_bytes = ring->pitch * step.planes;
                ring->pixel_bytes = step.capacity ? pass.lanes * step.item : step.memory.column;
                ring->mask = step.capacity - 1;
                ring->next = -1;
                ring->rows = take(step.capacity * ring->row_bytes);
                const i64 columns =
                    step.column_state_bytes ? ring->items + step.inputs[0].right - step.inputs[0].left : 0;
                ring->scratch =
                    take(step.scratch_rows * ring->pitch + step.state_bytes + columns * step.column_state_bytes);
                ring->held = (i64*)take(step.capacity * sizeof(i64));
                ring->pointers = (const char**)take(step.count * sizeof(char*));
                for (i64 slot = 0; placing && slot < step.capacity; slot++) ring->held[slot] = -1;
                // Stale bytes after a row could be subnormal floats, which are slow.
                for (i64 row = 1; placing && row <= step.capacity * step.planes; row++)
                    memset(ring->rows + (row - 1) * ring->pitch + ring->items * step.item, 0, VECTOR_BYTES);
            }
            if (placing) break;
            // Not aligned_alloc: glibc's seldom reuses a freed block, so the heap would grow with every call.
            if (used > arena_bytes) {
                free(arena);
                arena = (char*)malloc(used);
                arena_bytes = arena ? used : 0;
                if (!arena) return false;
            }
            ASAN_POISON_MEMORY_REGION(arena, arena_bytes);
        }
        return true;
    }
};
