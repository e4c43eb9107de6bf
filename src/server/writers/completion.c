// OpenAI completions.
#include "writers/choices.h"

#define OBJECT "text_completion"

static json_t *describe_likeliest(const em_answer *answer, const em_draw *draw) {
    json_t *chances = json_object();
    // From the back, so that of tokens with the same text the likeliest stays.
    for (int i = draw->likeliest_count - 1; i >= 0; i--) {
        json_t *text = em_token_string(answer, draw->likeliest[i].token);
        chances = em_with_members(chances, json_pack("{s%:f}", json_string_value(text), json_string_length(text),
                                                     em_finite_logprob(draw->likeliest[i])));
        json_decref(text);
    }
    return chances;
}

// In characters, from the start of the generated text.
static json_t *take_offset(em_answer *answer, int32_t token) {
    json_t *offset = json_integer((json_int_t)answer->text_offset);
    size_t length;
    const char *bytes = emtri_token_bytes(answer->vocabulary, token, &length);
    for (size_t i = 0; i < length; i++)
        answer->text_offset += em_begins_character(bytes[i]);
    return offset;
}

// Those of the tokens that no earlier chunk had.
static json_t *take_logprobs(em_answer *answer) {
    if (!answer->request->reply.logprobs)
        return json_null();
    size_t count;
    const em_draw *draws = em_answer_take_draws(answer, &count);
    json_t *tokens = json_array(), *logprobs = json_array(), *likeliest = json_array(), *offsets = json_array();
    for (size_t i = 0; i < count; i++) {
        tokens = em_with_item(tokens, em_token_string(answer, draws[i].drawn.token));
        logprobs = em_with_item(logprobs, json_real(em_finite_logprob(draws[i].drawn)));
        likeliest = em_with_item(likeliest, describe_likeliest(answer, &draws[i]));
        offsets = em_with_item(offsets, take_offset(answer, draws[i].drawn.token));
    }
    return json_pack("{s:o, s:o, s:o, s:o}", "tokens", tokens, "token_logprobs", logprobs, "top_logprobs", likeliest,
                     "text_offset", offsets);
}

static json_t *choice_of(json_t *text, json_t *logprobs, const char *finish_reason) {
    return json_pack("{s:i, s:o, s:o, s:s?}", "index", 0, "text", text, "logprobs", logprobs, "finish_reason",
                     finish_reason);
}

static void progress(em_answer *answer, json_t *members) {
    json_t *chunk = em_with_choice(answer, OBJECT, choice_of(json_string(""), json_null(), NULL));
    em_text_event(&answer->out, em_with_members(chunk, members));
}

static void ping(em_answer *answer) {
    progress(answer, json_object());
}

static void delta(em_answer *answer, const em_item *item, const char *text, size_t length) {
    (void)item;
    json_t *choice = choice_of(json_stringn(text, length), take_logprobs(answer), NULL);
    em_text_event(&answer->out, em_with_choice(answer, OBJECT, choice));
}

static void end(em_answer *answer) {
    em_end_chunks(answer, OBJECT, choice_of(json_string(""), take_logprobs(answer), em_finish_reason(answer)));
}

static void whole(em_answer *answer) {
    json_t *choice = choice_of(em_answer_joined(answer, EM_ITEM_TEXT), take_logprobs(answer), em_finish_reason(answer));
    em_text_json(&answer->out, em_with_members(em_with_choice(answer, OBJECT, choice), em_usage_and_timings(answer)));
}

const em_writer em_completion_writer = {.ping = ping, .progress = progress, .delta = delta, .end = end, .whole = whole};
