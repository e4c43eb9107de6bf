// The place that a reply has reached, and the steps that move it by one byte.
//
// Where a byte stands in the syntax is never in doubt, only which forms the value may still have. So there is one stack
// of open values, each with its surviving candidates, and unions cost no more than their width at any depth.
// All lists only grow, and a cursor knows how much of each is its own. A copy of a cursor can therefore try bytes ahead
// and simply be dropped. A step that fails leaves its cursor in no useful state.
#pragma once

#include "chat/grammar/characters.h"
#include "chat/grammar/grammar.h"
#include "chat/grammar/token_index.h"
#include "chat/patterns.h"

// A symbol is a byte or one of these tokens.
enum { EM_SYMBOL_TAG_PREFIX = 256, EM_SYMBOL_THINK_START, EM_SYMBOL_THINK_END };

typedef enum {
    // Any text may come:
    EM_PHASE_BEFORE_TEXT,
    EM_PHASE_REASONING,
    EM_PHASE_TEXT,
    EM_PHASE_FREE_ARGUMENTS, // of a tool whose schema is not enforced
    // Only what the steps accept:
    EM_PHASE_BEFORE_MARKER, // a forced reply has yet to open or skip its reasoning
    EM_PHASE_BEFORE_FORCED,
    EM_PHASE_ANSWER,
    EM_PHASE_BEFORE_BLOCK, // a tag has begun outside a block of calls
    EM_PHASE_BEFORE_CALL,
    EM_PHASE_ARGUMENTS,
    EM_PHASE_FREE_TAG, // within free arguments
    EM_PHASE_AFTER_CALL,
    EM_PHASE_DONE,
} em_phase;

typedef enum {
    // In JSON:
    EM_AT_VALUE,
    EM_AT_SCALAR,
    EM_AT_FIRST_ENTRY,
    EM_AT_FIRST_MEMBER,
    EM_AT_MEMBER,
    EM_AT_COLON,
    EM_AT_SEPARATOR,
    // In markup:
    EM_AT_CONTENT,
    EM_AT_BRACKET, // after the prefix
    EM_AT_TAG,
    EM_AT_CLOSER,
    // In both:
    EM_AT_NAME,
} em_position;

enum { EM_NO_CHILD = -1, EM_NO_BUCKET = -1, EM_NAME_BUCKETS = 4096 };

typedef struct {
    int form;
    int required_seen, demanded_seen;
    int child_rule; // while a child is open
} em_candidate;

typedef struct {
    em_span candidates;
    int depth;
    int place;       // its own entry in `children`, or EM_NO_CHILD for the outermost value
    int first_child; // the entry that its first child has or will have, by which its children know it
    int children;
    int longest_name; // in characters
    unsigned rivals;
} em_value;

typedef struct {
    em_value parent; // as it was before this child
    em_span name;
    int bucket;  // of a member's name, or EM_NO_BUCKET for an entry
    int earlier; // the child that was the bucket's latest before it
} em_child;

typedef struct {
    em_phase phase;
    em_position position;
    em_value value;
    em_span text; // of the scalar, name or tag being written
    em_scan scan;
    int blanks;           // in a row, in JSON
    int closer_bytes;     // of the name in a closing tag
    bool skips_free_text; // only fixed words are accepted
    int output_bytes, candidate_count, child_count;
} em_cursor;

typedef struct {
    const em_grammar *grammar;
    bool may_write_text, may_call, may_call_any, single_call;
    em_span calls;   // words: each tool's opening tag, with its rule or EM_NO_RULE
    int answer_rule; // or EM_NO_RULE

    EM_LIST(char) output; // with a byte that no text holds for each marker
    EM_LIST(em_candidate) candidates;
    EM_LIST(em_child) children;
    int latest_in_bucket[EM_NAME_BUCKETS]; // a hash table of the members among the children
    em_patterns patterns;
    uint64_t *marks; // by form: equal to `mark` for those in the set at hand
    uint64_t mark;
    bool failed; // memory ran out
} em_matcher;

// Every token of the kind's plain characters may come next, if it has at most `room` of them.
typedef struct {
    em_free_text kind;
    int room;
} em_opening;

static inline em_string em_output_at(const em_matcher *matcher, em_span span) {
    return (em_string){matcher->output.items + span.first, (size_t)span.count};
}

// Begins a text after the latest symbol.
static inline void em_begin_text(em_cursor *cursor, bool is_quoted) {
    cursor->text = (em_span){cursor->output_bytes, 0};
    cursor->scan = em_scan_start(is_quoted);
}

// Adds the latest byte to the text.
static inline void em_extend_text(em_cursor *cursor, uint8_t byte) {
    cursor->text.first = cursor->output_bytes - ++cursor->text.count;
    em_scan_byte(&cursor->scan, byte);
}

// The most white space in one place: enough to indent by four, and too little to loop in.
static inline int em_most_blanks(const em_cursor *cursor) {
    return 4 * cursor->value.depth + 8;
}

// ---- phases.c: a whole reply ----

// The grammar is whole, and outlives the matcher. False if memory runs out.
bool em_matcher_prepare(em_matcher *matcher, const em_grammar *grammar);
bool em_matcher_reserve(em_matcher *matcher, const em_cursor *cursor, size_t more_bytes);
void em_matcher_free(em_matcher *matcher);

em_cursor em_start_reply(const em_matcher *matcher, emtri_thinking thinking);
// `matcher->output` must have room for the symbol.
bool em_step(em_matcher *matcher, em_cursor *cursor, int symbol);
bool em_may_end(const em_matcher *matcher, const em_cursor *cursor);
// Its `room` is 0 where no free text may come.
em_opening em_opening_at(const em_matcher *matcher, const em_cursor *cursor);

static inline bool em_takes_any_text(const em_cursor *cursor) {
    return cursor->phase <= EM_PHASE_FREE_ARGUMENTS;
}

// ---- names.c: the list of children, and which names an object has used ----

// Appends the child that the cursor's text names. False if memory runs out.
bool em_add_child(em_matcher *matcher, const em_cursor *cursor, bool may_be_member);
// Forgets all but the first `count`.
void em_keep_children(em_matcher *matcher, int count);
bool em_is_name_taken(const em_matcher *matcher, const em_cursor *cursor, em_string name);

// ---- calls.c: the tags that frame calls ----

bool em_frame_step(em_matcher *matcher, em_cursor *cursor, int symbol);
em_opening em_frame_opening(const em_matcher *matcher, const em_cursor *cursor);

// ---- markup_syntax.c and json_syntax.c: a value under a rule ----

bool em_markup_begin(em_matcher *matcher, em_cursor *cursor, int rule);
bool em_markup_step(em_matcher *matcher, em_cursor *cursor, int symbol);
// What the end of a closing tag does.
bool em_markup_close(em_matcher *matcher, em_cursor *cursor);
em_opening em_markup_opening(const em_matcher *matcher, const em_cursor *cursor);

bool em_json_begin(em_matcher *matcher, em_cursor *cursor, int rule);
bool em_json_step(em_matcher *matcher, em_cursor *cursor, uint8_t byte);
bool em_json_may_end(const em_matcher *matcher, const em_cursor *cursor);
em_opening em_json_opening(const em_matcher *matcher, const em_cursor *cursor);
