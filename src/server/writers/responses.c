// OpenAI Responses.
#include "writers/writers.h"

// How an item of each kind is named on the wire.
typedef struct {
    const char *type;
    const char *events; // what the names of its delta and done events begin with
    const char *key;    // of its whole text
    const char *part;   // the type of its content part; NULL for a call
} spelling;

static emtri_declared_tool tool_of(const em_answer *answer, const em_item *item) {
    return emtri_request_find_tool(answer->request, item->name);
}

static bool is_custom(const em_answer *answer, const em_item *item) {
    return item->kind == EM_ITEM_CALL && tool_of(answer, item).custom;
}

static spelling spelling_of(const em_answer *answer, const em_item *item) {
    if (item->kind == EM_ITEM_REASONING)
        return (spelling){"reasoning", "reasoning_text", "text", "reasoning_text"};
    if (item->kind == EM_ITEM_TEXT)
        return (spelling){"message", "output_text", "text", "output_text"};
    if (is_custom(answer, item))
        return (spelling){"custom_tool_call", "custom_tool_call_input", "input", NULL};
    return (spelling){"function_call", "function_call_arguments", "arguments", NULL};
}

static json_t *custom_input(const em_item *item) {
    if (!item->complete)
        return json_string("");
    char *text;
    size_t length;
    if (emtri_custom_input(em_text_bytes(&item->text), item->text.length, &text, &length, NULL) != EMTRI_OK)
        return NULL;
    json_t *input = json_stringn(text, length);
    emtri_free(text);
    return input;
}

static json_t *text_of(const em_answer *answer, const em_item *item) {
    return is_custom(answer, item) ? custom_input(item) : em_text_string(&item->text);
}

static json_t *describe_part(const em_answer *answer, const em_item *item) {
    json_t *part = json_pack("{s:s, s:o}", "type", spelling_of(answer, item).part, "text", em_text_string(&item->text));
    return item->kind == EM_ITEM_TEXT ? em_with_members(part, json_pack("{s:[], s:[]}", "annotations", "logprobs"))
                                      : part;
}

static json_t *item_members(const em_answer *answer, const em_item *item) {
    if (item->kind == EM_ITEM_CALL) {
        const emtri_declared_tool tool = tool_of(answer, item);
        return json_pack("{s:s, s:s, s:s*, s:o}", "call_id", item->id, "name", tool.name, "namespace", tool.group,
                         spelling_of(answer, item).key, text_of(answer, item));
    }
    json_t *content = item->text.length > 0 ? json_pack("[o]", describe_part(answer, item)) : json_array();
    if (item->kind == EM_ITEM_TEXT)
        return json_pack("{s:s, s:o}", "role", "assistant", "content", content);
    return json_pack("{s:[], s:o}", "summary", "content", content);
}

static const char *item_status(const em_answer *answer, const em_item *item) {
    if (item == answer->open)
        return "in_progress";
    const bool is_cut_text = item->kind != EM_ITEM_CALL && item == answer->last && em_answer_is_cut(answer);
    return item->complete && !is_cut_text ? "completed" : "incomplete";
}

static json_t *describe_item(const em_answer *answer, const em_item *item) {
    json_t *head = json_pack("{s:s, s:s, s:s}", "id", item->id, "type", spelling_of(answer, item).type, "status",
                             item_status(answer, item));
    return em_with_members(head, item_members(answer, item));
}

// Free text has no open bracket to show that it was cut off, so such a call is left out.
static json_t *describe_output(const em_answer *answer) {
    json_t *output = json_array();
    for (const em_item *item = answer->first; item; item = item->next)
        if (item->complete || !is_custom(answer, item))
            output = em_with_item(output, describe_item(answer, item));
    return output;
}

static json_t *describe_usage(const emtri_reply_summary *summary) {
    return json_pack("{s:i, s:{s:i, s:i}, s:i, s:{s:i}, s:i}", "input_tokens", summary->prompt_tokens,
                     "input_tokens_details", "cached_tokens", summary->reused_tokens, "cache_write_tokens", 0,
                     "output_tokens", summary->generated_tokens, "output_tokens_details", "reasoning_tokens",
                     summary->reasoning_tokens, "total_tokens", summary->prompt_tokens + summary->generated_tokens);
}

// The members that the SDKs' types require. The instructions and tools are not sent back, as every ping has these.
static json_t *describe_settings(const emtri_reply_options *reply) {
    static const char *const choices[] = {[EMTRI_TOOLS_AUTO] = "auto",
                                          [EMTRI_TOOLS_NONE] = "none",
                                          [EMTRI_TOOLS_REQUIRED] = "required",
                                          [EMTRI_TOOLS_NAMED] = "required"};
    return json_pack("{s:f, s:f, s:s, s:b, s:[], s:n, s:n, s:b}", "temperature", reply->sampling->temperature, "top_p",
                     reply->sampling->top_p, "tool_choice", choices[reply->tool_choice], "parallel_tool_calls",
                     !reply->single_call, "tools", "instructions", "metadata", "store", false);
}

