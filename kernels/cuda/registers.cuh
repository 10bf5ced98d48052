// Moves runs of pixels between memory and registers with the widest accesses that their alignment allows.
#include "convert.cuh"

// The widest access that suits every multiple of `bytes`.
DEVICE constexpr int alignment(int bytes) { return bytes % 16 == 0 ? 16 : bytes % 8 == 0 ? 8 : 4; }

// COUNT items that start at an address aligned to ALIGN bytes. The compiler drops loads of items that go unused.
template <class T, int COUNT, int ALIGN> struct Run {
    static constexpr int WORDS = (COUNT * sizeof(T) + ALIGN - 1) / ALIGN * ALIGN / 4;
    struct alignas(ALIGN) Piece {
        u32 word[ALIGN / 4];
    };
    Piece pieces[WORDS * 4 / ALIGN];

    DEVICE u32& word(int index) { return pieces[index / (ALIGN / 4)].word[index % (ALIGN / 4)]; }

    DEVICE void load(const char* address) {
#pragma unroll
        for (int i = 0; i < WORDS * 4 / ALIGN; i++) pieces[i] = ((const Piece*)address)[i];
    }

    // From any offset into shared memory.
    DEVICE void load_shifted(int offset) {
        const u32* words = (const u32*)(shared_memory() + (offset & ~3));
#pragma unroll
        for (int i = 0; i < WORDS; i++) word(i) = __funnelshift_r(words[i], words[i + 1], 8 * offset);
    }

    DEVICE void store(char* address) const {
#pragma unroll
        for (int i = 0; i < WORDS * 4 / ALIGN; i++) ((Piece*)address)[i] = pieces[i];
    }

    template <class To> DEVICE To get(int index) {
        const u32 bits = word(index * sizeof(T) / 4), byte = index * sizeof(T) % 4;
        if constexpr (same<To, float> && (same<T, u8> || same<T, u16>)) {
            // As `convert`, with the item picked in the same instruction. Each digit of the selector names a byte
            // of the result: 0 to 3 are those of `bits`, and 4 to 7 those of the constant.
            const u32 selector = same<T, u8> ? 0x7650 + byte : 0x7610 + 0x11 * byte;
            return __uint_as_float(__byte_perm(bits, BITS_OF_2_TO_23, selector)) - 0x1p23f;
        } else if constexpr (sizeof(T) == 8) {
            return convert<To>(bit_cast<T>(u64(word(2 * index + 1)) << 32 | bits));
        } else {
            return convert<To>(bit_cast<T>(bits >> 8 * byte));
        }
    }

    template <class From> DEVICE void saturate_from(const From (&values)[COUNT]) {
#pragma unroll
        for (int i = 0; i < WORDS; i++) {
            const From* first = values + i * 4 / sizeof(T);
            if constexpr (same<T, u8> && same<From, float>) {
                word(i) = to_bytes(first[0], first[1], first[2], first[3]);
            } else if constexpr (sizeof(T) == 8) {
                word(i) = bit_cast<u64>(saturate<T>(*first)) >> i % 2 * 32;
            } else {
                T items[4 / sizeof(T)];
#pragma unroll
                for (int j = 0; j < 4 / sizeof(T); j++) items[j] = saturate<T>(first[j]);
                word(i) = bit_cast<u32>(items);
            }
        }
    }
};
