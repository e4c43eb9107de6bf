// emtri_chat_reply on a scripted engine, which shows what no real model does on request. This file defines the four
// engine calls that a reply makes, so the linker leaves the real ones out.
#include "support/check.h"
#include "support/text_samples.h"
#include "support/toy_vocabulary.h"
#include "support/transcript.h"

enum { ROWS = TOY_SIZE + 3, CONTEXT = 2048 };

struct emtri_engine {
    emtri_engine_info info;
};

struct emtri_sequence {
    emtri_engine *engine;
    int32_t tokens[CONTEXT];
    int length;
    const int32_t *script; // the likeliest token with text, step by step
    int step;
    int failing_step; // 1 is the prompt
    emtri_status failure;
    float logits[ROWS];
};

static emtri_engine scripted;
static emtri_sequence timeline;

emtri_engine *emtri_sequence_engine(const emtri_sequence *sequence) {
    return sequence->engine;
}

const emtri_engine_info *emtri_engine_describe(const emtri_engine *engine) {
    return &engine->info;
}

static emtri_status next_logits(emtri_sequence *sequence, const float **logits) {
    assert_true(sequence->length <= sequence->engine->info.context);
    if (++sequence->step == sequence->failing_step)
        return sequence->failure;
    for (int token = 0; token < ROWS; token++)
        sequence->logits[token] = token >= TOY_PADDING ? 200 : 0;
    sequence->logits[sequence->script[sequence->step - 1]] = 100;
    *logits = sequence->logits;
    return EMTRI_OK;
}

emtri_status emtri_sequence_sync(emtri_sequence *sequence, const int32_t *tokens, int count, const float **logits,
                                 int *reused, emtri_error *error) {
    (void)error;
    *reused = 0;
    while (*reused < EM_MIN(count, sequence->length) && tokens[*reused] == sequence->tokens[*reused])
        ++*reused;
    memcpy(sequence->tokens, tokens, count * sizeof *tokens);
    sequence->length = count;
    return next_logits(sequence, logits);
}

emtri_status emtri_sequence_append(emtri_sequence *sequence, int32_t token, const float **logits, emtri_error *error) {
    (void)error;
    sequence->tokens[sequence->length++] = token;
    return next_logits(sequence, logits);
}

#define SCRIPT(...) ((const int32_t[]){__VA_ARGS__, TOY_TURN_END})

// Each test starts with an empty sequence and a user's greeting.
static emtri_vocabulary *vocabulary;
static emtri_conversation *conversation;
static transcript heard;
static emtri_reply_summary summary;
static emtri_error error;

static int start_chat(void **state) {
    (void)state;
    scripted.info = (emtri_engine_info){.context = CONTEXT, .vocabulary = ROWS};
    timeline = (emtri_sequence){.engine = &scripted};
    heard = (transcript){0};
    vocabulary = toy_vocabulary_open((toy_changes){0});
    conversation = parse_request("{'messages':[{'role':'user','content':'Hi'}],'add_generation_prompt':false}");
    return 0;
}

static int end_chat(void **state) {
    (void)state;
    transcript_free(&heard);
    emtri_conversation_free(conversation);
    emtri_vocabulary_close(vocabulary);
    return 0;
}

static emtri_status reply(const int32_t *script, int max_tokens) {
    timeline.script = script;
    timeline.step = 0;
    const emtri_reply_options options = {.max_tokens = max_tokens, .on_event = transcript_on_event, .user = &heard};
    return emtri_chat_reply(&timeline, vocabulary, conversation, &options, &summary, &error);
}

static void assert_history_after_greeting(const char *wanted) {
    char *text;
    size_t length;
    assert_ok(emtri_prompt_text(vocabulary, conversation, &text, &length, &error));
    assert_string_equal(strstr(text, "Hi[e~[\n") + strlen("Hi[e~[\n"), wanted);
    emtri_free(text);
}

static void only_the_turn_marker_ends_a_reply(void **state) {
    (void)state;
    assert_ok(reply(SCRIPT(TOY_THINK_START, 'x', TOY_THINK_END, TOY_FILENAME, 0xC3, 0xA9), 0));
    assert_string_equal(transcript_reasoning(&heard), "x");
    assert_string_equal(transcript_text(&heard), "<filename>é");
    assert_int_equal(summary.finish, EMTRI_FINISH_STOP);
    assert_int_equal(summary.generated_tokens, 6);
    assert_history_after_greeting("]~b]ai\n<mm:think>x</mm:think><filename>é[e~[\n");
}

