// Which children an open array or object may take next.
#include "base/scan.h"
#include "chat/grammar/values.h"

enum { NAME_CHARACTERS = 256 };

static int child_height(const em_cursor *cursor) {
    return EM_MAX_NESTING - cursor->value.depth - 1;
}

static bool fits(const em_matcher *matcher, const em_cursor *cursor, int rule) {
    return matcher->grammar->rules.items[rule].height <= child_height(cursor);
}

static bool takes_entry(const em_matcher *matcher, const em_cursor *cursor, const em_form *array) {
    const int index = cursor->value.children;
    return index < array->most && fits(matcher, cursor, em_entry_rule(matcher->grammar, array, index));
}

int em_places_promised(const em_matcher *matcher, const em_cursor *cursor, em_candidate parent) {
    return cursor->value.children + em_required_left(matcher, parent);
}

static bool has_place_for(const em_matcher *matcher, const em_cursor *cursor, em_candidate parent,
                          const em_word *member) {
    const em_form *object = em_form_of(matcher, parent);
    return (member->is_required || em_places_promised(matcher, cursor, parent) < object->most) &&
           fits(matcher, cursor, member->rule);
}

// They wait for the demanded members, so that a model cannot run on in names of its own and never get to those.
static bool takes_undeclared(const em_matcher *matcher, const em_cursor *cursor, em_candidate parent) {
    const em_form *object = em_form_of(matcher, parent);
    return object->kind == EM_FORM_OBJECT && parent.demanded_seen == object->demanded &&
           em_places_promised(matcher, cursor, parent) < object->most &&
           em_undeclared_rule(matcher->grammar, object, child_height(cursor)) != EM_NO_RULE;
}

// A name that repeats an earlier one can always grow out of it.
static int most_name_characters(const em_cursor *cursor) {
    return EM_MAX(NAME_CHARACTERS, cursor->value.longest_name + 1);
}

int em_name_room(const em_matcher *matcher, const em_cursor *cursor, int characters) {
    const em_span candidates = cursor->value.candidates;
    for (int i = candidates.first; i < em_span_end(candidates); i++)
        if (takes_undeclared(matcher, cursor, matcher->candidates.items[i]))
            return most_name_characters(cursor) - characters;
    return 0;
}

// The cursor's scan is that of the name, once the name has begun.
static bool may_be_undeclared(const em_cursor *cursor, em_string name) {
    return name.length == 0 || (!cursor->skips_free_text && !cursor->scan.has_optional_escape &&
                                cursor->scan.characters <= most_name_characters(cursor));
}

bool em_takes_child(const em_matcher *matcher, const em_cursor *cursor, em_candidate parent, em_string prefix) {
    const em_form *form = em_form_of(matcher, parent);
    if (form->kind == EM_FORM_ARRAY)
        return takes_entry(matcher, cursor, form);
    if (may_be_undeclared(cursor, prefix) && takes_undeclared(matcher, cursor, parent))
        return true;
    const em_word *words = matcher->grammar->words.items;
    const em_span members = em_words_beginning_with(words, form->words, prefix);
    for (int i = members.first; i < em_span_end(members); i++)
        if (has_place_for(matcher, cursor, parent, &words[i]) && !em_is_name_taken(matcher, cursor, words[i].text))
            return true;
    return false;
}

bool em_value_takes_child(const em_matcher *matcher, const em_cursor *cursor, unsigned kinds, em_string prefix) {
    const em_span candidates = cursor->value.candidates;
    for (int i = candidates.first; i < em_span_end(candidates); i++) {
        const em_candidate parent = matcher->candidates.items[i];
        if ((em_form_of(matcher, parent)->kind & kinds) && em_takes_child(matcher, cursor, parent, prefix))
            return true;
    }
    return false;
}

// Patterns choose the value's rule but never refuse a name, since no other ending of it might do either.
static int undeclared_rule(em_matcher *matcher, const em_cursor *cursor, const em_form *object, em_string name) {
    const int otherwise = em_undeclared_rule(matcher->grammar, object, child_height(cursor));
    for (int i = object->fixed.first; i < em_span_end(object->fixed); i++) {
        const em_word *pattern = &matcher->grammar->words.items[i];
        if (fits(matcher, cursor, pattern->rule) &&
            em_pattern_matches(&matcher->patterns, pattern->text, name, &matcher->failed))
            return pattern->rule;
    }
    return otherwise;
}

bool em_admit_child(em_matcher *matcher, const em_cursor *cursor, em_candidate *parent, em_string name) {
    const em_form *form = em_form_of(matcher, *parent);
    if (form->kind == EM_FORM_ARRAY) {
        parent->child_rule = em_entry_rule(matcher->grammar, form, cursor->value.children);
        return takes_entry(matcher, cursor, form);
    }
    const em_word *member = em_find_word(matcher->grammar->words.items, form->words, name);
    if (member ? !has_place_for(matcher, cursor, *parent, member)
               : !may_be_undeclared(cursor, name) || !takes_undeclared(matcher, cursor, *parent))
        return false;
    parent->child_rule = member ? member->rule : undeclared_rule(matcher, cursor, form, name);
    parent->required_seen += member && member->is_required;
    parent->demanded_seen += member && em_is_demanded(matcher->grammar, member);
    return true;
}
