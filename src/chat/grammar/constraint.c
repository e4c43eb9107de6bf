// Turns a request's tools and options into a matcher, and feeds it tokens.
#include "chat/grammar/constraint.h"

#include "chat/grammar/forced.h"
#include "chat/grammar/mask.h"
#include "chat/grammar/tool_rules.h"
#include "chat/markers.h"

#include <stdlib.h>

#define REFUSE(error, ...) EM_FAIL(error, EMTRI_ERROR_ARGUMENT, __VA_ARGS__)

struct em_constraint {
    const em_token_index *index;
    em_grammar grammar;
    em_matcher matcher;
    em_cursor cursor;
    uint64_t *allowed;
};

static bool forces_call(const emtri_reply_options *options) {
    return options->tool_choice == EMTRI_TOOLS_REQUIRED || options->tool_choice == EMTRI_TOOLS_NAMED;
}

bool em_needs_constraint(const emtri_conversation *conversation, const emtri_reply_options *options) {
    for (size_t i = 0; i < json_array_size(conversation->tools); i++)
        if (options->single_call || em_is_strict(json_array_get(conversation->tools, i)))
            return true;
    return options->tool_choice != EMTRI_TOOLS_AUTO || options->format != EMTRI_FORMAT_TEXT;
}

// ---- Compiling ----

static emtri_status compile_answer(em_constraint *constraint, const emtri_reply_options *options, emtri_error *error) {
    static const char what[] = "the answer's schema";
    int *rule = &constraint->matcher.answer_rule;
    *rule = EM_NO_RULE;
    if (options->format == EMTRI_FORMAT_TEXT || forces_call(options))
        return EMTRI_OK;
    const char *text = options->format == EMTRI_FORMAT_JSON_OBJECT ? "{\"type\": \"object\"}" : options->schema;
    if (!text)
        return REFUSE(error, "the answer's format is a JSON Schema, but none is given");
    json_t *schema;
    EM_TRY(em_json_parse(&schema, em_string_of(text), what, error));
    const emtri_status status = em_grammar_add(&constraint->grammar, schema, EM_SYNTAX_JSON, what, rule, error);
    json_decref(schema);
    return status;
}

static emtri_status add_opening_tags(em_grammar *grammar, em_span *tags, emtri_error *error) {
    json_t *rules = grammar->rule_by_tool;
    *tags = (em_span){(int)grammar->words.count, (int)json_object_size(rules)};
    for (void *at = json_object_iter(rules); at; at = json_object_iter_next(rules, at)) {
        json_t *tag = json_sprintf(EM_INVOKE "\"%s\"", json_object_iter_key(at));
        const em_word word = {.text = em_json_string(tag), .rule = em_rule_of_tool(grammar, em_json_key(at))};
        const emtri_status status = tag ? em_grammar_add_word(grammar, word, error) : EM_OUT_OF_MEMORY(error);
        json_decref(tag);
        EM_TRY(status);
    }
    em_sort_words(grammar->words.items, *tags);
    return EMTRI_OK;
}

static emtri_status compile_calls(em_constraint *constraint, const json_t *tools, const emtri_reply_options *options,
                                  emtri_error *error) {
    const bool is_named = options->tool_choice == EMTRI_TOOLS_NAMED;
    if (is_named && !options->tool_name)
        return REFUSE(error, "tool_choice asks for a named tool, but gives no name");
    const em_enforcement enforcement = {.only_name = is_named ? options->tool_name : NULL,
                                        .is_forced = forces_call(options)};
    EM_TRY(em_grammar_add_tools(&constraint->grammar, tools, enforcement, error));
    EM_TRY(add_opening_tags(&constraint->grammar, &constraint->matcher.calls, error));
    if (constraint->matcher.calls.count > 0 || !forces_call(options))
        return EMTRI_OK;
    if (is_named)
        return REFUSE(error, "tool_choice names \"%.*s\", which is not among the tools that can be called",
                      EM_SHOW(em_string_of(options->tool_name)));
    return REFUSE(error, "tool_choice requires a call, but there is no tool that can be called");
}

// ---- The interface ----

static emtri_status check_markers(const em_token_index *index, emtri_error *error) {
    if (index->turn_end == EM_NO_TOKEN || index->think_start == EM_NO_TOKEN || index->think_end == EM_NO_TOKEN ||
        index->tag_prefix == EM_NO_TOKEN)
        return REFUSE(error, "constraints need the tokens %s, %s, %s and %s, and this vocabulary lacks one",
                      EM_TURN_END, EM_THINK_START, EM_THINK_END, EM_TAG_PREFIX);
    return EMTRI_OK;
}

