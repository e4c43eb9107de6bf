// Follows a reply through reasoning, text, calls and answer, as the splitter and the parser will read it.
#include "base/scan.h"
#include "chat/grammar/cursor.h"

#include <stdlib.h>

enum { MARKER_BYTE = 0xFF };

static em_phase phase_after_reasoning(const em_matcher *matcher) {
    return matcher->may_write_text ? EM_PHASE_BEFORE_TEXT : EM_PHASE_BEFORE_FORCED;
}

em_cursor em_start_reply(const em_matcher *matcher, emtri_thinking thinking) {
    if (thinking == EMTRI_THINKING_ENABLED)
        return (em_cursor){.phase = EM_PHASE_REASONING};
    const bool owes_marker = thinking == EMTRI_THINKING_ADAPTIVE && !matcher->may_write_text;
    return (em_cursor){.phase = owes_marker ? EM_PHASE_BEFORE_MARKER : phase_after_reasoning(matcher)};
}

static bool begin_tag(const em_matcher *matcher, em_cursor *cursor) {
    cursor->phase = cursor->phase == EM_PHASE_FREE_ARGUMENTS ? EM_PHASE_FREE_TAG : EM_PHASE_BEFORE_BLOCK;
    cursor->position = EM_AT_BRACKET;
    return matcher->may_call;
}

static bool step_in_free_text(const em_matcher *matcher, em_cursor *cursor, int symbol) {
    if (symbol == EM_SYMBOL_TAG_PREFIX)
        return begin_tag(matcher, cursor);
    const bool is_before_text = cursor->phase == EM_PHASE_BEFORE_TEXT;
    if (symbol == EM_SYMBOL_THINK_END && cursor->phase == EM_PHASE_REASONING)
        cursor->phase = phase_after_reasoning(matcher);
    else if (is_before_text && symbol == EM_SYMBOL_THINK_START)
        cursor->phase = EM_PHASE_REASONING;
    else if (is_before_text && symbol <= UINT8_MAX && !em_is_blank((char)symbol))
        cursor->phase = EM_PHASE_TEXT;
    return true;
}

static bool begin_forced(em_matcher *matcher, em_cursor *cursor, int symbol) {
    if (symbol == EM_SYMBOL_TAG_PREFIX)
        return begin_tag(matcher, cursor);
    return symbol <= UINT8_MAX && !em_is_blank((char)symbol) && matcher->answer_rule != EM_NO_RULE &&
           em_json_begin(matcher, cursor, matcher->answer_rule) && em_json_step(matcher, cursor, (uint8_t)symbol);
}

static bool step_in_phase(em_matcher *matcher, em_cursor *cursor, int symbol) {
    if (em_takes_any_text(cursor))
        return step_in_free_text(matcher, cursor, symbol);
    switch (cursor->phase) {
    case EM_PHASE_BEFORE_MARKER:
        cursor->phase = symbol == EM_SYMBOL_THINK_START ? EM_PHASE_REASONING : EM_PHASE_BEFORE_FORCED;
        return symbol == EM_SYMBOL_THINK_START || symbol == EM_SYMBOL_THINK_END;
    case EM_PHASE_BEFORE_FORCED:
        return begin_forced(matcher, cursor, symbol);
    case EM_PHASE_ANSWER:
        return symbol <= UINT8_MAX && em_json_step(matcher, cursor, (uint8_t)symbol);
    case EM_PHASE_ARGUMENTS:
        return em_markup_step(matcher, cursor, symbol);
    case EM_PHASE_DONE:
        return false;
    default:
        return em_frame_step(matcher, cursor, symbol);
    }
}

bool em_step(em_matcher *matcher, em_cursor *cursor, int symbol) {
    matcher->output.items[cursor->output_bytes++] = (char)EM_MIN(symbol, MARKER_BYTE);
    matcher->candidates.count = (size_t)cursor->candidate_count;
    em_keep_children(matcher, cursor->child_count);
    const bool is_accepted = step_in_phase(matcher, cursor, symbol);
    cursor->candidate_count = (int)matcher->candidates.count;
    cursor->child_count = (int)matcher->children.count;
    return is_accepted;
}

bool em_may_end(const em_matcher *matcher, const em_cursor *cursor) {
    if (cursor->phase == EM_PHASE_ANSWER)
        return em_json_may_end(matcher, cursor);
    return cursor->phase == EM_PHASE_BEFORE_TEXT || cursor->phase == EM_PHASE_TEXT || cursor->phase == EM_PHASE_DONE;
}

em_opening em_opening_at(const em_matcher *matcher, const em_cursor *cursor) {
    if (cursor->phase == EM_PHASE_ANSWER)
        return em_json_opening(matcher, cursor);
    return cursor->phase == EM_PHASE_ARGUMENTS ? em_markup_opening(matcher, cursor) : em_frame_opening(matcher, cursor);
}

// ---- Memory ----

bool em_matcher_prepare(em_matcher *matcher, const em_grammar *grammar) {
    matcher->grammar = grammar;
    for (int bucket = 0; bucket < EM_NAME_BUCKETS; bucket++)
        matcher->latest_in_bucket[bucket] = EM_NO_CHILD;
    matcher->marks = calloc(grammar->forms.count + 1, sizeof *matcher->marks);
    return matcher->marks != NULL;
}

bool em_matcher_reserve(em_matcher *matcher, const em_cursor *cursor, size_t more_bytes) {
    const size_t needed = (size_t)cursor->output_bytes + more_bytes;
    return needed < INT_MAX && em_make_room(&matcher->output.items, &matcher->output.capacity, needed, 1);
}

void em_matcher_free(em_matcher *matcher) {
    em_patterns_free(&matcher->patterns);
    free(matcher->output.items);
    free(matcher->candidates.items);
    free(matcher->children.items);
    free(matcher->marks);
}
