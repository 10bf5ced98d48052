// One pass of `grow`, with a thread for each pixel.
#include "view.cuh"

#define MEMBER DEVICE
#include "../shared/nearest.h"

struct Args {
    Nearest job;
    i64 pixels;
};

template <class Config> DEVICE void nearest(const Args& args) {
    const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (thread < args.pixels) args.job.side_by_side<1>(thread, 1);
}
