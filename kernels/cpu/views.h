// Arrays of five axes, for work that takes them whole. imgpipe/backends/cpu/routines.py packs them.
#pragma once
#include "simd.h"

enum Axis { FRAME, RESULT, CHANNEL, ROW, COLUMN };

// Strides are in bytes, and 0 along an axis that broadcasts.
struct View {
    char* data;
    i64 size[5], stride[5];

    char* address(const i64 (&at)[5]) const {
        i64 offset = 0;
        for (int axis = 0; axis < 5; axis++) offset += at[axis] * stride[axis];
        return data + offset;
    }
};

// Takes a count off the number of a task, and gives the remainder.
INLINE i64 take(i64& number, i64 count) {
    const i64 remainder = number % count;
    number /= count;
    return remainder;
}
