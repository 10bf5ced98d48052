// Pointwise work on a few values of any strides. A thread makes one value of the first of the views.
#include "pack.cuh"

template <class Config, class Args> DEVICE void few(const Args& args) {
    const View& out = args.views[0];
    u32 rest = blockIdx.x * blockDim.x + threadIdx.x;
    i64 index[5];
#pragma unroll
    for (int axis = 4; axis >= 0; axis--) index[axis] = rest % u32(out.size[axis]), rest /= u32(out.size[axis]);
    if (rest) return;
    const Position at = {index[FRAME], index[RESULT], index[CHANNEL], index[ROW], index[COLUMN]};
    out.item<decltype(Config::value(args, at))>(at) = Config::value(args, at);
}
