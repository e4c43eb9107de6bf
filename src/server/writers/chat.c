// OpenAI chat completions.
#include "writers/choices.h"

#define CHUNK "chat.completion.chunk"

static json_t *describe_chance(const em_answer *answer, emtri_token_chance chance) {
    size_t length;
    const char *bytes = emtri_token_bytes(answer->vocabulary, chance.token, &length);
    return json_pack("{s:o, s:f, s:o}", "token", em_token_string(answer, chance.token), "logprob",
                     em_finite_logprob(chance), "bytes", em_byte_list(bytes, length));
}

static json_t *describe_draw(const em_answer *answer, const em_draw *draw) {
    json_t *likeliest = json_array();
    for (int i = 0; i < draw->likeliest_count; i++)
        likeliest = em_with_item(likeliest, describe_chance(answer, draw->likeliest[i]));
    return em_with_members(describe_chance(answer, draw->drawn), json_pack("{s:o}", "top_logprobs", likeliest));
}

// Those of the tokens that no earlier chunk had.
static json_t *take_logprobs(em_answer *answer) {
    if (!answer->request->reply.logprobs)
        return json_null();
    size_t count;
    const em_draw *draws = em_answer_take_draws(answer, &count);
    json_t *content = json_array();
    for (size_t i = 0; i < count; i++)
        content = em_with_item(content, describe_draw(answer, &draws[i]));
    return json_pack("{s:o, s:n}", "content", content, "refusal");
}

// `key` is "delta" or "message".
static json_t *choice_of(const char *key, json_t *value, json_t *logprobs, const char *finish_reason) {
    return json_pack("{s:i, s:o, s:o, s:s?}", "index", 0, key, value, "logprobs", logprobs, "finish_reason",
                     finish_reason);
}

static json_t *describe_call(const em_item *item) {
    return json_pack("{s:s, s:s, s:{s:s, s:o}}", "id", item->id, "type", "function", "function", "name", item->name,
                     "arguments", em_text_string(&item->text));
}

// ---- Streamed ----

static json_t *chunk_of(const em_answer *answer, json_t *delta, json_t *logprobs) {
    return em_with_choice(answer, CHUNK, choice_of("delta", delta, logprobs, NULL));
}

static void send_delta(em_answer *answer, json_t *delta, json_t *logprobs) {
    em_text_event(&answer->out, chunk_of(answer, delta, logprobs));
}

static void send_call(em_answer *answer, const em_item *item, json_t *members) {
    json_t *call = em_with_members(json_pack("{s:i}", "index", item->call_index), members);
    send_delta(answer, json_pack("{s:[o]}", "tool_calls", call), json_null());
}

static void begin(em_answer *answer) {
    send_delta(answer, json_pack("{s:s, s:n}", "role", "assistant", "content"), json_null());
}

static void ping(em_answer *answer) {
    send_delta(answer, json_object(), json_null());
}

static void progress(em_answer *answer, json_t *members) {
    em_text_event(&answer->out, em_with_members(chunk_of(answer, json_object(), json_null()), members));
}

static void open_item(em_answer *answer, const em_item *item) {
    if (item->kind == EM_ITEM_CALL)
        send_call(answer, item, describe_call(item));
}

static void delta(em_answer *answer, const em_item *item, const char *text, size_t length) {
    if (item->kind == EM_ITEM_CALL)
        send_call(answer, item, json_pack("{s:{s:s%}}", "function", "arguments", text, length));
    else if (item->kind == EM_ITEM_REASONING)
        send_delta(answer, json_pack("{s:s%}", "reasoning_content", text, length), json_null());
    else
        send_delta(answer, json_pack("{s:s%}", "content", text, length), take_logprobs(answer));
}

static void end(em_answer *answer) {
    em_end_chunks(answer, CHUNK, choice_of("delta", json_object(), take_logprobs(answer), em_finish_reason(answer)));
}

// ---- Plain ----

// NULL, which leaves a member out, in place of an empty string or list.
static json_t *unless_empty(em_answer *answer, json_t *value) {
    answer->out.failed |= !value;
    if (json_string_length(value) > 0 || json_array_size(value) > 0)
        return value;
    json_decref(value);
    return NULL;
}

static void whole(em_answer *answer) {
    json_t *calls = json_array();
    for (const em_item *item = answer->first; item; item = item->next)
        if (item->kind == EM_ITEM_CALL)
            calls = em_with_item(calls, describe_call(item));
    json_t *content = em_answer_joined(answer, EM_ITEM_TEXT);
    answer->out.failed |= !content;
    json_t *message = json_pack("{s:s, s:o?, s:n, s:o*, s:o*}", "role", "assistant", "content",
                                answer->call_count > 0 ? unless_empty(answer, content) : content, "refusal",
                                "reasoning_content", unless_empty(answer, em_answer_joined(answer, EM_ITEM_REASONING)),
                                "tool_calls", unless_empty(answer, calls));
    json_t *choice = choice_of("message", message, take_logprobs(answer), em_finish_reason(answer));
    em_text_json(&answer->out,
                 em_with_members(em_with_choice(answer, "chat.completion", choice), em_usage_and_timings(answer)));
}

const em_writer em_chat_writer = {
    .begin = begin, .ping = ping, .progress = progress, .open = open_item, .delta = delta, .end = end, .whole = whole};
