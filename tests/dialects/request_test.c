// Reading the bodies of every dialect into one request: equal prompts, options, and what is refused.
#include "chat/conversation.h"
#include "emtri.h"
#include "support/check.h"
#include "support/text_samples.h"
#include "support/toy_vocabulary.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

#define CHAT EMTRI_DIALECT_CHAT
#define COMPLETION EMTRI_DIALECT_COMPLETION
#define RESPONSES EMTRI_DIALECT_RESPONSES
#define MESSAGES EMTRI_DIALECT_MESSAGES

#define USER "{'role':'user','content':'Hi'}"
#define WITH(members) "{'messages':[" USER "],'input':'Hi'," members "}"
#define CALLS(ids) "{'role':'assistant','tool_calls':[" ids "]}"
#define CALL(id) "{'id':'" id "','name':'f'}"
#define RESULT(id) ",{'role':'tool','tool_call_id':'" id "'}"

static const emtri_vocabulary *vocabulary;

static int set_up(void **state) {
    const int result = toy_vocabulary_setup(state);
    vocabulary = *state;
    return result;
}

static emtri_status try_body(emtri_request **request, emtri_dialect dialect, const char *body,
                             const emtri_request_options *options, emtri_error *error) {
    char *json = with_double_quotes(body);
    const emtri_status status = emtri_request_parse(request, dialect, json, strlen(json), vocabulary, options, error);
    free(json);
    return status;
}

static emtri_request *read_body(emtri_dialect dialect, const char *body, const emtri_request_options *options) {
    emtri_error error;
    emtri_request *request;
    assert_ok(try_body(&request, dialect, body, options, &error));
    return request;
}

static void check_refused(emtri_dialect dialect, const char *body, const char *cause) {
    emtri_error error;
    emtri_request *request;
    assert_int_equal(try_body(&request, dialect, body, NULL, NULL), EMTRI_ERROR_ARGUMENT);
    assert_int_equal(try_body(&request, dialect, body, NULL, &error), EMTRI_ERROR_ARGUMENT);
    assert_contains(error.message, cause);
}

static char *prompt_of(emtri_dialect dialect, const char *body) {
    emtri_error error;
    emtri_request *request = read_body(dialect, body, NULL);
    char *text;
    size_t length;
    assert_ok(emtri_prompt_text(vocabulary, request->conversation, &text, &length, &error));
    emtri_request_free(request);
    return text;
}

static void check_same_prompt(const char *chat_body, emtri_dialect dialect, const char *body) {
    char *wanted = prompt_of(CHAT, chat_body);
    char *got = prompt_of(dialect, body);
    assert_string_equal(got, wanted);
    emtri_free(wanted);
    emtri_free(got);
}

#define SCHEMA "{'type':'object','properties':{'n':{'maximum':18446744073709551615,'default':0.1}}}"

// clang-format off
static const char *const tool_round[] = {
    [CHAT] = "{'tools':[{'type':'function','function':{'name':'f','description':'D','parameters':" SCHEMA "}}],"
             "'messages':[{'role':'system','content':'S'}," USER ",{'role':'developer','content':'Late'},"
             "{'role':'assistant','reasoning':'R','content':'T','tool_calls':["
             "{'id':'a','function':{'name':'f','arguments':'{\\'n\\':1.50}'}}," CALL("b") "]},"
             "{'role':'tool','tool_call_id':'a','content':'A'},{'role':'tool','tool_call_id':'b','content':'B'}," USER
             "]}",
    [RESPONSES] = "{'instructions':'S','tools':[{'type':'web_search'},"
                  "{'type':'function','name':'f','description':'D','strict':false,'parameters':" SCHEMA "}],"
                  "'input':[" USER ",{'type':'message','role':'developer','content':[{'type':'input_text','text':"
                  "'Late'}]},{'type':'reasoning','summary':[],'content':[{'type':'reasoning_text','text':'R'}]},"
                  "{'role':'assistant','content':[{'type':'output_text','text':'T'}]},"
                  "{'type':'function_call','call_id':'a','name':'f','arguments':'{\\'n\\':1.50}'},"
                  "{'type':'function_call','call_id':'b','name':'f','arguments':''},"
                  "{'type':'function_call_output','call_id':'b','output':[{'type':'input_text','text':'B'}]},"
                  "{'type':'function_call_output','call_id':'a','output':'A'}," USER "]}",
    [MESSAGES] = "{'system':[{'type':'text','text':'x-anthropic-billing-header: cch=1;'},{'type':'text','text':'S'}],"
                 "'tools':[{'type':'web_search_20250305','name':'web_search'},"
                 "{'name':'f','cache_control':{},'description':'D','input_schema':" SCHEMA "}],"
                 "'messages':[" USER ",{'role':'system','content':[{'type':'text','text':'Late'}]},"
                 "{'role':'assistant','content':[{'type':'thinking','thinking':'R','signature':''}]},"
                 "{'role':'assistant','content':[{'type':'text','text':'T'},"
                 "{'type':'tool_use','id':'a','name':'f','input':{'n':1.50}},"
                 "{'type':'tool_use','id':'b','name':'f','input':{}}]},"
                 "{'role':'user','content':[{'type':'tool_result','tool_use_id':'b','content':'B'},"
                 "{'type':'tool_result','tool_use_id':'a','content':[{'type':'text','text':'A'}]},"
                 "{'type':'text','text':'H'},{'type':'text','text':'i'}]}]}",
};
// clang-format on

