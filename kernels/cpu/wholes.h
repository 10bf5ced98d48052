// Work on whole planes, which no tile can do. imgpipe/backends/cpu/routines.py cuts it into tasks, and packs those.
#pragma once
#include <stdlib.h>

#include "simd.h"

// Counts each value of 1 or 2 bytes (`item`). Any past the `last` bin go into that one. Strides are in bytes.
struct Counting {
    const char* values;
    i64 item, height, width, down, across, last;
    u32* counts;
};

static bool run(const Counting& task) {
    auto [values, item, height, width, down, across, last, counts] = task;
    u32 parts[4][256] = {};  // equal bytes in a row would each wait for the count before
    for (const char* row = values; height--; row += down) {
        i64 x = 0;
        for (; item == 1 && x + 4 <= width; x += 4)
            for (int part = 0; part < 4; part++) parts[part][u8(row[(x + part) * across])]++;
        for (; x < width; x++) counts[min<i64>(item == 1 ? u8(row[x * across]) : load<u16>(row + x * across), last)]++;
    }
    for (int value = 0; value < 256; value++)
        if (const u32 count = parts[0][value] + parts[1][value] + parts[2][value] + parts[3][value])
            counts[min<i64>(value, last)] += count;
    return true;
}

// Ridges in a band of rows. `above` leads from each weak one in the first row, in a circle, through those that are
// linked with it by earlier rows.
struct Band {
    static constexpr u8 WEAK = 1, SEEN = 2, STRONG = 255;
    struct Place {
        i64 y, x;
    };
    u8* const pixels;
    const i64 height, width, pitch;
    const i64* const above;
    Place* stack = nullptr;
    i64 room = 0;

    ~Band() { free(stack); }

    template <class Visit> void around(Place at, Visit visit) const {
        for (i64 y = max<i64>(at.y - 1, 0); y < min(at.y + 2, height); y++)
            for (i64 x = max<i64>(at.x - 1, 0); x < min(at.x + 2, width); x++)
                visit(Place{y, x}, pixels[y * pitch + x]);
    }

    // Marks all weak ones that are linked with this one, and shows each to `found`. False if memory runs out.
    template <class Found> bool flood(Place start, u8 mark, Found found) {
        i64 count = 0;
        const auto take = [&](Place at, u8& value) {
            if (value != WEAK) return;
            value = mark;
            stack[count++] = at;
        };
        pixels[start.y * pitch + start.x] = mark;
        for (Place at = start;; at = stack[--count]) {
            constexpr int MOST_TAKEN = 10;  // a square of nine, and one by way of `above`
            if (count + MOST_TAKEN > room) {
                room = 2 * room + 1024;
                Place* larger = (Place*)realloc(stack, room * sizeof(Place));
                if (!larger) return false;
                stack = larger;
            }
            found(at);
            around(at, take);
            if (above && !at.y) take({0, above[at.x]}, pixels[above[at.x]]);
            if (!count) return true;
        }
    }

    template <class Work> bool each_weak(i64 y, Work work) {
        u8* const row = pixels + y * pitch;
        for (u8* at = row; (at = (u8*)memchr(at, WEAK, row + width - at)); at++)
            if (!work(Place{y, at - row})) return false;
        return true;
    }
};

// Follows edges from the weak ridges in rows `first` to `end` that touch a strong one. If there is a `below`, it
// becomes the next band's `above`, and some weak ridges are left as SEEN.
struct Linking {
    u8* pixels;
    i64 height, width, pitch, first, end;
    const i64* above;
    i64* below;
};

// False if memory runs out.
static bool run(const Linking& task) {
    u8* const pixels = task.pixels;
    i64* const below = task.below;
    const i64 height = task.height, width = task.width, pitch = task.pitch;
    Band band = {pixels, height, width, pitch, task.above};
    const auto follow = [&](Band::Place at) {
        bool touches = false;
        if (at.y > 0 && at.y < height - 1 && at.x > 0 && at.x < width - 2) {
            const char* corner = (const char*)pixels + (at.y - 1) * pitch + at.x - 1;
            const u32 all = load<u32>(corner) | load<u32>(corner + pitch) | load<u32>(corner + 2 * pitch);
            touches = all & 0x808080;  // of the first three bytes, only a strong one has its highest bit set
        } else {
            band.around(at, [&](Band::Place, u8 value) { touches |= value == Band::STRONG; });
        }
        return !touches || band.flood(at, Band::STRONG, [](Band::Place) {});
    };
    for (i64 y = task.first; y < task.end; y++)
        if (!band.each_weak(y, follow)) return false;
    return !below || band.each_weak(height - 1, [&](Band::Place start) {
        below[start.x] = start.x;
        return band.flood(start, Band::SEEN, [&](Band::Place at) {
            if (at.y != height - 1 || at.x == start.x) return;
            // It joins the circle, right after the start.
            below[at.x] = below[start.x];
            below[start.x] = at.x;
        });
    });
}
