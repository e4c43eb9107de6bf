#include "chat/generation.h"

#include "base/scan.h"
#include "chat/markers.h"
#include "chat/parser.h"
#include "chat/prompt.h"
#include "chat/stop_strings.h"
#include "chat/token_choice.h"
#include "chat/turn.h"
#include "text/encoder.h"

#include <stdlib.h>

// A place between two tokens where the turn could end: all before it has been shown, and no markup is half written.
typedef struct {
    int tokens;
    size_t reasoning_bytes, text_bytes, calls;
    bool in_reasoning, in_block;
} resting_place;

struct em_generation {
    const emtri_vocabulary *vocabulary;
    int context, max_tokens, reasoning_budget;
    bool (*on_event)(void *user, const emtri_event *event);
    void *user;

    em_token_choice choice;
    em_parser parser;
    em_stop_strings stops;
    em_turn_builder builder;
    resting_place rest;
    em_token_list closer; // what ends the reasoning once its budget is spent
    int closer_written;
    bool interrupted;
    emtri_reply_summary summary;
};

// ---- Events ----

// The turn keeps even what comes after the caller has asked to stop, so that its text and its tokens agree.
static void deliver(em_generation *generation, const emtri_event *event) {
    em_turn_builder_take(&generation->builder, event);
    if (generation->on_event && !generation->interrupted)
        generation->interrupted = !generation->on_event(generation->user, event);
}

static void deliver_text(em_generation *generation, em_string text) {
    if (text.length > 0)
        deliver(generation, &(emtri_event){.kind = EMTRI_EVENT_TEXT, .text = text.data, .length = text.length});
}

static void take_parsed(void *user, const emtri_event *event) {
    em_generation *generation = user;
    if (generation->stops.stopped || generation->stops.passed.failed)
        return;
    if (event->kind == EMTRI_EVENT_TEXT) {
        deliver_text(generation, em_stop_strings_push(&generation->stops, (em_string){event->text, event->length}));
    } else {
        deliver_text(generation, em_stop_strings_release(&generation->stops));
        deliver(generation, event);
    }
}

static void announce_token(em_generation *generation, em_string bytes) {
    deliver(generation, &(emtri_event){.kind = EMTRI_EVENT_TOKEN,
                                       .text = "",
                                       .chances = generation->choice.chances,
                                       .chance_count = generation->choice.chance_count,
                                       .in_text = em_parser_takes_as_text(&generation->parser, bytes)});
}

static emtri_status events_status(const em_generation *generation, emtri_error *error) {
    EM_TRY(em_buffer_status(&generation->stops.passed, error));
    return em_turn_builder_status(&generation->builder, error);
}

// ---- The turn's tokens ----

static bool in_reasoning(const em_generation *generation) {
    return em_splitter_in_reasoning(&generation->parser.splitter);
}

static void note_resting_place(em_generation *generation) {
    const em_parser *parser = &generation->parser;
    const em_message *turn = &generation->builder.turn;
    const bool holds_back = parser->splitter.held_bytes > 0 || generation->stops.held.length > 0;
    if (holds_back || em_parser_in_markup(parser) || (parser->in_block && turn->call_count == 0))
        return;
    generation->rest = (resting_place){.tokens = turn->generated.count,
                                       .reasoning_bytes = turn->reasoning.length,
                                       .text_bytes = turn->text.length,
                                       .calls = turn->call_count,
                                       .in_reasoning = in_reasoning(generation),
                                       .in_block = parser->in_block};
}

static emtri_status finish_list(em_encoder *encoder, em_token_list *list) {
    const emtri_status status = em_encoder_finish(encoder, &list->ids, &list->count);
    list->capacity = list->count;
    return status;
}

static bool ends_line(const em_tokenizer *tokenizer, const em_token_list *tokens) {
    return em_string_ends_with(em_token_text(&tokenizer->table, tokens->ids[tokens->count - 1]), "\n");
}

