// What the lanes of a warp do together.
#include "convert.cuh"

template <class T> DEVICE T from_lane(T value, int lane) {
    u32 words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (u32& word : words) word = __shfl_sync(WHOLE_WARP, word, lane);
    return bit_cast<T>(words);
}

// Combines this lane's value with those before it.
template <class T, class Combine> DEVICE T running_total(T value, Combine combine) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const T earlier = from_lane(value, lane - distance);
        if (lane >= distance) value = combine(earlier, value);
    }
    return value;
}

template <class T> DEVICE T running_sum(T value) {
    return running_total(value, [](T a, T b) { return T(a + b); });
}
