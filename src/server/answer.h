// A reply as the APIs see it: a list of items, each reasoning, text or a call. It is built from a stream's events, and
// a dialect's writer puts it on the wire, step by step or whole.
#pragma once

#include "problem.h"
#include "text.h"

typedef enum { EM_ITEM_REASONING, EM_ITEM_TEXT, EM_ITEM_CALL } em_item_kind;

typedef struct em_item {
    struct em_item *next;
    em_item_kind kind;
    int index, call_index; // among all items, and among the calls
    char id[40];           // letters and digits, unique across requests and restarts
    char *name;            // of a call's tool
    em_text text;          // of a call: its arguments
    size_t sent;           // how much of the text a stream has had
    bool complete;         // false while it is open, and for a call that was cut off
} em_item;

// A token of the answer's text, and the likeliest ones in its place.
typedef struct {
    emtri_token_chance drawn, likeliest[EMTRI_MAX_TOP_LOGPROBS];
    int likeliest_count;
} em_draw;

typedef struct em_answer em_answer;

// All but `whole` are for streams. `begin`, `progress`, `open` and `close` may be NULL.
typedef struct em_writer {
    void (*begin)(em_answer *answer);
    // A real event that says nothing, since some clients do not count a comment as a sign of life.
    void (*ping)(em_answer *answer);
    // A ping with these members, whose reference it takes over.
    void (*progress)(em_answer *answer, json_t *members);
    void (*open)(em_answer *answer, const em_item *item);
    void (*delta)(em_answer *answer, const em_item *item, const char *text, size_t length);
    // Never called for a call that was cut off, which a client would run.
    void (*close)(em_answer *answer, const em_item *item);
    void (*end)(em_answer *answer);
    // Ends a stream with an error. If it is NULL, the error's body is the last event.
    void (*fail)(em_answer *answer, const em_problem *problem);
    void (*whole)(em_answer *answer);
} em_writer;

struct em_answer {
    const em_writer *writer;
    const emtri_request *request;
    const emtri_vocabulary *vocabulary;
    const char *model;
    char id[25];
    json_int_t created;
    emtri_reply_summary summary; // whole only once it is finished
    bool finished;

    em_item *first, *last, *open;
    int item_count, call_count;
    double held_since; // when the open item's unsent text began

    em_text draws; // an array of em_draw
    size_t draws_sent, text_offset;

    int events, pings; // counted by the writers that need to
    em_text out;       // for the wire; its `failed` stands for the whole answer
};

// Fill in the first four members before. False if memory runs out; free the answer even then.
bool em_answer_start(em_answer *answer);
void em_answer_free(em_answer *answer);

void em_answer_take(em_answer *answer, const emtri_event *event);
// Sends short text that has waited long enough for more. Call it every few hundredths of a second.
void em_answer_release(em_answer *answer);
// Ends the open item and begins an empty one.
void em_answer_open(em_answer *answer, em_item_kind kind, const char *name);
// Ends a stream with an error.
void em_answer_fail(em_answer *answer, const em_problem *problem, emtri_dialect dialect);

// ---- For writers ----

// The draws that were not yet taken.
const em_draw *em_answer_take_draws(em_answer *answer, size_t *count);
// The texts of all items of a kind, as one string.
json_t *em_answer_joined(const em_answer *answer, em_item_kind kind);
// Whether a limit ended it.
bool em_answer_is_cut(const em_answer *answer);
// The stop string that ended it, or NULL.
const char *em_answer_stop_string(const em_answer *answer);
