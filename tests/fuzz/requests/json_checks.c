#include "json_checks.h"

#include "base/scan.h"
#include "chat/json.h"
#include "fuzz.h"

bool is_json(em_string text) {
    json_t *value;
    const emtri_status status = em_json_parse(&value, text, "it", NULL);
    json_decref(value);
    return status == EMTRI_OK;
}

// Frees `value`, which may be NULL.
static em_buffer spell(json_t *value) {
    em_buffer text = {0};
    if (value)
        em_json_write(&text, value);
    json_decref(value);
    return text;
}

// Frees `value`.
static void require_spelled(json_t *value, const em_buffer *wanted) {
    em_buffer got = spell(value);
    REQUIRE(em_strings_equal(em_buffer_string(&got), em_buffer_string(wanted)));
    em_buffer_free(&got);
}

// A long integer or a lone surrogate.
static bool is_taken_only_by_us(const json_error_t *problem) {
    return json_error_code(problem) == json_error_numeric_overflow || strstr(problem->text, "invalid Unicode");
}

em_buffer rewrite_checked_json(em_string text) {
    emtri_error error = {0};
    json_t *ours;
    const bool accepted = fuzz_accepted(em_json_parse(&ours, text, "it", &error), &error);
    const em_buffer rewritten = spell(ours);

    const em_string plain = em_without_bom(text);
    json_error_t problem;
    json_t *theirs = json_loadb(plain.data, plain.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
    // jansson skips a NUL after a number or a word.
    if (theirs && !accepted)
        REQUIRE(strstr(error.message, "nests deeper") || memchr(text.data, '\0', text.length));
    if (theirs && accepted)
        require_spelled(json_incref(theirs), &rewritten);
    if (!theirs && accepted)
        REQUIRE(is_taken_only_by_us(&problem));
    json_decref(theirs);

    if (accepted) {
        REQUIRE(em_json_parse(&ours, em_buffer_string(&rewritten), "it", NULL) == EMTRI_OK);
        require_spelled(ours, &rewritten);
    }
    return rewritten;
}
