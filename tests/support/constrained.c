#include "support/constrained.h"

#include "base/scan.h"
#include "chat/vocabulary.h"
#include "support/check.h"
#include "support/toy_vocabulary.h"

#include <math.h>
#include <stdlib.h>

// Separated by "|".
static const char fused_tokens[] =
    "{\"|\":|\": \"|\",|\", \"|\"}|\"]|\"},{\"|\"\"|\"a|a\"|[]|{}|[[|]]|}}|],|,\n|\n  |    |:1|0,|1}|.5|00|99|-1|e5|"
    "true|false|null|ull}|\\n|\\\"|\\u00|\\ud83d|\\ude|\\/|\\\\\"|</|<a|>a|>1|>\n|> |>true|/a|a>|item|<item>|</item>|"
    "invoke| name|=\"|\">|invoke name=|name|red|green|abcdefghijkl|é|日本|😀|\xE6\x97|\xA5|\xA5\"|\xF0\x9F|\x98\x80>|"
    "]<]|minimax|[>|[x|<mm|:think>|mm:think|x]<]minimax[>[|ab|\")|\" :|;\n|a\xE6|/\n";

enum { MAX_TOKENS = 512, FREE_STEPS = 60, MAX_STEPS = 20000, STEPS_PER_CHECK = 64, MAX_DEPARTURES = 4 };

static struct {
    emtri_vocabulary *toy;
    em_tokenizer tokenizer; // the toy's, with a longer table
    char bytes[4096];
    size_t offsets[MAX_TOKENS + 1];
    bool is_added[MAX_TOKENS];
    em_token_index *index;
} shared;

static void add_token(em_string text, bool is_added) {
    const int token = shared.tokenizer.table.count++;
    memcpy(shared.bytes + shared.offsets[token], text.data, text.length);
    shared.offsets[token + 1] = shared.offsets[token] + text.length;
    shared.is_added[token] = is_added;
}

int constrained_setup(void **state) {
    (void)state;
    shared.toy = toy_vocabulary_open((toy_changes){0});
    const em_token_table *toy = &shared.toy->tokenizer.table;
    shared.tokenizer = shared.toy->tokenizer;
    shared.tokenizer.table =
        (em_token_table){.bytes = shared.bytes, .offsets = shared.offsets, .is_added = shared.is_added};
    for (int32_t token = 0; token < toy->count; token++)
        add_token(em_token_text(toy, token), toy->is_added[token]);
    for (const char *at = fused_tokens; *at; at += *at == '|') {
        const size_t length = strcspn(at, "|");
        add_token((em_string){at, length}, false);
        at += length;
    }
    return em_token_index_create(&shared.index, &shared.tokenizer, NULL);
}

int constrained_teardown(void **state) {
    (void)state;
    em_token_index_free(shared.index);
    emtri_vocabulary_close(shared.toy);
    return 0;
}

int constrained_token_count(void) {
    return shared.tokenizer.table.count;
}

static em_string text_of(int32_t token) {
    return em_token_text(&shared.tokenizer.table, token);
}

static int32_t longest_token_at(em_string text) {
    int32_t longest = (uint8_t)text.data[0];
    for (int32_t token = 256; token < constrained_token_count(); token++)
        if (shared.bytes[shared.offsets[token]] == text.data[0] && text_of(token).length > text_of(longest).length &&
            em_string_has_prefix(text, text_of(token)))
            longest = token;
    return longest;
}

int32_t constrained_token(const char *text) {
    const int32_t token = longest_token_at(em_string_of(text));
    assert_true(em_string_is(text_of(token), text));
    return token;
}

emtri_status constrained_try(constrained *reply, json_t *tools, emtri_thinking thinking, emtri_reply_options options,
                             emtri_error *error) {
    // A copy, so that the sanitizer sees any pointer that is kept.
    const emtri_conversation conversation = {.tools = json_deep_copy(tools), .thinking = thinking};
    *reply = (constrained){0};
    assert_true(em_needs_constraint(&conversation, &options));
    const emtri_status status = em_constraint_create(&reply->constraint, shared.index, &conversation, &options, error);
    json_decref(conversation.tools);
    if (status == EMTRI_OK)
        reply->logits = calloc(MAX_TOKENS, sizeof *reply->logits);
    return status;
}

