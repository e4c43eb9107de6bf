// Times a reply outside the model, over a real vocabulary: reply_bench VOCABULARY.gguf
//
// A time is the thread's CPU time. Before a timed token, enough memory is written to empty the caches, as the model's
// step would. Reading and rendering the request are not part of it.
#include "chat/generation.h"
#include "chat/markers.h"
#include "chat/parser.h"
#include "chat/vocabulary.h"
#include "support/thread_clock.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    EVICTION_BYTES = 48 << 20,
    TIMED_TOKENS = 24, // of a reply that is too long to time whole
    TOOLS = 128,
    VARIANTS = 200,
    CHOICES = 5000,
    STOP_STRINGS = 64,
    ARGUMENT_BYTES = 100000,
};

#define OPEN(name) EM_TAG_PREFIX "<" name ">"
#define ELEMENT(name, content) OPEN(name) content OPEN("/" name)
#define BEGIN_CALL OPEN("tool_call") "\n" OPEN("invoke name=\"tool7\"") ELEMENT("filename", "src/list.c")
#define END_CALL OPEN("/invoke") "\n" OPEN("/tool_call")
#define PROSE "The loop reads one entry too many when the list is full, so I will change the comparison. 好的。"
#define CODE "for (int i = 0; i < count; i++) {\n    printf(\"%s\\n\", names[i]);\n}\n"
#define EDIT BEGIN_CALL ELEMENT("text", CODE) ELEMENT("lines", ELEMENT("item", "31")) END_CALL
#define PERSON                                                                                                         \
    "{\n  \"name\": \"Ada Lovelace\",\n  \"born\": 1815,\n  \"score\": 0.875,\n  \"tags\": [\"maths\", \"poetry\"],\n" \
    "  \"note\": \"She wrote \\\"Note G\\\".\\nIt holds the first published program, 第一个程序.\"\n}"

static const char edit_schema[] =
    "{\"type\": \"object\", \"required\": [\"filename\"], \"properties\": {"
    "\"filename\": {\"type\": \"string\"}, \"text\": {\"type\": \"string\", \"maxLength\": 4000000},"
    "\"mode\": {\"enum\": [\"append\", \"replace\"]}, \"then\": {\"type\": \"array\", \"items\": {\"$ref\": \"#\"}},"
    "\"lines\": {\"type\": \"array\", \"items\": {\"type\": \"integer\", \"minimum\": 1}}}}";
static const char person_schema[] =
    "{\"type\": \"object\", \"additionalProperties\": false, \"required\": [\"name\", \"born\"], \"properties\": {"
    "\"name\": {\"type\": \"string\", \"maxLength\": 40}, \"born\": {\"type\": \"integer\"},"
    "\"score\": {\"type\": \"number\", \"minimum\": 0, \"maximum\": 1}, \"note\": {\"type\": \"string\"},"
    "\"tags\": {\"type\": \"array\", \"items\": {\"type\": \"string\"}, \"maxItems\": 8}}}";

static emtri_vocabulary *vocabulary;
static const em_token_index *token_index;
static int rows;
static float *logits, *peaked, *flat;
static volatile char *eviction;
static emtri_error error;

static void check(emtri_status status) {
    if (status != EMTRI_OK) {
        fprintf(stderr, "reply_bench: %s\n", error.message);
        exit(1);
    }
}

static void *allocate(size_t count, size_t bytes) {
    void *memory = calloc(count, bytes);
    check(memory ? EMTRI_OK : EM_OUT_OF_MEMORY(&error));
    return memory;
}

// ---- Times ----

typedef struct {
    double total, worst;
    int count;
} timing;

static double start_cold(void) {
    for (size_t at = 0; at < EVICTION_BYTES; at += 64)
        eviction[at]++;
    return thread_milliseconds();
}

static void stop(timing *times, double start) {
    const double spent = thread_milliseconds() - start;
    times->total += spent;
    times->worst = EM_MAX(times->worst, spent);
    times->count++;
}

// A `count` of 0 is left out.
static void report(const char *name, size_t count, const char *input, timing times) {
    printf("| %s | ", name);
    if (count > 0)
        printf("%zu ", count);
    printf("%s | %.3f | %.3f |\n", input, times.total / times.count, times.worst);
}

// ---- Inputs ----

// Normal around 0. A trained model's few likely tokens stand far above those.
static float *random_logits(float deviation, int likely_tokens) {
    uint64_t random = 1;
    float *made = allocate(rows, sizeof *made);
    for (int token = 0; token < rows; token++)
        made[token] = deviation * sqrt(-2 * log(1 - em_random_unit(&random))) * cos(2 * M_PI * em_random_unit(&random));
    for (int rank = 1; rank <= likely_tokens; rank++)
        made[em_random_next(&random) % 100000] = 22 - 2 * logf((float)rank);
    return made;
}

