// Memory runs out on the way from a vocabulary and a request to tokens. Each call says so, or gives the usual result.
#include "chat/conversation.h"
#include "faults.h"
#include "support/check.h"
#include "support/reference_tokenizer.h"
#include "support/text_samples.h"
#include "support/toy_vocabulary.h"

#include <stdlib.h>

// Long enough to make every buffer grow again, with marks that NFC must sort.
#define TEXT "Some text\\nwith \\u00e9scapes, a\u0301\u0323, [e~[ and a loooooooooooooooooooooooooooooooooooooong word"
#define SCHEMA "{'type':'object','properties':{'a\\n':{'enum':[1.5,7,123456789012345678901234567890]}}}"
#define ARGUMENTS "{'filename':'" TEXT "','a long name of a member':[1,2,3,4,5,6,7,8,9,{'b':0.1}]}"
#define OPTIONS "'model':'m','cache_salt':'s','stop':['x','y'],'logit_bias':{'1':5},"

static const char *const bodies[] = {
    [EMTRI_DIALECT_CHAT] =
        "{" OPTIONS "'tools':[{'function':{'name':'f','parameters':" SCHEMA "}}],'tool_choice':{'name':'f'},"
        "'response_format':{'type':'json_schema','schema':" SCHEMA "},'messages':[{'role':'system','content':5},"
        "{'role':'user','content':['" TEXT "',{'type':'image','url':'u'},'" TEXT "']},"
        "{'role':'assistant','reasoning':'" TEXT "','tool_calls':[{'id':'1','name':'f','arguments':" ARGUMENTS "},"
        "{'id':'2','name':'f','arguments':'{\\'a\\':1}'},{'id':'3','name':'f'}]},"
        "{'role':'tool','tool_call_id':'3','content':'c'},{'role':'tool','tool_call_id':'2','content':'b'},"
        "{'role':'tool','tool_call_id':'1','content':'a'}]}",
    [EMTRI_DIALECT_COMPLETION] = "{" OPTIONS "'prompt':'" TEXT "'}",
    [EMTRI_DIALECT_RESPONSES] =
        "{'instructions':'i','tool_choice':{'namespace':'n','name':'f'},'tools':[{'type':'namespace','name':'n',"
        "'description':'d','tools':[{'name':'f','description':'e','parameters':" SCHEMA "},"
        "{'type':'custom','name':'g','format':{'definition':'x'}}]}],'input':[{'role':'user','content':'u'},"
        "{'type':'reasoning','summary':[{'text':'r'}]},{'type':'function_call','namespace':'n','name':'f'},"
        "{'type':'custom_tool_call','name':'g','input':'x'},{'type':'function_call_output','output':'a'},"
        "{'type':'custom_tool_call_output','output':'b'}]}",
    [EMTRI_DIALECT_MESSAGES] =
        "{'system':[{'text':'s'}],'tools':[{'name':'f','strict':true,'input_schema':" SCHEMA "}],'messages':["
        "{'role':'user','content':[{'type':'text','text':'u'}]},{'role':'assistant','content':["
        "{'type':'thinking','thinking':'r'},{'type':'tool_use','id':'1','name':'f','input':" ARGUMENTS "}]},"
        "{'role':'user','content':[{'type':'tool_result','tool_use_id':'1','content':'a'},'v']}]}",
    [EMTRI_DIALECT_TOKENIZE] = "{'content':'" TEXT "'}",
    [EMTRI_DIALECT_DETOKENIZE] = "{'tokens':[1,2,3]}",
};

static int failures;

// After each test, so that none passes without a fault.
static int require_failures(void **state) {
    (void)state;
    const int seen = failures;
    failures = 0;
    return seen > 0 ? 0 : -1;
}

static bool succeeded(emtri_status status, const emtri_error *error) {
    if (status != EMTRI_OK) {
        assert_contains(error->message, "memory");
        assert_int_equal(status, EMTRI_ERROR_MEMORY);
        failures++;
    }
    return status == EMTRI_OK;
}