static emtri_status prepare(em_constraint *constraint, const emtri_conversation *conversation,
                            const emtri_reply_options *options, emtri_error *error) {
    EM_TRY(check_markers(constraint->index, error));
    em_matcher *matcher = &constraint->matcher;
    const bool is_auto = options->tool_choice == EMTRI_TOOLS_AUTO;
    matcher->may_write_text = !forces_call(options) && options->format == EMTRI_FORMAT_TEXT;
    matcher->may_call = forces_call(options) || (is_auto && json_array_size(conversation->tools) > 0);
    matcher->may_call_any = is_auto;
    matcher->single_call = options->single_call || options->tool_choice == EMTRI_TOOLS_NAMED;
    if (matcher->may_call)
        EM_TRY(compile_calls(constraint, conversation->tools, options, error));
    EM_TRY(compile_answer(constraint, options, error));
    constraint->cursor = em_start_reply(matcher, conversation->thinking);
    constraint->allowed = calloc(constraint->index->mask_words, sizeof *constraint->allowed);
    return em_matcher_prepare(matcher, &constraint->grammar) && constraint->allowed ? EMTRI_OK
                                                                                    : EM_OUT_OF_MEMORY(error);
}

emtri_status em_constraint_create(em_constraint **constraint, const em_token_index *index,
                                  const emtri_conversation *conversation, const emtri_reply_options *options,
                                  emtri_error *error) {
    *constraint = NULL;
    em_constraint *made = calloc(1, sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    made->index = index;
    const emtri_status status = prepare(made, conversation, options, error);
    if (status == EMTRI_OK)
        *constraint = made;
    else
        em_constraint_free(made);
    return status;
}

void em_constraint_free(em_constraint *constraint) {
    if (!constraint)
        return;
    em_matcher_free(&constraint->matcher);
    em_grammar_free(&constraint->grammar);
    free(constraint->allowed);
    free(constraint);
}

const em_grammar *em_constraint_grammar(const em_constraint *constraint) {
    return constraint ? &constraint->grammar : NULL;
}

static emtri_status reserve_output(em_constraint *constraint, size_t more_bytes, emtri_error *error) {
    const bool has_room = em_matcher_reserve(&constraint->matcher, &constraint->cursor, more_bytes);
    return has_room ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

emtri_status em_constraint_mask(em_constraint *constraint, float *logits, int vocabulary, emtri_error *error) {
    EM_TRY(reserve_output(constraint, EM_MAX_TOKEN_BYTES, error));
    const bool has_token = em_mask_logits(&constraint->matcher, &constraint->cursor, constraint->index,
                                          constraint->allowed, logits, vocabulary);
    if (constraint->matcher.failed)
        return EM_OUT_OF_MEMORY(error);
    return has_token ? EMTRI_OK : REFUSE(error, "the vocabulary has no token for what the constraint needs next");
}

static bool take_token(em_constraint *constraint, em_cursor *cursor, int32_t token, em_string text) {
    if (token == constraint->index->turn_end)
        return em_may_end(&constraint->matcher, cursor);
    const int marker = em_marker_symbol(constraint->index, token);
    if (marker)
        return em_step(&constraint->matcher, cursor, marker);
    for (size_t i = 0; i < text.length; i++)
        if (!em_step(&constraint->matcher, cursor, (uint8_t)text.data[i]))
            return false;
    return true;
}

emtri_status em_constraint_accept(em_constraint *constraint, int32_t token, emtri_error *error) {
    const em_string text = em_token_text(constraint->index->table, token);
    EM_TRY(reserve_output(constraint, text.length, error));
    em_cursor next = constraint->cursor;
    const bool is_taken = take_token(constraint, &next, token, text);
    if (constraint->matcher.failed)
        return EM_OUT_OF_MEMORY(error);
    if (!is_taken)
        return REFUSE(error, "the constraint does not allow token %d here", token);
    constraint->cursor = next;
    return EMTRI_OK;
}

int em_constraint_foresee(em_constraint *constraint, int32_t *tokens, int most) {
    if (reserve_output(constraint, EM_MAX_FORCED_SYMBOLS, NULL) != EMTRI_OK)
        return 0;
    return em_forced_tokens(&constraint->matcher, &constraint->cursor, constraint->index, tokens, most);
}
