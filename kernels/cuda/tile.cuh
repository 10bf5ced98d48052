// The one load and the one store: tiles of any alignment move between global and shared memory in 16-byte pieces.
// A row of a tile is flat: it has LANES interleaved channels for each column.
#include "border.cuh"

// Splits the output into tiles, one for each block.
struct Tiling {
    View in, out;
    Divisor across, down, channels, results;  // how many tiles lie along each axis
    i32 height, width;                        // of a whole tile
};

// The part of the output that a block makes. Those at the right and the bottom may be smaller.
struct Tile {
    Position at;
    int height, width;

    DEVICE Tile(const Tiling& tiling, u32 number = blockIdx.x) {
        u32 rest = number;
        at.x = i64(tiling.across.take(rest)) * tiling.width;
        at.y = i64(tiling.down.take(rest)) * tiling.height;
        at.channel = tiling.channels.take(rest);
        at.result = tiling.results.take(rest);
        at.frame = rest;
        height = min(i64(tiling.height), tiling.out.size[ROW] - at.y);
        width = min(i64(tiling.width), tiling.out.size[COLUMN] - at.x);
    }
};

// Numbers the cells of a grid row by row. The inverse is 2^31 / columns, a little high: exact for 2^17 cells.
struct Grid {
    static constexpr float OVER_2_TO_31 = 0x1p31f + 2048;  // makes up for the error of the fast division
    int columns, cells;
    u32 inverse;

    DEVICE Grid(int rows, int columns)
        : columns(columns), cells(rows * columns), inverse(u32(__fdividef(OVER_2_TO_31, max(columns, 1))) + 1) {}
    DEVICE int row(int cell) const { return __umulhi(2 * cell, inverse); }
    DEVICE int column(int cell) const { return cell - row(cell) * columns; }
};

// Which rows and columns of a tile lie inside the frame.
struct Inside {
    int height, width, top, bottom, left, right;

    DEVICE Inside(const Border& border, const Position& at, int height, int width) : height(height), width(width) {
        top = min(max(border.top - at.y, 0ll), i64(height));
        bottom = min(max(border.top + border.height - at.y, 0ll), i64(height));
        left = min(max(border.left - at.x, 0ll), i64(width));
        right = min(max(border.left + border.width - at.x, 0ll), i64(width));
    }

    // Whether no pixel of the tile needs the border.
    DEVICE bool all() const { return bottom - top == height && right - left == width; }
};

// The 16 bytes that start `shift` bytes into two aligned pieces.
DEVICE uint4 realign(uint4 low, uint4 high, u32 shift) {
    u32 word[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < 6; i++) word[i] = shift & 8 ? word[i + 2] : word[i];
#pragma unroll
    for (int i = 0; i < 5; i++) word[i] = shift & 4 ? word[i + 1] : word[i];
#pragma unroll
    for (int i = 0; i < 4; i++) word[i] = __funnelshift_r(word[i], word[i + 1], 8 * shift);
    return make_uint4(word[0], word[1], word[2], word[3]);
}

// Where rows lie in shared memory, in bytes.
struct Rows {
    int start, pitch;

    // Rows that are misaligned exactly as those in global memory, so pieces can be copied as they are. They take up to
    // 16 bytes more than `pitch` each, and 16 at the start.
    DEVICE Rows shifted_like(const char* global, i64 global_pitch) const {
        return {settled(start + int(u64(global) % 16)), settled(pitch + int(global_pitch & 15))};
    }
};

// Gives the pixels of a tile that lie outside the frame their values: those that the border repeats, where the tile
// holds them, and otherwise elsewhere(y, x, lane). Starts and ends with a barrier.
template <class T, int LANES, int THREADS, class Elsewhere>
DEVICE void fill_border(Rows rows, const Inside& inside, const Border& border, Elsewhere elsewhere) {
    __syncthreads();
    if (inside.all()) return;
    const int mode = border.mode, height = inside.bottom - inside.top, width = inside.right - inside.left;
    const auto pixel = [&](int y, int x) { return (T*)(shared_memory() + rows.start + y * rows.pitch) + x * LANES; };
    // Whole rows above and below the frame, and then the ends of the rows between them.
    const Grid bands(inside.height - height, inside.width), sides(height, inside.width - width);
#pragma unroll 1
    for (int index = threadIdx.x; index < bands.cells + sides.cells; index += THREADS) {
        const bool in_band = index < bands.cells;
        const Grid grid = in_band ? bands : sides;
        const int cell = in_band ? index : index - bands.cells, row = grid.row(cell), column = grid.column(cell);
        const int y = in_band ? (row < inside.top ? row : row + height) : row + inside.top;
        const int x = in_band || column < inside.left ? column : column + width;
        const int from_y = fold_once(y - inside.top, height, mode), from_x = fold_once(x - inside.left, width, mode);
        const bool held = mode != WRAP && u32(from_y) < u32(height) && u32(from_x) < u32(width);
#pragma unroll 4
        for (int lane = 0; lane < LANES; lane++)
            pixel(y, x)[lane] = mode == CONSTANT ? bit_cast<T>(border.fill)
                                : held           ? pixel(inside.top + from_y, inside.left + from_x)[lane]
                                                 : elsewhere(y, x, lane);
    }
    __syncthreads();
}

