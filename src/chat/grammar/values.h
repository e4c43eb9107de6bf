// What a cursor's open value may still become, in either syntax. Each call that gives false leaves no candidate.
// A candidate is kept only while it can be completed, which is why there are no dead ends.
#pragma once

#include "chat/grammar/cursor.h"

// ---- values.c ----

bool em_value_begin(em_matcher *matcher, em_cursor *cursor, int rule);
bool em_value_keep_kinds(em_matcher *matcher, em_cursor *cursor, unsigned kinds);
// The latest byte, as part of a scalar or, in markup, as layout. On failure the cursor stays as it was.
bool em_value_add_byte(em_matcher *matcher, em_cursor *cursor, uint8_t byte);
// How many more characters a string may take.
int em_value_room(const em_matcher *matcher, const em_cursor *cursor);
bool em_value_is_complete(const em_matcher *matcher, const em_cursor *cursor);

// Whether the candidate is satisfied by what has been written.
bool em_is_complete(const em_matcher *matcher, const em_cursor *cursor, em_candidate candidate);

// Descends into a child, named by the cursor's text: a member of the objects and an entry of the arrays in `kinds`.
bool em_value_open_child(em_matcher *matcher, em_cursor *cursor, unsigned kinds);
// Returns to the parent, if there is one.
bool em_value_close(em_matcher *matcher, em_cursor *cursor);

// ---- children.c ----

// Whether a candidate of these kinds takes another child. For an object its name must begin with `prefix`.
bool em_value_takes_child(const em_matcher *matcher, const em_cursor *cursor, unsigned kinds, em_string prefix);
bool em_takes_child(const em_matcher *matcher, const em_cursor *cursor, em_candidate parent, em_string prefix);
// How many more characters an undeclared name may take, given those so far.
int em_name_room(const em_matcher *matcher, const em_cursor *cursor, int characters);
// The children so far, and the required members to come.
int em_places_promised(const em_matcher *matcher, const em_cursor *cursor, em_candidate parent);
// Sets `child_rule` and counts a required member. False if the candidate takes no such child.
bool em_admit_child(em_matcher *matcher, const em_cursor *cursor, em_candidate *parent, em_string name);

// ---- reading.c ----

// What a complete value is taken for: the candidate that stands for all those that mean the same JSON. NULL if only a
// branch that says nothing is left, which any reading satisfies, and in JSON, which has one reading.
const em_candidate *em_reading_of(const em_matcher *matcher, const em_cursor *cursor);
bool em_reads_alike(const em_matcher *matcher, const em_cursor *cursor, em_candidate one, em_candidate other);
// Whether a complete object gets this member as null.
bool em_is_left_out(const em_matcher *matcher, const em_cursor *cursor, const em_word *member);

static inline const em_form *em_form_of(const em_matcher *matcher, em_candidate candidate) {
    return &matcher->grammar->forms.items[candidate.form];
}

static inline int em_required_left(const em_matcher *matcher, em_candidate candidate) {
    return em_form_of(matcher, candidate)->required - candidate.required_seen;
}
