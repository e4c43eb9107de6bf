// The service on a random model, whose replies are as untidy as any can be.
#include "base/scan.h"
#include "chat/turn.h"
#include "support/check.h"
#include "support/random_model.h"
#include "support/text_samples.h"
#include "support/transcript.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

enum { CONTEXT = 8192, CLIENTS = 6, REQUESTS = 12 };

static emtri_model *model;
static emtri_vocabulary *vocabulary;
static emtri_service *service;

static emtri_engine_options engine_options;

static int start_service(bool exact) {
    engine_options = (emtri_engine_options){.threads = 1, .context = CONTEXT, .sequences = 3, .exact = exact};
    emtri_error error;
    model = random_model_open(0);
    assert_ok(emtri_vocabulary_open(&vocabulary, random_model_path(0), NULL, &error));
    assert_ok(
        emtri_service_create(&service, model, vocabulary, &(emtri_service_options){.engine = engine_options}, &error));
    return 0;
}

static int start(void **state) {
    (void)state;
    return start_service(false);
}

static int start_exact(void **state) {
    (void)state;
    return start_service(true);
}

static int end(void **state) {
    (void)state;
    emtri_service_free(service);
    emtri_vocabulary_close(vocabulary);
    emtri_model_close(model);
    return 0;
}

static emtri_sampling seeded(int seed) {
    emtri_sampling sampling = emtri_sampling_defaults();
    sampling.seed = seed;
    return sampling;
}

// Passes on the events of the reply, and closes the stream.
static emtri_reply_summary read_stream(emtri_stream *stream, em_emit_fn *take, void *user) {
    emtri_error error;
    const emtri_event *event;
    int evaluated = 0;
    for (;;) {
        assert_ok(emtri_stream_next(stream, INFINITY, &event, &error));
        if (event->kind == EMTRI_EVENT_DONE)
            break;
        if (event->kind == EMTRI_EVENT_PROGRESS) {
            assert_true(event->evaluated_tokens > evaluated);
            evaluated = event->evaluated_tokens;
        } else {
            take(user, event);
        }
    }
    const emtri_reply_summary summary = *event->summary;
    assert_int_equal(evaluated, summary.prompt_tokens);
    assert_int_equal(emtri_stream_next(stream, 0, &event, &error), EMTRI_ERROR_ARGUMENT);
    emtri_stream_close(stream);
    return summary;
}

static void a_stream_has_the_events_of_a_reply_on_a_sequence(void **state) {
    (void)state;
    emtri_error error;
    emtri_conversation *conversation = parse_request("{'messages':[{'role':'root','content':'Hi'}],'thinking':true}");
    transcript wanted = {0};
    transcript heard = {0};
    const emtri_sampling sampling = seeded(1);
    const emtri_reply_options options = {.sampling = &sampling,
                                         .max_tokens = 60,
                                         .reasoning_budget = 20,
                                         .ignore_end = true,
                                         .on_event = transcript_on_event,
                                         .user = &wanted};
    emtri_stream *stream;
    assert_ok(emtri_service_chat(service, conversation, &options, &stream, NULL, &error));
    const emtri_reply_summary streamed = read_stream(stream, transcript_take, &heard);

    emtri_engine *engine;
    emtri_sequence *sequence;
    emtri_reply_summary summary;
    assert_ok(emtri_engine_create(&engine, model, &engine_options, &error));
    assert_ok(emtri_sequence_create(&sequence, engine, &error));
    assert_ok(emtri_chat_reply(sequence, vocabulary, conversation, &options, &summary, &error));
    assert_transcripts_equal(&heard, &wanted);
    assert_true(heard.reasoning.length > 0 && heard.text.length > 0);
    assert_int_equal(streamed.finish, EMTRI_FINISH_LENGTH);
    assert_int_equal(streamed.prompt_tokens, summary.prompt_tokens);
    assert_int_equal(streamed.reasoning_tokens, summary.reasoning_tokens);
    emtri_sequence_free(sequence);
    emtri_engine_free(engine);
    emtri_conversation_free(conversation);
    transcript_free(&heard);
    transcript_free(&wanted);
}

// Writes each token's id before its text.
static void trace_tokens(void *user, const emtri_event *event) {
    char id[16] = "";
    if (event->kind == EMTRI_EVENT_TOKEN) {
        assert_int_equal(event->chance_count, 4);
        assert_true(event->in_text && event->chances[1].logprob >= event->chances[3].logprob);
        snprintf(id, sizeof id, "%d", event->chances[0].token);
    }
    em_buffer_append_text(user, id);
    em_buffer_append(user, (em_string){event->text, event->length});
}

