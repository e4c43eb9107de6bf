#include "chat/grammar/characters.h"

#include <ctype.h>
#include <string.h>

enum { HEX_DIGITS = 4 };

// The limits on the second byte keep out overlong forms, surrogates and what lies beyond U+10FFFF.
static em_scan_state begin_multibyte(em_scan *scan, uint8_t byte) {
    if (byte < 0xC2 || byte > 0xF4)
        return EM_SCAN_FAILED;
    scan->bytes_left = 1 + (byte >= 0xE0) + (byte >= 0xF0);
    scan->least_byte = byte == 0xE0 ? 0xA0 : byte == 0xF0 ? 0x90 : 0x80;
    scan->greatest_byte = byte == 0xED ? 0x9F : byte == 0xF4 ? 0x8F : 0xBF;
    return EM_SCAN_IN_CHARACTER;
}

static em_scan_state continue_multibyte(em_scan *scan, uint8_t byte) {
    if (byte < scan->least_byte || byte > scan->greatest_byte)
        return EM_SCAN_FAILED;
    scan->least_byte = 0x80;
    scan->greatest_byte = 0xBF;
    return --scan->bytes_left > 0 ? EM_SCAN_IN_CHARACTER : EM_SCAN_BETWEEN;
}

static em_scan_state begin_character(em_scan *scan, uint8_t byte) {
    if (scan->is_quoted && byte == '"')
        return EM_SCAN_CLOSED;
    scan->characters++;
    if (byte >= 0x80)
        return begin_multibyte(scan, byte);
    if (scan->is_quoted && byte == '\\')
        return EM_SCAN_ESCAPE;
    return scan->is_quoted && byte < ' ' ? EM_SCAN_FAILED : EM_SCAN_BETWEEN;
}

static em_scan_state begin_hex(em_scan *scan, em_scan_state state) {
    scan->unit = 0;
    scan->bytes_left = HEX_DIGITS;
    return state;
}

static em_scan_state take_escape(em_scan *scan, uint8_t byte) {
    scan->has_optional_escape |= byte == 'u' || byte == '/';
    if (byte == 'u')
        return begin_hex(scan, EM_SCAN_HEX);
    return byte != 0 && strchr("\"\\/bfnrt", byte) ? EM_SCAN_BETWEEN : EM_SCAN_FAILED;
}

// A low surrogate must follow a high one, and may stand nowhere else.
static em_scan_state take_hex_digit(em_scan *scan, uint8_t byte) {
    if (!isxdigit(byte))
        return EM_SCAN_FAILED;
    scan->unit = (uint16_t)(scan->unit * 16 + (byte <= '9' ? byte - '0' : (byte | 0x20) - 'a' + 10));
    scan->bytes_left--;
    const bool wants_low = scan->state == EM_SCAN_LOW_HEX;
    if (scan->bytes_left == 3 && wants_low && scan->unit != 0xD)
        return EM_SCAN_FAILED;
    if (scan->bytes_left == 2 && wants_low != (scan->unit >= 0xDC && scan->unit <= 0xDF))
        return EM_SCAN_FAILED;
    if (scan->bytes_left > 0)
        return scan->state;
    return scan->unit >= 0xD800 && scan->unit <= 0xDBFF ? EM_SCAN_BEFORE_LOW_ESCAPE : EM_SCAN_BETWEEN;
}

static em_scan_state next_state(em_scan *scan, uint8_t byte) {
    switch (scan->state) {
    case EM_SCAN_BEFORE_QUOTE:
        return byte == '"' ? EM_SCAN_BETWEEN : EM_SCAN_FAILED;
    case EM_SCAN_BETWEEN:
        return begin_character(scan, byte);
    case EM_SCAN_IN_CHARACTER:
        return continue_multibyte(scan, byte);
    case EM_SCAN_ESCAPE:
        return take_escape(scan, byte);
    case EM_SCAN_HEX:
    case EM_SCAN_LOW_HEX:
        return take_hex_digit(scan, byte);
    case EM_SCAN_BEFORE_LOW_ESCAPE:
        return byte == '\\' ? EM_SCAN_LOW_ESCAPE : EM_SCAN_FAILED;
    case EM_SCAN_LOW_ESCAPE:
        return byte == 'u' ? begin_hex(scan, EM_SCAN_LOW_HEX) : EM_SCAN_FAILED;
    default:
        return EM_SCAN_FAILED;
    }
}

void em_scan_byte(em_scan *scan, uint8_t byte) {
    scan->state = (uint8_t)next_state(scan, byte);
}
