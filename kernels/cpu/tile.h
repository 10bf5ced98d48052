// A pass is a list of steps, each of which makes rows from the rows of earlier ones. A tile asks its last steps for
// one row after another. Every step keeps its latest rows in a ring, so a chain's intermediates stay in the cache.
// imgpipe/backends/cpu/structs.py mirrors Input, Memory, Step and Pass.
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
// Writes row `y` of its step to `out`.
using Loop = void (*)(Tile& tile, Ring& ring, char* out, i64 y);

// Output (x, y) reads `plane` of `step` in row y * stride_y + top, from column x * stride_x + left to + right.
struct Input {
    i64 step, plane, top, left, right;
};

// One plane of the array in `slot`, in bytes. `outer` are the strides of the pass's outer loops.
struct Memory {
    i64 slot, offset, outer[3], row, column;
};

struct Step {
    Loop loop;        // null if the step only stands for rows that lie in `memory`
    Convert convert;  // for the loops that change a type
    const Input* inputs;
    const char* table;  // constants, whose layout each loop describes
    const i64* starts;  // if not null, each column's first input column, in place of x * stride_x
    i64 count;          // of inputs
    i64 stride_y, stride_x;
    i64 item;           // bytes of one value
    i64 planes;         // rows that one call of the loop makes, one for each kernel or channel
    i64 capacity;       // rows in the ring, a power of two; 0 if the rows go to `memory`
    i64 scratch_rows;   // rows for the loop's own use
    i64 is_splat;       // its row is one vector that serves every column; with stride_y 0, every row too
    i64 height, width;  // of what it reads, for the loops that meet its edge
    i64 window_rows;
    i64 option;                           // one number, whose meaning each loop describes
    i64 state_bytes, column_state_bytes;  // more room after the scratch rows: in all, and for each input column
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
    i64* held;              // which row each slot has
    const char** pointers;  // room for one address for each input
    i64 begin, end;
    i64 items;                          // values in a row
    i64 pitch, row_bytes, pixel_bytes;  // from one plane, row and column to the next
    i64 mask;                           // row y lies in slot y & mask
    i64 next;                           // where a loop that goes on from the row before has got to; -1 at first

    i64 offset(i64 plane, i64 x) const { return plane * pitch + (x - begin) * pixel_bytes; }
};

constexpr int CACHE_LINE = 64;
// How far ahead of its work a loop asks for memory.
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

// Whether to prefetch the rows of `ring`, of which a tile has `bytes` each. Rings themselves are in the cache.
INLINE bool needs_prefetch(const Ring& ring, i64 bytes) {
    return !ring.step->capacity && !(FOLLOWS_RUNS && 4 * bytes > 3 * absolute(ring.row_bytes));
}

