// Which returned turns get their generated tokens back.
#include "chat/prompt.h"
#include "support/check.h"
#include "support/text_samples.h"
#include "support/toy_vocabulary.h"

#include <stdio.h>
#include <stdlib.h>

#define USER(text) "{'role':'user','content':'" text "'}"
#define CALLS(name, arguments) "'tool_calls':[{'id':'call_1','name':'" name "','arguments':" arguments "}]"
#define ARGUMENTS "{'a':1.0,'b':{'c':[1e21,-0.0,null],'d':null,'e':'x '}}"
#define ANSWER "'content':'\\nText\\n'," CALLS("f", ARGUMENTS)
#define THOUGHT "'reasoning_content':'\\nThought\\n',"

static emtri_vocabulary *vocabulary;
static em_turn_memory *memory;

// `members` are those of an assistant's message after `before`.
static emtri_conversation *conversation_with(const char *before, const char *members) {
    char body[2048];
    snprintf(body, sizeof body, "{'messages':[%s,{'role':'assistant',%s}]}", before, members);
    return parse_request(body);
}

// As if the turn had been generated as `count` of `token`, which no text encodes to.
static void remember(const char *before, const char *members, int32_t token, int count) {
    emtri_error error;
    emtri_conversation *conversation = conversation_with(before, members);
    em_message turn = conversation->messages[--conversation->message_count];
    for (int i = 0; i < count; i++)
        assert_ok(em_token_list_add(&turn.generated, token, &error));
    em_prompt prompt;
    assert_ok(em_reply_prompt(&prompt, vocabulary, conversation, memory, &error));
    em_turn_memory_add(memory, prompt.history, &turn);
    free(prompt.tokens);
    em_message_clear(&turn);
    emtri_conversation_free(conversation);
}

static bool prompt_has(const char *before, const char *members, int32_t token) {
    emtri_error error;
    emtri_conversation *conversation = conversation_with(before, members);
    em_prompt prompt;
    assert_ok(em_reply_prompt(&prompt, vocabulary, conversation, memory, &error));
    bool found = false;
    for (int i = 0; i < prompt.count; i++)
        found |= prompt.tokens[i] == token;
    free(prompt.tokens);
    emtri_conversation_free(conversation);
    return found;
}

static int start(void **state) {
    vocabulary = *state;
    memory = em_turn_memory_create(10000);
    remember(USER("Hi"), THOUGHT ANSWER, TOY_ABC, 1);
    return 0;
}

static int end(void **state) {
    (void)state;
    em_turn_memory_free(memory);
    return 0;
}

static void equivalent_forms_are_recalled(void **state) {
    (void)state;
    static const char *const forms[] = {
        THOUGHT ANSWER,
        ANSWER,
        "'reasoning_content':''," ANSWER,
        "'reasoning':'Thought','content':'Text'," CALLS("f", ARGUMENTS),
        "'content':'<mm:think>Thought</mm:think>Text'," CALLS("f", ARGUMENTS),
        "'content':'Text'," CALLS("f", "{'b':{'e':'x ','c':[1000000000000000000000,0,null]},'a':1}"),
        "'content':'Text','tool_calls':[{'id':'call1','name':'f','arguments':" ARGUMENTS "}]",
    };
    for (size_t i = 0; i < EM_COUNT(forms); i++)
        if (!prompt_has(USER("Hi"), forms[i], TOY_ABC))
            fail_msg("not recalled: %s", forms[i]);
}

