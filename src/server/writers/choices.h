// What OpenAI's chat completions and completions share: the object around a choice, usage, and llama-server's timings.
#pragma once

#include "writers/writers.h"

// Each takes over the references that it is given, and gives NULL if memory runs out.

// {id, object, created, model, choices}, with the one choice unless that is JSON's null.
json_t *em_with_choice(const em_answer *answer, const char *object, json_t *choice);
// The members "usage" and "timings".
json_t *em_usage_and_timings(const em_answer *answer);
json_t *em_timings(const em_answer *answer);

const char *em_finish_reason(const em_answer *answer);
// Writes the chunk with the finish reason, then one with the usage if that was asked for, and [DONE].
void em_end_chunks(em_answer *answer, const char *object, json_t *last_choice);

// A token's text, with U+FFFD for part of a character.
json_t *em_token_string(const em_answer *answer, int32_t token);
// JSON has no infinity, so this gives OpenAI's stand-in for it.
double em_finite_logprob(emtri_token_chance chance);