static void append_tokens(em_buffer *out, const int32_t *tokens, int count) {
    em_buffer_append(out, (em_string){(const char *)tokens, count * sizeof *tokens});
}

static void append_optional(em_buffer *out, const char *text) {
    em_buffer_append_text(out, text ? text : "none");
}

static em_buffer prompt_of(const emtri_vocabulary *vocabulary, const emtri_conversation *conversation) {
    emtri_error error;
    em_buffer text = {0};
    assert_ok(emtri_prompt_text(vocabulary, conversation, &text.data, &text.length, &error));
    text.capacity = text.length + 1;
    return text;
}

// All of a request that took memory to read.
static em_buffer describe(const emtri_vocabulary *vocabulary, const emtri_request *request) {
    em_buffer out = request->conversation ? prompt_of(vocabulary, request->conversation) : (em_buffer){0};
    const emtri_reply_options *reply = &request->reply;
    append_tokens(&out, request->tokens, request->token_count);
    const char *const texts[] = {request->model, reply->cache_scope, reply->tool_name, reply->schema,
                                 emtri_request_find_tool(request, "n__g").group};
    for (size_t i = 0; i < EM_COUNT(texts); i++)
        append_optional(&out, texts[i]);
    for (int i = 0; i < reply->stop_string_count; i++)
        append_optional(&out, reply->stop_strings[i]);
    for (int i = 0; i < reply->sampling->bias_count; i++)
        append_tokens(&out, &reply->sampling->biases[i].token, 1);
    return out;
}

// Frees `got`.
static void assert_same(em_buffer got, const em_buffer *wanted) {
    assert_int_equal(got.length, wanted->length);
    assert_memory_equal(got.data, wanted->data, got.length);
    em_buffer_free(&got);
}

static void opening_a_vocabulary(void **state) {
    (void)state;
    const char *const overrides[] = {"tokenizer.ggml.pre=str:minimax-m2"};
    const emtri_file_options options = {.overrides = overrides, .override_count = 1};
    const em_string text = em_string_of("Once upon a time[e~[");
    for (bool struck = true; struck;) {
        emtri_error error;
        emtri_vocabulary *vocabulary;
        arm_fault(FAULT_MEMORY);
        const emtri_status status =
            emtri_vocabulary_open(&vocabulary, EMTRI_SOURCE_DIR "/models/demo.gguf", &options, &error);
        struck = disarm_fault();
        if (succeeded(status, &error))
            assert_true(tokenizes_as_reference(vocabulary, text));
        emtri_vocabulary_close(vocabulary);
    }
}

static void sweep_parsing(const emtri_vocabulary *vocabulary, emtri_dialect dialect) {
    emtri_error error;
    char *json = with_double_quotes(bodies[dialect]);
    emtri_request *request;
    assert_ok(emtri_request_parse(&request, dialect, json, strlen(json), vocabulary, NULL, &error));
    em_buffer wanted = describe(vocabulary, request);
    emtri_request_free(request);
    for (bool struck = true; struck;) {
        arm_fault(FAULT_MEMORY);
        const emtri_status status =
            emtri_request_parse(&request, dialect, json, strlen(json), vocabulary, NULL, &error);
        struck = disarm_fault();
        if (succeeded(status, &error))
            assert_same(describe(vocabulary, request), &wanted);
        emtri_request_free(request);
    }
    em_buffer_free(&wanted);
    free(json);
}

static void parsing_each_dialect(void **state) {
    for (size_t dialect = 0; dialect < EM_COUNT(bodies); dialect++)
        sweep_parsing(*state, (emtri_dialect)dialect);
}

// Gives the prompt's text, or its tokens' bytes.
static emtri_status render(em_buffer *out, const emtri_vocabulary *vocabulary, const emtri_conversation *conversation,
                           bool as_tokens, emtri_error *error) {
    *out = (em_buffer){0};
    if (!as_tokens)
        return emtri_prompt_text(vocabulary, conversation, &out->data, &out->length, error);
    int32_t *tokens;
    int count;
    EM_TRY(emtri_prompt_tokens(vocabulary, conversation, &tokens, &count, error));
    *out = (em_buffer){.data = (char *)tokens, .length = count * sizeof *tokens};
    return EMTRI_OK;
}