static json_t *describe_response(const em_answer *answer, const char *status) {
    json_t *details = em_answer_is_cut(answer) ? json_pack("{s:s}", "reason", "max_output_tokens") : json_null();
    json_t *response = json_pack("{s:s+, s:s, s:I, s:s, s:s, s:o, s:o, s:n}", "id", "resp_", answer->id, "object",
                                 "response", "created_at", answer->created, "model", answer->model, "status", status,
                                 "output", describe_output(answer), "incomplete_details", details, "error");
    if (answer->finished)
        response = em_with_members(response, json_pack("{s:o}", "usage", describe_usage(&answer->summary)));
    return em_with_members(response, describe_settings(&answer->request->reply));
}

static const char *final_status(const em_answer *answer) {
    return em_answer_is_cut(answer) ? "incomplete" : "completed";
}

static void whole(em_answer *answer) {
    em_text_json(&answer->out, describe_response(answer, final_status(answer)));
}

// ---- Streamed ----

// The event's type is "response.", `subject` and `step`.
static void send_event(em_answer *answer, const char *subject, const char *step, json_t *members) {
    json_t *head = json_pack("{s:s++, s:i}", "type", "response.", subject, step, "sequence_number", answer->events++);
    em_text_event(&answer->out, em_with_members(head, members));
}

static void send_response(em_answer *answer, const char *subject, json_t *response) {
    send_event(answer, subject, "", json_pack("{s:o}", "response", response));
}

static void send_item(em_answer *answer, const em_item *item, const char *step) {
    send_event(answer, "output_item", step,
               json_pack("{s:i, s:o}", "output_index", item->index, "item", describe_item(answer, item)));
}

static json_t *place_of(const em_item *item) {
    json_t *place = json_pack("{s:s, s:i}", "item_id", item->id, "output_index", item->index);
    return item->kind == EM_ITEM_CALL ? place : em_with_members(place, json_pack("{s:i}", "content_index", 0));
}

static void send_part(em_answer *answer, const em_item *item, const char *step) {
    if (item->kind != EM_ITEM_CALL)
        send_event(answer, "content_part", step,
                   em_with_members(place_of(item), json_pack("{s:o}", "part", describe_part(answer, item))));
}

static void send_text(em_answer *answer, const em_item *item, const char *step, json_t *members) {
    if (item->kind == EM_ITEM_TEXT)
        members = em_with_members(members, json_pack("{s:[]}", "logprobs"));
    send_event(answer, spelling_of(answer, item).events, step, em_with_members(place_of(item), members));
}

static void send_delta(em_answer *answer, const em_item *item, json_t *text) {
    send_text(answer, item, ".delta", json_pack("{s:o}", "delta", text));
}

// SDKs take a response in an event for all that there is so far, so inside an item an empty delta serves better.
static void ping(em_answer *answer) {
    if (answer->open)
        send_delta(answer, answer->open, json_string(""));
    else
        send_response(answer, "in_progress", describe_response(answer, "in_progress"));
}

static void begin(em_answer *answer) {
    send_response(answer, "created", describe_response(answer, "in_progress"));
    ping(answer);
}

static void open_item(em_answer *answer, const em_item *item) {
    send_item(answer, item, ".added");
    send_part(answer, item, ".added");
}

// A custom call's input is known only when its arguments are whole.
static void delta(em_answer *answer, const em_item *item, const char *text, size_t length) {
    if (!is_custom(answer, item))
        send_delta(answer, item, json_stringn(text, length));
}

static void close_item(em_answer *answer, const em_item *item) {
    if (is_custom(answer, item))
        send_delta(answer, item, custom_input(item));
    const char *name = item->kind == EM_ITEM_CALL && !is_custom(answer, item) ? tool_of(answer, item).name : NULL;
    send_text(answer, item, ".done",
              json_pack("{s:o, s:s*}", spelling_of(answer, item).key, text_of(answer, item), "name", name));
    send_part(answer, item, ".done");
    send_item(answer, item, ".done");
}

static void end(em_answer *answer) {
    send_response(answer, final_status(answer), describe_response(answer, final_status(answer)));
}

static void fail(em_answer *answer, const em_problem *problem) {
    json_t *error = json_pack("{s:o}", "error", em_problem_cause(problem));
    send_response(answer, "failed", em_with_members(describe_response(answer, "failed"), error));
}

const em_writer em_responses_writer = {.begin = begin,
                                       .ping = ping,
                                       .open = open_item,
                                       .delta = delta,
                                       .close = close_item,
                                       .end = end,
                                       .fail = fail,
                                       .whole = whole};
