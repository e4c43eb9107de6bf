// llama-server's own /completion.
#include "writers/choices.h"

static json_t *piece_of(json_t *content, bool is_last) {
    return json_pack("{s:i, s:o, s:b}", "index", 0, "content", content, "stop", is_last);
}

static json_t *last_piece(const em_answer *answer, json_t *content) {
    const emtri_reply_summary *summary = &answer->summary;
    const char *word = em_answer_stop_string(answer);
    const char *stop_type = word ? "word" : "eos";
    return em_with_members(piece_of(content, true),
                           json_pack("{s:s, s:i, s:i, s:s, s:s, s:o}", "model", answer->model, "tokens_predicted",
                                     summary->generated_tokens, "tokens_evaluated", summary->prompt_tokens, "stop_type",
                                     em_answer_is_cut(answer) ? "limit" : stop_type, "stopping_word", word ? word : "",
                                     "timings", em_timings(answer)));
}

static void progress(em_answer *answer, json_t *members) {
    em_text_event(&answer->out, em_with_members(piece_of(json_string(""), false), members));
}

static void ping(em_answer *answer) {
    progress(answer, json_object());
}

static void delta(em_answer *answer, const em_item *item, const char *text, size_t length) {
    (void)item;
    em_text_event(&answer->out, piece_of(json_stringn(text, length), false));
}

static void end(em_answer *answer) {
    em_text_event(&answer->out, last_piece(answer, json_string("")));
}

static void whole(em_answer *answer) {
    em_text_json(&answer->out, last_piece(answer, em_answer_joined(answer, EM_ITEM_TEXT)));
}

const em_writer em_llama_writer = {.ping = ping, .progress = progress, .delta = delta, .end = end, .whole = whole};
