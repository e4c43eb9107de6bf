// The fixed strings here are the protocol: the model was trained on them, to the byte.
#include "chat/prompt.h"

#include "base/scan.h"
#include "chat/markers.h"
#include "chat/prompt_writer.h"
#include "chat/vocabulary.h"

#include <stdlib.h>

#define END_OF_TURN EM_TURN_END "\n"
#define OPEN_CALLS EM_TAG_PREFIX EM_CALLS_START
#define CLOSE_CALLS EM_TAG_PREFIX EM_CALLS_END
#define TAG(name) EM_TAG_PREFIX "<" name ">"
#define IDENTITY(version)                                                                                              \
    "Your model version is MiniMax-" version ", developed by MiniMax. Knowledge cutoff: January 2026. Founded in "     \
    "early 2022, MiniMax is a global AI foundation model company committed to advancing the frontiers of AI towards "  \
    "AGI."

static const char default_system[] = "You are a helpful assistant.";

static const char thinking_instructions[] =
    "\n\n<thinking_instructions>\n"
    "You have a thinking capability that allows you to reason step by step before responding. When thinking is "
    "enabled, wrap your reasoning in " EM_THINK_START EM_THINK_END " tags before your response. When thinking is "
    "disabled, begin your response directly after the " EM_THINK_END " prefix. When thinking is adaptive, decide on "
    "your own whether to think for the current turn.\n"
    "Current thinking mode: ";

// clang-format off
static const char tools_introduction[] =
    "\n\n# Tools\nYou may call one or more tools to assist with the user query.\n"
    "Here are the tools available in JSONSchema format:\n\n<tools>\n";

static const char tools_example[] =
    "</tools>\n\nTo call tools, wrap all invocations in a single " OPEN_CALLS CLOSE_CALLS " block. Parameter values "
    "containing nested objects or arrays are recursively expanded into XML elements. Example:\n\n"
    OPEN_CALLS "\n"
    TAG("invoke name=\"tool-name-1\"")
        TAG("param-1") "value-1" TAG("/param-1")
        TAG("param-2")
            TAG("item") TAG("key-a") "val-a" TAG("/key-a") TAG("key-b") "val-b" TAG("/key-b") TAG("/item")
        TAG("/param-2")
    TAG("/invoke") "\n"
    TAG("invoke name=\"tool-name-2\"")
        TAG("param-1") "value-1" TAG("/param-1")
    TAG("/invoke") "\n"
    CLOSE_CALLS;
// clang-format on

static const char *mode_line(emtri_thinking thinking) {
    if (thinking == EMTRI_THINKING_ENABLED)
        return "enabled. You MUST think step by step before every response, including after receiving function/tool "
               "results.";
    if (thinking == EMTRI_THINKING_DISABLED)
        return "disabled. Do not output any thinking process.";
    return "adaptive. You are encouraged to think for complex decision-making, multi-step reasoning, or when analyzing "
           "function/tool results.";
}

const char *em_thinking_marker(emtri_thinking thinking) {
    if (thinking == EMTRI_THINKING_ENABLED)
        return EM_THINK_START;
    return thinking == EMTRI_THINKING_DISABLED ? EM_THINK_END : "";
}

static bool has_text(const em_message *message) {
    return message && message->text.length > 0;
}

static void put_text(em_prompt_writer *out, const em_message *message) {
    em_put_message_text(out, message, em_buffer_string(&message->text));
}

// ---- The two blocks that open every prompt ----

static void put_root_fact(em_prompt_writer *out, const char *label, const json_t *fact) {
    if (em_json_string(fact).length == 0)
        return;
    em_put_format(out, label);
    em_put_content(out, em_json_string(fact));
}

// `root` may be NULL.
static void put_identity(em_prompt_writer *out, const emtri_conversation *conversation, const em_message *root,
                         bool is_m31) {
    if (!has_text(root)) {
        em_put_format(out, is_m31 ? IDENTITY("M3.1") : IDENTITY("M3"));
        return;
    }
    put_text(out, root);
    if (is_m31) {
        put_root_fact(out, "\nCurrent date: ", conversation->current_date);
        put_root_fact(out, "\nCurrent location: ", conversation->current_location);
    }
}