// A tile's rows are short and far apart, which processors do not foresee. The next arrives while other steps run.
template <int WRITES> INLINE void prefetch_next_row(const Ring& ring, const char* row, i64 bytes) {
    constexpr i64 FIRST_CACHE_BYTES = 32 << 10;
    const bool is_dense = ring.pixel_bytes > 0 && ring.pixel_bytes <= CACHE_LINE;
    if (needs_prefetch(ring, bytes) && is_dense && bytes <= FIRST_CACHE_BYTES)
        for (i64 at = 0; at < bytes + CACHE_LINE - 1; at += CACHE_LINE) prefetch<WRITES>(row, ring.row_bytes + at);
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

// One thread's rings for a pass. It runs one rectangle of the result after another.
struct Tile {
    const Pass& pass;
    Ring* rings = nullptr;
    char* arena = nullptr;
    i64 arena_bytes = 0;
    u64 upcoming = 0, upcoming_end = 0;  // what is left to ask for, of the row of memory that will be copied next

    explicit Tile(const Pass& pass) : pass(pass), rings((Ring*)calloc(pass.count, sizeof(Ring))) {}
    ~Tile() {
        free(rings);
        free(arena);
    }

    // For a step that copies a row from memory. It would wait for the next one, so others fetch that as they work.
    void expect_next_row(const Ring& from, const char* row, i64 bytes) {
        prefetch_next_row<0>(from, row, bytes);
        if (!from.step->loop && !needs_prefetch(from, bytes))
            upcoming = u64(row) + from.row_bytes, upcoming_end = upcoming + bytes;
    }

    template <int BYTES> void fetch_ahead() {
        if (upcoming >= upcoming_end) return;
        for (int at = 0; at < BYTES; at += CACHE_LINE) __builtin_prefetch((const char*)(upcoming + at), 0, 2);
        upcoming += BYTES;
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

    // The addresses of all inputs, which have to lie in rings. Neighbours in one row share a look-up.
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

    // Computes and stores a rectangle of the plane at `outer`. False if there is no memory for the rings.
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
        // The steps that write to memory come last, and draw all other rows from the rings.
        Ring* stores = rings + pass.count;
        while (stores > rings && stores[-1].step->loop && !stores[-1].step->capacity) stores--;
        for (i64 y = top; y < bottom; y++)
            for (Ring* ring = stores; ring < rings + pass.count; ring++)
                ring->step->loop(*this, *ring, ring->rows + y * ring->row_bytes, y);
        return true;
    }

   private:
    // Works back from the stores, to the columns that each step has to make.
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

    // The distances in a ring follow from its columns.
    void measure(Ring& ring) const {
        const Step& step = *ring.step;
        // Scratch rows are as wide as the input's.
        const i64 wider = step.scratch_rows ? (step.inputs[0].right - step.inputs[0].left) * pass.lanes : 0;
        // An odd number of cache lines spreads the rows over the cache's sets.
        ring.pitch = round_up((ring.items + wider) * step.item + 2 * VECTOR_BYTES, CACHE_LINE) | CACHE_LINE;
        ring.row_bytes = ring.pitch * step.planes;
        ring.pixel_bytes = step.capacity ? pass.lanes * step.item : step.memory.column;
        ring.mask = step.capacity - 1;
    }

    // Gets a ring's buffers from take(bytes).
    template <class Take> static void place(Ring& ring, Take take) {
        const Step& step = *ring.step;
        const i64 columns = step.column_state_bytes ? ring.items + step.inputs[0].right - step.inputs[0].left : 0;
        ring.rows = take(step.capacity * ring.row_bytes);
        ring.scratch = take(step.scratch_rows * ring.pitch + step.state_bytes + columns * step.column_state_bytes);
        ring.held = (i64*)take(step.capacity * sizeof(i64));
        ring.pointers = (const char**)take(step.count * sizeof(char*));
    }

    static void clear(Ring& ring) {
        const Step& step = *ring.step;
        ring.next = -1;
        for (i64 slot = 0; slot < step.capacity; slot++) ring.held[slot] = -1;
        // Stale bytes after a row could be subnormal floats, which are slow.
        for (i64 row = 0; row < step.capacity * step.planes; row++)
            memset(ring.rows + row * ring.pitch + ring.items * step.item, 0, VECTOR_BYTES);
    }

    bool reserve(i64 bytes) {
        if (bytes <= arena_bytes) return true;
        free(arena);
        // Not aligned_alloc: glibc's seldom reuses a freed block, so the heap would grow with every call.
        arena = (char*)malloc(bytes);
        arena_bytes = arena ? bytes : 0;
        return arena != nullptr;
    }

    // Puts all rings into one block of memory. False if there is none to be had.
    bool lay_out() {
        // A spare line after each buffer lets AddressSanitizer see an overrun.
        const auto padded = [](i64 bytes) { return round_up(bytes, CACHE_LINE) + CACHE_LINE; };
        i64 needed = CACHE_LINE;
        for (Ring* ring = rings; ring < rings + pass.count; ring++) {
            measure(*ring);
            place(*ring, [&](i64 bytes) -> char* {
                needed += padded(bytes);
                return nullptr;
            });
        }
        if (!reserve(needed)) return false;
        ASAN_POISON_MEMORY_REGION(arena, arena_bytes);
        char* unused = arena + -u64(arena) % CACHE_LINE;
        for (Ring* ring = rings; ring < rings + pass.count; ring++) {
            place(*ring, [&](i64 bytes) {
                char* buffer = unused;
                unused += padded(bytes);
                ASAN_UNPOISON_MEMORY_REGION(buffer, bytes);
                return buffer;
            });
            clear(*ring);
        }
        return true;
    }
};
