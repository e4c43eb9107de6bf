#include "problem.h"

#include "text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    int status;
    const char *type; // both APIs' name for the kind of error, or Anthropic's where they differ
    const char *code;
} kind;

static kind kind_of(const em_problem *problem) {
    static const kind kinds[] = {
        {401, "authentication_error", "invalid_api_key"},
        {403, "permission_error", "forbidden"},
        {404, "not_found_error", "not_found"},
        {413, "request_too_large", "request_too_large"},
        {429, "rate_limit_error", "rate_limit_exceeded"},
        {500, "api_error", "server_error"},
        {503, "overloaded_error", "unavailable"},
    };
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (kinds[i].status == problem->status)
            return kinds[i];
    return (kind){400, "invalid_request_error", problem->is_overflow ? "context_length_exceeded" : "invalid_request"};
}

bool em_set_problem(em_problem *problem, int status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(problem->error.message, sizeof problem->error.message, format, values);
    va_end(values);
    problem->status = status;
    return false;
}

bool em_set_out_of_memory(em_problem *problem) {
    return em_set_problem(problem, 500, "out of memory");
}

// A client compacts its conversation only if it finds its own phrase here.
bool em_set_overflow(em_problem *problem, int prompt_tokens, int context, const emtri_model_info *model) {
    const char *cause =
        context == model->context_limit && context < model->trained_context
            ? ". The model's file lacks indexer tensors; `emtri pull --indexer` fetches them, or start the server "
              "with --indexer FILE or --dense-attention"
            : "";
    problem->is_overflow = true;
    return em_set_problem(problem, 400,
                          "prompt is too long: %d tokens > %d maximum. This model's maximum context length is %d "
                          "tokens, and the request exceeds the available context size (context_length_exceeded)%s",
                          prompt_tokens, prompt_tokens > context ? context : context - 1, context, cause);
}

bool em_succeeded(em_problem *problem, emtri_status status) {
    if (status == EMTRI_ERROR_ARGUMENT || status == EMTRI_ERROR_CONTEXT)
        problem->status = 400;
    else if (status != EMTRI_OK)
        problem->status = status == EMTRI_ERROR_BUSY ? 429 : 500;
    return status == EMTRI_OK;
}

// A message may quote part of a character.
static json_t *message_of(const em_problem *problem) {
    return em_repaired_string(problem->error.message, strlen(problem->error.message));
}

json_t *em_problem_cause(const em_problem *problem) {
    return json_pack("{s:o, s:s}", "message", message_of(problem), "code", kind_of(problem).code);
}

json_t *em_problem_body(const em_problem *problem, emtri_dialect dialect) {
    const char *type = kind_of(problem).type;
    if (dialect == EMTRI_DIALECT_MESSAGES)
        return json_pack("{s:s, s:{s:s, s:o}}", "type", "error", "error", "type", type, "message", message_of(problem));
    return json_pack("{s:o}", "error",
                     em_with_members(em_problem_cause(problem), json_pack("{s:s, s:n}", "type", type, "param")));
}
