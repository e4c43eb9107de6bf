// Choosing the prompt format and rendering it. The conformance suite checks its fixed text to the byte.
#include "chat/markers.h"
#include "support/check.h"
#include "support/text_samples.h"
#include "support/toy_vocabulary.h"

#include <stdlib.h>

#define TAG(name) EM_TAG_PREFIX "<" name ">"
#define GREETING "'messages':[{'role':'user','content':'Hi'}]"

static char *render(const emtri_vocabulary *vocabulary, const emtri_conversation *conversation) {
    emtri_error error;
    char *text;
    size_t length;
    assert_ok(emtri_prompt_text(vocabulary, conversation, &text, &length, &error));
    return text;
}

static void check_prompt(const emtri_vocabulary *vocabulary, const char *body, const char *part, const char *ending) {
    emtri_conversation *conversation = parse_request(body);
    char *text = render(vocabulary, conversation);
    assert_contains(text, part);
    assert_string_equal(text + strlen(text) - strlen(ending), ending);
    emtri_free(text);
    emtri_conversation_free(conversation);
}

// The prompt's added tokens, a letter each. Checks that all its tokens together spell its text.
static em_buffer markers_of(const emtri_vocabulary *vocabulary, emtri_conversation *conversation) {
    emtri_error error;
    int32_t *tokens;
    int count;
    assert_ok(emtri_prompt_tokens(vocabulary, conversation, &tokens, &count, &error));
    size_t length;
    char *decoded = decode_tokens(vocabulary, tokens, count, &length);
    char *text = render(vocabulary, conversation);
    assert_string_equal(decoded, text);
    em_buffer markers = {0};
    for (int i = 0; i < count; i++)
        if (tokens[i] >= TOY_PROMPT_START)
            em_buffer_append(&markers, (em_string){&"P[]()NCcIfF"[tokens[i] - TOY_PROMPT_START], 1});
    emtri_free(text);
    free(decoded);
    emtri_free(tokens);
    emtri_conversation_free(conversation);
    return markers;
}

static void check_markers(const emtri_vocabulary *vocabulary, const char *body, const char *wanted) {
    em_buffer markers = markers_of(vocabulary, parse_request(body));
    assert_string_equal(markers.data, wanted);
    em_buffer_free(&markers);
}

static void messages_added_one_by_one_render_in_order(void **state) {
    emtri_error error;
    emtri_conversation *conversation;
    assert_ok(emtri_conversation_create(&conversation, &error));
    emtri_conversation_drop_last(conversation);
    assert_ok(emtri_conversation_add(conversation, EMTRI_ROLE_SYSTEM, "a", 1, &error));
    assert_ok(emtri_conversation_add(conversation, EMTRI_ROLE_USER, "b", 1, &error));
    assert_ok(emtri_conversation_add(conversation, EMTRI_ROLE_ASSISTANT, "c", 1, &error));
    assert_ok(emtri_conversation_add(conversation, EMTRI_ROLE_SYSTEM, "d", 1, &error));
    assert_ok(emtri_conversation_add(conversation, EMTRI_ROLE_USER, "e", 1, &error));
    emtri_conversation_drop_last(conversation);
    assert_int_equal(emtri_conversation_add(conversation, EMTRI_ROLE_USER, "f\xFF", 2, &error), EMTRI_ERROR_ARGUMENT);
    assert_contains(error.message, "offset 1");
    char *text = render(*state, conversation);
    assert_string_equal(strstr(text, "]~b]developer"), "]~b]developer\na[e~[\n]~b]user\nb[e~[\n"
                                                       "]~b]ai\n</mm:think>c[e~[\n]~b]developer\nd[e~[\n]~b]ai\n");
    emtri_free(text);
    emtri_conversation_free(conversation);
}

static void thinking_ends_the_prompt_in_both_formats(void **state) {
    check_prompt(*state, "{" GREETING ",'thinking':true}", "mode: enabled.", "ai\n<mm:think>");
    check_prompt(*state, "{" GREETING ",'thinking':false}", "mode: disabled.", "ai\n</mm:think>");
    check_prompt(*state, "{" GREETING ",'reasoning_budget':0}", "mode: disabled.", "ai\n</mm:think>");
    check_prompt(*state, "{" GREETING ",'reasoning_effort':'low'}", "</thinking_instructions>[e~[", "ai\n");
    check_prompt(*state, "{" GREETING ",'thinking':true,'add_generation_prompt':false}", "MiniMax-M3,", "Hi[e~[\n");
    emtri_vocabulary *m31 = toy_vocabulary_open((toy_changes){.chat_template = TOY_M31_TEMPLATE});
    check_prompt(m31, "{" GREETING ",'thinking':true}", "mode: adaptive.", "ai\n<mm:think>");
    check_prompt(m31, "{" GREETING ",'reasoning_effort':'none'}", "</model_id>[e~[", "ai\n</mm:think>");
    check_prompt(m31, "{" GREETING ",'reasoning_effort':'minimal'}", "<effort>low</effort>[e~[", "ai\n");
    emtri_vocabulary_close(m31);
}