static emtri_conversation conversation_with(int tool_count, bool is_strict) {
    json_t *tools = json_array();
    for (int i = 0; i < tool_count; i++)
        json_array_append_new(tools, json_pack("{so so sb}", "name", json_sprintf("tool%d", i), "parameters",
                                               json_loads(edit_schema, 0, NULL), "strict", is_strict));
    return (emtri_conversation){.tools = tools, .thinking = EMTRI_THINKING_DISABLED};
}

// Many kinds of person, which only the last member tells apart, and a long enum.
static char *make_union_schema(void) {
    json_t *variants = json_array();
    json_t *cities = json_array();
    for (int i = 0; i < VARIANTS; i++) {
        json_t *variant = json_loads(person_schema, 0, NULL);
        json_object_set_new(json_object_get(variant, "properties"), "kind", json_pack("{si}", "const", i));
        json_array_append_new(variants, variant);
    }
    for (int i = 0; i < CHOICES; i++)
        json_array_append_new(cities, json_sprintf("city %d", i));
    json_t *schema = json_pack("{s[{so} {so}]}", "prefixItems", "anyOf", variants, "enum", cities);
    char *text = json_dumps(schema, 0);
    json_decref(schema);
    return text;
}

static em_token_list tokens_of(const char *text) {
    em_token_list tokens = {0};
    check(emtri_tokenize(vocabulary, text, strlen(text), false, &tokens.ids, &tokens.count, &error));
    return tokens;
}

static em_generation *start_reply(const emtri_conversation *conversation, emtri_reply_options options) {
    em_generation *generation;
    const emtri_engine_info engine = {.context = 1 << 20, .vocabulary = rows};
    check(em_generation_create(&generation, vocabulary, &engine, conversation, &options, &error));
    return generation;
}

// ---- A whole token: mask, draw, parse and foresee ----

static int32_t step(em_generation *generation) {
    int32_t token;
    int32_t foreseen[EMTRI_MAX_DRAFT_TOKENS];
    check(em_generation_step(generation, logits, &token, &error));
    em_generation_foresee(generation, foreseen, EMTRI_MAX_DRAFT_TOKENS);
    return token;
}

// So many different tokens are drawn before the timed ones.
static timing time_draws(emtri_sampling sampling, emtri_reply_options options, const float *base, int earlier_tokens) {
    sampling.seed = 1;
    options.sampling = &sampling;
    em_generation *generation = start_reply(NULL, options);
    for (int token = 0; token < rows; token++)
        logits[token] = -INFINITY;
    for (int i = 0; i < earlier_tokens; i++) {
        const int token = i * 7919 % 100000;
        logits[token] = 0;
        step(generation);
        logits[token] = -INFINITY;
    }
    timing times = {0};
    for (int i = 0; i < TIMED_TOKENS; i++) {
        memcpy(logits, base, rows * sizeof *logits);
        const double start = start_cold();
        step(generation);
        stop(&times, start);
    }
    em_generation_free(generation);
    return times;
}

static void time_filters(void) {
    static const struct {
        const char *name;
        emtri_sampling sampling;
    } cases[] = {
        {"Token, default sampling", {.temperature = 1, .top_k = 40, .top_p = 0.95F, .repeat_penalty = 1}},
        {"Token, greedy", {.top_p = 1, .repeat_penalty = 1}},
        {"Token, min-p alone", {.temperature = 1, .top_p = 1, .min_p = 0.05F, .repeat_penalty = 1}},
        {"Token, top-p alone", {.temperature = 1, .top_p = 0.95F, .repeat_penalty = 1}},
    };
    for (size_t i = 0; i < EM_COUNT(cases); i++) {
        report(cases[i].name, 0, "peaked logits", time_draws(cases[i].sampling, (emtri_reply_options){0}, peaked, 0));
        report(cases[i].name, 0, "flat logits", time_draws(cases[i].sampling, (emtri_reply_options){0}, flat, 0));
    }
}

static void time_adjustments(int tokens) {
    emtri_sampling sampling = emtri_sampling_defaults();
    sampling.repeat_penalty = 1.1F;
    sampling.penalty_window = 100000;
    report("Token, penalties", tokens, "different tokens",
           time_draws(sampling, (emtri_reply_options){0}, peaked, tokens));

    emtri_logit_bias *biases = allocate(tokens, sizeof *biases);
    for (int i = 0; i < tokens; i++)
        biases[i] = (emtri_logit_bias){i * 7919 % rows, -1};
    sampling = emtri_sampling_defaults();
    sampling.biases = biases;
    sampling.bias_count = tokens;
    report("Token, logit bias", tokens, "entries", time_draws(sampling, (emtri_reply_options){0}, peaked, 0));
    free(biases);
}

