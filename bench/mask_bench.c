// Times constrained decoding over a real vocabulary: mask_bench VOCABULARY.gguf
//
// Each case follows a fixed reply, token by token, from a new constraint. A time is the thread's CPU time for one mask
// and one accept. Before each, enough memory is written to empty the caches, as the model's step would.
#include "chat/grammar/constraint.h"
#include "chat/markers.h"
#include "chat/vocabulary.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { EVICTION_BYTES = 64 << 20, TOOLS = 128, VARIANTS = 200, CHOICES = 5000 };

#define OPEN(name) EM_TAG_PREFIX "<" name ">"
#define ELEMENT(name, content) OPEN(name) content OPEN("/" name)
#define CALL(arguments) ELEMENT("tool_call", "\n" OPEN("invoke name=\"tool7\"") arguments OPEN("/invoke") "\n")
#define PROSE "The loop reads one entry too many when the list is full, so I will change the comparison. 好的。"
#define CODE "for (int i = 0; i < count; i++) {\n    printf(\"%s\\n\", names[i]);\n}\n"
#define EDIT                                                                                                           \
    CALL(ELEMENT("filename", "src/list.c") ELEMENT("text", CODE CODE) ELEMENT("mode", "replace")                       \
             ELEMENT("lines", ELEMENT("item", "31") ELEMENT("item", "1409")))
#define PERSON                                                                                                         \
    "{\n  \"name\": \"Ada Lovelace\",\n  \"born\": 1815,\n  \"score\": 0.875,\n  \"tags\": [\"maths\", \"poetry\"],\n" \
    "  \"note\": \"She wrote \\\"Note G\\\".\\nIt holds the first published program, 第一个程序.\"\n}"

static const char edit_schema[] =
    "{\"type\": \"object\", \"required\": [\"filename\", \"text\"], \"properties\": {"
    "\"filename\": {\"type\": \"string\"}, \"text\": {\"type\": \"string\", \"maxLength\": 524288},"
    "\"mode\": {\"enum\": [\"append\", \"replace\"]},"
    "\"lines\": {\"type\": \"array\", \"items\": {\"type\": \"integer\", \"minimum\": 1}}}}";
static const char person_schema[] =
    "{\"type\": \"object\", \"additionalProperties\": false, \"required\": [\"name\", \"born\"], \"properties\": {"
    "\"name\": {\"type\": \"string\", \"maxLength\": 40}, \"born\": {\"type\": \"integer\"},"
    "\"score\": {\"type\": \"number\", \"minimum\": 0, \"maximum\": 1}, \"note\": {\"type\": \"string\"},"
    "\"tags\": {\"type\": \"array\", \"items\": {\"type\": \"string\"}, \"maxItems\": 8}}}";

typedef struct {
    const char *name;
    bool is_strict;
    emtri_reply_options options;
    const char *reply;
} bench_case;

typedef struct {
    emtri_vocabulary *vocabulary;
    em_token_index *index;
    float *logits;
    volatile char *eviction;
} bench;

static double cpu_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static json_t *make_tools(bool is_strict) {
    json_t *tools = json_array();
    for (int i = 0; i < TOOLS; i++)
        json_array_append_new(tools, json_pack("{so so sb}", "name", json_sprintf("tool%d", i), "parameters",
                                               json_loads(edit_schema, 0, NULL), "strict", is_strict));
    return tools;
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

static emtri_status follow(const bench *run, em_constraint *constraint, const int32_t *tokens, int count,
                           emtri_error *error) {
    const int rows = run->vocabulary->tokenizer.table.count;
    double total = 0;
    double worst = 0;
    for (int i = 0; i < count; i++) {
        memset(run->logits, 0, (size_t)rows * sizeof *run->logits);
        for (size_t at = 0; at < EVICTION_BYTES; at += 64)
            run->eviction[at]++;
        const double start = cpu_milliseconds();
        EM_TRY(em_constraint_mask(constraint, run->logits, rows, error));
        EM_TRY(em_constraint_accept(constraint, tokens[i], error));
        const double spent = cpu_milliseconds() - start;
        if (isinf(run->logits[tokens[i]]))
            return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "token %d of the reply is banned", i);
        total += spent;
        worst = EM_MAX(worst, spent);
    }
    printf(" %7d %9.3f %9.3f\n", count, total / count, worst);
    return EMTRI_OK;
}

