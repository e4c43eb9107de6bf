#include "text/token_table.h"

#include "text/unicode.h"

#include <stdlib.h>
#include <xxhash.h>

enum { MAX_LIST_ENTRIES = 1 << 24, SHORT_BYTES = 7 };

#define HASHED (UINT64_C(1) << 63)

// The values of tokenizer.ggml.token_type.
enum { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED, TYPE_BYTE };

emtri_status em_tokenizer_list(const em_gguf *gguf, const char *key, const em_gguf_value **list, emtri_error *error) {
    *list = em_gguf_find(gguf, key);
    if (!*list || !(*list)->is_array || (*list)->type != EM_GGUF_STRING)
        return EM_DAMAGED_TOKENIZER(error, gguf, "%s is missing or no list of strings", key);
    if ((*list)->count > MAX_LIST_ENTRIES)
        return EM_DAMAGED_TOKENIZER(error, gguf, "%s has more than %d entries", key, MAX_LIST_ENTRIES);
    return EMTRI_OK;
}

// Printable Latin-1 stands for itself; the other 68 bytes follow in order from U+0100. -1 for any other character.
static int byte_spelled_by(int code_point) {
    if (code_point >= 0xA1 && code_point <= 0xFF)
        return code_point;
    if (code_point >= 0x100 && code_point <= 0x120)
        return code_point - 0x100;
    if (code_point >= 0x121 && code_point <= 0x142)
        return code_point - 0x121 + 0x7F;
    return code_point == 0x143 ? 0xAD : -1;
}

size_t em_unspell(em_string spelling, char *out) {
    const uint8_t *in = (const uint8_t *)spelling.data;
    size_t count = 0;
    for (size_t at = 0; at < spelling.length; at++) {
        const bool is_pair = (in[at] & 0xE0) == 0xC0 && at + 1 < spelling.length;
        const int byte = is_pair ? byte_spelled_by((in[at] & 0x1F) << 6 | (in[at + 1] & 0x3F)) : -1;
        out[count++] = (char)(byte < 0 ? in[at] : byte);
        at += byte >= 0;
    }
    return count;
}

em_string em_token_text(const em_token_table *table, int32_t token) {
    if (token < 0 || token >= table->count)
        return em_string_of("");
    return (em_string){table->bytes + table->offsets[token], table->offsets[token + 1] - table->offsets[token]};
}

// A short text is its own key, behind its length. A longer one's is a hash, marked as such.
static uint64_t key_of(em_string bytes) {
    if (bytes.length > SHORT_BYTES)
        return XXH3_64bits(bytes.data, bytes.length) | HASHED;
    uint64_t key = bytes.length;
    for (size_t i = 0; i < bytes.length; i++)
        key = key << 8 | (uint8_t)bytes.data[i];
    return key;
}

// Where two long texts have one hash, the later one takes the next key.
static em_id_slot *find_slot(const em_token_table *table, em_string bytes, uint64_t *key) {
    for (*key = key_of(bytes);; *key = (*key + 1) | HASHED) {
        em_id_slot *slot = em_id_map_find(&table->ordinary, *key);
        if (slot->id == EM_NO_ID || bytes.length <= SHORT_BYTES ||
            em_strings_equal(em_token_text(table, slot->id), bytes))
            return slot;
    }
}

int32_t em_token_find(const em_token_table *table, em_string bytes) {
    uint64_t key;
    return find_slot(table, bytes, &key)->id;
}

void em_token_prefetch(const em_token_table *table, em_string bytes) {
    em_id_map_prefetch(&table->ordinary, key_of(bytes));
}

static emtri_status allocate(em_token_table *table, const em_gguf_value *tokens, emtri_error *error) {
    size_t spelled_bytes = 0;
    const uint8_t *cursor = tokens->data;
    for (uint64_t i = 0; i < tokens->count; i++)
        spelled_bytes += em_gguf_next_string(&cursor).length;
    table->count = (int)tokens->count;
    table->bytes = malloc(spelled_bytes + 1);
    table->offsets = calloc(tokens->count + 1, sizeof *table->offsets);
    table->is_added = calloc(tokens->count + 1, sizeof *table->is_added);
    if (!table->bytes || !table->offsets || !table->is_added)
        return EM_OUT_OF_MEMORY(error);
    return em_id_map_create(&table->ordinary, tokens->count, error);
}

// Unsloth's files flag U+FFFD as a control or unknown token, but the model knows it as the result of a merge.
static bool is_replacement_character(em_string spelling) {
    return em_string_is(spelling, EM_REPLACEMENT_CHARACTER) || em_string_is(spelling, "\xC3\xAF\xC2\xBF\xC2\xBD");
}

// Stores the bytes of the next token. False if it is of no known type, or is an added token that no text could hold.
static bool store_token(em_token_table *table, int32_t token, em_string spelling, int64_t type) {
    char *out = table->bytes + table->offsets[token];
    size_t length = 0;
    if (type == TYPE_NORMAL || type == TYPE_BYTE || is_replacement_character(spelling)) {
        length = em_unspell(spelling, out);
    } else if (type == TYPE_UNKNOWN || type == TYPE_CONTROL || type == TYPE_USER_DEFINED) {
        if (em_utf8_valid_bytes(spelling) < spelling.length)
            return false;
        length = spelling.length;
        memcpy(out, spelling.data, length);
        table->is_added[token] = length > 0;
    } else if (type != TYPE_UNUSED) {
        return false;
    }
    table->offsets[token + 1] = table->offsets[token] + length;
    return true;
}

static void index_tokens(em_token_table *table) {
    for (int32_t token = 0; token < table->count; token++) {
        const em_string text = em_token_text(table, token);
        em_token_prefetch(table, em_token_text(table, token + EM_PREFETCH_DISTANCE));
        if (table->is_added[token] || text.length == 0)
            continue;
        uint64_t key;
        em_id_slot *slot = find_slot(table, text, &key);
        if (slot->id == EM_NO_ID)
            *slot = (em_id_slot){key, token};
    }
}

emtri_status em_token_table_read(em_token_table *table, const em_gguf *gguf, emtri_error *error) {
    const em_gguf_value *tokens;
    EM_TRY(em_tokenizer_list(gguf, "tokenizer.ggml.tokens", &tokens, error));
    EM_TRY(allocate(table, tokens, error));
    const em_gguf_value *types = em_gguf_find(gguf, "tokenizer.ggml.token_type");
    const uint8_t *cursor = tokens->data;
    for (int32_t token = 0; token < table->count; token++) {
        int64_t type;
        if (!em_gguf_integer(types, token, &type))
            return EM_DAMAGED_TOKENIZER(error, gguf, "tokenizer.ggml.token_type has no entry for token %d", token);
        if (!store_token(table, token, em_gguf_next_string(&cursor), type))
            return EM_DAMAGED_TOKENIZER(error, gguf, "token %d has an unknown type or is not UTF-8", token);
    }
    index_tokens(table);
    const uint64_t lengths = XXH3_64bits(table->offsets, (tokens->count + 1) * sizeof *table->offsets);
    table->fingerprint = XXH3_64bits_withSeed(table->bytes, table->offsets[table->count], lengths);
    return EMTRI_OK;
}

void em_token_table_free(em_token_table *table) {
    free(table->bytes);
    free(table->offsets);
    free(table->is_added);
    free(table->ordinary.slots);
}
