// Anthropic Messages.
#include "writers/writers.h"

// Anthropic's SDKs hide pings from their callers, who may have idle limits of their own. So after this many pings the
// thinking block is begun, whose empty deltas they do see.
enum { PINGS_BEFORE_THINKING = 30 };

static const char *stop_reason(const em_answer *answer) {
    static const char *const reasons[] = {
        [EMTRI_FINISH_STOP] = "end_turn",
        [EMTRI_FINISH_CALLS] = "tool_use",
        [EMTRI_FINISH_STOP_STRING] = "stop_sequence",
        [EMTRI_FINISH_LENGTH] = "max_tokens",
        [EMTRI_FINISH_CONTEXT] = "model_context_window_exceeded",
        [EMTRI_FINISH_INTERRUPTED] = "end_turn",
    };
    return answer->finished ? reasons[answer->summary.finish] : NULL;
}

static json_t *describe_stop(const em_answer *answer) {
    return json_pack("{s:s?, s:s?}", "stop_reason", stop_reason(answer), "stop_sequence",
                     em_answer_stop_string(answer));
}

// Here the cached tokens stand beside the input tokens, and not among them.
static json_t *describe_usage(const em_answer *answer) {
    const emtri_reply_summary *summary = &answer->summary;
    return json_pack("{s:i, s:i, s:i, s:i, s:{s:i}}", "input_tokens", summary->prompt_tokens - summary->reused_tokens,
                     "cache_read_input_tokens", summary->reused_tokens, "cache_creation_input_tokens", 0,
                     "output_tokens", summary->generated_tokens, "output_tokens_details", "thinking_tokens",
                     summary->reasoning_tokens);
}

// Without its content.
static json_t *describe_message(const em_answer *answer) {
    json_t *message = json_pack("{s:s+, s:s, s:s, s:s, s:o}", "id", "msg_", answer->id, "type", "message", "role",
                                "assistant", "model", answer->model, "usage", describe_usage(answer));
    return em_with_members(message, describe_stop(answer));
}

// A call's lacks its input. The signature is never checked, but some clients do not return thinking without one.
static json_t *describe_block(const em_item *item) {
    if (item->kind == EM_ITEM_CALL)
        return json_pack("{s:s, s:s, s:s}", "type", "tool_use", "id", item->id, "name", item->name);
    if (item->kind == EM_ITEM_TEXT)
        return json_pack("{s:s, s:o}", "type", "text", "text", em_text_string(&item->text));
    return json_pack("{s:s, s:o, s:s}", "type", "thinking", "thinking", em_text_string(&item->text), "signature",
                     item->complete ? item->id : "");
}

// ---- Streamed ----

static void begin(em_answer *answer) {
    json_t *message = em_with_members(describe_message(answer), json_pack("{s:[]}", "content"));
    em_text_event(&answer->out, json_pack("{s:s, s:o}", "type", "message_start", "message", message));
}

static void open_item(em_answer *answer, const em_item *item) {
    json_t *block = describe_block(item);
    if (item->kind == EM_ITEM_CALL)
        block = em_with_members(block, json_pack("{s:{}}", "input"));
    em_text_event(&answer->out, json_pack("{s:s, s:i, s:o}", "type", "content_block_start", "index", item->index,
                                          "content_block", block));
}

static void send_delta(em_answer *answer, const em_item *item, const char *type, const char *key, json_t *text) {
    em_text_event(&answer->out, json_pack("{s:s, s:i, s:{s:s, s:o}}", "type", "content_block_delta", "index",
                                          item->index, "delta", "type", type, key, text));
}

static void delta(em_answer *answer, const em_item *item, const char *text, size_t length) {
    static const struct {
        const char *type, *key;
    } kinds[] = {[EM_ITEM_REASONING] = {"thinking_delta", "thinking"},
                 [EM_ITEM_TEXT] = {"text_delta", "text"},
                 [EM_ITEM_CALL] = {"input_json_delta", "partial_json"}};
    send_delta(answer, item, kinds[item->kind].type, kinds[item->kind].key, json_stringn(text, length));
}

static void ping(em_answer *answer) {
    if (answer->open)
        delta(answer, answer->open, "", 0);
    else if (!answer->first && ++answer->pings > PINGS_BEFORE_THINKING)
        em_answer_open(answer, EM_ITEM_REASONING, "");
    else
        em_text_event(&answer->out, json_pack("{s:s}", "type", "ping"));
}

static void close_item(em_answer *answer, const em_item *item) {
    if (item->kind == EM_ITEM_REASONING)
        send_delta(answer, item, "signature_delta", "signature", json_string(item->id));
    em_text_event(&answer->out, json_pack("{s:s, s:i}", "type", "content_block_stop", "index", item->index));
}

static void end(em_answer *answer) {
    em_text_event(&answer->out, json_pack("{s:s, s:o, s:o}", "type", "message_delta", "delta", describe_stop(answer),
                                          "usage", describe_usage(answer)));
    em_text_event(&answer->out, json_pack("{s:s}", "type", "message_stop"));
}

// ---- Plain ----

// A call's arguments go in as the text that they are, since reading them would round or refuse some numbers.
static void write_block(em_text *out, const em_item *item) {
    em_text_put(out, "{");
    em_text_members(out, describe_block(item));
    if (item->kind == EM_ITEM_CALL) {
        em_text_put(out, ",\"input\":");
        em_text_add(out, item->text.data, item->text.length);
    }
    em_text_put(out, "}");
}

// A call that was cut off is left out, since its input could only be given as a whole object.
static void whole(em_answer *answer) {
    em_text *out = &answer->out;
    em_text_put(out, "{");
    em_text_members(out, describe_message(answer));
    em_text_put(out, ",\"content\":[");
    const char *separator = "";
    for (const em_item *item = answer->first; item; item = item->next) {
        if (!item->complete)
            continue;
        em_text_put(out, separator);
        write_block(out, item);
        separator = ",";
    }
    em_text_put(out, "]}");
}

const em_writer em_messages_writer = {
    .begin = begin, .ping = ping, .open = open_item, .delta = delta, .close = close_item, .end = end, .whole = whole};