static void the_next_prompt_has_the_very_tokens_that_were_generated(void **state) {
    (void)state;
    emtri_conversation_set_thinking(conversation, EMTRI_THINKING_ENABLED);
    assert_ok(reply(SCRIPT('a', 'a', TOY_THINK_END, TOY_THINK_END, TOY_ABC), 0));
    assert_string_equal(transcript_reasoning(&heard), "aa");
    const int held = summary.prompt_tokens + summary.generated_tokens;
    assert_ok(emtri_conversation_add(conversation, EMTRI_ROLE_USER, "More", 4, &error));
    assert_ok(reply(SCRIPT('b'), 0));
    assert_int_equal(summary.reused_tokens, held);
}

static void another_vocabulary_gets_the_turn_as_text(void **state) {
    (void)state;
    assert_ok(reply(SCRIPT(TOY_THINK_START, 'x', TOY_THINK_END, TOY_FILENAME), 0));
    emtri_vocabulary_close(vocabulary);
    vocabulary =
        toy_vocabulary_open((toy_changes){.changed_token = TOY_FILENAME, .changed_spelling = "<y>", .changed_type = 3});
    assert_history_after_greeting("]~b]ai\n<mm:think>x</mm:think><filename>[e~[\n");
}

static void a_turn_cut_in_its_reasoning_is_closed(void **state) {
    (void)state;
    assert_ok(reply(SCRIPT(TOY_THINK_START, 'x', '<', 'y'), 3));
    assert_int_equal(summary.finish, EMTRI_FINISH_LENGTH);
    assert_string_equal(transcript_reasoning(&heard), "x<");
    assert_history_after_greeting("]~b]ai\n<mm:think>x<</mm:think>[e~[\n");
}

static void a_full_context_ends_the_reply(void **state) {
    (void)state;
    assert_ok(reply(SCRIPT('x'), 0));
    emtri_conversation_drop_last(conversation);
    scripted.info.context = summary.prompt_tokens + 2;
    assert_ok(reply(SCRIPT('x', 'y', 'z'), 0));
    assert_int_equal(summary.finish, EMTRI_FINISH_CONTEXT);
    assert_history_after_greeting("]~b]ai\nxy[e~[\n");
}

static void an_interrupted_turn_is_kept(void **state) {
    (void)state;
    heard.event_limit = 2;
    assert_ok(reply(SCRIPT('x', 'y', 'z'), 0));
    assert_int_equal(summary.finish, EMTRI_FINISH_INTERRUPTED);
    timeline.failing_step = 2;
    timeline.failure = EMTRI_INTERRUPTED;
    assert_ok(reply(SCRIPT('v', 'w'), 0));
    assert_int_equal(summary.finish, EMTRI_FINISH_INTERRUPTED);
    assert_history_after_greeting("]~b]ai\nxy[e~[\n]~b]ai\nv[e~[\n");
}

static void a_failure_adds_nothing(void **state) {
    (void)state;
    assert_int_equal(reply(SCRIPT('x'), -1), EMTRI_ERROR_ARGUMENT);
    timeline.failing_step = 1;
    timeline.failure = EMTRI_INTERRUPTED;
    assert_int_equal(reply(SCRIPT('x'), 0), EMTRI_INTERRUPTED);
    timeline.failing_step = 2;
    timeline.failure = EMTRI_ERROR_MEMORY;
    assert_int_equal(reply(SCRIPT('x'), 0), EMTRI_ERROR_MEMORY);
    assert_history_after_greeting("");
}

static void media_is_refused(void **state) {
    (void)state;
    emtri_conversation_free(conversation);
    conversation = parse_request("{'messages':[{'role':'user','content':[{'type':'image_url'}]}]}");
    assert_int_equal(reply(SCRIPT('x'), 0), EMTRI_ERROR_ARGUMENT);
    assert_contains(error.message, "messages[0] holds an image");
}

#define chat_test(name) cmocka_unit_test_setup_teardown(name, start_chat, end_chat)

int main(void) {
    const struct CMUnitTest tests[] = {
        chat_test(only_the_turn_marker_ends_a_reply),
        chat_test(the_next_prompt_has_the_very_tokens_that_were_generated),
        chat_test(another_vocabulary_gets_the_turn_as_text),
        chat_test(a_turn_cut_in_its_reasoning_is_closed),
        chat_test(a_full_context_ends_the_reply),
        chat_test(an_interrupted_turn_is_kept),
        chat_test(a_failure_adds_nothing),
        chat_test(media_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
