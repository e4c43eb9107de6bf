#include "chat/grammar/guide.h"

#include "chat/grammar/values.h"

#include <stdlib.h>

struct em_guide {
    em_matcher matcher;
    em_cursor cursor;
    bool is_lost;
};

em_guide *em_guide_create(const em_grammar *grammar, int rule) {
    em_guide *guide = calloc(1, sizeof *guide);
    if (!guide || !em_matcher_prepare(&guide->matcher, grammar) ||
        !em_markup_begin(&guide->matcher, &guide->cursor, rule)) {
        em_guide_free(guide);
        return NULL;
    }
    guide->cursor.candidate_count = (int)guide->matcher.candidates.count;
    return guide;
}

void em_guide_free(em_guide *guide) {
    if (guide)
        em_matcher_free(&guide->matcher);
    free(guide);
}

bool em_guide_out_of_memory(const em_guide *guide) {
    return guide && guide->matcher.failed;
}

static bool follows(const em_guide *guide) {
    return guide && !guide->is_lost;
}

static bool step(em_guide *guide, int symbol) {
    if (!follows(guide))
        return false;
    em_matcher *matcher = &guide->matcher;
    matcher->failed |= !em_matcher_reserve(matcher, &guide->cursor, 1);
    guide->is_lost = matcher->failed || !em_step(matcher, &guide->cursor, symbol) || matcher->failed;
    return !guide->is_lost;
}

bool em_guide_add_text(em_guide *guide, em_string text) {
    for (size_t i = 0; i < text.length && follows(guide); i++)
        step(guide, (uint8_t)text.data[i]);
    return follows(guide);
}

static unsigned types_of(unsigned forms) {
    return (forms & (EM_FORM_STRING | EM_FORM_LISTED_STRINGS) ? EM_TYPE_STRING : 0) |
           (forms & EM_FORM_LITERALS ? EM_TYPE_NULL | EM_TYPE_BOOLEAN | EM_TYPE_NUMBER : 0) |
           (forms & EM_FORM_NUMBER ? EM_TYPE_NUMBER : 0) | (forms & EM_FORM_BLANK ? EM_TYPE_NULL : 0) |
           (forms & EM_FORM_ARRAY ? EM_TYPE_ARRAY : 0) | (forms & EM_FORM_OBJECT ? EM_TYPE_OBJECT : 0);
}

bool em_guide_open(em_guide *guide, em_string name, em_guided_start *start) {
    if (!step(guide, EM_SYMBOL_TAG_PREFIX) || !step(guide, '<'))
        return false;
    // To the grammar such a name would be a closing tag, or a tag and text.
    guide->is_lost = !em_is_element_name(name);
    if (!em_guide_add_text(guide, name) || !step(guide, '>'))
        return false;
    const em_matcher *matcher = &guide->matcher;
    const em_value *value = &guide->cursor.value;
    *start = (em_guided_start){.types = types_of(value->rivals), .takes_any_string = value->rivals & EM_FORM_STRING};
    const em_span parents = matcher->children.items[value->place].parent.candidates;
    for (int i = parents.first; i < em_span_end(parents); i++)
        start->parent_types |= types_of(em_form_of(matcher, matcher->candidates.items[i])->kind);
    return true;
}

static json_t *members_left_out(em_guide *guide, const em_form *object) {
    em_matcher *matcher = &guide->matcher;
    json_t *nulls = json_object();
    for (int i = object->words.first; i < em_span_end(object->words); i++) {
        const em_word *member = &matcher->grammar->words.items[i];
        if (em_is_left_out(matcher, &guide->cursor, member))
            matcher->failed |=
                json_object_setn_nocheck(nulls, member->text.data, member->text.length, json_null()) != 0;
    }
    return nulls;
}

bool em_guide_close(em_guide *guide, em_guided_end *end) {
    *end = (em_guided_end){0};
    if (!follows(guide))
        return false;
    em_matcher *matcher = &guide->matcher;
    guide->is_lost = !em_value_is_complete(matcher, &guide->cursor);
    if (guide->is_lost)
        return false;
    const em_candidate *reading = em_reading_of(matcher, &guide->cursor);
    if (reading)
        end->types = types_of(em_form_of(matcher, *reading)->kind);
    if (reading && em_required_left(matcher, *reading) > 0)
        end->nulls = members_left_out(guide, em_form_of(matcher, *reading));
    guide->is_lost = !em_markup_close(matcher, &guide->cursor);
    guide->cursor.candidate_count = (int)matcher->candidates.count;
    return true;
}