static void a_tool_round_renders_alike_in_every_dialect(void **state) {
    (void)state;
    check_same_prompt(tool_round[CHAT], RESPONSES, tool_round[RESPONSES]);
    check_same_prompt(tool_round[CHAT], MESSAGES, tool_round[MESSAGES]);
    check_same_prompt("{'messages':[" USER "," USER "]}", MESSAGES,
                      "{'messages':[" USER ",{'role':'user','content':[{'type':'text','text':'Hi'}]}]}");
}

static void custom_and_namespaced_tools_become_functions_and_back(void **state) {
    (void)state;
    const char *body = "{'tools':[{'type':'namespace','name':'g','description':'G','tools':["
                       "{'type':'custom','name':'patch','description':'P','format':{'definition':'start: x'}}]}],"
                       "'tool_choice':{'type':'custom','name':'patch','namespace':'g'},"
                       "'input':[{'type':'custom_tool_call','call_id':'a','namespace':'g','name':'patch','input':'X'},"
                       "{'type':'custom_tool_call_output','call_id':'a'}]}";
    check_same_prompt("{'tools':[{'name':'g__patch','description':'G\\n\\nP','parameters':{'type':'object',"
                      "'properties':{'input':{'type':'string','grammar':'start: x'}},'required':['input']}}],"
                      "'messages':[" CALLS("{'id':'a','name':'g__patch','arguments':{'input':'X'}}") RESULT("a") "]}",
                      RESPONSES, body);
    emtri_request *request = read_body(RESPONSES, body, NULL);
    assert_string_equal(request->reply.tool_name, "g__patch");
    const emtri_declared_tool tool = emtri_request_find_tool(request, "g__patch");
    assert_string_equal(tool.name, "patch");
    assert_string_equal(tool.group, "g");
    assert_true(tool.custom);
    assert_false(emtri_request_find_tool(request, "patch").custom);
    emtri_request_free(request);
}

static void options_lie_over_the_defaults(void **state) {
    (void)state;
    emtri_sampling sampling = emtri_sampling_defaults();
    sampling.min_p = 0.25F;
    const emtri_request_options defaults = {.sampling = &sampling, .max_tokens = 7, .reasoning_budget = 3};
    emtri_request *request = read_body(CHAT, WITH("'n':1,'grammar':'','n_predict':-1,'seed':null"), &defaults);
    assert_true(request->reply.max_tokens == 7 && request->reply.reasoning_budget == 3 && !request->model);
    assert_true(request->reply.sampling->min_p == 0.25F && request->reply.sampling->seed < 0);
    emtri_request_free(request);

    request = read_body(CHAT,
                        WITH("'model':'m','max_tokens':100000000000000000000,'temperature':0,'top_k':-1,"
                             "'seed':9223372036854775807,'stop':['','x'],'logit_bias':{'5':-100,'6':2},"
                             "'stream':true,'stream_options':{'include_usage':true},'logprobs':true,'top_logprobs':2"),
                        &defaults);
    const emtri_sampling *read = request->reply.sampling;
    assert_true(request->reply.max_tokens == INT_MAX && request->stream && request->include_usage);
    assert_true(read->temperature == 0 && read->top_k == 0 && read->seed == INT64_MAX);
    assert_true(read->bias_count == 2 && read->biases[0].bias == -INFINITY && read->biases[1].token == 6);
    assert_true(request->reply.stop_string_count == 1 && request->reply.top_logprobs == 2);
    assert_string_equal(request->reply.stop_strings[0], "x");
    assert_string_equal(request->model, "m");
    emtri_request_free(request);
}