static void put_m31_settings(em_prompt_writer *out, const char *effort) {
    em_put_format(out, "\n\n<model_id>8bb8149fe</model_id>");
    if (effort) {
        em_put_format(out, "\n\n<effort>");
        em_put_format(out, effort);
        em_put_format(out, "</effort>");
    }
}

static void put_root_block(em_prompt_writer *out, const emtri_conversation *conversation, const em_message *root,
                           bool is_m31) {
    em_put_format(out, EM_PROMPT_START EM_TURN_START "system\n");
    put_identity(out, conversation, root, is_m31);
    em_put_format(out, thinking_instructions);
    // M3.1 knows only the adaptive line. The prompt's last marker alone switches its thinking.
    em_put_format(out, mode_line(is_m31 ? EMTRI_THINKING_ADAPTIVE : conversation->thinking));
    em_put_format(out, "\n</thinking_instructions>");
    if (is_m31)
        put_m31_settings(out, conversation->effort);
    em_put_format(out, END_OF_TURN);
}

static void put_tools(em_prompt_writer *out, const json_t *tools) {
    em_put_format(out, tools_introduction);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        em_put_format(out, "<tool>");
        em_put_json(out, json_array_get(tools, i));
        em_put_format(out, "</tool>\n");
    }
    em_put_format(out, tools_example);
}

// `system` and `tools` may be NULL.
static void put_developer_block(em_prompt_writer *out, const emtri_conversation *conversation, const em_message *system,
                                const json_t *tools) {
    em_put_format(out, EM_TURN_START "developer\n");
    if (has_text(system))
        put_text(out, system);
    else if (conversation->default_system)
        em_put_content(out, em_json_string(conversation->default_system));
    else
        em_put_format(out, default_system);
    if (json_array_size(tools) > 0)
        put_tools(out, tools);
    em_put_format(out, END_OF_TURN);
}

// ---- Tool calls ----

static void put_value(em_prompt_writer *out, json_t *value);

static void put_element(em_prompt_writer *out, em_string name, json_t *value) {
    em_put_tag(out, "<", name);
    put_value(out, value);
    em_put_tag(out, "</", name);
}

static void put_value(em_prompt_writer *out, json_t *value) {
    if (json_is_object(value)) {
        for (void *member = json_object_iter(value); member; member = json_object_iter_next(value, member))
            if (!json_is_null(json_object_iter_value(member)))
                put_element(out, em_json_key(member), json_object_iter_value(member));
    } else if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++)
            put_element(out, em_string_of("item"), json_array_get(value, i));
    } else if (em_json_string(value).data) {
        em_put_content(out, em_json_string(value));
    } else if (!json_is_null(value)) {
        em_put_json(out, value);
    }
}

static void put_calls(em_prompt_writer *out, const em_message *turn) {
    em_put_format(out, OPEN_CALLS "\n");
    for (size_t i = 0; i < turn->call_count; i++) {
        em_put_format(out, EM_TAG_PREFIX "<invoke name=\"");
        em_put_content(out, em_json_string(turn->calls[i].name));
        em_put_format(out, "\">");
        put_value(out, turn->calls[i].arguments);
        em_put_format(out, TAG("/invoke") "\n");
    }
    em_put_format(out, CLOSE_CALLS);
}

// ---- The assistant's turns ----

static const char *find_marker(em_string text, const char *marker) {
    return memmem(text.data, text.length, marker, strlen(marker));
}

// All of `text` if it lacks the marker.
static em_string after_last(em_string text, const char *marker) {
    for (const char *found = find_marker(text, marker); found; found = find_marker(text, marker))
        text = em_string_after(text, found - text.data + strlen(marker));
    return text;
}

static em_string strip_newlines(em_string text) {
    while (text.length > 0 && text.data[0] == '\n')
        text = em_string_after(text, 1);
    while (text.length > 0 && text.data[text.length - 1] == '\n')
        text.length--;
    return text;
}