// The history must show a whole turn, with nothing in it that the caller never got. So the tokens go back to before a
// stop string or a cut-off call, and what is open there is closed.
static emtri_status settle_tokens(em_generation *generation, emtri_error *error) {
    note_resting_place(generation);
    const resting_place rest = generation->rest;
    em_message *turn = &generation->builder.turn;
    if (turn->reasoning.length != rest.reasoning_bytes || turn->call_count != rest.calls) {
        turn->generated.count = 0; // one token did too much at once, so the turn is rendered from its text
        return EMTRI_OK;
    }
    turn->generated.count = rest.tokens;
    em_encoder encoder = {.tokenizer = &generation->vocabulary->tokenizer, .error = error, .tokens = turn->generated};
    if (rest.in_reasoning)
        em_encode_marked(&encoder, em_string_of(EM_THINK_END));
    em_encode_plain(&encoder, em_string_after(em_buffer_string(&turn->text), rest.text_bytes));
    if (rest.in_block) {
        em_encode_plain(&encoder, em_string_of(ends_line(encoder.tokenizer, &turn->generated) ? "" : "\n"));
        em_encode_marked(&encoder, em_string_of(EM_TAG_PREFIX EM_CALLS_END));
    }
    return finish_list(&encoder, &turn->generated);
}

// ---- Creation ----

static emtri_status encode_marker(const em_generation *generation, const char *marker, em_token_list *tokens,
                                  emtri_error *error) {
    em_encoder encoder = {.tokenizer = &generation->vocabulary->tokenizer, .error = error};
    em_encode_marked(&encoder, em_string_of(marker));
    return finish_list(&encoder, tokens);
}

static emtri_status start(em_generation *generation, int rows, const emtri_conversation *conversation,
                          const emtri_reply_options *options, emtri_error *error) {
    if (options->max_tokens < 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "max_tokens must be 0 (no limit) or more, not %d",
                       options->max_tokens);
    if (options->reasoning_budget < 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the reasoning budget must be 0 (no limit) or more, not %d",
                       options->reasoning_budget);
    EM_TRY(em_stop_strings_set(&generation->stops, options->stop_strings, options->stop_string_count, error));
    EM_TRY(em_token_choice_start(&generation->choice, generation->vocabulary, rows, conversation, options, error));
    if (!conversation) {
        em_parser_start(&generation->parser, EM_SPLIT_RAW, NULL, take_parsed, generation);
        return EMTRI_OK;
    }
    const char *prompt_end = em_thinking_marker(conversation->thinking);
    // A copy, since a service parses on its own thread while the caller may be freeing the conversation.
    json_t *tools = json_deep_copy(conversation->tools);
    if (conversation->tools && !tools)
        return EM_OUT_OF_MEMORY(error);
    em_parser_start(&generation->parser, em_split_state_after(em_string_of(prompt_end)), tools, take_parsed,
                    generation);
    json_decref(tools);
    generation->parser.grammar = em_constraint_grammar(generation->choice.constraint);
    EM_TRY(encode_marker(generation, prompt_end, &generation->builder.turn.generated, error));
    note_resting_place(generation);
    return encode_marker(generation, EM_THINK_END, &generation->closer, error);
}

