// The encoders of the cache's types.
#include "format/half.h"
#include "support/check.h"
#include "support/random_blocks.h"

#include <stdlib.h>

static void halves_round_to_nearest_and_ties_to_even(void **state) {
    (void)state;
    assert_true(em_from_f16(0x3C00) == 1 && em_from_f16(0xC100) == -2.5F && em_from_f16(1) == 0x1p-24F);
    for (uint16_t half = 0; half < 0x7BFF; half++) {
        const float value = em_from_f16(half);
        const float middle = (value + em_from_f16(half + 1)) / 2;
        assert_int_equal(em_to_f16(value), half);
        assert_int_equal(em_to_f16(-value), half | 0x8000);
        assert_int_equal(em_to_f16(nextafterf(middle, 0)), half);
        assert_int_equal(em_to_f16(middle), half + half % 2);
        assert_int_equal(em_to_f16(nextafterf(middle, INFINITY)), half + 1);
    }
}

static void halves_saturate_and_keep_nan(void **state) {
    (void)state;
    assert_true(em_from_f16(em_to_f16(-1e9F)) == -65504);
    assert_true(isnan(em_from_f16(em_to_f16(NAN))));
}

static void check_round_trip(em_type_id id, double worst_error) {
    enum { COUNT = 128 };
    const em_weight_type *type = em_weight_type_by_id(id);
    uint64_t seed = 1;
    for (int exponent = -9; exponent < 12; exponent++) {
        const float magnitude = exponent == -9 ? 0 : ldexpf(1, exponent);
        float *values = random_floats(COUNT, magnitude, &seed);
        uint16_t blocks[COUNT];
        float decoded[COUNT];
        type->encode(blocks, values, COUNT);
        type->decode(decoded, blocks, COUNT);
        assert_floats_close(decoded, values, COUNT, worst_error * magnitude, type->name);
        free(values);
    }
}

static void blocks_come_back_within_their_step(void **state) {
    (void)state;
    check_round_trip(EM_Q8_0, 0.51 / 127);
    // The codes reach -8 but only +7, so a value opposite the extreme may be a whole step off.
    check_round_trip(EM_Q4_0, 1.01 / 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(halves_round_to_nearest_and_ties_to_even),
        cmocka_unit_test(halves_saturate_and_keep_nan),
        cmocka_unit_test(blocks_come_back_within_their_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
