// What a thread of stencil.cu reads, and the patches that it can fill other than with one weighted sum.
// imgpipe/backends/cuda/templates/networks.py writes those of ranks.
#include "registers.cuh"
#include "tile.cuh"

template <class Pass> using Sums = typename Pass::Sum[Pass::KERNELS][Pass::HEIGHT][Pass::RUN];

// The first SPAN items of one line of a patch's window.
template <class Pass, int SPAN> struct Items {
    using In = typename Pass::In;
    static constexpr int ALIGN = Pass::SHIFTED ? 4 : alignment(Pass::RUN / Pass::FANS * Pass::STRIDE_X * sizeof(In));
    static constexpr int SKIP = Pass::LEAD % ALIGN / sizeof(In);
    Run<In, SKIP + SPAN, ALIGN> run;

    DEVICE Items(Rows in, int line) {
        if constexpr (Pass::SHIFTED) run.load_shifted(in.start + line * in.pitch);
        else run.load(shared_memory() + in.start + line * in.pitch + Pass::LEAD / ALIGN * ALIGN);
    }

    template <class To> DEVICE To get(int index) { return run.template get<To>(SKIP + index); }

    // Two integers of 1 or 2 bytes as the halves of a word. A byte stands twice in its half, which keeps their order.
    DEVICE u32 pair(int first, int second) {
        const int a = (SKIP + first) * sizeof(In), b = (SKIP + second) * sizeof(In), wide = sizeof(In) - 1;
        // Each digit of the selector names a byte of the result: 0 to 3 in the first word, and 4 to 7 in the second.
        return __byte_perm(run.word(a / 4), run.word(b / 4),
                           (a % 4 * 0x11 + wide * 0x10) | ((4 + b % 4) * 0x11 + wide * 0x10) << 8);
    }
};

// Canny's thinning, with Sobel's gradients: 255 for a strong ridge, 1 for a weak one, and 0 elsewhere.
// `numbers` are the two levels, and then the first and last rows and columns whose gradients count.
template <class Pass, class Real, bool SQUARES>
DEVICE void find_ridges(Sums<Pass>& sums, Rows in, const double* numbers, i64 top, i64 left) {
    constexpr int HEIGHT = Pass::HEIGHT, RUN = Pass::RUN, WIDE = RUN + 2;
    const Real low = numbers[0], high = numbers[1];
    // No patch is 64 wide, so a limit further off than that never counts.
    const auto within = [](double distance) { return int(min(max(distance, -2.0), 64.0)); };
    const int first_y = within(numbers[2] - top), last_y = within(numbers[3] - top);
    const int first_x = within(numbers[4] - left), last_x = within(numbers[5] - left);
    Real steps[HEIGHT + 4][WIDE], means[HEIGHT + 4][WIDE], across[HEIGHT + 2][WIDE], down[HEIGHT + 2][WIDE],
        size[HEIGHT + 2][WIDE];
#pragma unroll
    for (int line = 0; line < HEIGHT + 4; line++) {
        Items<Pass, WIDE + 2> items(in, line);
#pragma unroll
        for (int x = 0; x < WIDE; x++) {
            const auto value = [&](int column) { return items.template get<Real>(x + column); };
            steps[line][x] = value(2) - value(0);
            means[line][x] = fma(value(1), Real(2), value(0) + value(2));
            if (const int y = line - 2; y >= 0) {
                const Real a = across[y][x] = fma(steps[y + 1][x], Real(2), steps[y][x] + steps[line][x]);
                const Real b = down[y][x] = means[line][x] - means[y][x];
                const bool counts = y - 1 >= first_y && y - 1 <= last_y && x - 1 >= first_x && x - 1 <= last_x;
                size[y][x] = !counts ? 0 : SQUARES ? a * a + b * b : fabs(a) + fabs(b);
            }
        }
#pragma unroll
        for (int x = 0; x < RUN; x++) {
            const int y = line - 4;
            if (y < 0) continue;
            const auto near = [&](int row, int column) { return size[y + row][x + column]; };
            const Real a = across[y + 1][x + 1], b = down[y + 1][x + 1], own = near(1, 1);
            // OpenCV's slope: tan(22.5 degrees) in 15 bits.
            const Real slope = fabs(a) * Real(13573.0 / 32768);
            const bool flat = fabs(b) < slope;
            const bool steep = fma(fabs(a), Real(-2), fabs(b)) > slope;  // tan(67.5 degrees) is 2 more
            const bool rises = (a < 0) != (b < 0);
            const Real corner = rises ? max(near(0, 2), near(2, 0)) : max(near(0, 0), near(2, 2));
            const Real before = flat ? near(1, 0) : steep ? near(0, 1) : corner;
            const Real after = flat ? near(1, 2) : steep ? near(2, 1) : 0;
            sums[0][y][x] = own > before && own >= after && own > low ? (own > high ? 255 : 1) : 0;
        }
    }
}