static void sweep_rendering(const emtri_vocabulary *vocabulary, bool as_tokens) {
    emtri_error error;
    emtri_conversation *conversation = parse_request(bodies[EMTRI_DIALECT_CHAT]);
    em_buffer wanted, got;
    assert_ok(render(&wanted, vocabulary, conversation, as_tokens, &error));
    for (bool struck = true; struck;) {
        arm_fault(FAULT_MEMORY);
        const emtri_status status = render(&got, vocabulary, conversation, as_tokens, &error);
        struck = disarm_fault();
        if (succeeded(status, &error))
            assert_same(got, &wanted);
    }
    em_buffer_free(&wanted);
    emtri_conversation_free(conversation);
}

static void rendering_text_and_tokens(void **state) {
    sweep_rendering(*state, false);
    sweep_rendering(*state, true);
}

typedef emtri_status edit(emtri_conversation *conversation, emtri_error *error);

static emtri_status add_message(emtri_conversation *conversation, emtri_error *error) {
    return emtri_conversation_add(conversation, EMTRI_ROLE_USER, TEXT, strlen(TEXT), error);
}

static emtri_status add_result(emtri_conversation *conversation, emtri_error *error) {
    return emtri_conversation_add_result(conversation, TEXT, strlen(TEXT), error);
}

static emtri_status append_text(emtri_conversation *conversation, emtri_error *error) {
    return emtri_conversation_append_text(conversation, TEXT, strlen(TEXT), error);
}

static emtri_status set_tools(emtri_conversation *conversation, emtri_error *error) {
    const char *tools = "\xEF\xBB\xBF{\"tools\": [\r\n{\"name\": \"g\"}\r\n]}\r\n";
    return emtri_conversation_set_tools(conversation, tools, strlen(tools), error);
}

static void sweep_edit(const emtri_vocabulary *vocabulary, edit *apply) {
    // Four messages fill the list, so that one more makes it grow.
    const char *body = "{'tools':[{'name':'f'}],'messages':[{'role':'user'},{'role':'user'},{'role':'user'},"
                       "{'role':'assistant','content':'a','tool_calls':[{'name':'f'}]}]}";
    emtri_error error;
    emtri_conversation *conversation = parse_request(body);
    em_buffer before = prompt_of(vocabulary, conversation);
    assert_ok(apply(conversation, &error));
    em_buffer after = prompt_of(vocabulary, conversation);
    emtri_conversation_free(conversation);
    for (bool struck = true; struck;) {
        conversation = parse_request(body);
        arm_fault(FAULT_MEMORY);
        const emtri_status status = apply(conversation, &error);
        struck = disarm_fault();
        if (!succeeded(status, &error)) {
            assert_same(prompt_of(vocabulary, conversation), &before);
            assert_ok(apply(conversation, &error));
        }
        assert_same(prompt_of(vocabulary, conversation), &after);
        emtri_conversation_free(conversation);
    }
    em_buffer_free(&before);
    em_buffer_free(&after);
}

static void a_failed_edit_changes_nothing_and_can_be_repeated(void **state) {
    edit *const edits[] = {add_message, add_result, append_text, set_tools};
    for (size_t i = 0; i < EM_COUNT(edits); i++)
        sweep_edit(*state, edits[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(opening_a_vocabulary, require_failures),
        cmocka_unit_test_teardown(parsing_each_dialect, require_failures),
        cmocka_unit_test_teardown(rendering_text_and_tokens, require_failures),
        cmocka_unit_test_teardown(a_failed_edit_changes_nothing_and_can_be_repeated, require_failures),
    };
    return cmocka_run_group_tests(tests, toy_vocabulary_setup, toy_vocabulary_teardown);
}