static void raw_tokens_continue_as_text(void **state) {
    (void)state;
    emtri_error error;
    int32_t *opener;
    int count;
    assert_ok(emtri_tokenize(vocabulary, "<mm:think>", 10, false, &opener, &count, &error));
    emtri_sampling sampling = seeded(1);
    sampling.biases = &(emtri_logit_bias){opener[0], 1000};
    sampling.bias_count = 1;
    emtri_reply_options options = {.sampling = &sampling, .max_tokens = 2, .logprobs = true, .top_logprobs = 3};
    emtri_stream *stream;
    em_buffer trace = {0};
    assert_ok(emtri_service_complete(service, opener, count, &options, &stream, &error));
    read_stream(stream, trace_tokens, &trace);
    char wanted[64];
    snprintf(wanted, sizeof wanted, "%d<mm:think>%d<mm:think>", opener[0], opener[0]);
    assert_string_equal(trace.data, wanted);

    options.format = EMTRI_FORMAT_JSON_OBJECT;
    assert_int_equal(emtri_service_complete(service, opener, count, &options, &stream, &error), EMTRI_ERROR_ARGUMENT);
    em_buffer_free(&trace);
    emtri_free(opener);
}

static void an_overflow_is_refused_with_its_size(void **state) {
    (void)state;
    emtri_error error;
    emtri_conversation *conversation;
    static const char text[CONTEXT];
    assert_ok(emtri_conversation_create(&conversation, &error));
    assert_ok(emtri_conversation_add(conversation, EMTRI_ROLE_USER, text, sizeof text, &error));
    emtri_stream *stream;
    int prompt_tokens;
    assert_int_equal(emtri_service_chat(service, conversation, NULL, &stream, &prompt_tokens, &error),
                     EMTRI_ERROR_CONTEXT);
    assert_null(stream);
    assert_true(prompt_tokens > CONTEXT);
    emtri_conversation_free(conversation);
}

// ---- An agent's conversation ----

static json_t *reversed(json_t *object) {
    json_t *result = json_object();
    for (void *member = json_object_iter(object); member; member = json_object_iter_next(object, member)) {
        json_t *front = json_pack("{sO}", json_object_iter_key(member), json_object_iter_value(member));
        json_object_update(front, result);
        json_decref(result);
        result = front;
    }
    return result;
}

// Each client has one of these habits, and here they take turns.
static void return_turn(emtri_conversation *conversation, const em_message *turn, int habit) {
    emtri_error error;
    em_message *returned;
    assert_ok(em_conversation_append(conversation, EM_ROLE_ASSISTANT, &returned, &error));
    returned->has_reasoning = true;
    if (habit % 3 != 0)
        em_buffer_append(&returned->reasoning, em_trim(em_buffer_string(&turn->reasoning)));
    em_buffer_append(&returned->text, em_trim(em_buffer_string(&turn->text)));
    for (size_t i = 0; i < turn->call_count; i++) {
        const em_call call = {json_string("call1"), turn->calls[i].name, reversed(turn->calls[i].arguments)};
        if (habit % 2)
            json_object_set_new(call.arguments, "unused", json_null());
        assert_ok(em_message_add_call(returned, call, &error));
        json_decref(call.id);
        json_decref(call.arguments);
    }
    if (turn->call_count > 0)
        assert_ok(emtri_conversation_add_result(conversation, "done", 4, &error));
    else
        assert_ok(emtri_conversation_add(conversation, EMTRI_ROLE_USER, "More", 4, &error));
}

static void a_turn_and_its_prefix_come_back_only_in_their_scope(void **state) {
    (void)state;
    emtri_error error;
    emtri_conversation *conversation = parse_request("{'messages':[{'role':'user','content':'Hi'}],'thinking':true}");
    const emtri_sampling sampling = seeded(1);
    emtri_reply_options options = {
        .sampling = &sampling, .max_tokens = 30, .reasoning_budget = 20, .ignore_end = true, .cache_scope = "a"};
    emtri_stream *stream;
    assert_ok(emtri_service_chat(service, conversation, &options, &stream, NULL, &error));
    em_turn_builder builder = em_turn_builder_start();
    const int held = read_stream(stream, em_turn_builder_take, &builder).prompt_tokens + options.max_tokens - 1;
    return_turn(conversation, &builder.turn, 0);
    int32_t *tokens;
    int rendered;
    assert_ok(emtri_prompt_tokens(vocabulary, conversation, &tokens, &rendered, &error));
    emtri_free(tokens);

    const struct {
        const char *scope;
        bool recalls;
        int reused;
    } cases[] = {{"b", false, 0}, {NULL, false, 0}, {"", false, rendered - 1}, {"a", true, held}};
    for (size_t i = 0; i < EM_COUNT(cases); i++) {
        int counted;
        assert_ok(emtri_service_scoped_prompt_tokens(service, conversation, cases[i].scope, &tokens, &counted, &error));
        emtri_free(tokens);
        assert_int_equal(counted != rendered, cases[i].recalls);
        options.cache_scope = cases[i].scope;
        assert_ok(emtri_service_chat(service, conversation, &options, &stream, NULL, &error));
        const emtri_reply_summary summary = read_stream(stream, em_turn_builder_take, &builder);
        assert_int_equal(summary.prompt_tokens, counted);
        assert_int_equal(summary.reused_tokens, cases[i].reused);
    }
    em_turn_builder_free(&builder);
    emtri_conversation_free(conversation);
}