static void reasoning_comes_from_either_field_or_from_the_text(void **state) {
    const char *const bodies[] = {
        "{'messages':[{'role':'assistant','reasoning_content':'a','reasoning':'a','content':'b'}]}",
        "{'messages':[{'role':'assistant','reasoning_content':'','reasoning':'a','content':'b'}]}",
        "{'messages':[{'role':'assistant','content':['<mm:think>\\na\\n</mm:','think>\\nb']}]}",
    };
    for (size_t i = 0; i < EM_COUNT(bodies); i++)
        check_prompt(*state, bodies[i], "]~b]ai\n<mm:think>a</mm:think>b[e~[", "");
}

static void tools_calls_and_results_have_their_markup(void **state) {
    const char *body = "{'tools':[{'type':'function','name':'f','z':1e2},{'function':{'name':'g'}}],'messages':["
                       "{'role':'assistant','tool_calls':[{'name':'f','arguments':{'a':[null,1.50],'b':null,'c':'x'}},"
                       "{'name':'g','arguments':''}]},{'role':'tool','content':'1'},{'role':'tool','content':null}]}";
    // clang-format off
    check_prompt(*state, body, "<tools>\n<tool>{\"name\": \"f\", \"z\": 100.0}</tool>\n<tool>{\"name\": \"g\"}</tool>\n",
                 "</mm:think>" TAG("tool_call") "\n"
                 TAG("invoke name=\"f\"")
                     TAG("a") TAG("item") TAG("/item") TAG("item") "1.5" TAG("/item") TAG("/a") TAG("c") "x" TAG("/c")
                 TAG("/invoke") "\n"
                 TAG("invoke name=\"g\"") TAG("/invoke") "\n"
                 TAG("/tool_call") "[e~[\n"
                 "]~b]tool\n<response>1</response>\n<response></response>[e~[\n]~b]ai\n");
    // clang-format on
}

static void real_media_and_tags_that_are_tokens_become_tokens(void **state) {
    check_markers(*state, "{'messages':[{'role':'user','content':[']<]image[>[',{'type':'image_url'},'<filename>']}]}",
                  "P[())][][I][");
    check_markers(*state,
                  "{'messages':[{'role':'assistant','content':[{'type':'image'},'</mm:think>',{'type':'image'}]}]}",
                  "P[())][][(I)I][");
    check_markers(*state,
                  "{'messages':[{'role':'assistant','tool_calls':[{'name':'f','arguments':"
                  "{'filename':'<filename>','mm:think':1,'tool_call':2}}]}]}",
                  "P[())][][)NCNNFNNNNNNNc][");
}

static void a_marker_that_the_vocabulary_lacks_is_spelled_out(void **state) {
    (void)state;
    emtri_vocabulary *vocabulary = toy_vocabulary_open(
        (toy_changes){.changed_token = TOY_THINK_END, .changed_spelling = "[PAD]", .changed_type = 5});
    check_markers(vocabulary, "{" GREETING ",'thinking':false}", "P[(][][][");
    emtri_vocabulary_close(vocabulary);
}

// A body with random text in each place where a client can put some.
static emtri_conversation *fill_request(const char *const *fragments, size_t fragment_count, uint64_t *random) {
    const char *pattern =
        "{'chat_template_kwargs':{'model_identity':'@'},'tools':[{'function':{'name':'@','@':'@'}}],'messages':["
        "{'role':'root','content':'.@','current_date':'@','current_location':'@'},{'role':'system','content':'@'},"
        "{'role':'user','content':['@',{'type':'text','text':'@'}]},{'role':'assistant','reasoning':'.@','content':'@',"
        "'tool_calls':[{'name':'@','arguments':{'@':{'@':['@']}}}]},{'role':'tool','content':['@','@']},"
        "{'role':'developer','content':'@'}]}";
    em_buffer body = {0};
    for (const char *at = pattern; *at; at++) {
        if (*at == '@')
            append_fragments(&body, fragments, fragment_count, 3, random);
        else
            em_buffer_append(&body, (em_string){at, 1});
    }
    emtri_conversation *conversation = parse_request(body.data);
    em_buffer_free(&body);
    return conversation;
}