constrained constrained_start(json_t *tools, emtri_thinking thinking, emtri_reply_options options) {
    emtri_error error;
    constrained reply;
    assert_ok(constrained_try(&reply, tools, thinking, options, &error));
    return reply;
}

void constrained_free(constrained *reply) {
    em_constraint_free(reply->constraint);
    em_buffer_free(&reply->output);
    free(reply->logits);
}

static void mask(constrained *reply) {
    emtri_error error;
    memset(reply->logits, 0, MAX_TOKENS * sizeof *reply->logits);
    if (em_constraint_mask(reply->constraint, reply->logits, MAX_TOKENS, &error) != EMTRI_OK)
        fail_msg("%s, after: %s", error.message, em_buffer_string(&reply->output).data);
    assert_true(isinf(reply->logits[MAX_TOKENS - 1]));
}

static bool is_allowed(const constrained *reply, int32_t token) {
    return reply->logits[token] == 0;
}

static void take(constrained *reply, int32_t token) {
    emtri_error error;
    assert_ok(em_constraint_accept(reply->constraint, token, &error));
    if (token != TOY_TURN_END)
        em_buffer_append(&reply->output, text_of(token));
}

bool constrained_allows(constrained *reply, const char *token_text) {
    mask(reply);
    return is_allowed(reply, constrained_token(token_text));
}

bool constrained_write(constrained *reply, em_string text) {
    while (text.length > 0) {
        const int32_t token = longest_token_at(text);
        mask(reply);
        if (!is_allowed(reply, token))
            return false;
        take(reply, token);
        text = em_string_after(text, text_of(token).length);
    }
    return true;
}

// ---- Random walks ----

static bool completes_marker(const constrained *reply, int32_t token) {
    static const char *const markers[] = {EM_TAG_PREFIX, EM_THINK_START, EM_THINK_END};
    char joined[64];
    const size_t tail = EM_MIN(reply->output.length, strlen(EM_TAG_PREFIX) - 1);
    memcpy(joined, em_buffer_string(&reply->output).data + reply->output.length - tail, tail);
    memcpy(joined + tail, text_of(token).data, text_of(token).length);
    for (size_t i = 0; i < EM_COUNT(markers); i++)
        if (memmem(joined, tail + text_of(token).length, markers[i], strlen(markers[i])))
            return true;
    return false;
}

// A token that is refused leaves the constraint as it was.
static void assert_banned_are_refused(constrained *reply) {
    for (int32_t token = 0; token < constrained_token_count(); token++) {
        if (is_allowed(reply, token) || shared.is_added[token] || text_of(token).length == 0)
            continue;
        if (!completes_marker(reply, token) && em_constraint_accept(reply->constraint, token, NULL) == EMTRI_OK)
            fail_msg("token %d is banned for no reason after: %s", token, em_buffer_string(&reply->output).data);
    }
}

// Half of the draws are among the tokens of several bytes.
static int32_t random_token(const constrained *reply, uint64_t *random) {
    for (;;) {
        const int first = em_random_next(random) % 2 ? 256 : 0;
        const int32_t token = first + (int32_t)(em_random_next(random) % (uint64_t)(constrained_token_count() - first));
        if (is_allowed(reply, token))
            return token;
    }
}