static void every_spelling_sets_the_budget(void **state) {
    (void)state;
    const char *bodies[] = {
        WITH("'thinking':{'type':'enabled','budget_tokens':9}"),
        WITH("'reasoning':{'max_tokens':9}"),
        WITH("'reasoning_budget':9"),
        WITH("'reasoning_budget_tokens':9"),
        WITH("'thinking_budget':9"),
        WITH("'thinking_budget_tokens':9"),
        WITH("'thinking_token_budget':9"),
        WITH("'chat_template_kwargs':{'thinking_budget':9}"),
        WITH("'chat_template_kwargs':{'reasoning_budget':9}"),
    };
    const emtri_dialect dialects[] = {CHAT, RESPONSES, MESSAGES};
    for (size_t i = 0; i < EM_COUNT(bodies) * EM_COUNT(dialects); i++) {
        emtri_request *request = read_body(dialects[i / EM_COUNT(bodies)], bodies[i % EM_COUNT(bodies)], NULL);
        assert_int_equal(request->reply.reasoning_budget, 9);
        emtri_request_free(request);
    }
    check_same_prompt(WITH("'thinking':false"), MESSAGES, WITH("'thinking_budget':0"));
    check_same_prompt(WITH("'thinking':false"), MESSAGES, WITH("'output_config':{'effort':'none'}"));
    check_same_prompt(WITH("'thinking':true"), RESPONSES, WITH("'think':true,'reasoning_effort':''"));
}

static void choices_and_formats_are_read_in_every_form(void **state) {
    (void)state;
    const struct {
        emtri_dialect dialect;
        const char *body;
        emtri_reply_options wanted;
    } cases[] = {
        {CHAT, WITH("'tool_choice':'none'"), {.tool_choice = EMTRI_TOOLS_NONE}},
        {CHAT,
         WITH("'tool_choice':'required','parallel_tool_calls':false"),
         {.tool_choice = EMTRI_TOOLS_REQUIRED, .single_call = true}},
        {CHAT, WITH("'tool_choice':{'type':'function','function':{'name':'f'}}"), {.tool_choice = EMTRI_TOOLS_NAMED}},
        {RESPONSES, WITH("'tool_choice':{'type':'function','name':'f'}"), {.tool_choice = EMTRI_TOOLS_NAMED}},
        {MESSAGES, WITH("'tool_choice':{'type':'tool','name':'f'}"), {.tool_choice = EMTRI_TOOLS_NAMED}},
        {MESSAGES,
         WITH("'tool_choice':{'type':'any','disable_parallel_tool_use':true}"),
         {.tool_choice = EMTRI_TOOLS_REQUIRED, .single_call = true}},
        {CHAT, WITH("'response_format':{'type':'json_object'}"), {.format = EMTRI_FORMAT_JSON_OBJECT}},
        {CHAT,
         WITH("'response_format':{'type':'json_schema','json_schema':{'schema':{'const':0.1}}}"),
         {.format = EMTRI_FORMAT_JSON_SCHEMA}},
        {CHAT, WITH("'json_schema':{'const':0.1}"), {.format = EMTRI_FORMAT_JSON_SCHEMA}},
        {RESPONSES,
         WITH("'text':{'format':{'type':'json_schema','schema':{'const':0.1}}}"),
         {.format = EMTRI_FORMAT_JSON_SCHEMA}},
        {MESSAGES,
         WITH("'output_config':{'format':{'type':'json_schema','schema':{'const':0.1}}}"),
         {.format = EMTRI_FORMAT_JSON_SCHEMA}},
    };
    for (size_t i = 0; i < EM_COUNT(cases); i++) {
        emtri_request *request = read_body(cases[i].dialect, cases[i].body, NULL);
        const emtri_reply_options got = request->reply, wanted = cases[i].wanted;
        if (got.tool_choice != wanted.tool_choice || got.single_call != wanted.single_call ||
            got.format != wanted.format)
            fail_msg("%s is misread", cases[i].body);
        if (got.tool_choice == EMTRI_TOOLS_NAMED)
            assert_string_equal(got.tool_name, "f");
        if (got.format == EMTRI_FORMAT_JSON_SCHEMA)
            assert_string_equal(got.schema, "{\"const\": 0.1}");
        emtri_request_free(request);
    }
}

