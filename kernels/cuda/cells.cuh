// Has a block go through the values of one cell of a plane. See imgpipe/graph/cells.py.
#include "pack.cuh"

struct Cells {
    View in;
    i64 axis, length, count;  // of the cells of a plane
};

// Takes a count off a number, and gives the remainder.
DEVICE u32 take(u32& number, u32 count) {
    const u32 remainder = number % count;
    number /= count;
    return remainder;
}

struct Cell {
    const View& in;
    Position result = {};  // its plane, and its own number as the row
    const char* corner;
    int height, width;

    DEVICE Cell(const Cells& cells, u32 number) : in(cells.in) {
        result.y = take(number, cells.count), result.channel = take(number, in.size[CHANNEL]);
        result.result = take(number, in.size[RESULT]), result.frame = number;
        const bool is_of_rows = cells.axis == ROW;
        const i64 start = result.y * cells.length, top = is_of_rows ? start : 0, left = is_of_rows ? 0 : start;
        corner = in.address({result.frame, result.result, result.channel, top, left});
        height = is_of_rows ? min(cells.length, in.size[ROW] - top) : in.size[ROW];
        width = is_of_rows ? in.size[COLUMN] : min(cells.length, in.size[COLUMN] - left);
    }

    // Rows are made of aligned pieces of so many items.
    template <class In, int THREADS, int ITEMS, class Visit> DEVICE void each_value(Visit visit) const {
        constexpr int AT_ONCE = 4;
        const int pieces = width / ITEMS, rows_on = THREADS / pieces, pieces_on = THREADS % pieces;
        for (int row = threadIdx.x / pieces, piece = threadIdx.x % pieces; row < height;) {
            Piece<In, ITEMS> loaded[AT_ONCE];
            bool is_inside[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                const char* address = corner + row * in.stride[ROW] + piece * (ITEMS * in.stride[COLUMN]);
                if ((is_inside[i] = row < height)) loaded[i] = load_piece<In, ITEMS>(address);
                row += rows_on, piece += pieces_on;
                if (piece >= pieces) piece -= pieces, row++;
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                if (is_inside[i])
#pragma unroll
                    for (const In value : loaded[i].items) visit(value);
        }
    }
};
