// Several items that move as one wider element.
#include "view.cuh"

// A type of SIZE bytes.
template <int SIZE> struct Carrier {
    using Type = Bits;
};
template <> struct Carrier<1> {
    using Type = u8;
};
template <> struct Carrier<2> {
    using Type = u16;
};
template <> struct Carrier<4> {
    using Type = u32;
};
template <> struct Carrier<8> {
    using Type = u64;
};

template <class T, int COUNT> struct Piece {
    T items[COUNT];
};

// What CuPy's elementwise kernels move.
template <int SIZE, int COUNT> using Pack = Piece<typename Carrier<SIZE>::Type, COUNT>;

// The address is aligned to the piece's size.
template <class T, int COUNT> DEVICE Piece<T, COUNT> load_piece(const char* address) {
    if constexpr (COUNT * sizeof(T) == 16) return bit_cast<Piece<T, COUNT>>(__ldg((const uint4*)address));
    else return bit_cast<Piece<T, COUNT>>(__ldg((const typename Carrier<COUNT * sizeof(T)>::Type*)address));
}

template <class T, int COUNT> DEVICE void store_piece(char* address, const Piece<T, COUNT>& piece) {
    using Element = typename Carrier<COUNT * sizeof(T)>::Type;
    *(Element*)address = bit_cast<Element>(piece);
}

template <class To, class From> DEVICE void assign_bits(To& to, const From& from) { to = bit_cast<To>(from); }

// Four items from any address. Those past the one that lies `last` bytes on are not read, and have no meaning.
template <class T> DEVICE Piece<T, 4> load_four(const char* address, int last) {
    if constexpr (sizeof(T) <= 2) {
        const int skipped = u64(address) % 4;
        const u32* first = (const u32*)(address - skipped);
        u32 words[sizeof(T) + 1], shifted[sizeof(T)];
#pragma unroll
        for (int i = 0; i <= sizeof(T); i++) words[i] = !i || 4 * i <= skipped + last ? first[i] : 0;
#pragma unroll
        for (int i = 0; i < sizeof(T); i++) shifted[i] = __funnelshift_r(words[i], words[i + 1], 8 * skipped);
        return bit_cast<Piece<T, 4>>(shifted);
    } else {
        Piece<T, 4> piece = {};
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (i * int(sizeof(T)) <= last) piece.items[i] = ((const T*)address)[i];
        return piece;
    }
}

// Loads one item and converts it. Newer cards have a quick instruction for integers, if those seem to have 32 bits.
template <class To, class T> DEVICE To load_as(const T* address) {
#if __CUDA_ARCH__ >= 860
    if constexpr (same<To, float> && sizeof(T) <= 2 && !is_real<T>) return float(settled(int(*address)));
#endif
    return convert<To>(*address);
}
