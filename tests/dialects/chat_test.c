// Reading chat-completions bodies: the switches, the order of results, and what is refused.
#include "chat/conversation.h"
#include "support/check.h"
#include "support/text_samples.h"

#define WITH(members) "{'messages':[{'role':'user','content':'Hi'}]," members "}"
#define MESSAGES(list) "{'messages':[" list "]}"
#define CALL(id) "{'id':'" id "','function':{'name':'f','arguments':'{}'}}"
#define CALLS(list) "{'role':'assistant','tool_calls':[" list "]}"
#define RESULT(id, text) ",{'role':'tool','tool_call_id':'" id "','content':'" text "'}"

static void every_spelling_switches_thinking(void **state) {
    (void)state;
    const struct {
        const char *body;
        emtri_thinking thinking;
    } requests[] = {
        {WITH("'thinking':null,'reasoning':null,'chat_template_kwargs':null,'tools':null"), EMTRI_THINKING_ADAPTIVE},
        {WITH("'thinking':{'budget_tokens':9}"), EMTRI_THINKING_ADAPTIVE},
        {WITH("'thinking':{'type':'enabled'}"), EMTRI_THINKING_ENABLED},
        {WITH("'thinking':false"), EMTRI_THINKING_DISABLED},
        {WITH("'thinking_mode':'disabled'"), EMTRI_THINKING_DISABLED},
        {WITH("'enable_thinking':true"), EMTRI_THINKING_ENABLED},
        {WITH("'chat_template_kwargs':{'thinking_mode':'enabled'}"), EMTRI_THINKING_ENABLED},
        {WITH("'chat_template_kwargs':{'enable_thinking':false}"), EMTRI_THINKING_DISABLED},
        {WITH("'chat_template_kwargs':{'thinking':true}"), EMTRI_THINKING_ENABLED},
        {WITH("'chat_template_kwargs':{'reasoning_effort':'none'}"), EMTRI_THINKING_DISABLED},
        {WITH("'reasoning':{'enabled':false}"), EMTRI_THINKING_DISABLED},
        {WITH("'reasoning':{'effort':'none'}"), EMTRI_THINKING_DISABLED},
        {WITH("'reasoning_effort':'none'"), EMTRI_THINKING_DISABLED},
        {WITH("'reasoning_effort':'high'"), EMTRI_THINKING_ADAPTIVE},
        {WITH("'reasoning_effort':'none','thinking':{'type':'adaptive'}"), EMTRI_THINKING_ADAPTIVE},
    };
    for (size_t i = 0; i < EM_COUNT(requests); i++) {
        emtri_conversation *conversation = parse_request(requests[i].body);
        if (conversation->thinking != requests[i].thinking)
            fail_msg("%s gives the mode %d", requests[i].body, conversation->thinking);
        emtri_conversation_free(conversation);
    }
}

static void check_joined_texts(const char *body, const char *wanted) {
    emtri_conversation *conversation = parse_request(body);
    em_buffer joined = {0};
    for (size_t i = 0; i < conversation->message_count; i++)
        em_buffer_append(&joined, em_buffer_string(&conversation->messages[i].text));
    assert_string_equal(joined.data, wanted);
    em_buffer_free(&joined);
    emtri_conversation_free(conversation);
}

#define CALLS_ABC CALLS(CALL("a") "," CALL("b") "," CALL("c"))

static void results_are_sorted_into_call_order(void **state) {
    (void)state;
    check_joined_texts(MESSAGES(CALLS_ABC RESULT("c", "3") RESULT("a", "1") RESULT("b", "2")), "123");
    check_joined_texts(MESSAGES(CALLS_ABC RESULT("c", "3") ",{'role':'system','content':'-'}" RESULT("a", "1")), "1-3");
    check_joined_texts(MESSAGES(CALLS_ABC RESULT("c", "2") RESULT("b", "1") "," CALLS_ABC RESULT("a", "3")), "123");
}

static void results_with_doubtful_ids_stay_as_sent(void **state) {
    (void)state;
    check_joined_texts(MESSAGES(CALLS_ABC RESULT("c", "1") RESULT("x", "2") RESULT("a", "3")), "123");
    check_joined_texts(MESSAGES(CALLS_ABC RESULT("c", "1") RESULT("a", "2") RESULT("a", "3")), "123");
    check_joined_texts(MESSAGES(CALLS_ABC RESULT("c", "1") RESULT("a", "2") ",{'role':'tool','content':'3'}"), "123");
    check_joined_texts(MESSAGES(CALLS(CALL("a") "," CALL("b") "," CALL("a")) RESULT("a", "1") RESULT("b", "2")), "12");
}

static void bad_requests_are_refused_with_the_place(void **state) {
    (void)state;
    const struct {
        const char *body, *cause;
    } requests[] = {
        {"{", "the request is not valid JSON"},
        {"[]", "must be a JSON object"},
        {"{}", "\"messages\""},
        {MESSAGES(""), "\"messages\""},
        {MESSAGES("'Hi'"), "messages[0] must be an object"},
        {MESSAGES("{'role':'user'},{'role':'narrator'}"), "messages[1].role"},
        {MESSAGES("{'role':'user'},{'role':'root'}"), "messages[1] has the role root"},
        {MESSAGES("{'role':'user','content':{}}"), "messages[0].content must"},
        {MESSAGES("{'role':'user','content':['a',{'type':'audio'}]}"), "messages[0].content[1] has the type \"audio\""},
        {MESSAGES("{'role':'user','content':[{'type':'text','text':12345678901234567890}]}"), "content[0].text must"},
        {MESSAGES("{'role':'user'}" RESULT("a", "1")), "messages[1] is a tool's result"},
        {MESSAGES(CALLS_ABC ",{'role':'assistant'}" RESULT("a", "1")), "messages[2] is a tool's result"},
        {MESSAGES("{'role':'assistant','tool_calls':{}}"), "messages[0].tool_calls must"},
        {MESSAGES(CALLS(CALL("a") ",{}")), "messages[0].tool_calls[1].function.name"},
        {MESSAGES(CALLS("{'name':'f','arguments':'{'}")), "tool_calls[0].function.arguments is not valid JSON"},
        {MESSAGES(CALLS("{'name':'f','arguments':'[]'}")), "tool_calls[0].function.arguments must"},
        {WITH("'tools':{}"), "tools must be a list"},
        {WITH("'tools':[{'type':'web_search'}]"), "tools[0] must be a function"},
        {WITH("'thinking':{'type':'often'}"), "thinking.type must"},
        {WITH("'reasoning_effort':'huge'"), "\"huge\" is no reasoning effort"},
        {WITH("'reasoning_effort':3"), "reasoning_effort must"},
        {WITH("'chat_template_kwargs':[]"), "chat_template_kwargs must"},
        {WITH("'add_generation_prompt':'no'"), "add_generation_prompt must"},
    };
    for (size_t i = 0; i < EM_COUNT(requests); i++) {
        emtri_error error;
        emtri_conversation *conversation;
        assert_int_equal(try_request(&conversation, requests[i].body, NULL), EMTRI_ERROR_ARGUMENT);
        assert_int_equal(try_request(&conversation, requests[i].body, &error), EMTRI_ERROR_ARGUMENT);
        assert_contains(error.message, requests[i].cause);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_switches_thinking),
        cmocka_unit_test(results_are_sorted_into_call_order),
        cmocka_unit_test(results_with_doubtful_ids_stay_as_sent),
        cmocka_unit_test(bad_requests_are_refused_with_the_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
