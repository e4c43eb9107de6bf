// The tags around calls, and those inside a call whose schema is not enforced.
#include "base/scan.h"
#include "chat/grammar/cursor.h"

#define OPEN_BLOCK "tool_call"
#define CLOSE_BLOCK "/tool_call"
#define CLOSE_CALL "/invoke"
#define OPEN_CALL EM_INVOKE "\""

static bool may_open_call(const em_matcher *matcher, const em_cursor *cursor) {
    return cursor->phase == EM_PHASE_BEFORE_CALL || (cursor->phase == EM_PHASE_AFTER_CALL && !matcher->single_call);
}

// The model sometimes ends a plain answer with a stray closer, and must not be made to call a tool for that.
static bool may_close_block(const em_matcher *matcher, const em_cursor *cursor) {
    return cursor->phase == EM_PHASE_AFTER_CALL || (cursor->phase == EM_PHASE_BEFORE_BLOCK && matcher->may_write_text);
}

// Whether the tag may go on with any characters.
static bool is_free(const em_matcher *matcher, const em_cursor *cursor, em_string tag) {
    return cursor->phase == EM_PHASE_FREE_TAG || (matcher->may_call_any && may_open_call(matcher, cursor) &&
                                                  em_string_has_prefix(tag, em_string_of(OPEN_CALL)));
}

static bool may_begin(const em_matcher *matcher, const em_cursor *cursor, em_string tag) {
    // A call must be closed before the next, or that one would go unseen.
    if (is_free(matcher, cursor, tag))
        return !em_string_is(tag, EM_INVOKE);
    if (cursor->phase == EM_PHASE_BEFORE_BLOCK && em_string_has_prefix(em_string_of(OPEN_BLOCK), tag))
        return true;
    if (may_close_block(matcher, cursor) && em_string_has_prefix(em_string_of(CLOSE_BLOCK), tag))
        return true;
    return may_open_call(matcher, cursor) &&
           (em_string_has_prefix(em_string_of(OPEN_CALL), tag) ||
            em_has_word_beginning_with(matcher->grammar->words.items, matcher->calls, tag));
}

static bool enter(em_cursor *cursor, em_phase phase) {
    cursor->phase = phase;
    cursor->position = EM_AT_CONTENT;
    em_begin_text(cursor, false);
    return true;
}

static bool open_call(em_matcher *matcher, em_cursor *cursor, em_string tag) {
    const em_word *tool = em_find_word(matcher->grammar->words.items, matcher->calls, tag);
    if (tool && tool->rule != EM_NO_RULE)
        return em_markup_begin(matcher, cursor, tool->rule);
    const bool has_name = tag.length > strlen(OPEN_CALL) + 1 && em_string_ends_with(tag, "\"");
    return (tool || (has_name && is_free(matcher, cursor, tag))) && enter(cursor, EM_PHASE_FREE_ARGUMENTS);
}

static bool end_tag(em_matcher *matcher, em_cursor *cursor, em_string tag) {
    const bool closes_block = em_string_is(tag, CLOSE_BLOCK);
    if (cursor->phase == EM_PHASE_FREE_TAG && !closes_block)
        return enter(cursor, em_string_is(tag, CLOSE_CALL) ? EM_PHASE_AFTER_CALL : EM_PHASE_FREE_ARGUMENTS);
    // may_begin has kept out the tags that do not belong here.
    if (closes_block)
        return enter(cursor, cursor->phase == EM_PHASE_BEFORE_BLOCK ? EM_PHASE_TEXT : EM_PHASE_DONE);
    if (em_string_is(tag, OPEN_BLOCK))
        return enter(cursor, EM_PHASE_BEFORE_CALL);
    return open_call(matcher, cursor, tag);
}

static bool add_to_tag(em_matcher *matcher, em_cursor *cursor, uint8_t byte) {
    if (byte == '>')
        return cursor->scan.state == EM_SCAN_BETWEEN && end_tag(matcher, cursor, em_output_at(matcher, cursor->text));
    em_extend_text(cursor, byte);
    return em_may_be_in_tag(byte) && cursor->scan.state != EM_SCAN_FAILED &&
           may_begin(matcher, cursor, em_output_at(matcher, cursor->text));
}

bool em_frame_step(em_matcher *matcher, em_cursor *cursor, int symbol) {
    if (symbol == EM_SYMBOL_TAG_PREFIX && cursor->position == EM_AT_CONTENT) {
        cursor->position = EM_AT_BRACKET;
        return true;
    }
    if (symbol > UINT8_MAX)
        return false;
    if (cursor->position == EM_AT_CONTENT)
        return em_is_blank((char)symbol) && ++cursor->text.count <= em_most_blanks(cursor);
    if (cursor->position == EM_AT_BRACKET) {
        cursor->position = EM_AT_NAME;
        em_begin_text(cursor, false);
        return symbol == '<';
    }
    return add_to_tag(matcher, cursor, (uint8_t)symbol);
}

em_opening em_frame_opening(const em_matcher *matcher, const em_cursor *cursor) {
    const bool is_open = cursor->position == EM_AT_NAME && cursor->scan.state == EM_SCAN_BETWEEN &&
                         is_free(matcher, cursor, em_output_at(matcher, cursor->text));
    return (em_opening){EM_FREE_TAG_NAME, is_open ? INT_MAX : 0};
}
