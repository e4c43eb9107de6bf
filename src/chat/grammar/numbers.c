#include "chat/grammar/numbers.h"

#include <stdlib.h>

// Together the first two fit 127 bits, and with the third no number overflows a double.
enum { MAX_WHOLE_DIGITS = 20, MAX_FRACTION_DIGITS = 18, MAX_EXPONENT_DIGITS = 2 };

#define ONE ((em_fixed)1000000000000000000)
#define LARGEST (ONE * ONE * 100 - 1)

// ---- The text of a number ----

typedef struct {
    bool is_negative, has_point, has_exponent;
    int whole_digits, fraction_digits, exponent_digits;
    em_fixed magnitude; // without the exponent
    em_fixed step;      // what the last digit counts
} number_text;

static bool skip(em_string text, size_t *at, char one, char other) {
    const bool is_there = *at < text.length && (text.data[*at] == one || text.data[*at] == other);
    *at += is_there;
    return is_there;
}

static bool is_digit_at(em_string text, size_t at) {
    return at < text.length && text.data[at] >= '0' && text.data[at] <= '9';
}

// False unless `text` is a start of a JSON number within the limits on digits.
static bool read_text(em_string text, number_text *number) {
    size_t at = 0;
    *number = (number_text){.is_negative = skip(text, &at, '-', '-'), .step = ONE};
    for (; is_digit_at(text, at) && number->whole_digits < MAX_WHOLE_DIGITS; number->whole_digits++) {
        if (number->whole_digits > 0 && number->magnitude == 0)
            return false;
        number->magnitude = number->magnitude * 10 + (text.data[at++] - '0') * ONE;
    }
    number->has_point = number->whole_digits > 0 && skip(text, &at, '.', '.');
    for (; number->has_point && is_digit_at(text, at) && number->step > 1; number->fraction_digits++) {
        number->step = (int64_t)number->step / 10;
        number->magnitude += (text.data[at++] - '0') * number->step;
    }
    const int last_digits = number->has_point ? number->fraction_digits : number->whole_digits;
    number->has_exponent = last_digits > 0 && skip(text, &at, 'e', 'E');
    if (number->has_exponent)
        skip(text, &at, '+', '-');
    for (; number->has_exponent && is_digit_at(text, at) && number->exponent_digits < MAX_EXPONENT_DIGITS; at++)
        number->exponent_digits++;
    return at == text.length;
}

static bool read_text_for(const em_number_range *range, em_string text, number_text *number) {
    if (!read_text(text, number))
        return false;
    if (range->is_integer)
        return !number->has_point && !number->has_exponent;
    return !(range->is_bounded && number->has_exponent);
}

bool em_range_overlaps(const em_number_range *range, em_fixed least, em_fixed most) {
    const em_fixed low = EM_MAX(least, range->least);
    const em_fixed high = EM_MIN(most, range->most);
    if (low > high || range->unit == 1)
        return low <= high;
    // Division rounds towards 0, so this is the multiple farthest from there.
    const em_fixed multiple = (high > 0 ? high : low) / range->unit * range->unit;
    return multiple >= low && multiple <= high;
}

// Whether the range holds a number of this sign with a magnitude from `from` to `to`.
static bool overlaps(const em_number_range *range, bool is_negative, em_fixed from, em_fixed to) {
    return is_negative ? em_range_overlaps(range, -to, -from) : em_range_overlaps(range, from, to);
}

bool em_number_may_begin(const em_number_range *range, em_string text) {
    number_text number;
    if (!read_text_for(range, text, &number))
        return false;
    if (number.whole_digits == 0)
        return number.is_negative ? overlaps(range, true, 0, LARGEST) : em_range_overlaps(range, -LARGEST, LARGEST);
    const bool whole_part_may_grow = !number.has_point && number.magnitude > 0;
    em_fixed from = number.magnitude;
    em_fixed width = number.step;
    for (int digits = number.whole_digits; !overlaps(range, number.is_negative, from, from + width - 1); digits++) {
        if (!whole_part_may_grow || digits == MAX_WHOLE_DIGITS)
            return false;
        from *= 10;
        width *= 10;
    }
    return true;
}