static void a_prompt_is_text_or_ids(void **state) {
    (void)state;
    const char *bodies[] = {"{'prompt':'aa[e~['}", "{'prompt':['aa[e~[']}", "{'prompt':[256,268]}",
                            "{'prompt':[[256,268]]}"};
    for (size_t i = 0; i < EM_COUNT(bodies); i++) {
        emtri_request *request = read_body(COMPLETION, bodies[i], NULL);
        assert_true(request->token_count == 2 && request->tokens[0] == TOY_AA && request->tokens[1] == TOY_TURN_END);
        emtri_request_free(request);
    }
}

static void what_would_not_be_honoured_is_refused(void **state) {
    (void)state;
    const struct {
        emtri_dialect dialect;
        const char *body, *cause;
    } cases[] = {
        {CHAT, WITH("'n':2"), "n is not supported"},
        {CHAT, WITH("'mirostat':2"), "mirostat is not supported"},
        {CHAT, WITH("'functions':[{}]"), "functions is not supported"},
        {CHAT, WITH("'add_generation_prompt':false"), "add_generation_prompt must be true"},
        {CHAT, WITH("'temperature':5"), "temperature must be a number from 0 to 2"},
        {CHAT, WITH("'max_tokens':1.5"), "max_tokens must be a whole number"},
        {CHAT, WITH("'stop':[1]"), "stop must hold strings"},
        {CHAT, WITH("'logit_bias':{'x':1}"), "logit_bias must map"},
        {CHAT, WITH("'top_logprobs':2"), "needs \"logprobs\""},
        {CHAT, WITH("'tool_choice':'often'"), "tool_choice must"},
        {CHAT, WITH("'response_format':{'type':'json_schema'}"), "response_format needs a schema"},
        {CHAT, WITH("'tools':[{'name':'f','parameters':{'properties':{'a':{'anyOf':[{'type':'a | b'}]}}}}]"),
         "tools[0] has \"a | b\" as a type"},
        {CHAT, "{'messages':[" CALLS(CALL("a")) RESULT("b") "]}", "\"b\" answers no open call"},
        {CHAT, "{'messages':[" CALLS(CALL("a") "," CALL("b")) RESULT("a") RESULT("a") "]}", "answers no open call"},
        {CHAT, "{'messages':[" CALLS(CALL("a") "," CALL("b")) RESULT("a") "," USER "]}", "\"b\" has no result"},
        {CHAT, "{'messages':[{'role':'user','content':[{'type':'image_url','image_url':{'detail':'ultra'}}]}]}",
         "messages[0].content[0]: detail must be"},
        {RESPONSES, WITH("'previous_response_id':'r'"), "stores nothing"},
        {RESPONSES, "{'input':[{'type':'item_reference'}]}", "input[0] is a reference"},
        {RESPONSES, "{'input':[{'role':'user','content':[{'type':'input_video','fps':100}]}]}",
         "input[0].content[0]: fps must be"},
        {MESSAGES, "{'messages':[" USER ",{'role':'assistant','content':'{'}]}", "prefill"},
        {MESSAGES, "{'messages':[{'role':'user','content':[{'type':'document'}]}]}", "content[0] has the type"},
        {COMPLETION, "{'prompt':['a','b']}", "several prompts"},
        {COMPLETION, "{'prompt':[1,99999]}", "prompt[1] must be a token id"},
        {COMPLETION, "{'prompt':'a','echo':true}", "echo is not supported"},
        {COMPLETION, "{'prompt':'a','response_format':{'type':'json_object'}}", "response_format is not supported"},
        {COMPLETION, "{'prompt':''}", "needs \"prompt\""},
    };
    for (size_t i = 0; i < EM_COUNT(cases); i++)
        check_refused(cases[i].dialect, cases[i].body, cases[i].cause);
}

static void check_repeated_is_refused(const char *start, const char *item, int count, const char *end,
                                      const char *cause) {
    em_buffer body = {0};
    em_buffer_append_text(&body, start);
    for (int i = 0; i < count; i++)
        em_buffer_append_text(&body, item);
    em_buffer_append_text(&body, end);
    check_refused(CHAT, body.data, cause);
    em_buffer_free(&body);
}

