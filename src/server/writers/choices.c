#include "writers/choices.h"

#include <math.h>

json_t *em_with_choice(const em_answer *answer, const char *object, json_t *choice) {
    const char *prefix = answer->request->conversation ? "chatcmpl-" : "cmpl-";
    json_t *choices = json_is_null(choice) ? json_array() : json_pack("[o]", choice);
    return json_pack("{s:s+, s:s, s:I, s:s, s:o}", "id", prefix, answer->id, "object", object, "created",
                     answer->created, "model", answer->model, "choices", choices);
}

static double ratio(double amount, double per) {
    return per > 0 ? amount / per : 0;
}

static json_t *phase_timings(const char *phase, int tokens, double seconds) {
    return json_pack("{s+:i, s+:f, s+:f, s+:f}", phase, "_n", tokens, phase, "_ms", 1000 * seconds, phase,
                     "_per_token_ms", ratio(1000 * seconds, tokens), phase, "_per_second", ratio(tokens, seconds));
}

json_t *em_timings(const em_answer *answer) {
    const emtri_reply_summary *summary = &answer->summary;
    const int evaluated = summary->prompt_tokens - summary->reused_tokens;
    json_t *timings = json_pack("{s:i}", "cache_n", summary->reused_tokens);
    timings = em_with_members(timings, phase_timings("prompt", evaluated, summary->prompt_seconds));
    if (summary->drafts.drafted > 0)
        timings = em_with_members(timings, json_pack("{s:I, s:I}", "draft_n", (json_int_t)summary->drafts.drafted,
                                                     "draft_n_accepted", (json_int_t)summary->drafts.accepted));
    return em_with_members(timings, phase_timings("predicted", summary->generated_tokens, summary->generation_seconds));
}

json_t *em_usage_and_timings(const em_answer *answer) {
    const emtri_reply_summary *summary = &answer->summary;
    json_t *usage =
        json_pack("{s:i, s:i, s:i, s:{s:i}, s:{s:i}}", "prompt_tokens", summary->prompt_tokens, "completion_tokens",
                  summary->generated_tokens, "total_tokens", summary->prompt_tokens + summary->generated_tokens,
                  "prompt_tokens_details", "cached_tokens", summary->reused_tokens, "completion_tokens_details",
                  "reasoning_tokens", summary->reasoning_tokens);
    return json_pack("{s:o, s:o}", "usage", usage, "timings", em_timings(answer));
}

const char *em_finish_reason(const em_answer *answer) {
    if (em_answer_is_cut(answer))
        return "length";
    return answer->summary.finish == EMTRI_FINISH_CALLS ? "tool_calls" : "stop";
}

// As in llama-server, the timings are in whichever chunk comes last.
void em_end_chunks(em_answer *answer, const char *object, json_t *last_choice) {
    json_t *chunk = em_with_choice(answer, object, last_choice);
    if (answer->request->include_usage) {
        em_text_event(&answer->out, chunk);
        chunk = em_with_members(em_with_choice(answer, object, json_null()), em_usage_and_timings(answer));
    } else {
        chunk = em_with_members(chunk, json_pack("{s:o}", "timings", em_timings(answer)));
    }
    em_text_event(&answer->out, chunk);
    em_text_put(&answer->out, "data: [DONE]\n\n");
}

json_t *em_token_string(const em_answer *answer, int32_t token) {
    size_t length;
    const char *bytes = emtri_token_bytes(answer->vocabulary, token, &length);
    return em_repaired_string(bytes, length);
}

double em_finite_logprob(emtri_token_chance chance) {
    return fmax(chance.logprob, -9999);
}