bool em_number_is_complete(const em_number_range *range, em_string text) {
    number_text number;
    return read_text_for(range, text, &number) && text.length > 0 && is_digit_at(text, text.length - 1) &&
           overlaps(range, number.is_negative, number.magnitude, number.magnitude);
}

// ---- Bounds ----

static em_fixed append_digit(em_fixed magnitude, int digit) {
    return magnitude > LARGEST / 10 ? LARGEST : magnitude * 10 + digit;
}

// Takes a number as em_json_write spells it, so that a bound of 0.1 means the text "0.1" and not the nearest double.
static em_fixed read_spelling(const char *text, bool *is_exact) {
    const bool is_negative = text[0] == '-';
    const char *digits = text + is_negative;
    const char *exponent = strchr(digits, 'e');
    long places = (long)strcspn(digits, ".e") + MAX_FRACTION_DIGITS + (exponent ? strtol(exponent + 1, NULL, 10) : 0);
    em_fixed magnitude = 0;
    *is_exact = true;
    for (; *digits && digits != exponent; digits++) {
        if (*digits == '.')
            continue;
        if (places-- > 0)
            magnitude = append_digit(magnitude, *digits - '0');
        else if (*digits != '0')
            *is_exact = false;
    }
    for (; places > 0; places--)
        magnitude = append_digit(magnitude, 0);
    *is_exact &= magnitude < LARGEST;
    return is_negative ? -magnitude : magnitude;
}

static bool read_value(json_t *value, em_fixed *number, bool *is_exact, em_buffer *spelling) {
    if (!json_is_number(value) && !em_json_long_integer(value).data)
        return false;
    em_buffer_clear(spelling);
    em_json_write(spelling, value);
    *number = read_spelling(em_buffer_string(spelling).data, is_exact);
    return true;
}

bool em_read_fixed(json_t *value, em_fixed *number, em_buffer *spelling) {
    bool is_exact;
    return read_value(value, number, &is_exact, spelling);
}

em_number_range em_all_numbers(bool is_integer) {
    return (em_number_range){
        .least = -LARGEST, .most = LARGEST, .unit = is_integer ? ONE : 1, .is_integer = is_integer};
}

// A `sign` of 1 raises the least number, and one of -1 lowers the greatest.
static void apply_bound(em_number_range *range, json_t *value, int sign, bool is_exclusive, em_buffer *spelling) {
    em_fixed bound;
    bool is_exact;
    if (!read_value(value, &bound, &is_exact, spelling))
        return;
    bound *= sign;
    if (is_exclusive || !is_exact)
        bound++;
    // A reader rounds to a double, which must not land on an exclusive bound.
    if (is_exclusive && !range->is_integer)
        bound += (bound < 0 ? -bound : bound) >> 51;
    if (sign > 0)
        range->least = EM_MAX(range->least, bound);
    else
        range->most = EM_MIN(range->most, -bound);
    range->is_bounded = true;
}

static void apply_side(em_number_range *range, json_t *inclusive, json_t *exclusive, int sign, em_buffer *spelling) {
    apply_bound(range, inclusive, sign, json_is_true(exclusive), spelling); // draft 4 has a flag there
    apply_bound(range, exclusive, sign, true, spelling);
}

static em_fixed common_divisor(em_fixed one, em_fixed other) {
    return other == 0 ? one : common_divisor(other, one % other);
}

static void apply_multiple(em_number_range *range, json_t *value, em_buffer *spelling) {
    em_fixed given;
    bool is_exact;
    if (!read_value(value, &given, &is_exact, spelling) || given <= 0 || !is_exact)
        return;
    const em_fixed factor = given / common_divisor(given, range->unit);
    // Past the largest number, only 0 is left.
    range->unit = factor > LARGEST / range->unit ? LARGEST + 1 : factor * range->unit;
    range->is_bounded = true;
}

void em_number_range_narrow(em_number_range *range, const json_t *schema, em_buffer *spelling) {
    apply_side(range, json_object_get(schema, "minimum"), json_object_get(schema, "exclusiveMinimum"), 1, spelling);
    apply_side(range, json_object_get(schema, "maximum"), json_object_get(schema, "exclusiveMaximum"), -1, spelling);
    apply_multiple(range, json_object_get(schema, "multipleOf"), spelling);
}
