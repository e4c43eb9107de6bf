// Fails each allocation of a reply in turn. The reply is then the right one, or it fails for lack of memory after
// events that were all right: it is never unconstrained, shortened or mistyped.
#include "chat/generation.h"
#include "chat/markers.h"
#include "chat/vocabulary.h"
#include "faults.h"
#include "support/check.h"
#include "support/random_model.h"
#include "support/text_samples.h"
#include "support/toy_vocabulary.h"

#include <math.h>
#include <stdio.h>

#define TAG(name) EM_TAG_PREFIX "<" name ">"
#define ELEMENT(name, content) TAG(name) content TAG("/" name)
#define ITEM(content) ELEMENT("item", content)
#define CALL(content) TAG("tool_call") "\n" TAG("invoke name=\"f\"") content TAG("/invoke") "\n" TAG("/tool_call")

#define SCHEMA                                                                                                         \
    "{'required': ['gone'], '$defs': {'a/b': {'type': 'string'}, 'c': {'$anchor': 'c', 'type': 'string'}},"            \
    " 'patternProperties': {'^p': {'type': 'string'}}, 'properties': {"                                                \
    "'gone': {'type': ['integer', 'null']}, 'pointer': {'$ref': '#/$defs/a~1b'}, 'anchor': {'$ref': '#c'},"            \
    "'number': {'minimum': 2.5, 'maximum': 40}, 'list': {'type': 'array'}, 'map': {'type': 'object'},"                 \
    "'listed': {'enum': [7.5, [1, 2], {'k': 3}]}, 'either': {'anyOf': [{'const': 1}, {'items': {'$ref': '#c'}}]}}}"
#define ARGUMENTS                                                                                                      \
    ELEMENT("pointer", "1")                                                                                            \
    ELEMENT("anchor", "2")                                                                                             \
    ELEMENT("number", "3")                                                                                             \
    ELEMENT("list", "")                                                                                                \
    ELEMENT("map", "")                                                                                                 \
    ELEMENT("listed", ITEM("1") ITEM("2")) ELEMENT("either", ITEM("4")) ELEMENT("p5", "5") ELEMENT("x", ITEM("6"))
#define TOOLS "[{'name': 'f', 'parameters': " SCHEMA "}, {'name': 'g'}]"
#define REQUEST "{'messages': [{'role': 'user', 'content': 'Hi'}], 'tools': " TOOLS "}"

// What was seen of a reply. It allocates nothing.
typedef struct {
    char text[16384];
    size_t length;
} record;

static emtri_error error;

static void note(record *seen, int number, const char *text, size_t length) {
    const size_t room = sizeof seen->text - seen->length;
    const int written = snprintf(seen->text + seen->length, room, "%d %.*s|", number, (int)length, text);
    assert_in_range(written, 1, room - 1);
    seen->length += written;
}

static bool note_event(void *user, const emtri_event *event) {
    note(user, event->kind, event->text, event->length);
    return true;
}

static void sweep(emtri_status (*attempt)(record *seen, const void *subject), const void *subject, const char *part) {
    record right = {0};
    assert_ok(attempt(&right, subject));
    assert_contains(right.text, part);
    for (bool has_struck = true; has_struck;) {
        record seen = {0};
        arm_fault(FAULT_MEMORY);
        const emtri_status status = attempt(&seen, subject);
        has_struck = disarm_fault();
        if (status != EMTRI_OK && (status != EMTRI_ERROR_MEMORY || !has_struck))
            fail_msg("status %d: %s", status, error.message);
        if (strncmp(seen.text, right.text, status == EMTRI_OK ? sizeof seen.text : seen.length) != 0)
            fail_msg("status %d after\n%s\nin place of\n%s", status, seen.text, right.text);
    }
}

// ---- A scripted model ----

typedef struct {
    const emtri_vocabulary *vocabulary;
    emtri_conversation *conversation;
    emtri_reply_options options;
    em_token_list tokens;
} script;

// The record has the number of banned tokens at each step.
static emtri_status follow(em_generation *generation, const script *plan, record *seen) {
    for (int step = 0; step < plan->tokens.count; step++) {
        float logits[TOY_SIZE] = {0};
        logits[plan->tokens.ids[step]] = 100;
        int32_t token;
        EM_TRY(em_generation_step(generation, logits, &token, &error));
        int banned = 0;
        for (int i = 0; i < TOY_SIZE; i++)
            banned += logits[i] == -INFINITY;
        note(seen, banned, "", 0);
        if (token == EM_NO_TOKEN)
            break;
        assert_int_equal(token, plan->tokens.ids[step]);
        em_generation_foresee(generation, &token, 1);
    }
    EM_TRY(em_generation_finish(generation, &error));
    const em_message *turn = em_generation_turn(generation);
    note(seen, turn->generated.count, em_buffer_string(&turn->text).data, turn->text.length);
    note(seen, (int)turn->call_count, "calls", strlen("calls"));
    return EMTRI_OK;
}

static emtri_status generate(record *seen, const void *subject) {
    const script *plan = subject;
    emtri_reply_options options = plan->options;
    options.on_event = note_event;
    options.user = seen;
    const emtri_engine_info engine = {.context = 4096, .vocabulary = TOY_SIZE};
    em_generation *generation;
    EM_TRY(em_generation_create(&generation, plan->vocabulary, &engine, plan->conversation, &options, &error));
    const emtri_status status = follow(generation, plan, seen);
    em_generation_free(generation);
    return status;
}

static void sweep_script(void **state, emtri_reply_options options, const char *output, const char *part) {
    script plan = {.vocabulary = *state, .conversation = parse_request(REQUEST), .options = options};
    assert_ok(emtri_tokenize(*state, output, strlen(output), false, &plan.tokens.ids, &plan.tokens.count, &error));
    sweep(generate, &plan, part);
    emtri_free(plan.tokens.ids);
    emtri_conversation_free(plan.conversation);
}

