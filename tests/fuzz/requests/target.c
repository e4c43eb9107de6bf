// A request's body, after one byte that chooses its dialect and options, and the prompt that it gives.
#include "chat/conversation.h"
#include "chat/markers.h"
#include "fuzz.h"
#include "json_checks.h"
#include "support/toy_vocabulary.h"
#include "text/unicode.h"

#include <stdlib.h>

enum { DIALECT_BITS = 7, PROMPT_ONLY = 8, M31 = 16, MUTATION_TRIES = 12 };

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

static const emtri_vocabulary *vocabulary_for(uint8_t choice) {
    static emtri_vocabulary *m3, *m31;
    if (!m3) {
        m3 = toy_vocabulary_open((toy_changes){0});
        m31 = toy_vocabulary_open((toy_changes){.chat_template = TOY_M31_TEMPLATE});
    }
    return choice & M31 ? m31 : m3;
}

// NULL if it is refused.
static emtri_request *parse(uint8_t choice, em_string body) {
    const emtri_request_options options = {.prompt_only = choice & PROMPT_ONLY};
    emtri_error error = {0};
    emtri_request *request;
    const emtri_status status = emtri_request_parse(&request, (emtri_dialect)(choice & DIALECT_BITS), body.data,
                                                    body.length, vocabulary_for(choice), &options, &error);
    REQUIRE(fuzz_accepted(status, &error) ? request != NULL : status == EMTRI_ERROR_ARGUMENT && !request);
    return request;
}

static em_token_list tokens_of(uint8_t choice, const emtri_conversation *conversation) {
    em_token_list tokens = {0};
    REQUIRE(emtri_prompt_tokens(vocabulary_for(choice), conversation, &tokens.ids, &tokens.count, NULL) == EMTRI_OK);
    return tokens;
}

// Frees `text`.
static em_buffer normalise(char *text, size_t length) {
    em_buffer normalised = {0};
    REQUIRE(em_utf8_valid_bytes((em_string){text, length}) == length);
    REQUIRE(em_append_nfc(&normalised, (em_string){text, length}, NULL) == EMTRI_OK);
    free(text);
    return normalised;
}

// Both are normalised, since a marker keeps a mark after it from joining its last character.
static void require_tokens_spell_text(uint8_t choice, const emtri_conversation *conversation, em_token_list tokens) {
    char *text;
    size_t length;
    REQUIRE(emtri_prompt_text(vocabulary_for(choice), conversation, &text, &length, NULL) == EMTRI_OK);
    em_buffer wanted = normalise(text, length);
    text = decode_tokens(vocabulary_for(choice), tokens.ids, tokens.count, &length);
    em_buffer got = normalise(text, length);
    REQUIRE(em_strings_equal(em_buffer_string(&got), em_buffer_string(&wanted)));
    em_buffer_free(&wanted);
    em_buffer_free(&got);
}

// Every marker has one of two signs, which JSON has only in strings.
static em_buffer break_markers(em_string json) {
    em_buffer broken = {0};
    for (size_t i = 0; i < json.length; i++) {
        em_buffer_append(&broken, (em_string){json.data + i, 1});
        if (json.data[i] == '~' || json.data[i] == '<')
            em_buffer_append_text(&broken, "^");
    }
    return broken;
}

// This alone is meant to be found in a client's text.
static bool has_reasoning_in_text(const emtri_conversation *conversation) {
    for (size_t i = 0; i < conversation->message_count; i++) {
        const em_message *message = &conversation->messages[i];
        const em_string text = em_buffer_string(&message->text);
        if (message->role == EM_ROLE_ASSISTANT && !message->has_reasoning &&
            memmem(text.data, text.length, EM_THINK_END, strlen(EM_THINK_END)))
            return true;
    }
    return false;
}

static void keep_markers(em_token_list *tokens) {
    int kept = 0;
    for (int i = 0; i < tokens->count; i++)
        if (tokens->ids[i] >= TOY_PROMPT_START)
            tokens->ids[kept++] = tokens->ids[i];
    tokens->count = kept;
}

// The prompt has the same marker tokens once no text in the body looks like a marker.
static void require_text_stays_text(uint8_t choice, em_string json, em_token_list tokens) {
    em_buffer broken = break_markers(json);
    emtri_request *request = broken.length > json.length ? parse(choice, em_buffer_string(&broken)) : NULL;
    if (request) {
        em_token_list wanted = tokens_of(choice, request->conversation);
        keep_markers(&wanted);
        keep_markers(&tokens);
        REQUIRE(tokens.count == wanted.count && memcmp(tokens.ids, wanted.ids, tokens.count * sizeof *tokens.ids) == 0);
        free(wanted.ids);
    }
    emtri_request_free(request);
    em_buffer_free(&broken);
}

static void check_prompt(uint8_t choice, em_string json, const emtri_conversation *conversation) {
    const em_token_list tokens = tokens_of(choice, conversation);
    require_tokens_spell_text(choice, conversation, tokens);
    if (!has_reasoning_in_text(conversation))
        require_text_stays_text(choice, json, tokens);
    free(tokens.ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    const em_string body = {(const char *)data + 1, size - 1};
    em_buffer rewritten = rewrite_checked_json(body);
    emtri_request *request = parse(data[0], body);
    if (request && request->conversation)
        check_prompt(data[0], em_buffer_string(&rewritten), request->conversation);
    for (int i = 0; request && i < request->token_count; i++)
        REQUIRE(request->tokens[i] >= 0 && request->tokens[i] < TOY_SIZE);
    emtri_request_free(request);
    em_buffer_free(&rewritten);
    return 0;
}

// Most changes break the JSON, so most inputs get several tries at one that does not.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    uint8_t *original = memcpy(malloc(size + 1), data, size);
    size_t mutated = LLVMFuzzerMutate(data, size, max_size);
    for (unsigned tries = seed % MUTATION_TRIES; tries > 0; tries--) {
        if (mutated > 0 && is_json((em_string){(const char *)data + 1, mutated - 1}))
            break;
        mutated = LLVMFuzzerMutate(memcpy(data, original, size), size, max_size);
    }
    free(original);
    return mutated;
}
