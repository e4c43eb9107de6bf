// Follows the bytes of a string, counting its characters: valid UTF-8, bare or as a JSON string with its quotes.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    EM_SCAN_BEFORE_QUOTE,
    EM_SCAN_BETWEEN, // no character is half written
    EM_SCAN_IN_CHARACTER,
    EM_SCAN_ESCAPE,
    EM_SCAN_HEX,
    EM_SCAN_BEFORE_LOW_ESCAPE, // after the first half of a surrogate pair
    EM_SCAN_LOW_ESCAPE,
    EM_SCAN_LOW_HEX,
    EM_SCAN_CLOSED,
    EM_SCAN_FAILED,
} em_scan_state;

typedef struct {
    int characters; // one counts from its first byte
    uint16_t unit;  // the hex digits so far
    uint8_t state;  // an em_scan_state
    uint8_t bytes_left;
    uint8_t least_byte, greatest_byte; // of the next one inside a character
    bool is_quoted;
    bool has_optional_escape; // \/ or \u, by which one text has many spellings
} em_scan;

static inline em_scan em_scan_start(bool is_quoted) {
    return (em_scan){.state = is_quoted ? EM_SCAN_BEFORE_QUOTE : EM_SCAN_BETWEEN, .is_quoted = is_quoted};
}

// Whatever state it is left in, but for the last two, some bytes lead back to EM_SCAN_BETWEEN.
void em_scan_byte(em_scan *scan, uint8_t byte);
