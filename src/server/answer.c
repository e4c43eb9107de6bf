#include "answer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// MiniMax's provider verifier wants deltas of this many characters. A shorter one waits for more, though never for so
// long that a reader would notice.
enum { SHORTEST_DELTA = 5, LONGEST_DELTA = 200 };
static const double hold_seconds = 0.08;

bool em_answer_start(em_answer *answer) {
    uint32_t random[3];
    if (getentropy(random, sizeof random) != 0)
        return false;
    snprintf(answer->id, sizeof answer->id, "%08" PRIx32 "%08" PRIx32 "%08" PRIx32, random[0], random[1], random[2]);
    answer->created = time(NULL);
    if (answer->request->stream && answer->writer->begin)
        answer->writer->begin(answer);
    return !answer->out.failed;
}

void em_answer_free(em_answer *answer) {
    while (answer->first) {
        em_item *item = answer->first;
        answer->first = item->next;
        em_text_free(&item->text);
        free(item->name);
        free(item);
    }
    em_text_free(&answer->draws);
    em_text_free(&answer->out);
}

// ---- Deltas ----

// The bytes of the first `count` characters, or of all if there are no more.
static size_t prefix_bytes(const char *text, size_t length, int count) {
    for (size_t at = 0; at < length; at++)
        if (em_begins_character(text[at]) && count-- == 0)
            return at;
    return length;
}

static void send_held_text(em_answer *answer) {
    em_item *item = answer->open;
    while (answer->request->stream && item && item->sent < item->text.length) {
        const char *text = item->text.data + item->sent;
        const size_t length = prefix_bytes(text, item->text.length - item->sent, LONGEST_DELTA);
        answer->writer->delta(answer, item, text, length);
        item->sent += length;
    }
}

void em_answer_release(em_answer *answer) {
    if (emtri_seconds() - answer->held_since >= hold_seconds)
        send_held_text(answer);
}

static void append(em_answer *answer, const emtri_event *event) {
    em_item *item = answer->open;
    if (!item)
        return;
    if (item->sent == item->text.length)
        answer->held_since = emtri_seconds();
    em_text_add(&item->text, event->text, event->length);
    answer->out.failed |= item->text.failed;
    const size_t held = item->text.length - item->sent;
    if (prefix_bytes(em_text_bytes(&item->text) + item->sent, held, SHORTEST_DELTA - 1) < held)
        send_held_text(answer);
}

// ---- Items ----

static void close_item(em_answer *answer, bool call_has_ended) {
    em_item *item = answer->open;
    if (!item)
        return;
    send_held_text(answer);
    answer->open = NULL;
    item->complete = item->kind != EM_ITEM_CALL || call_has_ended;
    if (item->complete && answer->request->stream && answer->writer->close)
        answer->writer->close(answer, item);
}

// NULL if memory runs out.
static em_item *create_item(const em_answer *answer, em_item_kind kind, const char *name) {
    static const char *const prefixes[] = {[EM_ITEM_REASONING] = "rs", [EM_ITEM_TEXT] = "msg", [EM_ITEM_CALL] = "call"};
    em_item *item = malloc(sizeof *item);
    if (!item)
        return NULL;
    *item =
        (em_item){.kind = kind, .index = answer->item_count, .call_index = answer->call_count, .name = strdup(name)};
    // The index comes first, for clients that shorten ids.
    snprintf(item->id, sizeof item->id, "%s%d%s", prefixes[kind], item->index, answer->id);
    if (item->name)
        return item;
    free(item);
    return NULL;
}

void em_answer_open(em_answer *answer, em_item_kind kind, const char *name) {
    close_item(answer, false);
    em_item *item = create_item(answer, kind, name);
    if (!item) {
        answer->out.failed = true;
        return;
    }
    *(answer->last ? &answer->last->next : &answer->first) = item;
    answer->last = answer->open = item;
    answer->item_count++;
    answer->call_count += kind == EM_ITEM_CALL;
    if (answer->request->stream && answer->writer->open)
        answer->writer->open(answer, item);
}

// ---- Events ----

