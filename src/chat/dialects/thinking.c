// The thinking switch, the effort and the budget. Each server wants another spelling, so every dialect takes them all.
// In each list the first that is present counts.
#include "chat/dialects/reader.h"

static const char *const effort_spellings[] = {
    "chat_template_kwargs.reasoning_effort", "reasoning_effort",     "reasoning.effort",
    "chat_template_kwargs.effort",           "output_config.effort", NULL,
};
static const char *const mode_spellings[] = {
    "chat_template_kwargs.thinking_mode",
    "thinking.type",
    "thinking_mode",
    "chat_template_kwargs.enable_thinking",
    "enable_thinking",
    "chat_template_kwargs.thinking",
    "reasoning.enabled",
    "thinking",
    "think",
    NULL,
};
static const char *const budget_spellings[] = {
    "thinking.budget_tokens",
    "reasoning.max_tokens",
    "reasoning_budget",
    "reasoning_budget_tokens",
    "thinking_budget",
    "thinking_budget_tokens",
    "thinking_token_budget",
    "chat_template_kwargs.thinking_budget",
    "chat_template_kwargs.reasoning_budget",
    NULL,
};

static emtri_status read_effort(emtri_conversation *conversation, const json_t *body, emtri_error *error) {
    const char *path = em_first_spelling(body, effort_spellings);
    const json_t *effort = em_field(body, path);
    if (!effort || em_is_text(effort, ""))
        return EMTRI_OK;
    if (!em_json_string(effort).data)
        return EM_REFUSE(error, "%s must be a string", path);
    return emtri_conversation_set_effort(conversation, json_string_value(effort), error);
}

static emtri_status read_mode(emtri_conversation *conversation, const json_t *body, emtri_error *error) {
    const char *path = em_first_spelling(body, mode_spellings);
    const json_t *mode = em_field(body, path);
    if (json_is_true(mode) || em_is_text(mode, "enabled"))
        conversation->thinking = EMTRI_THINKING_ENABLED;
    else if (json_is_false(mode) || em_is_text(mode, "disabled"))
        conversation->thinking = EMTRI_THINKING_DISABLED;
    else if (em_is_text(mode, "adaptive") || em_is_text(mode, "between_tools"))
        conversation->thinking = EMTRI_THINKING_ADAPTIVE;
    else if (mode)
        return EM_REFUSE(error, "%s must be enabled, disabled, adaptive, true or false", path);
    return EMTRI_OK;
}

emtri_status em_read_thinking(emtri_conversation *conversation, const json_t *body, emtri_error *error) {
    const json_t *variables = em_json_member(body, "chat_template_kwargs");
    if (variables && !json_is_object(variables))
        return EM_REFUSE(error, "chat_template_kwargs must be an object");
    // The effort goes first, so that a switch overrules the effort "none".
    EM_TRY(read_effort(conversation, body, error));
    return read_mode(conversation, body, error);
}

emtri_status em_read_budget(em_request *request, const json_t *body, emtri_error *error) {
    int budget = -1; // as in llama-server, this leaves the choice to the server
    EM_TRY(em_read_whole(&budget, body, em_first_spelling(body, budget_spellings), -1, error));
    if (budget == 0)
        request->result.conversation->thinking = EMTRI_THINKING_DISABLED;
    if (budget > 0)
        request->result.reply.reasoning_budget = budget;
    return EMTRI_OK;
}