static em_turn_view view_of(const em_message *turn) {
    em_turn_view view = {.reasoning = em_buffer_string(&turn->reasoning),
                         .text = em_buffer_string(&turn->text),
                         .calls = turn->calls,
                         .call_count = turn->call_count};
    // A client without a field for reasoning sends it back inside the text.
    const char *closer = turn->has_reasoning ? NULL : find_marker(view.text, EM_THINK_END);
    if (closer) {
        view.reasoning =
            strip_newlines(after_last((em_string){view.text.data, closer - view.text.data}, EM_THINK_START));
        view.text = strip_newlines(after_last(view.text, EM_THINK_END));
    }
    return view;
}

static void put_turn_from_text(em_prompt_writer *out, const em_message *turn, em_turn_view view) {
    if (view.reasoning.length > 0)
        em_put_format(out, EM_THINK_START);
    if (turn->has_reasoning)
        em_put_content(out, view.reasoning);
    else
        em_put_message_text(out, turn, view.reasoning);
    em_put_format(out, EM_THINK_END);
    em_put_message_text(out, turn, view.text);
    if (turn->call_count > 0)
        put_calls(out, turn);
}

static void put_returned_turn(em_prompt_writer *out, const em_message *turn, XXH128_hash_t history) {
    em_turn_view view = view_of(turn);
    view.history = history;
    // No generated turn has media, though its text may look like one that has.
    const bool may_be_ours = out->memory && turn->media_count == 0;
    const em_token_list recalled = may_be_ours ? em_turn_memory_recall(out->memory, view) : (em_token_list){0};
    if (recalled.count > 0)
        em_put_tokens(out, &recalled);
    else
        put_turn_from_text(out, turn, view);
    free(recalled.ids);
}

// Gives the history that the turn follows.
static XXH128_hash_t open_assistant_turn(em_prompt_writer *out) {
    em_put_format(out, EM_TURN_START "ai\n");
    return out->history ? XXH3_128bits_digest(out->history) : (XXH128_hash_t){0};
}

static void put_assistant_turn(em_prompt_writer *out, const em_message *turn) {
    const XXH128_hash_t history = open_assistant_turn(out);
    if (turn->generated.count > 0 && turn->generated_with == out->tokenizer->table.fingerprint)
        em_put_tokens(out, &turn->generated);
    else
        put_returned_turn(out, turn, history);
    em_put_format(out, END_OF_TURN);
}

// ---- The whole prompt ----

// NULL if there is no such message or it has another role.
static const em_message *message_as(const emtri_conversation *conversation, size_t index, em_role role) {
    const bool matches = index < conversation->message_count && conversation->messages[index].role == role;
    return matches ? &conversation->messages[index] : NULL;
}

// Adjacent results share one block. A call comes before them, so `index` is not 0.
static void put_result(em_prompt_writer *out, const emtri_conversation *conversation, size_t index) {
    if (!message_as(conversation, index - 1, EM_ROLE_TOOL))
        em_put_format(out, EM_TURN_START "tool");
    em_put_format(out, "\n<response>");
    put_text(out, &conversation->messages[index]);
    em_put_format(out, "</response>");
    if (!message_as(conversation, index + 1, EM_ROLE_TOOL))
        em_put_format(out, END_OF_TURN);
}

static void put_message(em_prompt_writer *out, const emtri_conversation *conversation, size_t index) {
    const em_message *message = &conversation->messages[index];
    switch (message->role) {
    case EM_ROLE_ROOT:
    case EM_ROLE_SYSTEM:
        put_developer_block(out, conversation, message, NULL);
        break;
    case EM_ROLE_USER:
        em_put_format(out, EM_TURN_START "user\n");
        put_text(out, message);
        em_put_format(out, END_OF_TURN);
        break;
    case EM_ROLE_ASSISTANT:
        put_assistant_turn(out, message);
        break;
    case EM_ROLE_TOOL:
        put_result(out, conversation, index);
        break;
    }
}

