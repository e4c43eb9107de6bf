// Warp-wide instructions, with the fragment layouts of the PTX manual.
#include "machine.h"

namespace emulation {

enum { LANES = 32 };

template <typename T> static T &of_lane(void *const operands[LANES], int lane) {
    return *static_cast<T *>(operands[lane]);
}

void join_lanes(void *const[LANES]) {
}

void shuffle_lanes(void *const operands[LANES]) {
    for (int lane = 0; lane < LANES; lane++) {
        shuffle &own = of_lane<shuffle>(operands, lane);
        own.result = of_lane<shuffle>(operands, own.from_lane).value;
    }
}

void gather_votes(void *const operands[LANES]) {
    unsigned votes = 0;
    for (int lane = 0; lane < LANES; lane++)
        votes |= of_lane<unsigned>(operands, lane) << lane;
    for (int lane = 0; lane < LANES; lane++)
        of_lane<unsigned>(operands, lane) = votes;
}

// In the order of the shuffles that a GPU makes, so that sums round alike.
template <typename Combine> static void reduce(void *const operands[LANES], Combine combine) {
    const int lanes = of_lane<reduction>(operands, 0).lanes;
    for (int first = 0; first < LANES; first += lanes) {
        float values[LANES] = {};
        for (int i = 0; i < lanes; i++)
            values[i] = of_lane<reduction>(operands, first + i).value;
        for (int distance = lanes / 2; distance > 0; distance /= 2)
            for (int i = 0; i < distance; i++)
                values[i] = combine(values[i], values[i + distance]);
        for (int i = 0; i < lanes; i++)
            of_lane<reduction>(operands, first + i).value = values[0];
    }
}

void sum_lanes(void *const operands[LANES]) {
    reduce(operands, [](float a, float b) { return a + b; });
}

void max_lanes(void *const operands[LANES]) {
    reduce(operands, [](float a, float b) { return b > a || isnan(a) ? b : a; });
}

static const void *matrix_row(void *const operands[LANES], int matrix, int row) {
    const void *address = of_lane<matrix_load>(operands, 8 * matrix + row).row;
    require_shared_vector(address);
    return address;
}

void load_matrices(void *const operands[LANES]) {
    for (int matrix = 0; matrix < 4; matrix++) {
        for (int row = 0; row < 8; row++) {
            const auto *pairs = static_cast<const uint32_t *>(matrix_row(operands, matrix, row));
            for (int pair = 0; pair < 4; pair++)
                of_lane<matrix_load>(operands, 4 * row + pair).out[matrix] = pairs[pair];
        }
    }
}

void load_transposed(void *const operands[LANES]) {
    for (int matrix = 0; matrix < 4; matrix++) {
        for (int pair = 0; pair < 4; pair++) {
            const auto *even = static_cast<const uint16_t *>(matrix_row(operands, matrix, 2 * pair));
            const auto *odd = static_cast<const uint16_t *>(matrix_row(operands, matrix, 2 * pair + 1));
            for (int column = 0; column < 8; column++)
                of_lane<matrix_load>(operands, 4 * column + pair).out[matrix] = even[column] | (uint32_t)odd[column]
                                                                                                   << 16;
        }
    }
}

using eight_floats = float __attribute__((vector_size(32)));
using four_pairs = uint32_t __attribute__((vector_size(16)));

// One register of the four lanes of a group: eight successive steps of k.
template <typename Register> static eight_floats gather(void *const operands[LANES], int group, Register register_of) {
    four_pairs pairs;
    for (int i = 0; i < 4; i++)
        pairs[i] = register_of(of_lane<matrix_product>(operands, 4 * group + i));
    eight_floats values;
#ifdef __AVX__
    asm("vcvtph2ps %1, %0" : "=x"(values) : "x"(pairs));
#else
    for (int i = 0; i < 8; i++)
        values[i] = em_half_to_float(pairs[i / 2] >> i % 2 * 16);
#endif
    return values;
}

template <int PARTS> static void multiply(void *const operands[LANES]) {
    static const bool swaps_rows = is_mistaken("mma");
    eight_floats a[16][PARTS];
    eight_floats b[8 * PARTS];
    for (int group = 0; group < 8; group++) {
        for (int part = 0; part < PARTS; part++) {
            a[group][part] = gather(operands, group, [=](auto &lane) { return lane.a[2 * part]; });
            a[group + 8][part] = gather(operands, group, [=](auto &lane) { return lane.a[2 * part + 1]; });
            const eight_floats column = gather(operands, group, [=](auto &lane) { return lane.b[part]; });
            for (int k = 0; k < 8; k++)
                b[8 * part + k][group] = column[k];
        }
    }
    for (int half = 0; half < 2; half++) {
        eight_floats sums[8] = {};
        for (int k = 0; k < 8 * PARTS; k++)
            for (int row = 0; row < 8; row++)
                sums[row] += a[8 * half + row][k / 8][k % 8] * b[k];
        for (int lane = 0; lane < LANES; lane++) {
            float *own = of_lane<matrix_product>(operands, lane).sums + 2 * (half ^ swaps_rows);
            own[0] += sums[lane / 4][lane % 4 * 2];
            own[1] += sums[lane / 4][lane % 4 * 2 + 1];
        }
    }
}

void multiply_k8(void *const operands[LANES]) {
    multiply<1>(operands);
}

void multiply_k16(void *const operands[LANES]) {
    multiply<2>(operands);
}

} // namespace emulation
