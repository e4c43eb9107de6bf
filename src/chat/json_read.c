// Reads JSON into jansson's values. jansson's reader will not do: it refuses some text that Python accepts, takes long
// over each byte, and drops bytes or blames the text when memory runs out.
//
// An integer that may not fit 64 bits becomes a string of its digits behind a byte that UTF-8 never holds, so no string
// of the text can pass for one.
#include "chat/json.h"

#include "base/scan.h"
#include "text/unicode.h"

#include <ctype.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

#define LONG_INTEGER_TAG "\xFF"

enum {
    LONG_INTEGER_DIGITS = 19,
    UNICODE_ESCAPE_BYTES = 6, // \uXXXX
    HIGH_SURROGATES = 0xD800,
    LOW_SURROGATES = 0xDC00,
    AFTER_SURROGATES = 0xE000,
};

typedef struct {
    em_string text;
    size_t at;
    int depth;
    size_t *values;    // the count so far, or NULL
    em_buffer scratch; // for the latest string or number
    const char *what;
    emtri_error *error;
} reader;

// A NUL at the end, which is no more valid there than in the text.
static char peek(const reader *in) {
    return in->at < in->text.length ? in->text.data[in->at] : '\0';
}

static bool take(reader *in, const char *word) {
    const bool is_next = em_string_has_prefix(em_string_after(in->text, in->at), em_string_of(word));
    in->at += is_next ? strlen(word) : 0;
    return is_next;
}

static void skip_blanks(reader *in) {
    while (em_is_blank(peek(in)))
        in->at++;
}

static bool take_sign(reader *in, const char *sign) {
    skip_blanks(in);
    return take(in, sign);
}

static emtri_status refuse(const reader *in, const char *problem) {
    size_t line = 1, column = 1;
    for (size_t i = 0; i < in->at; i++) {
        const bool ends_line = in->text.data[i] == '\n';
        line += ends_line;
        column = ends_line ? 1 : column + !em_utf8_continues(in->text.data[i]);
    }
    return EM_FAIL(in->error, EMTRI_ERROR_ARGUMENT, "%s is not valid JSON: %s (line %zu, column %zu)", in->what,
                   in->at < in->text.length ? problem : "it ends too early", line, column);
}

// ---- Strings ----

// The number of a \uXXXX that comes next, or -1.
static int32_t next_unicode_escape(const reader *in) {
    const em_string rest = em_string_after(in->text, in->at);
    if (rest.length < UNICODE_ESCAPE_BYTES || !em_string_has_prefix(rest, em_string_of("\\u")))
        return -1;
    int32_t unit = 0;
    for (int i = 2; i < UNICODE_ESCAPE_BYTES; i++) {
        const uint8_t digit = (uint8_t)rest.data[i];
        if (!isxdigit(digit))
            return -1;
        unit = unit * 16 + (isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10);
    }
    return unit;
}

static emtri_status read_unicode_escape(reader *in, em_buffer *out) {
    int32_t code_point = next_unicode_escape(in);
    if (code_point < 0)
        return refuse(in, "a backslash begins no valid escape");
    in->at += UNICODE_ESCAPE_BYTES;
    const int32_t low = code_point >= HIGH_SURROGATES && code_point < LOW_SURROGATES ? next_unicode_escape(in) : -1;
    if (low >= LOW_SURROGATES && low < AFTER_SURROGATES) {
        code_point = 0x10000 + ((code_point - HIGH_SURROGATES) << 10) + (low - LOW_SURROGATES);
        in->at += UNICODE_ESCAPE_BYTES;
    } else if (code_point >= HIGH_SURROGATES && code_point < AFTER_SURROGATES) {
        code_point = 0xFFFD;
    }
    em_append_code_point(out, code_point);
    return EMTRI_OK;
}

static emtri_status read_escape(reader *in, em_buffer *out) {
    static const char meanings[256] = {
        ['"'] = '"', ['\\'] = '\\', ['/'] = '/', ['b'] = '\b', ['f'] = '\f', ['n'] = '\n', ['r'] = '\r', ['t'] = '\t'};
    const uint8_t letter = in->at + 1 < in->text.length ? (uint8_t)in->text.data[in->at + 1] : 0;
    if (!meanings[letter])
        return read_unicode_escape(in, out);
    em_buffer_append(out, (em_string){&meanings[letter], 1});
    in->at += 2;
    return EMTRI_OK;
}