// The same for a tile of the input, which reads from global memory what it does not hold.
template <class T, int LANES, int THREADS>
DEVICE void complete_tile(Rows rows, const Inside& inside, const View& in, const Border& border, const Position& at) {
    fill_border<T, LANES, THREADS>(rows, inside, border, [&](int y, int x, int lane) {
        return border.read<T>(in, {at.frame, at.result, at.channel + lane, at.y + y, at.x + x});
    });
}

// Loads the bordered input from `at` into `room`, shifted as the input's rows are. Rows have 16 bytes to spare.
template <class T, int LANES, int THREADS>
DEVICE Rows load_shifted_tile(Rows room, const View& in, const Border& border, const Position& at, int height,
                              int width) {
    constexpr int PIXEL = LANES * sizeof(T);
    const Inside inside(border, at, height, width);
    const i64 pitch = in.stride[ROW];
    const char* corner = in.address({at.frame, at.result, at.channel, at.y - border.top, at.x - border.left});
    const Rows rows = room.shifted_like(corner, pitch);
    const char* origin = settled(corner + inside.top * pitch + inside.left * PIXEL);
    const int first = settled(rows.start + inside.top * rows.pitch + inside.left * PIXEL),
              bytes = (inside.right - inside.left) * PIXEL;
    const Grid pieces(inside.bottom - inside.top, bytes > 0 ? ceil_div(bytes + 15, 16) : 0);
#pragma unroll 2
    for (int piece = threadIdx.x; piece < pieces.cells; piece += THREADS) {
        const int row = pieces.row(piece), place = first + row * rows.pitch,
                  byte = 16 * pieces.column(piece) - (place & 15);
        if (byte < bytes) start_copy(shared_memory() + place + byte, origin + u32(row) * pitch + byte);
    }
    finish_copies();
    complete_tile<T, LANES, THREADS>(rows, inside, in, border, at);
    return rows;
}

// Fills aligned rows of PITCH bytes at `offset` with the bordered input from `at`, starting LEAD bytes into each. Ends
// with a barrier. Reads no aligned piece that lies wholly outside a row of the input.
template <class T, int LANES, int PITCH, int LEAD, int THREADS>
DEVICE void load_tile(int offset, const View& in, const Border& border, const Position& at, int height, int width) {
    constexpr int PIXEL = LANES * sizeof(T), IN_FLIGHT = 4;
    const Inside inside(border, at, height, width);
    const int first = (LEAD + inside.left * PIXEL) & ~15;
    const int begin = LEAD + inside.left * PIXEL - first, end = LEAD + inside.right * PIXEL - first;
    const i64 pitch = in.stride[ROW];
    const Position corner = {at.frame, at.result, at.channel, at.y - border.top + inside.top, at.x - border.left};
    const char* origin = settled(in.address(corner) - LEAD + first);
    char* target = shared_memory() + settled(offset + inside.top * PITCH + first);
    const Grid pieces(inside.bottom - inside.top, end > begin ? ceil_div(end, 16) : 0);

    if ((u64(origin) | pitch) % 16 == 0) {
#pragma unroll 2
        for (int piece = threadIdx.x; piece < pieces.cells; piece += THREADS) {
            const int row = pieces.row(piece), byte = 16 * pieces.column(piece);
            start_copy(target + row * PITCH + byte, origin + u32(row) * pitch + u32(byte));
        }
        finish_copies();
    } else {
        // Each piece is cut out of the two aligned ones around it. Several loads are under way at once.
#pragma unroll 1
        for (int base = threadIdx.x; base < pieces.cells; base += IN_FLIGHT * THREADS) {
            uint4 low[IN_FLIGHT], high[IN_FLIGHT];
            u32 shift[IN_FLIGHT], place[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                const int piece = base + i * THREADS, row = pieces.row(piece), byte = 16 * pieces.column(piece);
                const char* start = origin + u32(row) * pitch + u32(byte);
                shift[i] = u64(start) % 16;
                place[i] = row * PITCH + byte;
                const int middle = byte + 16 - shift[i];
                low[i] = high[i] = make_uint4(0, 0, 0, 0);
                if (piece < pieces.cells && middle > begin) low[i] = __ldg((const uint4*)(start - shift[i]));
                if (piece < pieces.cells && middle < end) high[i] = __ldg((const uint4*)(start - shift[i]) + 1);
            }
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                if (base + i * THREADS < pieces.cells)
                    *(uint4*)(target + place[i]) = realign(low[i], high[i], shift[i]);
        }
    }
    complete_tile<T, LANES, THREADS>({offset + LEAD, PITCH}, inside, in, border, at);
}

