// JSON Schemas compiled for matching. A rule is a choice among forms, and a form is one kind of value with its limits
// as numbers and its children as rules. References, unions and intersections are gone.
#pragma once

#include "chat/grammar/numbers.h"
#include "chat/grammar/words.h"

#include <limits.h>

enum {
    EM_MAX_NESTING = 48, // of the arrays and objects that are written
    EM_UNWRITABLE = EM_MAX_NESTING + 1,
    EM_NO_RULE = -1,
};

typedef enum { EM_SYNTAX_JSON, EM_SYNTAX_MARKUP } em_syntax;

typedef enum {
    EM_FORM_STRING = 1 << 0,
    EM_FORM_LISTED_STRINGS = 1 << 1,
    EM_FORM_LITERALS = 1 << 2, // null, booleans and listed numbers
    EM_FORM_NUMBER = 1 << 3,
    EM_FORM_ARRAY = 1 << 4,
    EM_FORM_OBJECT = 1 << 5,
    EM_FORM_BLANK = 1 << 6, // null as an empty element; its word is not written
    EM_FORM_CONTAINERS = EM_FORM_ARRAY | EM_FORM_OBJECT,
} em_form_kind;

typedef struct {
    em_form_kind kind;
    int height;      // the least nesting of a value of this form, or EM_UNWRITABLE
    int least, most; // characters, entries or members
    em_span words;   // the values, or an object's members
    int required;    // how many of the members are
    int demanded;    // how many of those must be written; see em_is_demanded
    em_span fixed;   // words too: the rules of an array's first entries, or an object's patterns with theirs
    int rest;        // the rule of all other children
    em_number_range range;
} em_form;

typedef struct {
    em_span forms; // in `choices`
    int height;
    unsigned rivals; // in markup, the kinds of form that the reply's parser may take an element for
} em_rule;

// Starts zeroed. It keeps nothing of the schemas.
typedef struct em_grammar {
    EM_LIST(em_rule) rules;
    EM_LIST(em_form) forms;
    EM_LIST(em_word) words;
    em_ids choices;
    json_t *texts;        // an array of strings that owns the words' bytes
    json_t *rule_by_tool; // see tool_rules.h
    int64_t work_saved;   // of the allowance for compiling, which its schemas share
} em_grammar;

// Refuses a schema that is malformed, too intricate or satisfied by nothing; `what` names it in the error. The grammar
// stays usable then. Markup is a tool's arguments, and so an object whatever the schema allows.
emtri_status em_grammar_add(em_grammar *grammar, json_t *schema, em_syntax syntax, const char *what, int *rule,
                            emtri_error *error);
// Appends a word with a copy of its text.
emtri_status em_grammar_add_word(em_grammar *grammar, em_word word, emtri_error *error);
void em_grammar_free(em_grammar *grammar);

// The rule of an array's entry.
static inline int em_entry_rule(const em_grammar *grammar, const em_form *array, int index) {
    return index < array->fixed.count ? grammar->words.items[array->fixed.first + index].rule : array->rest;
}

// In markup the model leaves a null member out, so a required one need not be written if its schema names null.
static inline bool em_is_demanded(const em_grammar *grammar, const em_word *member) {
    return member->is_required && !(grammar->rules.items[member->rule].rivals & EM_FORM_BLANK);
}

// The first rule of undeclared members that fits `height`, or EM_NO_RULE.
int em_undeclared_rule(const em_grammar *grammar, const em_form *object, int height);

// Markup has no types. An element without children is read as a string if it may be any, and else, if empty, as an
// array, an object or null in that order. This tells whether one meant as `kind` would be read as one of the `rivals`.
static inline bool em_is_outranked(em_form_kind kind, unsigned rivals) {
    if (kind & (EM_FORM_STRING | EM_FORM_LISTED_STRINGS))
        return false;
    if (kind == EM_FORM_BLANK)
        return rivals & (EM_FORM_STRING | EM_FORM_CONTAINERS);
    return rivals & (kind == EM_FORM_OBJECT ? EM_FORM_STRING | EM_FORM_ARRAY : EM_FORM_STRING);
}