static void take_text(em_answer *answer, em_item_kind kind, const emtri_event *event) {
    if (!answer->open || answer->open->kind != kind)
        em_answer_open(answer, kind, "");
    append(answer, event);
}

static void take_call(em_answer *answer, const emtri_event *event) {
    char *name = strndup(event->text, event->length);
    if (name)
        em_answer_open(answer, EM_ITEM_CALL, name);
    answer->out.failed |= !name;
    free(name);
}

static void take_token(em_answer *answer, const emtri_event *event) {
    if (!event->in_text)
        return;
    em_draw draw = {.drawn = event->chances[0], .likeliest_count = event->chance_count - 1};
    memcpy(draw.likeliest, event->chances + 1, draw.likeliest_count * sizeof *draw.likeliest);
    em_text_add(&answer->draws, &draw, sizeof draw);
    answer->out.failed |= answer->draws.failed;
}

static void take_progress(em_answer *answer, const emtri_event *event) {
    const emtri_reply_summary *summary = event->summary;
    if (!answer->request->stream || !answer->request->return_progress || !answer->writer->progress)
        return;
    answer->writer->progress(answer,
                             json_pack("{s:{s:i, s:i, s:i, s:i}}", "prompt_progress", "total", summary->prompt_tokens,
                                       "cache", summary->reused_tokens, "processed", event->evaluated_tokens, "time_ms",
                                       (int)(1000 * summary->prompt_seconds)));
}

static void finish(em_answer *answer, const emtri_reply_summary *summary) {
    answer->summary = *summary;
    answer->finished = true;
    close_item(answer, false);
    if (answer->request->stream)
        answer->writer->end(answer);
    else
        answer->writer->whole(answer);
}

void em_answer_take(em_answer *answer, const emtri_event *event) {
    switch (event->kind) {
    case EMTRI_EVENT_REASONING:
        take_text(answer, EM_ITEM_REASONING, event);
        break;
    case EMTRI_EVENT_TEXT:
        take_text(answer, EM_ITEM_TEXT, event);
        break;
    case EMTRI_EVENT_CALL:
        take_call(answer, event);
        break;
    case EMTRI_EVENT_ARGUMENTS:
        append(answer, event);
        break;
    case EMTRI_EVENT_CALL_END:
        close_item(answer, true);
        break;
    case EMTRI_EVENT_TOKEN:
        take_token(answer, event);
        break;
    case EMTRI_EVENT_PROGRESS:
        take_progress(answer, event);
        break;
    case EMTRI_EVENT_DONE:
        finish(answer, event->summary);
        break;
    }
}

void em_answer_fail(em_answer *answer, const em_problem *problem, emtri_dialect dialect) {
    send_held_text(answer);
    if (answer->writer->fail)
        answer->writer->fail(answer, problem);
    else
        em_text_event(&answer->out, em_problem_body(problem, dialect));
}

// ---- For writers ----

const em_draw *em_answer_take_draws(em_answer *answer, size_t *count) {
    const size_t first = answer->draws_sent;
    answer->draws_sent = answer->draws.length / sizeof(em_draw);
    *count = answer->draws_sent - first;
    return *count > 0 ? (const em_draw *)answer->draws.data + first : NULL;
}

json_t *em_answer_joined(const em_answer *answer, em_item_kind kind) {
    em_text joined = {0};
    for (const em_item *item = answer->first; item; item = item->next)
        if (item->kind == kind)
            em_text_add(&joined, item->text.data, item->text.length);
    json_t *string = em_text_string(&joined);
    em_text_free(&joined);
    return string;
}

bool em_answer_is_cut(const em_answer *answer) {
    return answer->summary.finish == EMTRI_FINISH_LENGTH || answer->summary.finish == EMTRI_FINISH_CONTEXT;
}

const char *em_answer_stop_string(const em_answer *answer) {
    const emtri_reply_summary *summary = &answer->summary;
    return summary->finish == EMTRI_FINISH_STOP_STRING ? answer->request->reply.stop_strings[summary->stop_string]
                                                       : NULL;
}
