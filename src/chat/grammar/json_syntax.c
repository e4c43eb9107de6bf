// An answer in JSON, byte by byte.
#include "base/scan.h"
#include "chat/grammar/values.h"

static bool move_to(em_cursor *cursor, em_position position) {
    cursor->position = position;
    cursor->blanks = 0;
    return true;
}

bool em_json_begin(em_matcher *matcher, em_cursor *cursor, int rule) {
    cursor->phase = EM_PHASE_ANSWER;
    return em_value_begin(matcher, cursor, rule) && move_to(cursor, EM_AT_VALUE);
}

static bool close_value(em_matcher *matcher, em_cursor *cursor) {
    if (cursor->value.depth == 0)
        cursor->phase = EM_PHASE_DONE;
    return em_value_close(matcher, cursor) && move_to(cursor, EM_AT_SEPARATOR);
}

static bool begin_value(em_matcher *matcher, em_cursor *cursor, uint8_t byte) {
    if (byte == '[')
        return em_value_keep_kinds(matcher, cursor, EM_FORM_ARRAY) && move_to(cursor, EM_AT_FIRST_ENTRY);
    if (byte == '{')
        return em_value_keep_kinds(matcher, cursor, EM_FORM_OBJECT) && move_to(cursor, EM_AT_FIRST_MEMBER);
    em_begin_text(cursor, true);
    return em_value_add_byte(matcher, cursor, byte) && move_to(cursor, EM_AT_SCALAR);
}

static bool open_child(em_matcher *matcher, em_cursor *cursor, em_form_kind kind, em_position next) {
    return em_value_open_child(matcher, cursor, kind) && move_to(cursor, next);
}

static bool takes_member(const em_matcher *matcher, const em_cursor *cursor, em_string prefix) {
    return em_value_takes_child(matcher, cursor, EM_FORM_OBJECT, prefix);
}

static bool begin_name(const em_matcher *matcher, em_cursor *cursor, uint8_t byte) {
    em_begin_text(cursor, true);
    em_scan_byte(&cursor->scan, byte);
    return byte == '"' && takes_member(matcher, cursor, em_string_of("")) && move_to(cursor, EM_AT_NAME);
}

static bool add_to_name(em_matcher *matcher, em_cursor *cursor, uint8_t byte) {
    if (byte == '"' && cursor->scan.state == EM_SCAN_BETWEEN)
        return open_child(matcher, cursor, EM_FORM_OBJECT, EM_AT_COLON);
    em_extend_text(cursor, byte);
    return cursor->scan.state != EM_SCAN_FAILED && takes_member(matcher, cursor, em_output_at(matcher, cursor->text));
}

static bool take_separator(em_matcher *matcher, em_cursor *cursor, uint8_t byte) {
    const em_candidate any_container = matcher->candidates.items[cursor->value.candidates.first];
    const bool is_array = em_form_of(matcher, any_container)->kind == EM_FORM_ARRAY;
    if (byte != ',')
        return byte == (is_array ? ']' : '}') && close_value(matcher, cursor);
    if (is_array)
        return open_child(matcher, cursor, EM_FORM_ARRAY, EM_AT_VALUE);
    return takes_member(matcher, cursor, em_string_of("")) && move_to(cursor, EM_AT_MEMBER);
}

static bool take_punctuation(em_matcher *matcher, em_cursor *cursor, uint8_t byte) {
    if (em_is_blank((char)byte))
        return ++cursor->blanks <= em_most_blanks(cursor);
    switch (cursor->position) {
    case EM_AT_VALUE:
        return begin_value(matcher, cursor, byte);
    case EM_AT_FIRST_ENTRY:
        if (byte == ']')
            return close_value(matcher, cursor);
        return open_child(matcher, cursor, EM_FORM_ARRAY, EM_AT_VALUE) && begin_value(matcher, cursor, byte);
    case EM_AT_FIRST_MEMBER:
        return byte == '}' ? close_value(matcher, cursor) : begin_name(matcher, cursor, byte);
    case EM_AT_MEMBER:
        return begin_name(matcher, cursor, byte);
    case EM_AT_COLON:
        return byte == ':' && move_to(cursor, EM_AT_VALUE);
    default:
        return take_separator(matcher, cursor, byte);
    }
}

bool em_json_step(em_matcher *matcher, em_cursor *cursor, uint8_t byte) {
    if (cursor->position == EM_AT_NAME)
        return add_to_name(matcher, cursor, byte);
    if (cursor->position == EM_AT_SCALAR) {
        if (em_value_add_byte(matcher, cursor, byte))
            return true;
        // Only the byte after it shows that a scalar has ended.
        const bool may_follow = byte == ',' || byte == ']' || byte == '}' || em_is_blank((char)byte);
        if (!may_follow || cursor->value.depth == 0 || !close_value(matcher, cursor))
            return false;
    }
    return take_punctuation(matcher, cursor, byte);
}

bool em_json_may_end(const em_matcher *matcher, const em_cursor *cursor) {
    return cursor->position == EM_AT_SCALAR && cursor->value.depth == 0 && em_value_is_complete(matcher, cursor);
}

em_opening em_json_opening(const em_matcher *matcher, const em_cursor *cursor) {
    em_opening opening = {.kind = EM_FREE_JSON_STRING};
    if (cursor->position == EM_AT_SCALAR)
        opening.room = em_value_room(matcher, cursor);
    if (cursor->position == EM_AT_NAME && cursor->scan.state == EM_SCAN_BETWEEN && !cursor->scan.has_optional_escape)
        opening.room = em_name_room(matcher, cursor, cursor->scan.characters);
    return opening;
}