emtri_status em_generation_create(em_generation **generation, const emtri_vocabulary *vocabulary,
                                  const emtri_engine_info *engine, const emtri_conversation *conversation,
                                  const emtri_reply_options *options, emtri_error *error) {
    *generation = NULL;
    em_generation *made = malloc(sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    *made = (em_generation){.vocabulary = vocabulary,
                            .context = engine->context,
                            .max_tokens = options->max_tokens,
                            .reasoning_budget = options->reasoning_budget,
                            .on_event = options->on_event,
                            .user = options->user,
                            .builder = em_turn_builder_start(),
                            .summary = {.finish = EMTRI_FINISH_INTERRUPTED}};
    made->builder.turn.generated_with = vocabulary->tokenizer.table.fingerprint;
    const emtri_status status = start(made, engine->vocabulary, conversation, options, error);
    if (status == EMTRI_OK)
        *generation = made;
    else
        em_generation_free(made);
    return status;
}

void em_generation_free(em_generation *generation) {
    if (!generation)
        return;
    em_parser_free(&generation->parser);
    em_token_choice_free(&generation->choice);
    em_stop_strings_free(&generation->stops);
    em_turn_builder_free(&generation->builder);
    free(generation->closer.ids);
    free(generation);
}

emtri_reply_summary *em_generation_summary(em_generation *generation) {
    return &generation->summary;
}

em_message *em_generation_turn(em_generation *generation) {
    return &generation->builder.turn;
}

// ---- Steps ----

static emtri_status choose_token(em_generation *generation, float *logits, int32_t *token, emtri_error *error) {
    const int budget = generation->reasoning_budget;
    const bool must_close = budget > 0 && generation->summary.reasoning_tokens >= budget && in_reasoning(generation);
    const int32_t forced = must_close ? generation->closer.ids[generation->closer_written] : EM_NO_TOKEN;
    EM_TRY(em_token_choice_next(&generation->choice, logits, forced, token, error));
    if (*token != forced)
        return EMTRI_OK;
    generation->closer_written = (generation->closer_written + 1) % generation->closer.count;
    // Else the model could begin to reason again.
    return em_token_choice_ban(&generation->choice, EM_THINK_START, error);
}

static emtri_status add_token(em_generation *generation, int32_t token, emtri_error *error) {
    const em_string bytes = em_token_text(&generation->vocabulary->tokenizer.table, token);
    EM_TRY(em_token_list_add(&generation->builder.turn.generated, token, error));
    generation->summary.generated_tokens++;
    if (generation->choice.wants_chances)
        announce_token(generation, bytes);
    const bool was_reasoning = in_reasoning(generation) && !em_splitter_obeys(&generation->parser.splitter, bytes);
    EM_TRY(em_parser_push(&generation->parser, bytes, error));
    generation->summary.reasoning_tokens +=
        was_reasoning && generation->closer_written == 0 && in_reasoning(generation);
    note_resting_place(generation);
    return events_status(generation, error);
}

// Sets the summary's `finish` if there is a reason to draw no more.
static bool is_cut_short(em_generation *generation) {
    emtri_reply_summary *summary = &generation->summary;
    if (summary->generated_tokens == generation->max_tokens)
        summary->finish = EMTRI_FINISH_LENGTH;
    else if (summary->prompt_tokens + summary->generated_tokens >= generation->context)
        summary->finish = EMTRI_FINISH_CONTEXT;
    else
        return generation->interrupted || generation->stops.stopped;
    return true;
}

emtri_status em_generation_step(em_generation *generation, float *logits, int32_t *token, emtri_error *error) {
    EM_TRY(choose_token(generation, logits, token, error));
    if (*token == generation->choice.end_token) {
        generation->summary.finish = generation->builder.turn.call_count > 0 ? EMTRI_FINISH_CALLS : EMTRI_FINISH_STOP;
        *token = EM_NO_TOKEN;
        return EMTRI_OK;
    }
    EM_TRY(add_token(generation, *token, error));
    if (is_cut_short(generation))
        *token = EM_NO_TOKEN;
    return EMTRI_OK;
}

int em_generation_foresee(em_generation *generation, int32_t *tokens, int most) {
    em_constraint *constraint = generation->choice.constraint;
    return constraint ? em_constraint_foresee(constraint, tokens, most) : 0;
}

emtri_status em_generation_finish(em_generation *generation, emtri_error *error) {
    EM_TRY(em_parser_finish(&generation->parser, error));
    deliver_text(generation, em_stop_strings_release(&generation->stops));
    EM_TRY(events_status(generation, error));
    if (generation->interrupted) {
        generation->summary.finish = EMTRI_FINISH_INTERRUPTED;
    } else if (generation->stops.stopped) {
        generation->summary.finish = EMTRI_FINISH_STOP_STRING;
        generation->summary.stop_string = generation->stops.stopped_by;
    }
    return settle_tokens(generation, error);
}
