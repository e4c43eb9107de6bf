// Writes JSON with Python's spacing, escapes and spelling of numbers.
#include "chat/json.h"

#include "base/scan.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    NUMBER_BYTES = 48,
    // Python writes an exponent outside this range.
    MIN_PLAIN_EXPONENT = -4,
    MAX_PLAIN_EXPONENT = 15,
};

// digits x 10^exponent. It is kept without a decimal point, which the C library spells by the locale.
typedef struct {
    uint64_t digits;
    int exponent;
} decimal;

static decimal round_to_digits(double value, int count) {
    char text[NUMBER_BYTES];
    snprintf(text, sizeof text, "%.*e", count - 1, value);
    uint64_t digits = 0;
    const char *at = text;
    for (; *at != 'e'; at++)
        if (isdigit((uint8_t)*at))
            digits = digits * 10 + (uint64_t)(*at - '0');
    return (decimal){digits, (int)strtol(at + 1, NULL, 10) - (count - 1)};
}

static bool reads_back_as(decimal number, double value) {
    char text[NUMBER_BYTES];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", number.digits, number.exponent);
    return strtod(text, NULL) == value;
}

static decimal without_trailing_zeros(decimal number) {
    while (number.digits > 0 && number.digits % 10 == 0)
        number = (decimal){number.digits / 10, number.exponent + 1};
    return number;
}

// Perhaps with trailing zeros: a normal double keeps DBL_DIG digits, so a shorter decimal shows in that many.
static decimal shortest_decimal(double value) {
    for (int count = isnormal(value) ? DBL_DIG : 1; count < DBL_DECIMAL_DIG; count++) {
        const decimal nearest = round_to_digits(value, count);
        if (reads_back_as(nearest, value))
            return nearest;
        // Doubles lie twice as far apart above a power of two as below it, so there the farther neighbour may do.
        const decimal above = {nearest.digits + 1, nearest.exponent};
        if (reads_back_as(above, value))
            return above;
    }
    return round_to_digits(value, DBL_DECIMAL_DIG);
}

static void write_real(em_buffer *out, double value) {
    static const char zeros[] = "000000000000000";
    const decimal number = without_trailing_zeros(shortest_decimal(fabs(value)));
    char digits[24];
    const int count = snprintf(digits, sizeof digits, "%" PRIu64, number.digits);
    const int whole_digits = count + number.exponent;
    const int exponent = whole_digits - 1;
    char text[NUMBER_BYTES];
    if (exponent < MIN_PLAIN_EXPONENT || exponent > MAX_PLAIN_EXPONENT)
        snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, exponent);
    else if (whole_digits <= 0)
        snprintf(text, sizeof text, "0.%.*s%s", -whole_digits, zeros, digits);
    else if (whole_digits >= count)
        snprintf(text, sizeof text, "%s%.*s.0", digits, whole_digits - count, zeros);
    else
        snprintf(text, sizeof text, "%.*s.%s", whole_digits, digits, digits + whole_digits);
    em_buffer_append_text(out, signbit(value) ? "-" : "");
    em_buffer_append_text(out, text);
}

static void write_integer(em_buffer *out, json_int_t value) {
    char text[NUMBER_BYTES];
    snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT, value);
    em_buffer_append_text(out, text);
}

static void write_escape(em_buffer *out, uint8_t byte) {
    static const char letters[] = {
        ['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f', ['\r'] = 'r', ['"'] = '"', ['\\'] = '\\'};
    char text[8] = {'\\', letters[byte]};
    if (!letters[byte])
        snprintf(text, sizeof text, "\\u%04x", byte);
    em_buffer_append_text(out, text);
}

void em_json_write_escaped(em_buffer *out, em_string text) {
    for (size_t plain = em_json_plain_bytes(text); plain < text.length; plain = em_json_plain_bytes(text)) {
        em_buffer_append(out, (em_string){text.data, plain});
        write_escape(out, (uint8_t)text.data[plain]);
        text = em_string_after(text, plain + 1);
    }
    em_buffer_append(out, text);
}

static void write_string(em_buffer *out, em_string text) {
    em_buffer_append_text(out, "\"");
    em_json_write_escaped(out, text);
    em_buffer_append_text(out, "\"");
}

static void write_array(em_buffer *out, json_t *array) {
    em_buffer_append_text(out, "[");
    for (size_t i = 0; i < json_array_size(array); i++) {
        em_buffer_append_text(out, i > 0 ? ", " : "");
        em_json_write(out, json_array_get(array, i));
    }
    em_buffer_append_text(out, "]");
}

static void write_object(em_buffer *out, json_t *object) {
    em_buffer_append_text(out, "{");
    void *first = json_object_iter(object);
    for (void *member = first; member; member = json_object_iter_next(object, member)) {
        em_buffer_append_text(out, member != first ? ", " : "");
        write_string(out, em_json_key(member));
        em_buffer_append_text(out, ": ");
        em_json_write(out, json_object_iter_value(member));
    }
    em_buffer_append_text(out, "}");
}

void em_json_write(em_buffer *out, json_t *value) {
    if (json_is_object(value))
        write_object(out, value);
    else if (json_is_array(value))
        write_array(out, value);
    else if (em_json_string(value).data)
        write_string(out, em_json_string(value));
    else if (em_json_long_integer(value).data)
        em_buffer_append(out, em_json_long_integer(value));
    else if (json_is_integer(value))
        write_integer(out, json_integer_value(value));
    else if (json_is_real(value))
        write_real(out, json_real_value(value));
    else if (json_is_boolean(value))
        em_buffer_append_text(out, json_is_true(value) ? "true" : "false");
    else
        em_buffer_append_text(out, "null");
}