static void a_free_call_keeps_its_types(void **state) {
    sweep_script(state, (emtri_reply_options){0},
                 "<mm:think>So.</mm:think>" CALL(ARGUMENTS ELEMENT("y", EM_TAG_PREFIX "7" TAG("/z")))
                     CALL("") "\nDone." EM_TURN_END,
                 "2 calls");
}

static void a_forced_call_keeps_its_constraint(void **state) {
    sweep_script(state, (emtri_reply_options){.tool_choice = EMTRI_TOOLS_REQUIRED},
                 EM_THINK_END CALL(ARGUMENTS) EM_TURN_END, "\"gone\": null}");
}

static void an_answer_keeps_its_format(void **state) {
    const emtri_reply_options options = {.format = EMTRI_FORMAT_JSON_SCHEMA,
                                         .schema = "{\"properties\": {\"a\": {\"enum\": [\"x\", 1.5]}}}"};
    sweep_script(state, options, EM_THINK_END "{\"a\": 1.5, \"b\": [[\"c\"]]}" EM_TURN_END, "[[\"c\"]]}|0 calls");
}

static void sampling_and_stops_keep_their_options(void **state) {
    emtri_sampling sampling = emtri_sampling_defaults();
    sampling.presence_penalty = 1;
    sampling.biases = &(emtri_logit_bias){'?', -INFINITY};
    sampling.bias_count = 1;
    const emtri_reply_options options = {.sampling = &sampling,
                                         .reasoning_budget = 2,
                                         .ignore_end = true,
                                         .logprobs = true,
                                         .stop_strings = (const char *[]){"one more", "two."},
                                         .stop_string_count = 2};
    sweep_script(state, options, "<mm:think>So</mm:think>Say one, two.", "Say one, |0 calls");
}

// ---- The public calls ----

static emtri_status parse_output(record *seen, const void *subject) {
    char *result;
    EM_TRY(emtri_parse_reply(subject, strlen(subject), &result, &error));
    note(seen, 0, result, strlen(result));
    emtri_free(result);
    return EMTRI_OK;
}

static void a_parsed_reply_is_whole(void **state) {
    (void)state;
    sweep(parse_output,
          "{\"tools\": [{\"name\": \"f\", \"strict\": true, \"parameters\": {\"required\": [\"a\"], \"properties\":"
          " {\"a\": {\"type\": \"null\"}}}}], \"output\": \"So." TAG("invoke name=f") TAG("/invoke") "\"}",
          "{\"a\": null}");
}

typedef struct {
    emtri_sequence *sequence;
    const emtri_vocabulary *vocabulary;
    emtri_conversation *conversation;
} chat;

static emtri_status reply_once(record *seen, const void *subject) {
    const chat *talk = subject;
    emtri_sampling sampling = emtri_sampling_defaults();
    sampling.seed = 1;
    const emtri_reply_options options = {.sampling = &sampling,
                                         .max_tokens = 8,
                                         .format = EMTRI_FORMAT_JSON_OBJECT,
                                         .on_event = note_event,
                                         .user = seen};
    emtri_sequence_truncate(talk->sequence, 0);
    const emtri_status status =
        emtri_chat_reply(talk->sequence, talk->vocabulary, talk->conversation, &options, NULL, &error);
    assert_int_equal(talk->conversation->message_count, status == EMTRI_OK ? 2 : 1);
    EM_TRY(status);
    const em_message *turn = &talk->conversation->messages[1];
    note(seen, turn->generated.count, em_buffer_string(&turn->text).data, turn->text.length);
    emtri_conversation_drop_last(talk->conversation);
    return EMTRI_OK;
}

static void a_failed_turn_leaves_the_conversation_as_it_was(void **state) {
    emtri_model *model = random_model_open(0);
    emtri_engine *engine;
    assert_ok(emtri_engine_create(&engine, model, &(emtri_engine_options){.threads = 1, .exact = true}, &error));
    chat talk = {.vocabulary = *state,
                 .conversation = parse_request("{'messages': [{'role': 'system', 'content': 'Hi'}]}")};
    emtri_conversation_set_thinking(talk.conversation, EMTRI_THINKING_DISABLED);
    assert_ok(emtri_sequence_create(&talk.sequence, engine, &error));
    sweep(reply_once, &talk, "{");
    emtri_conversation_free(talk.conversation);
    emtri_sequence_free(talk.sequence);
    emtri_engine_free(engine);
    emtri_model_close(model);
}

static void an_index_is_made_whole_or_not_at_all(void **state) {
    const emtri_vocabulary *vocabulary = *state;
    for (bool has_struck = true; has_struck;) {
        em_token_index *index;
        arm_fault(FAULT_MEMORY);
        const emtri_status status = em_token_index_create(&index, &vocabulary->tokenizer, &error);
        has_struck = disarm_fault();
        assert_int_equal(status, has_struck ? EMTRI_ERROR_MEMORY : EMTRI_OK);
        assert_int_equal(index == NULL, has_struck);
        em_token_index_free(index);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_index_is_made_whole_or_not_at_all),
        cmocka_unit_test(a_free_call_keeps_its_types),
        cmocka_unit_test(a_forced_call_keeps_its_constraint),
        cmocka_unit_test(an_answer_keeps_its_format),
        cmocka_unit_test(sampling_and_stops_keep_their_options),
        cmocka_unit_test(a_parsed_reply_is_whole),
        cmocka_unit_test(a_failed_turn_leaves_the_conversation_as_it_was),
    };
    return cmocka_run_group_tests(tests, toy_vocabulary_setup, toy_vocabulary_teardown);
}