static void a_changed_turn_stays_as_it_was_sent(void **state) {
    (void)state;
    static const char *const forms[] = {
        "'reasoning_content':'Though'," ANSWER,
        THOUGHT "'content':'Text'",
        THOUGHT "'content':'Text.'," CALLS("f", ARGUMENTS),
        THOUGHT "'content':'Text'," CALLS("g", ARGUMENTS),
        THOUGHT "'content':'Text'," CALLS("f", "{'a':1.0,'b':{'c':[1e21,-0.0,null],'e':'x'}}"),
        THOUGHT "'content':'Text'," CALLS("f", "{'a':1.5,'b':{'c':[1e21,-0.0,null],'e':'x '}}"),
        THOUGHT "'content':'Text'," CALLS("f", "{'a':1.0,'b':{'c':[1e21,-0.0],'e':'x '}}"),
        THOUGHT "'content':'Text'," CALLS("f", "{'a':1.0,'b':{'c':[-0.0,1e21,null],'e':'x '}}"),
        THOUGHT "'content':'Text'," CALLS("f", "{'a':1.0,'b':{'c':[1e21,-0.0,null]},'e':'x '}"),
    };
    for (size_t i = 0; i < EM_COUNT(forms); i++)
        if (prompt_has(USER("Hi"), forms[i], TOY_ABC))
            fail_msg("replaced: %s", forms[i]);
}

static void another_conversation_gets_nothing(void **state) {
    (void)state;
    assert_false(prompt_has(USER("Ho"), ANSWER, TOY_ABC));
    assert_false(prompt_has("{'role':'system','content':'S'}," USER("Hi"), ANSWER, TOY_ABC));
    // These two have the same text as prompts.
    remember(USER("a") "," USER("b"), THOUGHT ANSWER, TOY_ABC, 1);
    assert_false(prompt_has(USER("a[e~[\\n]~b]user\\nb"), ANSWER, TOY_ABC));
}

static void a_turn_generated_twice_is_told_by_its_reasoning(void **state) {
    (void)state;
    remember(USER("Hi"), "'reasoning':'Other'," ANSWER, TOY_FILE, 1);
    assert_true(prompt_has(USER("Hi"), "'reasoning':'Other'," ANSWER, TOY_FILE));
    assert_true(prompt_has(USER("Hi"), ANSWER, TOY_ABC));
}

static void the_least_lately_used_turn_is_forgotten(void **state) {
    (void)state;
    remember(USER("1"), ANSWER, TOY_ABC, 1000);
    remember(USER("2"), ANSWER, TOY_ABC, 1000);
    assert_true(prompt_has(USER("1"), ANSWER, TOY_ABC));
    remember(USER("3"), ANSWER, TOY_ABC, 1000);
    remember(USER("too long"), ANSWER, TOY_ABC, 3000);
    assert_true(prompt_has(USER("1"), ANSWER, TOY_ABC));
    assert_false(prompt_has(USER("2"), ANSWER, TOY_ABC));
    assert_true(prompt_has(USER("3"), ANSWER, TOY_ABC));
    assert_false(prompt_has(USER("too long"), ANSWER, TOY_ABC));
}

static void one_answer_keeps_a_bounded_number_of_reasonings(void **state) {
    (void)state;
    em_turn_memory_free(memory);
    memory = em_turn_memory_create(SIZE_MAX);
    for (int i = 0; i <= 256; i++) {
        char members[64];
        snprintf(members, sizeof members, "'reasoning':'%d'", i);
        remember(USER("Hi"), members, TOY_ABC, 1);
    }
    assert_false(prompt_has(USER("Hi"), "'reasoning':'0'", TOY_ABC));
    assert_true(prompt_has(USER("Hi"), "'reasoning':'1'", TOY_ABC));
    assert_true(prompt_has(USER("Hi"), "'reasoning':'256'", TOY_ABC));
}

#define memory_test(name) cmocka_unit_test_setup_teardown(name, start, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        memory_test(equivalent_forms_are_recalled),
        memory_test(a_changed_turn_stays_as_it_was_sent),
        memory_test(another_conversation_gets_nothing),
        memory_test(a_turn_generated_twice_is_told_by_its_reasoning),
        memory_test(the_least_lately_used_turn_is_forgotten),
        memory_test(one_answer_keeps_a_bounded_number_of_reasonings),
    };
    return cmocka_run_group_tests(tests, toy_vocabulary_setup, toy_vocabulary_teardown);
}
