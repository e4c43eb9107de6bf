// Recognising chat templates. The released ones are checked by the conformance suite.
#include "support/check.h"

#include "model/family.h"

#define M3_STRINGS "{{ ']~b]' ~ ']<]minimax[>[' ~ '<mm:think>' }}"

static em_family family_of(const char *source) {
    const em_template_identity identity = em_identify_template(em_string_of(source));
    assert_false(identity.released);
    return identity.family;
}

static void fixed_strings_tell_the_family(void **state) {
    (void)state;
    assert_int_equal(family_of(M3_STRINGS), EM_FAMILY_M3);
    assert_int_equal(family_of(M3_STRINGS "<model_id>"), EM_FAMILY_M31);
    assert_int_equal(family_of(M3_STRINGS "Your model version is MiniMax-M3.1,"), EM_FAMILY_M31);
    assert_int_equal(family_of(M3_STRINGS "{# not for MiniMax-M3.1 #}"), EM_FAMILY_M3);
}

static void other_templates_are_unknown(void **state) {
    (void)state;
    assert_int_equal(em_identify_template((em_string){0}).family, EM_FAMILY_UNKNOWN);
    assert_int_equal(family_of(""), EM_FAMILY_UNKNOWN);
    assert_int_equal(family_of("<|im_start|> <model_id>"), EM_FAMILY_UNKNOWN);
    assert_int_equal(family_of("]~b] [e~[ <think> <minimax:tool_call>"), EM_FAMILY_UNKNOWN);
}

static void an_unknown_family_is_named_as_m3(void **state) {
    (void)state;
    assert_string_equal(em_family_name(EM_FAMILY_UNKNOWN), "MiniMax-M3");
    assert_string_equal(em_family_name(EM_FAMILY_M3), "MiniMax-M3");
    assert_string_equal(em_family_name(EM_FAMILY_M31), "MiniMax-M3.1-Flash");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fixed_strings_tell_the_family),
        cmocka_unit_test(other_templates_are_unknown),
        cmocka_unit_test(an_unknown_family_is_named_as_m3),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