static void time_options(void) {
    const emtri_sampling sampling = emtri_sampling_defaults();
    report("Token, logprobs", EMTRI_MAX_TOP_LOGPROBS, "alternatives",
           time_draws(sampling, (emtri_reply_options){.logprobs = true, .top_logprobs = EMTRI_MAX_TOP_LOGPROBS}, peaked,
                      0));
    char texts[STOP_STRINGS][32];
    const char *stops[STOP_STRINGS];
    for (int i = 0; i < STOP_STRINGS; i++) {
        snprintf(texts[i], sizeof texts[i], " the end of part %d", i);
        stops[i] = texts[i];
    }
    report("Token, stop strings", STOP_STRINGS, "strings",
           time_draws(sampling, (emtri_reply_options){.stop_strings = stops, .stop_string_count = STOP_STRINGS}, peaked,
                      0));
}

// The logits lead the default sampler through `reply`.
static void time_constraint(const char *name, bool is_strict, emtri_reply_options options, const char *reply) {
    const emtri_conversation conversation = conversation_with(TOOLS, is_strict);
    const em_token_list tokens = tokens_of(reply);
    em_generation *generation = start_reply(&conversation, options);
    timing times = {0};
    for (int i = 0; i < tokens.count; i++) {
        memcpy(logits, peaked, rows * sizeof *logits);
        logits[tokens.ids[i]] = 100;
        const double start = start_cold();
        const int32_t drawn = step(generation);
        stop(&times, start);
        check(drawn == tokens.ids[i] ? EMTRI_OK : EM_FAIL(&error, EMTRI_ERROR_ARGUMENT, "token %d is banned", i));
    }
    report(name, tokens.count, "tokens", times);
    em_generation_free(generation);
    json_decref(conversation.tools);
    emtri_free(tokens.ids);
}

static emtri_reply_options answer_in(const char *schema) {
    return (emtri_reply_options){.tool_choice = EMTRI_TOOLS_NONE, .format = EMTRI_FORMAT_JSON_SCHEMA, .schema = schema};
}

static void time_constraints(void) {
    char *union_schema = make_union_schema();
    time_constraint("Token, prose with strict tools", true, (emtri_reply_options){0}, PROSE);
    time_constraint("Token, single call", false, (emtri_reply_options){.single_call = true}, EDIT);
    time_constraint("Token, required call", true, (emtri_reply_options){.tool_choice = EMTRI_TOOLS_REQUIRED}, EDIT);
    time_constraint("Token, JSON object", false, (emtri_reply_options){.format = EMTRI_FORMAT_JSON_OBJECT}, PERSON);
    time_constraint("Token, JSON Schema", false, answer_in(person_schema), PERSON);
    time_constraint("Token, patternProperties", false, answer_in("{\"patternProperties\": {\"^(.*)$\": {}}}"), PERSON);
    time_constraint("Token, union of 200 and enum of 5,000", false, answer_in(union_schema),
                    "[" PERSON ", \"city 4711\"]");
    free(union_schema);
}

// ---- Long replies: mask and parser, without the draw ----

typedef struct {
    const char *name;
    const char *head, *unit, *tail; // "#" in the unit stands for its number
} long_reply;

static em_token_list spell_long_reply(const long_reply *reply, size_t bytes) {
    em_buffer text = {0};
    em_buffer_append_text(&text, reply->head);
    for (int number = 1; text.length < bytes && !text.failed; number++) {
        char digits[16];
        snprintf(digits, sizeof digits, "%d", number);
        for (const char *at = reply->unit; *at; at++)
            em_buffer_append(&text, *at == '#' ? em_string_of(digits) : (em_string){at, 1});
    }
    em_buffer_append_text(&text, reply->tail);
    check(em_buffer_status(&text, &error));
    const em_token_list tokens = tokens_of(text.data);
    em_buffer_free(&text);
    return tokens;
}

static void ignore_event(void *user, const emtri_event *event) {
    (void)user, (void)event;
}