// The bytes up to the next one that does not stand for itself.
static em_string take_plain(reader *in) {
    const em_string rest = em_string_after(in->text, in->at);
    const size_t length = em_json_plain_bytes(rest);
    in->at += length;
    return (em_string){rest.data, length};
}

// After the opening quote. `*string` lies in the text, or in `room` if it has escapes.
static emtri_status read_string(reader *in, em_buffer *room, em_string *string) {
    *string = take_plain(in);
    if (take(in, "\""))
        return EMTRI_OK;
    em_buffer_clear(room);
    em_buffer_append(room, *string);
    while (!take(in, "\"")) {
        if (peek(in) != '\\')
            return refuse(in, "a line break or other control character in a string must be escaped");
        EM_TRY(read_escape(in, room));
        em_buffer_append(room, take_plain(in));
    }
    *string = em_buffer_string(room);
    return em_buffer_status(room, in->error);
}

static emtri_status read_key(reader *in, em_buffer *room, em_string *key) {
    if (!take_sign(in, "\""))
        return refuse(in, "a key in double quotes was expected");
    const size_t start = in->at;
    EM_TRY(read_string(in, room, key));
    if (memchr(key->data, '\0', key->length)) {
        in->at = start;
        return refuse(in, "a key must not hold NUL");
    }
    return take_sign(in, ":") ? EMTRI_OK : refuse(in, "':' was expected");
}

// ---- Values. Even after a failure, `*value` may be a new reference. ----

static emtri_status keep(const reader *in, json_t **value, json_t *made) {
    *value = made;
    return made ? EMTRI_OK : EM_OUT_OF_MEMORY(in->error);
}

static emtri_status take_digits(reader *in) {
    if (!isdigit((uint8_t)peek(in)))
        return refuse(in, "a digit was expected");
    while (isdigit((uint8_t)peek(in)))
        in->at++;
    return EMTRI_OK;
}

static emtri_status take_fraction_and_exponent(reader *in) {
    if (take(in, "."))
        EM_TRY(take_digits(in));
    if (!take(in, "e") && !take(in, "E"))
        return EMTRI_OK;
    in->at += peek(in) == '+' || peek(in) == '-';
    return take_digits(in);
}

static emtri_status convert_real(reader *in, json_t **value, const char *number) {
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); // the program's may have a decimal comma
    if (!plain)
        return EM_OUT_OF_MEMORY(in->error);
    const double real = strtod_l(number, NULL, plain);
    freelocale(plain);
    if (isfinite(real))
        return keep(in, value, json_real(real));
    in->at -= strlen(number);
    return refuse(in, "a number is too large");
}

static emtri_status read_number(reader *in, json_t **value) {
    const size_t start = in->at;
    const size_t first_digit = start + take(in, "-");
    if (!take(in, "0"))
        EM_TRY(take_digits(in));
    const size_t whole_end = in->at;
    EM_TRY(take_fraction_and_exponent(in));

    em_buffer_clear(&in->scratch);
    em_buffer_append_text(&in->scratch, LONG_INTEGER_TAG);
    em_buffer_append(&in->scratch, (em_string){in->text.data + start, in->at - start});
    EM_TRY(em_buffer_status(&in->scratch, in->error));
    const char *number = in->scratch.data + strlen(LONG_INTEGER_TAG);
    if (in->at > whole_end)
        return convert_real(in, value, number);
    if (whole_end - first_digit >= LONG_INTEGER_DIGITS)
        return keep(in, value, json_stringn_nocheck(in->scratch.data, in->scratch.length));
    return keep(in, value, json_integer(strtoll(number, NULL, 10)));
}

static emtri_status read_value(reader *in, json_t **value);

static emtri_status read_item(reader *in, json_t *array) {
    json_t *item;
    emtri_status status = read_value(in, &item);
    if (status == EMTRI_OK && json_array_append(array, item) != 0)
        status = EM_OUT_OF_MEMORY(in->error);
    json_decref(item);
    return status;
}

