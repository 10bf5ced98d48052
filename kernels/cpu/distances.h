// One pass of a distance transform: along each line, the least of value[c] + (spacing * (x - c))^2 over all c.
#pragma once
#include <stdlib.h>

#include "convert.h"
#include "views.h"

// Lines run along the columns, and a task has `band_rows` of them.
struct Distances {
    View out, in;
    Convert read, write;  // to and from float64
    i64 band_rows;
    i64 no_steps;  // unless it is 0, the input counts steps, and from so many on has found nothing
    i64 takes_root;
    double step, spacing;
    i64 is_out_of_memory;

    // For values that are not 0, but perhaps for the two at the ends. The parabolas that are lowest somewhere are the
    // lower convex hull of value + weight * c^2. `sites` has their places, and `heights` that sum.
    void lower_envelope(const double* values, double* least, i64 count, double* sites, double* heights) const {
        const double weight = spacing * spacing;
        i64 size = 0;
        for (i64 c = 0; c < count; c++) {
            if (values[c] > HIGHEST<double>) continue;
            const double at = c, height = values[c] + weight * at * at;
            while (size > 1 && (height - heights[size - 1]) * (sites[size - 1] - sites[size - 2]) <=
                                   (heights[size - 1] - heights[size - 2]) * (at - sites[size - 1]))
                size--;
            sites[size] = at, heights[size++] = height;
        }
        if (!size) return void(memcpy(least, values, count * sizeof(double)));
        for (i64 site = 0, x = 0; site < size; site++) {
            const double at = sites[site], value = values[i64(at)];
            i64 end = count;  // where the next one takes over
            if (site + 1 < size) {
                const double meeting = (heights[site + 1] - heights[site]) / (2 * weight * (sites[site + 1] - at));
                end = min<double>(count, max(0.0, meeting + 1));
            }
            for (; x < end; x++) least[x] = value + weight * (x - at) * (x - at);
        }
    }

    void line(double* values, double* least, i64 length) const {
        if (const double none = no_steps, size = step; none)
            for (i64 x = 0; x < length; x++)
                values[x] = values[x] >= none ? __builtin_inf() : (values[x] * size) * (values[x] * size);
        // Nothing beyond a 0 can be nearer than that.
        for (i64 x = 0; x < length; x++) {
            least[x] = 0;
            if (values[x] == 0) continue;
            const i64 start = max<i64>(x - 1, 0);
            while (x < length - 1 && values[x] != 0) x++;
            lower_envelope(values + start, least + start, x + 1 - start, least + length, least + 2 * length);
        }
        if (takes_root)
            for (i64 x = 0; x < length; x++) least[x] = __builtin_sqrt(least[x]);
    }

    void band(i64 number) const {
        const i64 length = in.size[COLUMN], top = take(number, (in.size[ROW] - 1) / band_rows + 1) * band_rows;
        const i64 channel = take(number, in.size[CHANNEL]), result = take(number, in.size[RESULT]);
        double* const values = (double*)malloc(4 * length * sizeof(double));
        if (!values) return __atomic_store_n((i64*)&is_out_of_memory, 1, __ATOMIC_RELAXED);
        for (i64 y = top; y < min(top + band_rows, in.size[ROW]); y++) {
            const i64 at[5] = {number, result, channel, y, 0};
            read((char*)values, sizeof(double), in.address(at), in.stride[COLUMN], length);
            line(values, values + length, length);
            write(out.address(at), out.stride[COLUMN], (char*)(values + length), sizeof(double), length);
        }
        free(values);
    }
};
