// Narrows the candidates of a value as its bytes and children come.
#include "chat/grammar/values.h"

#include "base/scan.h"

// ---- Sets of candidates ----

static void add_candidate(em_matcher *matcher, em_candidate candidate) {
    matcher->failed |= EM_LIST_ADD(matcher->candidates, candidate, NULL) != EMTRI_OK;
}

// Those added since `first` become the value's.
static bool adopt_candidates(const em_matcher *matcher, em_value *value, size_t first) {
    value->candidates = em_span_between(first, matcher->candidates.count);
    return value->candidates.count > 0;
}

// The same for a subset of the value's own. If none was lost, as through a long string, it takes no memory.
static bool adopt_survivors(em_matcher *matcher, em_value *value, size_t first) {
    if (matcher->candidates.count - first < (size_t)value->candidates.count)
        return adopt_candidates(matcher, value, first);
    matcher->candidates.count = first;
    return true;
}

// Adds the forms of a rule that are not marked yet, and marks them.
static void add_forms(em_matcher *matcher, const em_value *value, int rule) {
    const em_grammar *grammar = matcher->grammar;
    const em_span choices = grammar->rules.items[rule].forms;
    for (int i = choices.first; i < em_span_end(choices); i++) {
        const int id = grammar->choices.items[i];
        const em_form *form = &grammar->forms.items[id];
        const bool is_misread = !(form->kind & EM_FORM_CONTAINERS) && em_is_outranked(form->kind, value->rivals);
        if (matcher->marks[id] != matcher->mark && form->height <= EM_MAX_NESTING - value->depth && !is_misread)
            add_candidate(matcher, (em_candidate){.form = id});
        matcher->marks[id] = matcher->mark;
    }
}

static bool has_marked_form(const em_matcher *matcher, int rule) {
    const em_span choices = matcher->grammar->rules.items[rule].forms;
    for (int i = choices.first; i < em_span_end(choices); i++)
        if (matcher->marks[matcher->grammar->choices.items[i]] == matcher->mark)
            return true;
    return false;
}

bool em_value_begin(em_matcher *matcher, em_cursor *cursor, int rule) {
    const size_t first = matcher->candidates.count;
    cursor->value = (em_value){.place = EM_NO_CHILD,
                               .first_child = (int)matcher->children.count,
                               .rivals = matcher->grammar->rules.items[rule].rivals};
    matcher->mark++;
    add_forms(matcher, &cursor->value, rule);
    return adopt_candidates(matcher, &cursor->value, first);
}

bool em_value_keep_kinds(em_matcher *matcher, em_cursor *cursor, unsigned kinds) {
    const size_t first = matcher->candidates.count;
    for (int i = cursor->value.candidates.first; i < em_span_end(cursor->value.candidates); i++)
        if (em_form_of(matcher, matcher->candidates.items[i])->kind & kinds)
            add_candidate(matcher, matcher->candidates.items[i]);
    return adopt_survivors(matcher, &cursor->value, first);
}

// ---- Text ----

static bool is_string_start(const em_cursor *cursor, const em_form *string) {
    const em_scan *scan = &cursor->scan;
    return !cursor->skips_free_text && scan->state != EM_SCAN_FAILED && scan->characters <= string->most &&
           (scan->state != EM_SCAN_CLOSED || scan->characters >= string->least);
}

static bool is_layout(const em_matcher *matcher, const em_cursor *cursor, em_candidate container) {
    const em_string text = em_output_at(matcher, cursor->text);
    return !cursor->scan.is_quoted && em_is_blank(text.data[text.length - 1]) &&
           cursor->text.count <= em_most_blanks(cursor) &&
           (cursor->value.children > 0 || em_takes_child(matcher, cursor, container, em_string_of("")));
}

// The candidate has survived all but the text's last byte.
static bool survives(const em_matcher *matcher, const em_cursor *cursor, em_candidate candidate) {
    const em_form *form = em_form_of(matcher, candidate);
    const em_string text = em_output_at(matcher, cursor->text);
    switch (form->kind) {
    case EM_FORM_STRING:
        return is_string_start(cursor, form);
    case EM_FORM_LISTED_STRINGS:
    case EM_FORM_LITERALS:
        return em_has_word_beginning_with(matcher->grammar->words.items, form->words, text);
    case EM_FORM_NUMBER:
        return em_number_may_begin(&form->range, text);
    case EM_FORM_BLANK:
        return false;
    default:
        return is_layout(matcher, cursor, candidate);
    }
}

bool em_value_add_byte(em_matcher *matcher, em_cursor *cursor, uint8_t byte) {
    const em_span text = cursor->text;
    const em_scan scan = cursor->scan;
    const size_t first = matcher->candidates.count;
    em_extend_text(cursor, byte);
    for (int i = cursor->value.candidates.first; i < em_span_end(cursor->value.candidates); i++)
        if (survives(matcher, cursor, matcher->candidates.items[i]))
            add_candidate(matcher, matcher->candidates.items[i]);
    if (matcher->candidates.count > first)
        return adopt_survivors(matcher, &cursor->value, first);
    cursor->text = text;
    cursor->scan = scan;
    return false;
}