// Copies one piece and steps past it, if `count` has the bit of the piece's size.
template <class Piece> DEVICE void copy_if(int count, char*& to, const char*& from) {
    if (!(count & sizeof(Piece))) return;
    *(Piece*)to = *(const Piece*)from;
    to += sizeof(Piece);
    from += sizeof(Piece);
}

// Writes `bytes` from each of the rows, which are shifted as those of `out` are.
template <int THREADS> DEVICE void store_shifted_tile(Rows rows, char* out, i64 pitch, int height, int bytes) {
    out = settled(out);
    const Grid pieces(height, bytes / 16);
#pragma unroll 2
    for (int piece = threadIdx.x; piece < pieces.cells; piece += THREADS) {
        const int row = pieces.row(piece), place = rows.start + row * rows.pitch,
                  byte = 16 * pieces.column(piece) + (-place & 15);
        if (byte + 16 <= bytes)
            *(uint4*)(out + u32(row) * pitch + u32(byte)) = *(const uint4*)(shared_memory() + place + byte);
    }
    if ((rows.start | rows.pitch | bytes) % 16 == 0) return;
    // What is left of a row lies before its first aligned piece and after its last.
#pragma unroll 1
    for (int row = threadIdx.x; row < height; row += THREADS) {
        const int place = rows.start + row * rows.pitch, head = -place & 15, tail = (bytes - head) & 15;
        char* to = out + row * pitch;
        const char* from = shared_memory() + place;
        if (head > bytes) {
#pragma unroll 1
            for (int byte = 0; byte < bytes; byte++) to[byte] = from[byte];
            continue;
        }
        copy_if<u8>(head, to, from);
        copy_if<u16>(head, to, from);
        copy_if<u32>(head, to, from);
        copy_if<u64>(head, to, from);
        to += bytes - head - tail;
        from += bytes - head - tail;
        copy_if<u64>(tail, to, from);
        copy_if<u32>(tail, to, from);
        copy_if<u16>(tail, to, from);
        copy_if<u8>(tail, to, from);
    }
}

// Writes `bytes` from each row of an aligned tile, whose rows have 16 bytes to spare.
template <class T, int PITCH, int THREADS>
DEVICE void store_tile(const char* tile, char* out, i64 pitch, int height, int bytes) {
    out = settled(out);
    const Grid pieces(height, bytes / 16);
    const bool aligned = (u64(out) | pitch) % 16 == 0;
    if (aligned) {
#pragma unroll 2
        for (int piece = threadIdx.x; piece < pieces.cells; piece += THREADS) {
            const int row = pieces.row(piece), byte = 16 * pieces.column(piece);
            *(uint4*)(out + row * pitch + byte) = *(const uint4*)(tile + row * PITCH + byte);
        }
        if (bytes % 16 == 0) return;
    } else {
#pragma unroll 2
        for (int piece = threadIdx.x; piece < pieces.cells; piece += THREADS) {
            const int row = pieces.row(piece), byte = 16 * pieces.column(piece);
            char* start = out + row * pitch + byte;
            const int shift = -u32(u64(start)) % 16;
            const uint4* pair = (const uint4*)(tile + row * PITCH + byte);
            if (byte + shift + 16 <= bytes) *(uint4*)(start + shift) = realign(pair[0], pair[1], shift);
        }
    }
    // What is left of a row lies before its first aligned piece and after its last.
    constexpr int ITEMS = 16 / sizeof(T);
#pragma unroll 2
    for (int index = threadIdx.x; index < height * ITEMS; index += THREADS) {
        const int row = index / ITEMS, byte = index % ITEMS * sizeof(T);
        char* start = out + row * pitch;
        const int head = min(int(-u32(u64(start)) % 16), bytes), tail = head + ((bytes - head) & ~15) + byte;
        if (byte < head) *(T*)(start + byte) = *(const T*)(tile + row * PITCH + byte);
        if (tail < bytes) *(T*)(start + tail) = *(const T*)(tile + row * PITCH + tail);
    }
}
