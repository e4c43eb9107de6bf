// Whole chats with the demo model.
#include "support/check.h"
#include "support/transcript.h"

#include <stdlib.h>

#define DEMO_PATH EMTRI_SOURCE_DIR "/models/demo.gguf"

static emtri_model *model;
static emtri_vocabulary *vocabulary;
static emtri_engine *engine;
static emtri_sequence *sequence;
static emtri_conversation *conversation;
static transcript heard;
static emtri_reply_summary summary;
static emtri_error error;

static int start_chat(void **state) {
    (void)state;
    assert_ok(emtri_model_open(&model, DEMO_PATH, NULL, &error));
    assert_ok(emtri_vocabulary_open(&vocabulary, DEMO_PATH, NULL, &error));
    assert_ok(emtri_engine_create(&engine, model, &(emtri_engine_options){.threads = 1, .context = 2048}, &error));
    assert_ok(emtri_sequence_create(&sequence, engine, &error));
    assert_ok(emtri_conversation_create(&conversation, &error));
    summary = (emtri_reply_summary){0};
    return 0;
}

static int end_chat(void **state) {
    (void)state;
    transcript_free(&heard);
    emtri_conversation_free(conversation);
    emtri_sequence_free(sequence);
    emtri_engine_free(engine);
    emtri_vocabulary_close(vocabulary);
    emtri_model_close(model);
    return 0;
}

// Every reply must find all of the one before it in the cache.
static void reply(emtri_finish finish) {
    const int held = summary.prompt_tokens + summary.generated_tokens;
    emtri_sampling greedy = emtri_sampling_defaults();
    greedy.temperature = 0;
    const emtri_reply_options options = {
        .sampling = &greedy, .max_tokens = 200, .on_event = transcript_on_event, .user = &heard};
    transcript_free(&heard);
    assert_ok(emtri_chat_reply(sequence, vocabulary, conversation, &options, &summary, &error));
    assert_int_equal(summary.finish, finish);
    assert_int_equal(summary.reused_tokens, held);
}

static void ask(const char *text, emtri_finish finish) {
    assert_ok(emtri_conversation_add(conversation, EMTRI_ROLE_USER, text, strlen(text), &error));
    reply(finish);
}

static void give_result(const char *text) {
    assert_ok(emtri_conversation_add_result(conversation, text, strlen(text), &error));
    reply(EMTRI_FINISH_STOP);
}

static void it_greets_with_its_reasoning_set_apart(void **state) {
    (void)state;
    ask("Hi", EMTRI_FINISH_STOP);
    assert_string_equal(transcript_text(&heard), "Hello! I am the Emtri demo model. Ask me what I can do.");
    assert_true(heard.reasoning.length > 0 && summary.reasoning_tokens > 0);
    assert_null(strstr(transcript_reasoning(&heard), "mm:think"));
    ask("What can you do?", EMTRI_FINISH_STOP);
    assert_contains(transcript_text(&heard), "weather or calculator");
}

static void it_calls_tools_and_answers_from_their_results(void **state) {
    (void)state;
    size_t bytes;
    char *tools = read_whole_file(EMTRI_SOURCE_DIR "/models/demo-tools.json", &bytes);
    assert_ok(emtri_conversation_set_tools(conversation, tools, bytes, &error));
    free(tools);
    ask("What's the weather in Lisbon?", EMTRI_FINISH_CALLS);
    assert_string_equal(transcript_calls(&heard), "get_weather({\"city\": \"Lisbon\"})");
    give_result("{\"temperature\": 23, \"condition\": \"cloudy\"}");
    assert_string_equal(transcript_text(&heard), "The weather in Lisbon: cloudy, 23 degrees.");
    ask("What is 317 * 42?", EMTRI_FINISH_CALLS);
    assert_string_equal(transcript_calls(&heard), "calculator({\"expression\": \"317 * 42\"})");
    give_result("13314");
    assert_string_equal(transcript_text(&heard), "The result is 13314.");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(it_greets_with_its_reasoning_set_apart, start_chat, end_chat),
        cmocka_unit_test_setup_teardown(it_calls_tools_and_answers_from_their_results, start_chat, end_chat),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
