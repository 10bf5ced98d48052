// Work on whole planes, which no tile can do. imgpipe/backends/cpu/routines.py cuts it into tasks, and packs those.
#pragma once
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
