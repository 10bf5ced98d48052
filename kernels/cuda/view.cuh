// What kernels are told about arrays. imgpipe/backends/cuda/launch.py packs these structures.
#include "convert.cuh"

enum Axis { FRAME, RESULT, CHANNEL, ROW, COLUMN };

struct Position {
    i64 frame, result, channel, y, x;
};

// Any value of up to 16 bytes.
struct Bits {
    u64 low, high;
};

// Strides are in bytes.
struct View {
    char* data;
    i64 size[5], stride[5];

    DEVICE char* address(const Position& at) const {
        return data + at.frame * stride[FRAME] + at.result * stride[RESULT] + at.channel * stride[CHANNEL] +
               at.y * stride[ROW] + at.x * stride[COLUMN];
    }

    template <class T> DEVICE T& item(const Position& at) const { return *(T*)address(at); }

    // Tiles also compute positions outside the frame, whose results go unused.
    template <class T> DEVICE T nearest(Position at) const {
        at.y = min(max(at.y, 0ll), size[ROW] - 1);
        at.x = min(max(at.x, 0ll), size[COLUMN] - 1);
        return item<T>(at);
    }
};

// Division of numbers below 2^31 by a constant of the launch, as a multiplication and a shift.
struct Divisor {
    u32 value, multiplier, shift, unused;

    // Gives the remainder, and leaves the quotient in `number`.
    DEVICE u32 take(u32& number) const {
        const u32 quotient = (__umulhi(number, multiplier) + number) >> shift;
        const u32 remainder = number - quotient * value;
        number = quotient;
        return remainder;
    }
};

// The arguments of fused pointwise code.
template <int SCALARS, int OPERANDS> struct Pointwise {
    Bits scalars[SCALARS];
    View operands[OPERANDS];
};

DEVICE int ceil_div(int count, int step) { return (count + step - 1) / step; }