static void each_turn_of_an_agent_prefills_only_its_new_tokens(void **state) {
    (void)state;
    emtri_error error;
    emtri_conversation *conversation = parse_request(
        "{'messages':[{'role':'user','content':'Work'}],'thinking':true,'tools':[{'name':'f',"
        "'parameters':{'type':'object','properties':{'a':{'enum':[1,2.5]},'b':{'type':'boolean'},"
        "'c':{'type':['string','null'],'maxLength':2}},'required':['a','b','c'],'additionalProperties':false}}]}");
    int held = 0;
    int nulls = 0;
    for (int round = 0; round < 20; round++) {
        // Every fourth turn is cut short, in its reasoning or in its text.
        const bool calls = round % 4 != 3;
        const emtri_sampling sampling = seeded(round);
        const emtri_reply_options options = {.sampling = &sampling,
                                             .max_tokens = calls ? 400 : 3 + round,
                                             .reasoning_budget = 10,
                                             .ignore_end = true,
                                             .single_call = true,
                                             .tool_choice = calls ? EMTRI_TOOLS_REQUIRED : EMTRI_TOOLS_NONE};
        int32_t *tokens;
        int counted;
        emtri_stream *stream;
        assert_ok(emtri_service_prompt_tokens(service, conversation, &tokens, &counted, &error));
        assert_ok(emtri_service_chat(service, conversation, &options, &stream, NULL, &error));
        em_turn_builder builder = em_turn_builder_start();
        const emtri_reply_summary summary = read_stream(stream, em_turn_builder_take, &builder);
        assert_int_equal(summary.finish, calls ? EMTRI_FINISH_CALLS : EMTRI_FINISH_LENGTH);
        assert_int_equal(summary.prompt_tokens, counted);
        if (round > 0)
            assert_int_equal(summary.reused_tokens, held);
        // The token that reaches the limit is not evaluated.
        held = summary.prompt_tokens + summary.generated_tokens - !calls;
        if (calls) {
            assert_int_equal(json_object_size(builder.turn.calls[0].arguments), 3);
            nulls += json_is_null(json_object_get(builder.turn.calls[0].arguments, "c"));
        }
        return_turn(conversation, &builder.turn, round);
        em_turn_builder_free(&builder);
        emtri_free(tokens);
    }
    assert_true(nulls > 0);
    emtri_conversation_free(conversation);
}

// ---- Many clients. They only count their faults, since cmocka's checks serve one thread. ----

typedef struct {
    pthread_t thread;
    uint64_t random;
    emtri_conversation *conversation;
    int faults, finished;
} client;

static void run_request(client *self) {
    const emtri_sampling sampling = seeded((int)(em_random_next(&self->random) % 4));
    const emtri_reply_options options = {.sampling = &sampling,
                                         .max_tokens = 16,
                                         .logprobs = true,
                                         .format = sampling.seed % 2 ? EMTRI_FORMAT_JSON_OBJECT : EMTRI_FORMAT_TEXT};
    emtri_stream *stream;
    emtri_status status = emtri_service_chat(service, self->conversation, &options, &stream, NULL, NULL);
    // About half of them leave early, some at once.
    uint64_t patience = em_random_next(&self->random) % 2 ? em_random_next(&self->random) % 8 : UINT64_MAX;
    int tokens = 0;
    for (; status == EMTRI_OK && patience > 0; patience--) {
        const emtri_event *event;
        status = emtri_stream_next(stream, 0.01, &event, NULL);
        tokens += event && event->kind == EMTRI_EVENT_TOKEN;
        if (event && event->kind == EMTRI_EVENT_DONE) {
            self->faults += tokens != event->summary->generated_tokens;
            self->finished++;
            break;
        }
    }
    self->faults += status != EMTRI_OK;
    emtri_stream_close(stream);
}

static void *run_client(void *user) {
    for (int i = 0; i < REQUESTS; i++)
        run_request(user);
    return NULL;
}

static void clients_come_and_go_at_once(void **state) {
    (void)state;
    client clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        clients[i] = (client){.random = i,
                              .conversation = parse_request("{'messages':[{'role':'user','content':'Hi'},"
                                                            "{'role':'assistant','content':'Yes?'}]}")};
        assert_int_equal(pthread_create(&clients[i].thread, NULL, run_client, &clients[i]), 0);
    }
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(clients[i].thread, NULL);
    for (int i = 0; i < CLIENTS; i++) {
        assert_int_equal(clients[i].faults, 0);
        assert_true(clients[i].finished > 0);
        emtri_conversation_free(clients[i].conversation);
    }
    assert_int_equal(emtri_service_read_stats(service, NULL, 0).requests, CLIENTS * REQUESTS);
}

#define service_test(name) cmocka_unit_test_setup_teardown(name, start, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_stream_has_the_events_of_a_reply_on_a_sequence, start_exact, end),
        service_test(raw_tokens_continue_as_text),
        service_test(an_overflow_is_refused_with_its_size),
        service_test(a_turn_and_its_prefix_come_back_only_in_their_scope),
        service_test(each_turn_of_an_agent_prefills_only_its_new_tokens),
        service_test(clients_come_and_go_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