static void limits_are_named(void **state) {
    (void)state;
    check_repeated_is_refused("{'messages':[" USER "],'tools':[", "{'name':'f'},", 2048, "{'name':'f'}]}",
                              "limit of 2048 tools");
    check_repeated_is_refused("{'stop':[", "'x',", 64, "'x']}", "limit of 64");
    check_repeated_is_refused("{'x':[", "0,", 1 << 21, "0]}", "limit of 2097152 JSON values");
    check_repeated_is_refused("{'messages':[{'role':'assistant','tool_calls':[{'name':'f','arguments':'[", "0,",
                              1 << 21, "0]'}]}]}", "arguments is past the limit");
}

// Replaces one value, at any depth, by one of another kind.
static void damage(json_t *value, uint64_t *random) {
    json_t *others = json_pack("[n, b, i, f, s, [], {}, [[i]]]", 1, -1, 0.5, "", 7);
    json_t *other = json_array_get(others, em_random_next(random) % json_array_size(others));
    const size_t size = json_array_size(value) + json_object_size(value);
    const size_t index = size > 0 ? em_random_next(random) % size : 0;
    void *member = json_object_iter(value);
    for (size_t i = 0; member && i < index; i++)
        member = json_object_iter_next(value, member);
    json_t *child = member ? json_object_iter_value(member) : json_array_get(value, index);
    if (json_array_size(child) + json_object_size(child) > 0 && em_random_next(random) % 5 > 0)
        damage(child, random);
    else if (member)
        json_object_iter_set(value, member, other);
    else
        json_array_set(value, index, other);
    json_decref(others);
}

static void a_damaged_body_is_refused_or_renders(void **state) {
    (void)state;
    const emtri_dialect dialects[] = {CHAT, RESPONSES, MESSAGES};
    uint64_t random = 1;
    int refused = 0;
    for (int round = 0; round < 1500; round++) {
        emtri_error error;
        const emtri_dialect dialect = dialects[round % EM_COUNT(dialects)];
        char *json = with_double_quotes(tool_round[dialect]);
        json_t *body;
        assert_ok(em_json_parse(&body, em_string_of(json), "the body", &error));
        damage(body, &random);
        em_buffer text = {0};
        em_json_write(&text, body);
        emtri_request *request;
        const emtri_status status = try_body(&request, dialect, text.data, NULL, &error);
        if (status == EMTRI_OK)
            emtri_free(prompt_of(dialect, text.data));
        else
            assert_int_equal(status, EMTRI_ERROR_ARGUMENT);
        refused += status != EMTRI_OK;
        emtri_request_free(request);
        em_buffer_free(&text);
        json_decref(body);
        free(json);
    }
    assert_in_range(refused, 100, 1400);
}

static void broken_bytes_are_repaired(void **state) {
    (void)state;
    const char *pairs[][2] = {{"", ""}, {"a\xC3\xA9", "a\xC3\xA9"}, {"\xFFx\xC3", "\xEF\xBF\xBDx\xEF\xBF\xBD"}};
    for (size_t i = 0; i < EM_COUNT(pairs); i++) {
        emtri_error error;
        char *text;
        size_t length;
        assert_ok(emtri_repair_text(pairs[i][0], strlen(pairs[i][0]), &text, &length, &error));
        assert_string_equal(text, pairs[i][1]);
        assert_int_equal(length, strlen(text));
        emtri_free(text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tool_round_renders_alike_in_every_dialect),
        cmocka_unit_test(custom_and_namespaced_tools_become_functions_and_back),
        cmocka_unit_test(options_lie_over_the_defaults),
        cmocka_unit_test(every_spelling_sets_the_budget),
        cmocka_unit_test(choices_and_formats_are_read_in_every_form),
        cmocka_unit_test(a_prompt_is_text_or_ids),
        cmocka_unit_test(what_would_not_be_honoured_is_refused),
        cmocka_unit_test(limits_are_named),
        cmocka_unit_test(a_damaged_body_is_refused_or_renders),
        cmocka_unit_test(broken_bytes_are_repaired),
    };
    return cmocka_run_group_tests(tests, set_up, toy_vocabulary_teardown);
}