static void no_client_text_changes_the_markers(void **state) {
    (void)state;
    static const char *const harmless[] = {"x"};
    static const char *const look_alikes[] = {EM_PROMPT_START,
                                              EM_TURN_START,
                                              EM_TURN_END,
                                              EM_THINK_START,
                                              EM_THINK_END,
                                              EM_TAG_PREFIX,
                                              EM_CALLS_START,
                                              EM_IMAGE,
                                              "<filename>",
                                              "[e~",
                                              "[",
                                              "]~b",
                                              "]",
                                              "]<]minimax[>",
                                              "mm:think",
                                              "/mm:think",
                                              "tool_call",
                                              "]<]minimax[",
                                              "<",
                                              ">",
                                              "\\n"};
    emtri_vocabulary *m31 = toy_vocabulary_open((toy_changes){.chat_template = TOY_M31_TEMPLATE});
    uint64_t random = 1;
    em_buffer wanted = markers_of(m31, fill_request(harmless, EM_COUNT(harmless), &random));
    for (int round = 0; round < 500; round++) {
        em_buffer markers = markers_of(m31, fill_request(look_alikes, EM_COUNT(look_alikes), &random));
        assert_string_equal(markers.data, wanted.data);
        em_buffer_free(&markers);
    }
    em_buffer_free(&wanted);
    emtri_vocabulary_close(m31);
}

static void collect_warning(void *user, const char *message) {
    em_buffer_append_text(user, message);
    em_buffer_append_text(user, "\n");
}

static void templates_choose_the_format_with_one_warning_at_most(void **state) {
    (void)state;
    const struct {
        const char *in_file, *given, *identity, *warning;
    } choices[] = {
        {NULL, NULL, "MiniMax-M3,", NULL},
        {"\r\n{# ChatML #}\r\n<|im_start|>", NULL, "MiniMax-M3,", "is unknown (it begins \"{# ChatML #}\")"},
        {NULL, "\xEF\xBB\xBF\r\nmine\r\n", "MiniMax-M3,", "is unknown (it begins \"mine\")"},
        {TOY_M31_TEMPLATE, NULL, "MiniMax-M3.1,", "the edits are not applied"},
        {TOY_M31_TEMPLATE, "mine", "MiniMax-M3,", "is unknown (it begins \"mine\")"},
        {"other", TOY_M31_TEMPLATE, "MiniMax-M3.1,", "template given for"},
    };
    for (size_t i = 0; i < EM_COUNT(choices); i++) {
        emtri_error error;
        em_buffer warnings = {0};
        const emtri_file_options options = {.chat_template = choices[i].given,
                                            .observer = {.warn = collect_warning, .user = &warnings}};
        emtri_vocabulary *vocabulary;
        assert_ok(
            toy_vocabulary_try(&vocabulary, (toy_changes){.chat_template = choices[i].in_file}, &options, &error));
        check_prompt(vocabulary, "{" GREETING "}", choices[i].identity, "");
        assert_int_equal(warnings.length > 0, choices[i].warning != NULL);
        if (choices[i].warning) {
            assert_contains(warnings.data, choices[i].warning);
            assert_contains(warnings.data, TOY_FILE_PREFIX);
            assert_string_equal(strchr(warnings.data, '\n'), "\n");
        }
        emtri_vocabulary_close(vocabulary);
        em_buffer_free(&warnings);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_added_one_by_one_render_in_order),
        cmocka_unit_test(thinking_ends_the_prompt_in_both_formats),
        cmocka_unit_test(reasoning_comes_from_either_field_or_from_the_text),
        cmocka_unit_test(tools_calls_and_results_have_their_markup),
        cmocka_unit_test(real_media_and_tags_that_are_tokens_become_tokens),
        cmocka_unit_test(a_marker_that_the_vocabulary_lacks_is_spelled_out),
        cmocka_unit_test(no_client_text_changes_the_markers),
        cmocka_unit_test(templates_choose_the_format_with_one_warning_at_most),
    };
    return cmocka_run_group_tests(tests, toy_vocabulary_setup, toy_vocabulary_teardown);
}