static emtri_status run_case(const bench *run, const bench_case *chosen, emtri_error *error) {
    int32_t *tokens;
    int count;
    EM_TRY(emtri_tokenize(run->vocabulary, chosen->reply, strlen(chosen->reply), false, &tokens, &count, error));
    const emtri_conversation conversation = {.tools = make_tools(chosen->is_strict),
                                             .thinking = EMTRI_THINKING_DISABLED};
    em_constraint *constraint;
    const double start = cpu_milliseconds();
    emtri_status status = em_constraint_create(&constraint, run->index, &conversation, &chosen->options, error);
    printf("%-28s %9.3f", chosen->name, cpu_milliseconds() - start);
    if (status == EMTRI_OK)
        status = follow(run, constraint, tokens, count, error);
    em_constraint_free(constraint);
    json_decref(conversation.tools);
    emtri_free(tokens);
    return status;
}

static emtri_reply_options answer_in(const char *schema) {
    return (emtri_reply_options){.tool_choice = EMTRI_TOOLS_NONE, .format = EMTRI_FORMAT_JSON_SCHEMA, .schema = schema};
}

static emtri_status run_cases(const bench *run, const char *union_schema, emtri_error *error) {
    const bench_case cases[] = {
        {"prose, strict tools", true, {0}, PROSE PROSE EM_TURN_END},
        {"single call, not strict", false, {.single_call = true}, EDIT EM_TURN_END},
        {"required call, strict", true, {.tool_choice = EMTRI_TOOLS_REQUIRED}, EDIT EM_TURN_END},
        {"JSON object", false, {.format = EMTRI_FORMAT_JSON_OBJECT}, PERSON EM_TURN_END},
        {"JSON Schema", false, answer_in(person_schema), PERSON EM_TURN_END},
        {"patternProperties", false, answer_in("{\"patternProperties\": {\"^(.*)$\": {}}}"), PERSON EM_TURN_END},
        {"wide union and enum", false, answer_in(union_schema), "[" PERSON ", \"city 4711\"]" EM_TURN_END},
    };
    printf("%-28s %9s %7s %9s %9s\n", "case", "create ms", "tokens", "mean ms", "worst ms");
    for (size_t i = 0; i < EM_COUNT(cases); i++)
        EM_TRY(run_case(run, &cases[i], error));
    return EMTRI_OK;
}

static emtri_status prepare(bench *run, const char *path, emtri_error *error) {
    EM_TRY(emtri_vocabulary_open(&run->vocabulary, path, NULL, error));
    const int rows = run->vocabulary->tokenizer.table.count;
    const double start = cpu_milliseconds();
    EM_TRY(em_token_index_create(&run->index, &run->vocabulary->tokenizer, error));
    printf("index of %d tokens: %.0f ms, once\n", rows, cpu_milliseconds() - start);
    run->logits = calloc((size_t)rows, sizeof *run->logits);
    run->eviction = calloc(EVICTION_BYTES, 1);
    return run->logits && run->eviction ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: mask_bench VOCABULARY.gguf\n");
        return 2;
    }
    emtri_error error;
    bench run = {0};
    char *union_schema = make_union_schema();
    const bool failed = prepare(&run, argv[1], &error) != EMTRI_OK || run_cases(&run, union_schema, &error) != EMTRI_OK;
    if (failed)
        fprintf(stderr, "mask_bench: %s\n", error.message);
    free(union_schema);
    free((char *)run.eviction);
    free(run.logits);
    em_token_index_free(run.index);
    emtri_vocabulary_close(run.vocabulary);
    return failed;
}
