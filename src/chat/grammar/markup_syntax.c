// A call's arguments in the model's markup, symbol by symbol, up to the tag that closes the call.
#include "base/scan.h"
#include "chat/grammar/values.h"

#define ENTRY_NAME "item"

static bool begin_content(em_cursor *cursor) {
    em_begin_text(cursor, false);
    cursor->position = EM_AT_CONTENT;
    return true;
}

bool em_markup_begin(em_matcher *matcher, em_cursor *cursor, int rule) {
    cursor->phase = EM_PHASE_ARGUMENTS;
    return em_value_begin(matcher, cursor, rule) && begin_content(cursor);
}

static bool takes_child(const em_matcher *matcher, const em_cursor *cursor, em_string prefix) {
    const bool may_be_entry = em_string_has_prefix(em_string_of(ENTRY_NAME), prefix);
    return em_value_takes_child(matcher, cursor, may_be_entry ? EM_FORM_CONTAINERS : EM_FORM_OBJECT, prefix);
}

static bool open_element(em_matcher *matcher, em_cursor *cursor) {
    const em_string name = em_output_at(matcher, cursor->text);
    unsigned kinds = EM_FORM_OBJECT;
    if (em_string_is(name, ENTRY_NAME) && em_value_takes_child(matcher, cursor, EM_FORM_ARRAY, name))
        kinds = cursor->value.rivals & EM_FORM_ARRAY ? EM_FORM_ARRAY : EM_FORM_CONTAINERS; // as the parser prefers
    return em_value_open_child(matcher, cursor, kinds) && begin_content(cursor);
}

static bool add_to_name(em_matcher *matcher, em_cursor *cursor, uint8_t byte) {
    if (byte == '>')
        return cursor->scan.state == EM_SCAN_BETWEEN && open_element(matcher, cursor);
    em_extend_text(cursor, byte);
    const em_string name = em_output_at(matcher, cursor->text);
    return em_may_be_in_tag(byte) && cursor->scan.state != EM_SCAN_FAILED && !em_string_is(name, EM_INVOKE) &&
           takes_child(matcher, cursor, name);
}

static bool begin_tag(em_matcher *matcher, em_cursor *cursor, uint8_t byte) {
    if (byte == '/') {
        cursor->position = EM_AT_CLOSER;
        cursor->closer_bytes = 0;
        return em_value_is_complete(matcher, cursor);
    }
    cursor->position = EM_AT_NAME;
    em_begin_text(cursor, false);
    return em_may_begin_tag(byte) && add_to_name(matcher, cursor, byte);
}

bool em_markup_close(em_matcher *matcher, em_cursor *cursor) {
    if (cursor->value.place == EM_NO_CHILD)
        cursor->phase = EM_PHASE_AFTER_CALL;
    return em_value_close(matcher, cursor) && begin_content(cursor);
}

static bool add_to_closer(em_matcher *matcher, em_cursor *cursor, uint8_t byte) {
    const int place = cursor->value.place;
    const em_string name =
        place == EM_NO_CHILD ? em_string_of("invoke") : em_output_at(matcher, matcher->children.items[place].name);
    if ((size_t)cursor->closer_bytes < name.length)
        return byte == (uint8_t)name.data[cursor->closer_bytes++];
    return byte == '>' && em_markup_close(matcher, cursor);
}

bool em_markup_step(em_matcher *matcher, em_cursor *cursor, int symbol) {
    if (symbol == EM_SYMBOL_TAG_PREFIX && cursor->position == EM_AT_CONTENT) {
        cursor->position = EM_AT_BRACKET;
        return em_value_is_complete(matcher, cursor) || takes_child(matcher, cursor, em_string_of(""));
    }
    if (symbol > UINT8_MAX)
        return false;
    const uint8_t byte = (uint8_t)symbol;
    switch (cursor->position) {
    case EM_AT_CONTENT:
        return em_value_add_byte(matcher, cursor, byte);
    case EM_AT_BRACKET:
        cursor->position = EM_AT_TAG;
        return byte == '<';
    case EM_AT_TAG:
        return begin_tag(matcher, cursor, byte);
    case EM_AT_NAME:
        return add_to_name(matcher, cursor, byte);
    default:
        return add_to_closer(matcher, cursor, byte);
    }
}

em_opening em_markup_opening(const em_matcher *matcher, const em_cursor *cursor) {
    if (cursor->position == EM_AT_CONTENT)
        return (em_opening){EM_FREE_ELEMENT_TEXT, em_value_room(matcher, cursor)};
    if (cursor->position == EM_AT_TAG)
        return (em_opening){EM_FREE_TAG_START, em_name_room(matcher, cursor, 0)};
    if (cursor->position == EM_AT_NAME && cursor->scan.state == EM_SCAN_BETWEEN)
        return (em_opening){EM_FREE_TAG_NAME, em_name_room(matcher, cursor, cursor->scan.characters)};
    return (em_opening){0};
}