// Gives the history that the opened turn follows.
static XXH128_hash_t put_prompt(em_prompt_writer *out, const emtri_conversation *conversation, bool is_m31,
                                bool opens_turn) {
    const em_message *root = message_as(conversation, 0, EM_ROLE_ROOT);
    size_t next = root ? 1 : 0;
    const em_message *system = message_as(conversation, next, EM_ROLE_SYSTEM);
    next += system ? 1 : 0;
    put_root_block(out, conversation, root, is_m31);
    put_developer_block(out, conversation, system, conversation->tools);
    for (; next < conversation->message_count; next++)
        put_message(out, conversation, next);
    if (!opens_turn)
        return (XXH128_hash_t){0};
    const XXH128_hash_t history = open_assistant_turn(out);
    em_put_format(out, em_thinking_marker(conversation->thinking));
    return history;
}

emtri_status emtri_prompt_text(const emtri_vocabulary *vocabulary, const emtri_conversation *conversation, char **text,
                               size_t *length, emtri_error *error) {
    em_prompt_writer out = {.tokenizer = &vocabulary->tokenizer};
    put_prompt(&out, conversation, vocabulary->is_m31, conversation->add_generation_prompt);
    const emtri_status status = out.text.failed || out.scratch.failed ? EM_OUT_OF_MEMORY(error) : EMTRI_OK;
    em_buffer_free(&out.scratch);
    if (status != EMTRI_OK)
        em_buffer_free(&out.text);
    *text = out.text.data;
    *length = out.text.length;
    return status;
}

static emtri_status render_tokens(em_prompt *prompt, const emtri_vocabulary *vocabulary,
                                  const emtri_conversation *conversation, em_turn_memory *memory, bool opens_turn,
                                  emtri_error *error) {
    *prompt = (em_prompt){0};
    em_encoder encoder = {.tokenizer = &vocabulary->tokenizer, .error = error};
    em_prompt_writer out = {.tokenizer = &vocabulary->tokenizer, .encoder = &encoder, .memory = memory};
    if (memory) {
        out.history = XXH3_createState();
        if (!out.history)
            return EM_OUT_OF_MEMORY(error);
        XXH3_128bits_reset_withSeed(out.history, em_turn_memory_seed(memory));
    }
    prompt->history = put_prompt(&out, conversation, vocabulary->is_m31, opens_turn);
    prompt->spans = out.spans;
    prompt->span_count = (int)out.span_count;
    if (out.scratch.failed)
        encoder.status = EM_OUT_OF_MEMORY(error);
    em_buffer_free(&out.scratch);
    XXH3_freeState(out.history);
    return em_encoder_finish(&encoder, &prompt->tokens, &prompt->count);
}

emtri_status emtri_prompt_tokens(const emtri_vocabulary *vocabulary, const emtri_conversation *conversation,
                                 int32_t **tokens, int *count, emtri_error *error) {
    em_prompt prompt;
    const emtri_status status =
        render_tokens(&prompt, vocabulary, conversation, NULL, conversation->add_generation_prompt, error);
    free(prompt.spans);
    *tokens = prompt.tokens;
    *count = prompt.count;
    return status;
}

static bool has_unloaded_media(const em_message *message) {
    for (size_t i = 0; i < message->media_count; i++)
        if (!message->media[i].content)
            return true;
    return false;
}

emtri_status em_reply_prompt(em_prompt *prompt, const emtri_vocabulary *vocabulary,
                             const emtri_conversation *conversation, em_turn_memory *memory, emtri_error *error) {
    *prompt = (em_prompt){0};
    for (size_t i = 0; i < conversation->message_count; i++)
        if (has_unloaded_media(&conversation->messages[i]))
            return EM_FAIL(error, EMTRI_ERROR_ARGUMENT,
                           "messages[%zu] holds an image or a video that emtri_conversation_load_media has not loaded",
                           i);
    return render_tokens(prompt, vocabulary, conversation, memory, true, error);
}

void em_prompt_free(em_prompt *prompt) {
    free(prompt->tokens);
    free(prompt->spans);
}
