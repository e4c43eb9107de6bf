// Generates one turn of the assistant: the prompt, then draw, split and append until something ends it.
#include "base/system.h"
#include "chat/markers.h"
#include "chat/parser.h"
#include "chat/prompt.h"
#include "chat/turn.h"
#include "chat/vocabulary.h"
#include "engine/sampler.h"

#include <stdlib.h>

typedef struct {
    emtri_sequence *sequence;
    const emtri_engine_info *engine;
    const emtri_vocabulary *vocabulary;
    emtri_reply_options options;
    emtri_sampler *sampler;
    const float *logits;
    em_parser parser;
    bool interrupted;
    em_turn_builder builder;
    emtri_reply_summary summary;
} reply;

static emtri_status check_request(const emtri_conversation *conversation, int max_tokens, emtri_error *error) {
    if (max_tokens < 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "max_tokens must be 0 (no limit) or more, not %d", max_tokens);
    for (size_t i = 0; i < conversation->message_count; i++)
        if (conversation->messages[i].media_count > 0)
            return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "messages[%zu] holds an image or a video, and only text is run",
                           i);
    return EMTRI_OK;
}

// The caller's sampling, with a ban on the rows that only pad the model's vocabulary.
static emtri_status create_sampler(reply *run, emtri_error *error) {
    const int rows = run->engine->vocabulary;
    EM_TRY(emtri_sampler_create(&run->sampler, run->options.sampling, rows, error));
    for (int32_t token = 0; token < rows; token++)
        if (em_token_text(&run->vocabulary->tokenizer.table, token).length == 0)
            EM_TRY(em_sampler_ban(run->sampler, token, error));
    return EMTRI_OK;
}

static emtri_status evaluate_prompt(reply *run, const emtri_conversation *conversation, emtri_error *error) {
    const double start = em_seconds();
    int32_t *tokens;
    EM_TRY(em_reply_prompt(run->vocabulary, conversation, &tokens, &run->summary.prompt_tokens, error));
    const emtri_status status = emtri_sequence_sync(run->sequence, tokens, run->summary.prompt_tokens, &run->logits,
                                                    &run->summary.reused_tokens, error);
    free(tokens);
    run->summary.prompt_seconds = em_seconds() - start;
    return status;
}

// The turn keeps even what comes after the caller has asked to stop, so that its text and its tokens agree.
static void take_event(void *user, const emtri_event *event) {
    reply *run = user;
    em_turn_builder_take(&run->builder, event);
    if (run->options.on_event && !run->interrupted)
        run->interrupted = !run->options.on_event(run->options.user, event);
}

// Adds a marker that the model did not write to the turn's tokens. `marker` may be "".
static emtri_status remember_marker(reply *run, const char *marker, emtri_error *error) {
    int32_t *tokens;
    int count;
    emtri_status status = emtri_tokenize(run->vocabulary, marker, strlen(marker), false, &tokens, &count, error);
    for (int i = 0; i < count && status == EMTRI_OK; i++)
        status = em_token_list_add(&run->builder.turn.generated, tokens[i], error);
    free(tokens);
    return status;
}

// Sets the summary's `finish` if there is a reason to draw no more.
static bool is_cut_short(reply *run) {
    if (run->interrupted)
        run->summary.finish = EMTRI_FINISH_INTERRUPTED;
    else if (run->summary.generated_tokens == run->options.max_tokens)
        run->summary.finish = EMTRI_FINISH_LENGTH;
    else if (run->summary.prompt_tokens + run->summary.generated_tokens >= run->engine->context)
        run->summary.finish = EMTRI_FINISH_CONTEXT;
    return run->summary.finish != EMTRI_FINISH_STOP;
}

static emtri_status draw_tokens(reply *run, emtri_error *error) {
    const em_tokenizer *tokenizer = &run->vocabulary->tokenizer;
    // Not the end token that the file states: some files state a wrong one.
    const int32_t turn_end = em_added_token_id(tokenizer, em_string_of(EM_TURN_END));
    for (;;) {
        int32_t token;
        EM_TRY(emtri_sampler_draw(run->sampler, run->logits, &token, error));
        if (token == turn_end)
            return EMTRI_OK;
        EM_TRY(em_token_list_add(&run->builder.turn.generated, token, error));
        run->summary.generated_tokens++;
        EM_TRY(em_parser_push(&run->parser, em_token_text(&tokenizer->table, token), error));
        if (is_cut_short(run))
            return EMTRI_OK;
        const emtri_status status = emtri_sequence_append(run->sequence, token, &run->logits, error);
        if (status == EMTRI_INTERRUPTED) {
            run->summary.finish = EMTRI_FINISH_INTERRUPTED;
            return EMTRI_OK;
        }
        EM_TRY(status);
    }
}

static emtri_status generate(reply *run, const json_t *tools, const char *prompt_end, emtri_error *error) {
    const double start = em_seconds();
    EM_TRY(
        em_parser_start(&run->parser, em_split_state_after(em_string_of(prompt_end)), tools, take_event, run, error));
    EM_TRY(remember_marker(run, prompt_end, error));
    EM_TRY(draw_tokens(run, error));
    EM_TRY(em_parser_finish(&run->parser, error));
    // The model has never seen a finished turn whose reasoning is open.
    if (em_splitter_in_reasoning(&run->parser.splitter))
        EM_TRY(remember_marker(run, EM_THINK_END, error));
    run->summary.generation_seconds = em_seconds() - start;
    return em_turn_builder_status(&run->builder, error);
}

static emtri_status run_reply(reply *run, emtri_conversation *conversation, emtri_error *error) {
    EM_TRY(check_request(conversation, run->options.max_tokens, error));
    EM_TRY(create_sampler(run, error));
    EM_TRY(evaluate_prompt(run, conversation, error));
    EM_TRY(generate(run, conversation->tools, em_thinking_marker(conversation->thinking), error));
    em_message *added;
    EM_TRY(em_conversation_append(conversation, EM_ROLE_ASSISTANT, &added, error));
    *added = run->builder.turn;
    run->builder.turn = (em_message){0};
    return EMTRI_OK;
}

emtri_status emtri_chat_reply(emtri_sequence *sequence, const emtri_vocabulary *vocabulary,
                              emtri_conversation *conversation, const emtri_reply_options *options,
                              emtri_reply_summary *summary, emtri_error *error) {
    reply run = {
        .sequence = sequence,
        .engine = emtri_engine_describe(emtri_sequence_engine(sequence)),
        .vocabulary = vocabulary,
        .options = options ? *options : (emtri_reply_options){0},
        .builder.turn = {.role = EM_ROLE_ASSISTANT,
                         .has_reasoning = true,
                         .generated_with = vocabulary->tokenizer.table.fingerprint},
        .summary = {.finish = EMTRI_FINISH_STOP},
    };
    const emtri_status status = run_reply(&run, conversation, error);
    emtri_sampler_free(run.sampler);
    em_parser_free(&run.parser);
    em_turn_builder_free(&run.builder);
    if (summary)
        *summary = run.summary;
    return status;
}
