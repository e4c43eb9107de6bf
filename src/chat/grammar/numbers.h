// JSON numbers under bounds. The arithmetic is exact, so a number that may be begun can always be finished.
#pragma once

#include "chat/json.h"

// In units of 10^-18.
typedef __int128 em_fixed;

typedef struct {
    em_fixed least, most;
    em_fixed unit; // every number is a multiple of it
    bool is_integer;
    bool is_bounded; // then it is written without an exponent
} em_number_range;

em_number_range em_all_numbers(bool is_integer);
// Whether the range holds a number from `least` to `most`.
bool em_range_overlaps(const em_number_range *range, em_fixed least, em_fixed most);

// These two use `spelling` as scratch. If that fails, what they give is wrong.
// Applies the schema's minimum and maximum, exclusive or not, and its `multipleOf`.
void em_number_range_narrow(em_number_range *range, const json_t *schema, em_buffer *spelling);
// False if `value` is no number. What lies beyond the digits that may be written is cut off.
bool em_read_fixed(json_t *value, em_fixed *number, em_buffer *spelling);

// Whether `text` is the start of a number in the range, and whether it is a whole one.
bool em_number_may_begin(const em_number_range *range, em_string text);
bool em_number_is_complete(const em_number_range *range, em_string text);