static int32_t closing_token(const constrained *reply, uint64_t *random) {
    static const int32_t closers[] = {TOY_TURN_END, TOY_THINK_END, TOY_TAG_PREFIX, '"', '>', '}', ']', ','};
    const em_string output = em_buffer_string(&reply->output);
    if (em_string_ends_with(output, EM_TAG_PREFIX))
        return '<';
    if (em_string_ends_with(output, EM_TAG_PREFIX "<") && is_allowed(reply, '/'))
        return '/';
    // Where any tag may stand, chance alone would never end the call.
    static const char closer[] = EM_TAG_PREFIX "</invoke>";
    for (size_t written = strlen(EM_TAG_PREFIX "</"); written < strlen(closer) && written <= output.length; written++)
        if (memcmp(output.data + output.length - written, closer, written) == 0 && is_allowed(reply, closer[written]))
            return closer[written];
    for (size_t i = 0; i < EM_COUNT(closers); i++)
        if (is_allowed(reply, closers[i]) && em_random_next(random) % 8 > 0)
            return closers[i];
    return random_token(reply, random);
}

void constrained_wander(constrained *reply, uint64_t *random) {
    for (int step = 0; step < MAX_STEPS; step++) {
        mask(reply);
        if (em_random_next(random) % 4 == 0)
            assert_banned_are_refused(reply);
        const bool closes = step >= FREE_STEPS || em_random_next(random) % 4 == 0;
        const int32_t token = closes ? closing_token(reply, random) : random_token(reply, random);
        take(reply, token);
        if (token == TOY_TURN_END)
            return;
    }
    fail_msg("no end is reached from: %.400s", reply->output.data);
}

static void mask_and_perhaps_check(constrained *reply, uint64_t *random) {
    mask(reply);
    if (em_random_next(random) % STEPS_PER_CHECK > 0)
        return;
    assert_banned_are_refused(reply);
    int32_t foreseen[EMTRI_MAX_DRAFT_TOKENS];
    if (em_constraint_foresee(reply->constraint, foreseen, EMTRI_MAX_DRAFT_TOKENS) > 0)
        assert_true(is_allowed(reply, foreseen[0]));
}

// Most text needs no mask to tell that it is allowed.
static bool takes_unmasked(constrained *reply, int32_t token) {
    if ((shared.is_added[token] && token != TOY_TAG_PREFIX) ||
        (!shared.is_added[token] && completes_marker(reply, token)) ||
        em_constraint_accept(reply->constraint, token, NULL) != EMTRI_OK)
        return false;
    em_buffer_append(&reply->output, text_of(token));
    return true;
}

bool constrained_steer(constrained *reply, em_string text, int closing_steps, uint64_t *random) {
    int32_t token = EM_NO_TOKEN;
    for (int departures = 0; text.length > 0 && token != TOY_TURN_END && departures < MAX_DEPARTURES;) {
        token = longest_token_at(text);
        text = em_string_after(text, text_of(token).length);
        if (em_random_next(random) % STEPS_PER_CHECK > 0 && takes_unmasked(reply, token))
            continue;
        mask_and_perhaps_check(reply, random);
        if (!is_allowed(reply, token)) {
            token = random_token(reply, random);
            departures++;
        }
        take(reply, token);
    }
    for (int step = 0; step < closing_steps && token != TOY_TURN_END; step++) {
        mask_and_perhaps_check(reply, random);
        token = closing_token(reply, random);
        take(reply, token);
    }
    return token == TOY_TURN_END;
}

// ---- JSON ----

json_t *parsed_reply(json_t *tools, const char *prompt_end, em_string output) {
    emtri_error error;
    json_t *input = json_pack("{sO* ss so}", "tools", tools, "prompt_end", prompt_end, "output",
                              json_stringn(output.data, output.length));
    if (!input)
        fail_msg("the output is no UTF-8: %s", output.data);
    em_buffer text = {0};
    em_json_write(&text, input);
    char *result;
    json_t *parsed;
    assert_ok(emtri_parse_reply(text.data, text.length, &result, &error));
    assert_ok(em_json_parse(&parsed, em_string_of(result), "the parsed reply", &error));
    emtri_free(result);
    em_buffer_free(&text);
    json_decref(input);
    return parsed;
}

json_t *quoted_json(const char *text) {
    emtri_error error;
    char *json = strdup(text);
    for (char *quote = strchr(json, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    json_t *value;
    assert_ok(em_json_parse(&value, em_string_of(json), text, &error));
    free(json);
    return value;
}
