// Convolves layers of complex spectra in depth, each frequency with taps of its own, as kernels/cuda/layers.cu does.
//   blurring:   out[z] = the sum of conjugate(taps[j]) * in[z + j]
//   spreading:  out[z] = the sum of taps[j] * in[z - j], where layers that `in` does not have are 0
#pragma once
#include <stdlib.h>

#include "simd.h"

struct Layers {
    char* data;
    i64 count;
};

// A task takes bytes `first` to `end` of each layer. imgpipe/backends/cpu/routines.py packs it.
struct LayerConvolution {
    Layers out, in, taps;
    i64 layer_bytes, first, end, real_bytes, spreads;
};

template <class T> struct LayerConvolver {
    using V = Vector<T>;
    // So many results share each tap, and so many vectors of a layer are fetched together.
    static constexpr int RESULTS = 4, FETCHED = 512 / sizeof(V);

    // Swaps the real and imaginary part of each number.
    template <int... LANE> static V swapped(V value, Indices<LANE...>) {
        return SHUFFLE(Vector<WholeLike<T>>, value, value, (LANE ^ 1)...);
    }
    static V swapped(V value) { return swapped(value, IndicesBelow<LANES<T>>()); }

    // RESULTS layers of the correlation with taps `first` to `end`. The imaginary parts of the taps count `sign` times.
    static void correlate(V* out, const V* in, const V* taps, i64 first, i64 end, T sign) {
        // For (a + bi) and a tap (c + di), these gather (ac, bd) and (ad, bc).
        V straight[RESULTS] = {}, crossed[RESULTS] = {};
        for (i64 j = first; j < end; j++) {
            const V tap = taps[j], turned = swapped(tap);
            for (int i = 0; i < RESULTS; i++) {
                straight[i] = multiply_add<T>(in[i + j], tap, straight[i]);
                crossed[i] = multiply_add<T>(in[i + j], turned, crossed[i]);
            }
        }
        Vector<WholeLike<T>> is_imaginary;
        for (int lane = 0; lane < LANES<T>; lane++) is_imaginary[lane] = lane % 2;
        for (int i = 0; i < RESULTS; i++)
            out[i] = is_imaginary ? crossed[i] + sign * swapped(crossed[i]) : straight[i] - sign * swapped(straight[i]);
    }

    // Layers lie far apart, so a piece of each is first copied into one line for each vector.
    static void fetch(V* line, i64 pitch, const char* piece, i64 bytes) {
        for (i64 at = 0; at < bytes; at += sizeof(V), line += pitch) {
            __builtin_prefetch((const char*)(u64(piece) + bytes + at));
            if (at + sizeof(V) <= bytes) *line = load<V>(piece + at);
            else memcpy(line, piece + at, bytes - at);
        }
    }

    static void put(char* piece, i64 bytes, const V* line, i64 pitch) {
        for (i64 at = 0; at < bytes; at += sizeof(V), line += pitch) {
            if (at + sizeof(V) <= bytes) store(piece + at, *line);
            else memcpy(piece + at, line, bytes - at);
        }
    }

    static bool run(const LayerConvolution& task) {
        // Spreading is a correlation with the reversed taps, of an input with zeros before it.
        const i64 length = task.taps.count, zeros = task.spreads ? length - 1 : 0;
        const i64 results = round_up(task.out.count, RESULTS), pitch = (2 * (results + length)) | 1;
        char* const memory = (char*)calloc(FETCHED * pitch + 1, sizeof(V));
        if (!memory) return false;
        V *const out = (V*)(memory + -u64(memory) % sizeof(V)), *const taps = out + results, *const in = taps + length;
        for (i64 at = task.first; at < task.end; at += FETCHED * sizeof(V)) {
            const i64 bytes = min<i64>(FETCHED * sizeof(V), task.end - at);
            const auto piece = [&](const Layers& layers, i64 z) { return layers.data + z * task.layer_bytes + at; };
            for (i64 z = 0; z < task.in.count; z++) fetch(in + zeros + z, pitch, piece(task.in, z), bytes);
            for (i64 j = 0; j < length; j++)
                fetch(taps + (task.spreads ? length - 1 - j : j), pitch, piece(task.taps, j), bytes);
            for (i64 line = 0; line < (bytes - 1) / i64(sizeof(V)) * pitch + 1; line += pitch)
                for (i64 z = 0; z < results; z += RESULTS)
                    correlate(out + line + z, in + line + z, taps + line, max<i64>(zeros - z - RESULTS + 1, 0),
                              min(zeros + task.in.count - z, length), task.spreads ? 1 : -1);
            for (i64 z = 0; z < task.out.count; z++) put(piece(task.out, z), bytes, out + z, pitch);
        }
        free(memory);
        return true;
    }
};

// False if memory runs out.
static bool run(const LayerConvolution& task) {
    return task.real_bytes == sizeof(float) ? LayerConvolver<float>::run(task) : LayerConvolver<double>::run(task);
}
