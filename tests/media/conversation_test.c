// Pictures in a conversation, through the C interface.
#include "chat/prompt.h"
#include "support/check.h"
#include "support/random_model.h"
#include "support/random_tower.h"
#include "support/text_samples.h"

#include <stdlib.h>

enum { PICTURE_TOKENS = 4 + 2, UNWRITTEN_TOKEN = 256 };

static emtri_model *model;
static emtri_vocabulary *vocabulary;

static int open_model(void **state) {
    (void)state;
    emtri_error error;
    model = random_model_open_seeing(0, 0);
    assert_ok(emtri_vocabulary_open(&vocabulary, random_model_path(0), NULL, &error));
    return 0;
}

static int close_model(void **state) {
    (void)state;
    emtri_vocabulary_close(vocabulary);
    emtri_model_close(model);
    return 0;
}

static emtri_status decode_dot(emtri_media **media, uint8_t red, const emtri_media_options *options,
                               emtri_error *error) {
    // clang-format off
    const uint8_t gif[] = {
        'G', 'I', 'F', '8', '9', 'a', 1, 0, 1, 0, 0x80, 0, 0, // one pixel, and two colours
        red, 0, 0, 0, 0, 0,
        ',', 0, 0, 0, 0, 1, 0, 1, 0, 0, 2, 2, 0x44, 1, 0, ';', // its frame has the first
    };
    // clang-format on
    return emtri_media_decode(media, model, EMTRI_MEDIA_PICTURE, gif, sizeof gif, options, error);
}

static emtri_conversation *with_dot(emtri_conversation *conversation, uint8_t red) {
    emtri_error error;
    emtri_media *media;
    assert_ok(decode_dot(&media, red, NULL, &error));
    assert_ok(emtri_conversation_append_media(conversation, media, &error));
    emtri_media_free(media);
    return conversation;
}

static emtri_conversation *question_with_dot(uint8_t red) {
    return with_dot(parse_request("{'messages':[{'role':'user','content':'See'}]}"), red);
}

static emtri_reply_summary reply_to(emtri_sequence *sequence, emtri_conversation *conversation) {
    emtri_error error;
    emtri_reply_summary summary;
    const emtri_reply_options options = {.max_tokens = 2};
    assert_ok(emtri_chat_reply(sequence, vocabulary, conversation, &options, &summary, &error));
    emtri_conversation_free(conversation);
    return summary;
}

static void a_sequence_keeps_the_same_picture_and_not_another(void **state) {
    (void)state;
    emtri_error error;
    emtri_engine *engine;
    emtri_sequence *sequence;
    assert_ok(emtri_engine_create(&engine, model, &(emtri_engine_options){.threads = 1, .context = 1024}, &error));
    assert_ok(emtri_sequence_create(&sequence, engine, &error));
    const int count = reply_to(sequence, question_with_dot(1)).prompt_tokens;
    assert_int_equal(reply_to(sequence, question_with_dot(1)).reused_tokens, count - 1);
    assert_in_range(reply_to(sequence, question_with_dot(2)).reused_tokens, 1, count - PICTURE_TOKENS);
    emtri_sequence_free(sequence);
    emtri_engine_free(engine);
}

// Frees the conversation.
static bool uses_generated_tokens(emtri_conversation *conversation, em_turn_memory *memory) {
    emtri_error error;
    em_prompt prompt;
    assert_ok(em_reply_prompt(&prompt, vocabulary, conversation, memory, &error));
    int run = 0;
    for (int i = 0; i < prompt.count && run < 3; i++)
        run = prompt.tokens[i] == UNWRITTEN_TOKEN ? run + 1 : 0;
    em_prompt_free(&prompt);
    emtri_conversation_free(conversation);
    return run == 3;
}

static emtri_conversation *answered(emtri_conversation *conversation, const char *text) {
    emtri_error error;
    assert_ok(emtri_conversation_add(conversation, EMTRI_ROLE_ASSISTANT, text, strlen(text), &error));
    return conversation;
}

static void a_turn_is_recalled_only_after_its_own_picture_and_never_for_one(void **state) {
    (void)state;
    emtri_error error;
    em_turn_memory *memory = em_turn_memory_create(1 << 20);
    emtri_conversation *asked = question_with_dot(1);
    em_prompt prompt;
    assert_ok(em_reply_prompt(&prompt, vocabulary, asked, memory, &error));
    em_message *turn = &answered(asked, "]<]image[>[")->messages[1];
    for (int i = 0; i < 3; i++)
        assert_ok(em_token_list_add(&turn->generated, UNWRITTEN_TOKEN, &error));
    em_turn_memory_add(memory, prompt.history, turn);

    assert_true(uses_generated_tokens(answered(question_with_dot(1), "]<]image[>["), memory));
    assert_false(uses_generated_tokens(answered(question_with_dot(2), "]<]image[>["), memory));
    assert_false(uses_generated_tokens(with_dot(answered(question_with_dot(1), ""), 1), memory));
    assert_int_equal(with_dot(asked, 1)->messages[1].generated.count, 0);
    em_prompt_free(&prompt);
    emtri_conversation_free(asked);
    em_turn_memory_free(memory);
}

static void decoded_media_are_reused_only_within_their_scope(void **state) {
    (void)state;
    emtri_error error;
    emtri_media_loader *loader;
    assert_ok(emtri_media_loader_create(&loader, model, NULL, &error));
    const struct {
        const char *scope;
        int decoded;
    } loads[] = {{NULL, 1}, {"", 1}, {"one", 2}, {"two", 3}, {"one", 3}};
    for (size_t i = 0; i < EM_COUNT(loads); i++) {
        emtri_conversation *conversation =
            parse_request("{'messages':[{'role':'user','content':[{'type':'image','data':"
                          "'R0lGODlhAQABAIAAAAAAAAAAACwAAAAAAQABAAACAkQBADs='}]}]}");
        const emtri_media_options options = {.cache_scope = loads[i].scope};
        assert_ok(emtri_conversation_load_media(conversation, loader, &options, NULL, &error));
        assert_int_equal(emtri_media_loader_read_stats(loader).decoded, loads[i].decoded);
        emtri_conversation_free(conversation);
    }
    emtri_media_loader_free(loader);
}

static void wrong_calls_are_refused(void **state) {
    (void)state;
    emtri_error error;
    emtri_media *media;
    assert_int_equal(decode_dot(&media, 0, &(emtri_media_options){.frames_per_second = -1}, &error),
                     EMTRI_ERROR_ARGUMENT);
    assert_int_equal(emtri_media_decode(&media, model, EMTRI_MEDIA_PICTURE, NULL, 0, NULL, &error), EMTRI_ERROR_FILE);
    emtri_conversation *conversation;
    assert_ok(emtri_conversation_create(&conversation, &error));
    assert_int_equal(emtri_conversation_append_text(conversation, "a", 1, &error), EMTRI_ERROR_ARGUMENT);
    assert_contains(error.message, "no message");
    assert_int_equal(emtri_conversation_append_text(answered(conversation, ""), "\xFF", 1, &error),
                     EMTRI_ERROR_ARGUMENT);
    emtri_conversation_free(conversation);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sequence_keeps_the_same_picture_and_not_another),
        cmocka_unit_test(a_turn_is_recalled_only_after_its_own_picture_and_never_for_one),
        cmocka_unit_test(decoded_media_are_reused_only_within_their_scope),
        cmocka_unit_test(wrong_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, open_model, close_model);
}