static emtri_status read_member(reader *in, json_t *object) {
    em_buffer room = {0};
    em_string key;
    json_t *member = NULL;
    emtri_status status = read_key(in, &room, &key);
    if (status == EMTRI_OK)
        status = read_value(in, &member);
    if (status == EMTRI_OK && json_object_setn_nocheck(object, key.data, key.length, member) != 0)
        status = EM_OUT_OF_MEMORY(in->error);
    json_decref(member);
    em_buffer_free(&room);
    return status;
}

// Fills an empty object or array, after its opening bracket.
static emtri_status read_contents(reader *in, json_t *container) {
    const bool is_object = json_is_object(container);
    const char *closer = is_object ? "}" : "]";
    if (++in->depth > EM_JSON_MAX_DEPTH)
        return EM_FAIL(in->error, EMTRI_ERROR_ARGUMENT, "%s nests deeper than the limit of %d levels", in->what,
                       EM_JSON_MAX_DEPTH);
    for (bool is_first = true; !take_sign(in, closer); is_first = false) {
        if (!is_first && !take(in, ","))
            return refuse(in, is_object ? "',' or '}' was expected" : "',' or ']' was expected");
        EM_TRY(is_object ? read_member(in, container) : read_item(in, container));
    }
    in->depth--;
    return EMTRI_OK;
}

static emtri_status read_value(reader *in, json_t **value) {
    *value = NULL;
    if (in->values && ++*in->values > EM_JSON_MAX_VALUES)
        return EM_FAIL(in->error, EMTRI_ERROR_ARGUMENT, "%s is past the limit of %d JSON values", in->what,
                       EM_JSON_MAX_VALUES);
    if (take_sign(in, "\"")) {
        em_string string;
        EM_TRY(read_string(in, &in->scratch, &string));
        return keep(in, value, json_stringn_nocheck(string.data, string.length));
    }
    const char first = peek(in);
    if (take(in, "{") || take(in, "[")) {
        EM_TRY(keep(in, value, first == '{' ? json_object() : json_array()));
        return read_contents(in, *value);
    }
    if (first == '-' || isdigit((uint8_t)first))
        return read_number(in, value);
    if (take(in, "true") || take(in, "false"))
        return keep(in, value, json_boolean(first == 't'));
    return take(in, "null") ? keep(in, value, json_null()) : refuse(in, "a value was expected");
}

static emtri_status read_text(reader *in, json_t **value) {
    if (in->text.length == 0)
        return EM_FAIL(in->error, EMTRI_ERROR_ARGUMENT, "%s is not valid JSON: it is empty", in->what);
    const size_t valid_bytes = em_utf8_valid_bytes(in->text);
    if (valid_bytes < in->text.length) {
        in->at = valid_bytes;
        return refuse(in, "the text must be UTF-8");
    }
    EM_TRY(read_value(in, value));
    skip_blanks(in);
    return in->at < in->text.length ? refuse(in, "more text follows the value") : EMTRI_OK;
}

emtri_status em_json_parse_counted(json_t **value, em_string text, const char *what, size_t *values,
                                   emtri_error *error) {
    *value = NULL;
    reader in = {.text = em_without_bom(text), .what = what, .error = error};
    in.values = values;
    const emtri_status status = read_text(&in, value);
    em_buffer_free(&in.scratch);
    if (status != EMTRI_OK) {
        json_decref(*value);
        *value = NULL;
    }
    return status;
}

emtri_status em_json_parse(json_t **value, em_string text, const char *what, emtri_error *error) {
    return em_json_parse_counted(value, text, what, NULL, error);
}

// ---- Access ----

static em_string stored_string(const json_t *value) {
    return (em_string){json_string_value(value), json_string_length(value)};
}

static bool is_tagged(em_string stored) {
    return em_string_has_prefix(stored, em_string_of(LONG_INTEGER_TAG));
}

em_string em_json_string(const json_t *value) {
    const em_string stored = stored_string(value);
    return is_tagged(stored) ? (em_string){0} : stored;
}

em_string em_json_long_integer(const json_t *value) {
    const em_string stored = stored_string(value);
    return is_tagged(stored) ? em_string_after(stored, strlen(LONG_INTEGER_TAG)) : (em_string){0};
}

json_t *em_json_member(const json_t *object, const char *key) {
    json_t *member = json_object_get(object, key);
    return json_is_null(member) ? NULL : member;
}