// Only a sample of the tokens is cold, gets a mask and makes the mean. The worst is that of all.
static timing time_stream(em_token_list tokens, const emtri_conversation *conversation, emtri_reply_options options) {
    em_constraint *constraint = NULL;
    if (em_needs_constraint(conversation, &options))
        check(em_constraint_create(&constraint, token_index, conversation, &options, &error));
    em_parser parser;
    em_parser_start(&parser, EM_SPLIT_BEFORE_TEXT, conversation->tools, ignore_event, NULL);
    parser.grammar = em_constraint_grammar(constraint);
    timing times = {0};
    uint64_t random = 1;
    for (int i = 0; i < tokens.count; i++) {
        const bool is_sampled = em_random_next(&random) % tokens.count < TIMED_TOKENS;
        const double start = is_sampled ? start_cold() : thread_milliseconds();
        if (constraint && is_sampled)
            check(em_constraint_mask(constraint, logits, rows, &error));
        if (constraint)
            check(em_constraint_accept(constraint, tokens.ids[i], &error));
        check(em_parser_push(&parser, em_token_text(&vocabulary->tokenizer.table, tokens.ids[i]), &error));
        if (is_sampled)
            stop(&times, start);
        else
            times.worst = fmax(times.worst, thread_milliseconds() - start);
    }
    em_parser_free(&parser);
    em_constraint_free(constraint);
    return times;
}

static void time_arguments(const long_reply *reply, size_t bytes) {
    const em_token_list tokens = spell_long_reply(reply, bytes);
    for (int is_strict = 0; is_strict < 2; is_strict++) {
        const emtri_conversation conversation = conversation_with(TOOLS, is_strict);
        report(reply->name, bytes / 1000, is_strict ? "KB, strict" : "KB",
               time_stream(tokens, &conversation, (emtri_reply_options){0}));
        json_decref(conversation.tools);
    }
    emtri_free(tokens.ids);
}

static void time_answer(const long_reply *reply, size_t bytes) {
    const em_token_list tokens = spell_long_reply(reply, bytes);
    const emtri_conversation conversation = {.thinking = EMTRI_THINKING_DISABLED};
    report(reply->name, bytes / 1000, "KB",
           time_stream(tokens, &conversation, (emtri_reply_options){.format = EMTRI_FORMAT_JSON_OBJECT}));
    emtri_free(tokens.ids);
}

static void time_long_replies(void) {
    static const long_reply calls[] = {
        {"Mask and parser, a string", BEGIN_CALL OPEN("text"), CODE, OPEN("/text") END_CALL},
        {"Mask and parser, an array", BEGIN_CALL OPEN("lines"), ELEMENT("item", "#"), OPEN("/lines") END_CALL},
        {"Mask and parser, nested objects", BEGIN_CALL OPEN("then"),
         ELEMENT("item", ELEMENT("filename", "#.c") ELEMENT("then", ELEMENT("item", ELEMENT("filename", CODE)))),
         OPEN("/then") END_CALL},
        {"Mask and parser, undeclared members", BEGIN_CALL, ELEMENT("key#", CODE), END_CALL},
    };
    static const long_reply map = {"Mask and parser, one JSON object", "{", "\"key_#_name\": #, ", "\"end\": 0}"};
    for (size_t i = 0; i < EM_COUNT(calls); i++) {
        time_arguments(&calls[i], ARGUMENT_BYTES);
        time_arguments(&calls[i], 10 * (size_t)ARGUMENT_BYTES);
    }
    time_answer(&map, ARGUMENT_BYTES / 10);
    time_answer(&map, ARGUMENT_BYTES);
}

// ---- A request ----

static void time_start(int tool_count, bool is_strict) {
    const emtri_conversation conversation = conversation_with(tool_count, is_strict);
    timing times = {0};
    for (int i = 0; i < 5; i++) {
        const double start = start_cold();
        em_generation_free(start_reply(&conversation, (emtri_reply_options){0}));
        stop(&times, start);
    }
    report("Starting and freeing a reply", tool_count, is_strict ? "strict tools" : "tools", times);
    json_decref(conversation.tools);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: reply_bench VOCABULARY.gguf\n");
        return 2;
    }
    check(emtri_vocabulary_open(&vocabulary, argv[1], NULL, &error));
    rows = vocabulary->tokenizer.table.count;
    logits = allocate(rows, sizeof *logits);
    peaked = random_logits(2.5F, 100);
    flat = random_logits(0.1F, 0);
    eviction = allocate(EVICTION_BYTES, 1);

    printf("| Step | Input | Mean ms | Worst ms |\n|---|---|---|---|\n");
    timing indexing = {0};
    const double start = start_cold();
    check(em_vocabulary_token_index(vocabulary, &token_index, &error));
    stop(&indexing, start);
    report("Indexing the vocabulary, once", rows, "tokens", indexing);
    time_filters();
    time_adjustments(1000);
    time_adjustments(10000);
    time_options();
    time_constraints();
    time_long_replies();
    for (int is_strict = 0; is_strict < 2; is_strict++) {
        time_start(TOOLS, is_strict);
        time_start(10 * TOOLS, is_strict);
    }

    free((char *)eviction);
    free(flat);
    free(peaked);
    free(logits);
    emtri_vocabulary_close(vocabulary);
    return 0;
}