int em_value_room(const em_matcher *matcher, const em_cursor *cursor) {
    int room = 0;
    for (int i = cursor->value.candidates.first; i < em_span_end(cursor->value.candidates); i++) {
        const em_form *form = em_form_of(matcher, matcher->candidates.items[i]);
        if (form->kind == EM_FORM_STRING && cursor->scan.state == EM_SCAN_BETWEEN)
            room = EM_MAX(room, form->most - cursor->scan.characters);
    }
    return room;
}

bool em_is_complete(const em_matcher *matcher, const em_cursor *cursor, em_candidate candidate) {
    const em_form *form = em_form_of(matcher, candidate);
    const em_value *value = &cursor->value;
    switch (form->kind) {
    case EM_FORM_STRING:
        return cursor->scan.state == (cursor->scan.is_quoted ? EM_SCAN_CLOSED : EM_SCAN_BETWEEN) &&
               cursor->scan.characters >= form->least;
    case EM_FORM_LISTED_STRINGS:
    case EM_FORM_LITERALS:
        return em_find_word(matcher->grammar->words.items, form->words, em_output_at(matcher, cursor->text)) != NULL;
    case EM_FORM_NUMBER:
        return em_number_is_complete(&form->range, em_output_at(matcher, cursor->text));
    case EM_FORM_BLANK:
        return true;
    default:
        return em_places_promised(matcher, cursor, candidate) >= form->least &&
               candidate.demanded_seen == form->demanded &&
               (value->children > 0 || !em_is_outranked(form->kind, value->rivals));
    }
}

bool em_value_is_complete(const em_matcher *matcher, const em_cursor *cursor) {
    for (int i = cursor->value.candidates.first; i < em_span_end(cursor->value.candidates); i++)
        if (em_is_complete(matcher, cursor, matcher->candidates.items[i]))
            return true;
    return false;
}

// ---- Children ----

static bool enter_child(em_matcher *matcher, em_cursor *cursor, bool may_be_member) {
    const em_span parents = cursor->value.candidates;
    const int place = (int)matcher->children.count;
    matcher->failed |= !em_add_child(matcher, cursor, may_be_member);
    cursor->value = (em_value){.depth = cursor->value.depth + 1, .place = place, .first_child = place + 1};
    for (int i = parents.first; i < em_span_end(parents); i++)
        cursor->value.rivals |= matcher->grammar->rules.items[matcher->candidates.items[i].child_rule].rivals;
    const size_t first = matcher->candidates.count;
    int previous_rule = EM_NO_RULE;
    matcher->mark++;
    for (int i = parents.first; i < em_span_end(parents); i++) {
        const int rule = matcher->candidates.items[i].child_rule;
        if (rule != previous_rule)
            add_forms(matcher, &cursor->value, rule);
        previous_rule = rule;
    }
    return !matcher->failed && adopt_candidates(matcher, &cursor->value, first);
}

bool em_value_open_child(em_matcher *matcher, em_cursor *cursor, unsigned kinds) {
    const em_string name = em_output_at(matcher, cursor->text);
    if ((kinds & EM_FORM_OBJECT) && em_is_name_taken(matcher, cursor, name))
        kinds &= EM_FORM_ARRAY;
    const size_t first = matcher->candidates.count;
    for (int i = cursor->value.candidates.first; i < em_span_end(cursor->value.candidates); i++) {
        em_candidate parent = matcher->candidates.items[i];
        if ((em_form_of(matcher, parent)->kind & kinds) && em_admit_child(matcher, cursor, &parent, name))
            add_candidate(matcher, parent);
    }
    cursor->value.longest_name = EM_MAX(cursor->value.longest_name, cursor->scan.characters);
    return adopt_candidates(matcher, &cursor->value, first) && enter_child(matcher, cursor, kinds & EM_FORM_OBJECT);
}

// The reply's parser passes on one reading, so only that one can satisfy the parent.
static void mark_satisfied_forms(em_matcher *matcher, const em_cursor *cursor) {
    const em_candidate *reading = em_reading_of(matcher, cursor);
    matcher->mark++;
    for (int i = cursor->value.candidates.first; i < em_span_end(cursor->value.candidates); i++) {
        const em_candidate candidate = matcher->candidates.items[i];
        if (em_is_complete(matcher, cursor, candidate) &&
            (!reading || em_reads_alike(matcher, cursor, *reading, candidate)))
            matcher->marks[candidate.form] = matcher->mark;
    }
}

bool em_value_close(em_matcher *matcher, em_cursor *cursor) {
    const int place = cursor->value.place;
    if (place == EM_NO_CHILD)
        return em_value_is_complete(matcher, cursor);
    mark_satisfied_forms(matcher, cursor);
    cursor->value = matcher->children.items[place].parent;
    cursor->value.children++;
    const size_t first = matcher->candidates.count;
    for (int i = cursor->value.candidates.first; i < em_span_end(cursor->value.candidates); i++)
        if (has_marked_form(matcher, matcher->candidates.items[i].child_rule))
            add_candidate(matcher, matcher->candidates.items[i]);
    return adopt_survivors(matcher, &cursor->value, first);
}
