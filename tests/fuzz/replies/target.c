// The reply parser on any output, with a tool of any schema. However the bytes are cut, the events are the same; they
// hold valid UTF-8; and the arguments of a call that ends are a JSON object.
#include "base/scan.h"
#include "chat/grammar/tool_rules.h"
#include "chat/turn.h"
#include "fuzz.h"
#include "support/schema_input.h"
#include "support/transcript.h"

enum { FLAG_STRICT = 1, FLAG_IN_REASONING = 2, LONGEST_CUT = 24 };

typedef struct {
    transcript heard;
    em_turn_builder builder; // it fails on arguments that are no JSON
} listener;

static void listen(void *user, const emtri_event *event) {
    listener *both = user;
    transcript_take(&both->heard, event);
    em_turn_builder_take(&both->builder, event);
}

static transcript parse(schema_input input, json_t *tools, const em_grammar *grammar, size_t longest_part) {
    listener both = {.builder = em_turn_builder_start()};
    em_parser parser;
    em_parser_start(&parser, input.flags & FLAG_IN_REASONING ? EM_SPLIT_BEFORE_REASONING : EM_SPLIT_BEFORE_TEXT, tools,
                    listen, &both);
    parser.grammar = grammar;
    uint64_t random = input.flags;
    for (em_string rest = input.output; rest.length > 0;) {
        const size_t drawn = 1 + em_random_next(&random) % longest_part;
        const size_t part = EM_MIN(drawn, rest.length);
        REQUIRE(em_parser_push(&parser, (em_string){rest.data, part}, NULL) == EMTRI_OK);
        rest = em_string_after(rest, part);
    }
    REQUIRE(em_parser_finish(&parser, NULL) == EMTRI_OK);
    REQUIRE(em_turn_builder_status(&both.builder, NULL) == EMTRI_OK);
    for (size_t i = 0; i < both.builder.turn.call_count; i++)
        REQUIRE(json_is_object(both.builder.turn.calls[i].arguments));
    em_turn_builder_free(&both.builder);
    em_parser_free(&parser);
    return both.heard;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const schema_input input = read_schema_input(data, size);
    if (!input.schema)
        return 0;
    json_t *tools =
        json_pack("[{ss so sb}]", "name", "f", "parameters", input.schema, "strict", input.flags & FLAG_STRICT);
    em_grammar grammar = {0};
    REQUIRE(em_grammar_add_tools(&grammar, tools, (em_enforcement){.refuses_nothing = true}, NULL) == EMTRI_OK);
    transcript whole = parse(input, tools, &grammar, SIZE_MAX);
    const size_t longest_parts[] = {1, LONGEST_CUT};
    for (size_t i = 0; i < EM_COUNT(longest_parts); i++) {
        transcript cut = parse(input, tools, &grammar, longest_parts[i]);
        assert_transcripts_equal(&cut, &whole);
        transcript_free(&cut);
    }
    transcript_free(&whole);
    em_grammar_free(&grammar);
    json_decref(tools);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most_bytes, unsigned seed) {
    return mutate_schema_input(data, size, most_bytes, seed, LLVMFuzzerMutate);
}
