// The arithmetic of `Bilateral` in imgpipe/graph/neighbours.py.
#include "convert.cuh"

// Finds the means of EACH pixels in all their channels, from value(pixel, offset, channel). The first of the `offsets`
// is the centre's. Values are halved, so that the difference of the largest and the least stays finite.
template <class Sum, int EACH, int CHANNELS, class Offset, class Value>
DEVICE void bilateral_means(Sum (&sums)[EACH][CHANNELS], const Sum* exponents, const Offset* offsets, int count,
                            Value value) {
    const Sum scale = 4 * exponents[0], half = 0.5f;
    Sum centres[EACH][CHANNELS], totals[EACH];
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        totals[i] = 1;
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) centres[i][c] = half * value(i, offsets[0], c), sums[i][c] = 0;
    }
#pragma unroll 2
    for (int place = 1; place < count; place++) {
        const Offset offset = __ldg(offsets + place);
        const Sum by_place = __ldg(exponents + place);
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            Sum differences[CHANNELS], distance;
#pragma unroll
            for (int c = 0; c < CHANNELS; c++) {
                differences[c] = fma(value(i, offset, c), half, -centres[i][c]);
                distance = c ? distance + fabs(differences[c]) : fabs(differences[c]);
            }
            const Sum weight = power_of_two(fma(distance * scale, distance, by_place));
            totals[i] += weight;
#pragma unroll
            for (int c = 0; c < CHANNELS; c++) sums[i][c] = fma(weight, differences[c], sums[i][c]);
        }
    }
#pragma unroll
    for (int i = 0; i < EACH; i++)
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) sums[i][c] = 2 * (centres[i][c] + sums[i][c] / totals[i]);
}
