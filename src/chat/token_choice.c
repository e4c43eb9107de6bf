#include "chat/token_choice.h"

#include "chat/markers.h"
#include "engine/logits.h"
#include "engine/sampler.h"

#include <math.h>

static emtri_status start_constraint(em_token_choice *choice, const emtri_conversation *conversation,
                                     const emtri_reply_options *options, emtri_error *error) {
    if (!conversation && (options->tool_choice != EMTRI_TOOLS_AUTO || options->format != EMTRI_FORMAT_TEXT))
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "a tool choice or an answer format needs a conversation");
    if (!conversation || !em_needs_constraint(conversation, options))
        return EMTRI_OK;
    const em_token_index *index;
    EM_TRY(em_vocabulary_token_index(choice->vocabulary, &index, error));
    em_sampler_let_bans_yield(choice->sampler);
    return em_constraint_create(&choice->constraint, index, conversation, options, error);
}

emtri_status em_token_choice_start(em_token_choice *choice, const emtri_vocabulary *vocabulary, int rows,
                                   const emtri_conversation *conversation, const emtri_reply_options *options,
                                   emtri_error *error) {
    if (options->top_logprobs < 0 || options->top_logprobs > EMTRI_MAX_TOP_LOGPROBS)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "top_logprobs must be from 0 to %d, not %d", EMTRI_MAX_TOP_LOGPROBS,
                       options->top_logprobs);
    *choice = (em_token_choice){
        .vocabulary = vocabulary,
        .rows = rows,
        // Not the end token that the file states: some files state a wrong one.
        .end_token = em_added_token_id(&vocabulary->tokenizer, em_string_of(EM_TURN_END)),
        .wants_chances = options->logprobs,
        .likeliest_wanted = options->top_logprobs,
    };
    EM_TRY(emtri_sampler_create(&choice->sampler, options->sampling, rows, error));
    if (options->ignore_end)
        EM_TRY(em_token_choice_ban(choice, EM_TURN_END, error));
    return start_constraint(choice, conversation, options, error);
}

void em_token_choice_free(em_token_choice *choice) {
    emtri_sampler_free(choice->sampler);
    em_constraint_free(choice->constraint);
    *choice = (em_token_choice){0};
}

static bool has_row(const em_token_choice *choice, int32_t token) {
    return token >= 0 && token < choice->rows;
}

emtri_status em_token_choice_ban(em_token_choice *choice, const char *marker, emtri_error *error) {
    const int32_t token = em_added_token_id(&choice->vocabulary->tokenizer, em_string_of(marker));
    return has_row(choice, token) ? em_sampler_ban(choice->sampler, token, error) : EMTRI_OK;
}

// These rows only pad the model's vocabulary.
static void mask_textless(const em_token_choice *choice, float *logits) {
    const em_token_list *textless = &choice->vocabulary->textless;
    for (int i = 0; i < textless->count && has_row(choice, textless->ids[i]); i++)
        logits[textless->ids[i]] = -INFINITY;
    for (int token = choice->vocabulary->tokenizer.table.count; token < choice->rows; token++)
        logits[token] = -INFINITY;
}

static void list_likeliest(em_token_choice *choice, const float *logits, float log_total) {
    emtri_token_chance *best = choice->chances + 1;
    const int wanted = choice->likeliest_wanted;
    const int rows = wanted > 0 ? choice->rows : 0;
    float threshold = -INFINITY;
    int count = 0;
    for (int token = 0; (token = em_next_logit_above(logits, token, rows, threshold)) < rows; token++) {
        count = EM_MIN(count + 1, wanted);
        int place = count - 1;
        for (; place > 0 && logits[best[place - 1].token] < logits[token]; place--)
            best[place] = best[place - 1];
        best[place] = (emtri_token_chance){token, logits[token] - log_total};
        if (count == wanted)
            threshold = logits[best[count - 1].token];
    }
    choice->chance_count = 1 + count;
}

emtri_status em_token_choice_next(em_token_choice *choice, float *logits, int32_t forced, int32_t *token,
                                  emtri_error *error) {
    const float log_total = choice->wants_chances ? em_log_sum_exp(logits, choice->rows) : 0;
    mask_textless(choice, logits);
    if (choice->wants_chances)
        list_likeliest(choice, logits, log_total);
    if (choice->constraint)
        EM_TRY(em_constraint_mask(choice->constraint, logits, choice->rows, error));
    if (has_row(choice, forced) && logits[forced] > -INFINITY)
        *token = forced;
    else
        EM_TRY(emtri_sampler_draw(choice->sampler, logits, token, error));
    choice->chances[0] = (emtri_token_chance){*token, logits[*token] - log_total};
    return choice->constraint ? em_constraint_accept(choice->constraint, *token, error) : EMTRI_OK;
}
