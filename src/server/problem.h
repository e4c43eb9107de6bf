// Why a request is refused or fails, and how each API words that.
#pragma once

#include "emtri.h"

#include <jansson.h>

typedef struct {
    int status; // of HTTP; 0: no problem
    bool is_overflow;
    emtri_error error;
} em_problem;

// Each gives false, so that a check can end with it.
__attribute__((format(printf, 3, 4))) bool em_set_problem(em_problem *problem, int status, const char *format, ...);
bool em_set_out_of_memory(em_problem *problem);
bool em_set_overflow(em_problem *problem, int prompt_tokens, int context, const emtri_model_info *model);

// For a call of the library that was given `&problem->error`. True if it succeeded.
bool em_succeeded(em_problem *problem, emtri_status status);

// The body of an error, in Anthropic's shape for Messages and in OpenAI's for the rest.
json_t *em_problem_body(const em_problem *problem, emtri_dialect dialect);
// OpenAI's {code, message}.
json_t *em_problem_cause(const em_problem *problem);
