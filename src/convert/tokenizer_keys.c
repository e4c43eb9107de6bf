// A checkpoint's tokenizer and chat template as GGUF keys.
#include "convert/model_keys.h"

#include <stdlib.h>

#define PREFIX "tokenizer.ggml."
#define BAD_TOKENIZER(in, error, format, ...)                                                                          \
    EM_FAIL(error, EMTRI_ERROR_FILE, "%s/tokenizer.json: " format, (in)->checkpoint->folder, __VA_ARGS__)

// GGUF only names the way text is split. This is what "minimax-m2" stands for.
static const char split_pattern[] =
    "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]*[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]+"
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]+[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]*"
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    "\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";

// The values of tokenizer.ggml.token_type.
enum { TYPE_NORMAL = 1, TYPE_CONTROL = 3, TYPE_USER_DEFINED, TYPE_UNUSED };

typedef struct {
    const em_checkpoint *checkpoint;
    json_t *tokenizer, *settings; // tokenizer.json; tokenizer_config.json or NULL
    json_t *made;                 // an array that owns the strings which the files do not hold
    size_t vocabulary;
    em_string *tokens; // [vocabulary]
    int32_t *types;    // [vocabulary]
    em_string *merges;
} reading;

static bool has_text(const json_t *parent, const char *object, const char *key, const char *text) {
    return em_string_is(em_json_string(json_object_get(json_object_get(parent, object), key)), text);
}

static emtri_status check_kind(const reading *in, emtri_error *error) {
    const json_t *splitters = json_object_get(json_object_get(in->tokenizer, "pre_tokenizer"), "pretokenizers");
    if (!has_text(in->tokenizer, "model", "type", "BPE"))
        return BAD_TOKENIZER(in, error, "%s", "its model is not MiniMax-M3's");
    if (!has_text(in->tokenizer, "normalizer", "type", "NFC"))
        return BAD_TOKENIZER(in, error, "%s", "its normalizer is not MiniMax-M3's");
    if (!has_text(json_array_get(splitters, 0), "pattern", "Regex", split_pattern))
        return BAD_TOKENIZER(in, error, "%s", "its pre_tokenizer is not MiniMax-M3's");
    return EMTRI_OK;
}

// Takes over `string`. Its `data` is NULL if memory has run out.
static em_string keep(reading *in, json_t *string) {
    return json_array_append_new(in->made, string) == 0 ? em_json_string(string) : (em_string){0};
}

static emtri_status place_token(reading *in, em_string text, const json_t *id, int32_t type, emtri_error *error) {
    const json_int_t token = json_is_integer(id) ? json_integer_value(id) : -1;
    if (!text.data || token < 0)
        return BAD_TOKENIZER(in, error, "%s", "a token lacks its text or its id");
    if ((size_t)token >= in->vocabulary)
        return BAD_TOKENIZER(in, error, "it has token %lld, and the model only %zu", (long long)token, in->vocabulary);
    if (in->tokens[token].data && !em_strings_equal(in->tokens[token], text))
        return BAD_TOKENIZER(in, error, "two tokens have the id %lld", (long long)token);
    in->tokens[token] = text;
    in->types[token] = type;
    return EMTRI_OK;
}

static emtri_status put_tokens(em_gguf_keys *keys, reading *in, emtri_error *error) {
    json_t *ids = json_object_get(json_object_get(in->tokenizer, "model"), "vocab");
    const char *text;
    json_t *entry;
    json_object_foreach(ids, text, entry) {
        EM_TRY(place_token(in, em_string_of(text), entry, TYPE_NORMAL, error));
    }
    const json_t *added = json_object_get(in->tokenizer, "added_tokens");
    for (size_t i = 0; (entry = json_array_get(added, i)); i++) {
        const int32_t type = json_is_true(json_object_get(entry, "special")) ? TYPE_CONTROL : TYPE_USER_DEFINED;
        EM_TRY(place_token(in, em_json_string(json_object_get(entry, "content")), json_object_get(entry, "id"), type,
                           error));
    }
    for (size_t token = 0; token < in->vocabulary; token++) {
        if (in->tokens[token].data)
            continue;
        in->types[token] = TYPE_UNUSED;
        in->tokens[token] = keep(in, json_sprintf("[PAD%zu]", token));
        if (!in->tokens[token].data)
            return EM_OUT_OF_MEMORY(error);
    }
    em_gguf_put_array(keys, PREFIX "tokens", EM_GGUF_STRING, in->tokens, in->vocabulary);
    em_gguf_put_array(keys, PREFIX "token_type", EM_GGUF_I32, in->types, in->vocabulary);
    return EMTRI_OK;
}

// A merge is "a b" in the release, and ["a", "b"] once it has been saved again.
static emtri_status put_merges(em_gguf_keys *keys, reading *in, emtri_error *error) {
    const json_t *merges = json_object_get(json_object_get(in->tokenizer, "model"), "merges");
    const size_t count = json_array_size(merges);
    if (count == 0)
        return BAD_TOKENIZER(in, error, "%s", "it has no merges");
    in->merges = calloc(count, sizeof *in->merges);
    if (!in->merges)
        return EM_OUT_OF_MEMORY(error);
    for (size_t i = 0; i < count; i++) {
        const json_t *merge = json_array_get(merges, i);
        const char *left = em_json_string(json_array_get(merge, 0)).data;
        const char *right = em_json_string(json_array_get(merge, 1)).data;
        const bool is_pair = left && right && json_array_size(merge) == 2;
        in->merges[i] = is_pair ? keep(in, json_sprintf("%s %s", left, right)) : em_json_string(merge);
        if (!in->merges[i].data)
            return is_pair ? EM_OUT_OF_MEMORY(error) : BAD_TOKENIZER(in, error, "merge %zu is no pair of tokens", i);
    }
    em_gguf_put_array(keys, PREFIX "merges", EM_GGUF_STRING, in->merges, count);
    return EMTRI_OK;
}

// By its text in tokenizer_config.json, or else by its id in generation_config.json. config.json is not asked, since
// transformers fills in another start token there. `in->vocabulary` if neither names one.
static size_t find_special(const reading *in, const char *text_key, const char *id_key) {
    const json_t *named = json_object_get(in->settings, text_key);
    const em_string text = em_json_string(json_is_object(named) ? json_object_get(named, "content") : named);
    for (size_t token = in->vocabulary; text.data && token-- > 0;)
        if (em_strings_equal(in->tokens[token], text))
            return token;
    const json_t *id = json_object_get(in->checkpoint->generation, id_key);
    if (json_is_array(id))
        id = json_array_get(id, 0);
    return json_is_integer(id) ? (size_t)json_integer_value(id) : in->vocabulary;
}

static emtri_status put_special_tokens(em_gguf_keys *keys, const reading *in, emtri_error *error) {
    const size_t start = find_special(in, "bos_token", "bos_token_id");
    const size_t end = find_special(in, "eos_token", "eos_token_id");
    const size_t padding = find_special(in, "pad_token", "pad_token_id");
    if (start >= in->vocabulary || end >= in->vocabulary)
        return EM_FAIL(
            error, EMTRI_ERROR_FILE,
            "%s: neither tokenizer_config.json nor generation_config.json names a bos_token and an eos_token "
            "that the tokenizer has",
            in->checkpoint->folder);
    em_gguf_put_u32(keys, PREFIX "bos_token_id", (uint32_t)start);
    em_gguf_put_u32(keys, PREFIX "eos_token_id", (uint32_t)end);
    if (padding < in->vocabulary)
        em_gguf_put_u32(keys, PREFIX "padding_token_id", (uint32_t)padding);
    return EMTRI_OK;
}

// It cannot be left out: the template chooses between the two chat formats.
static emtri_status put_template(em_gguf_keys *keys, const reading *in, emtri_error *error) {
    const char *folder = in->checkpoint->folder;
    em_buffer file = {0};
    emtri_status status = em_read_text_file(&file, folder, "chat_template.jinja", error);
    const em_string text =
        file.data ? em_buffer_string(&file) : em_json_string(json_object_get(in->settings, "chat_template"));
    if (status == EMTRI_OK && !text.data)
        status = EM_FAIL(error, EMTRI_ERROR_FILE, "%s: chat_template.jinja is missing; download the whole checkpoint",
                         folder);
    em_gguf_put_string(keys, "tokenizer.chat_template", text);
    em_buffer_free(&file);
    return status;
}

static emtri_status put_keys(em_gguf_keys *keys, reading *in, emtri_error *error) {
    if (!in->made || !in->tokens || !in->types)
        return EM_OUT_OF_MEMORY(error);
    EM_TRY(em_require_json_file(&in->tokenizer, in->checkpoint->folder, "tokenizer.json", error));
    EM_TRY(em_read_json_file(&in->settings, in->checkpoint->folder, "tokenizer_config.json", error));
    EM_TRY(check_kind(in, error));
    em_gguf_put_string(keys, PREFIX "model", em_string_of("gpt2"));
    em_gguf_put_string(keys, PREFIX "pre", em_string_of("minimax-m2"));
    em_gguf_put_bool(keys, PREFIX "normalizer.nfc", true);
    em_gguf_put_bool(keys, PREFIX "clean_spaces", false);
    EM_TRY(put_tokens(keys, in, error));
    EM_TRY(put_merges(keys, in, error));
    EM_TRY(put_special_tokens(keys, in, error));
    return put_template(keys, in, error);
}

emtri_status em_put_tokenizer_keys(em_gguf_keys *keys, const em_checkpoint *checkpoint, size_t vocabulary,
                                   emtri_error *error) {
    reading in = {
        .checkpoint = checkpoint,
        .made = json_array(),
        .vocabulary = vocabulary,
        .tokens = calloc(vocabulary, sizeof *in.tokens),
        .types = calloc(vocabulary, sizeof *in.types),
    };
    const emtri_status status = put_keys(keys, &in, error);
    json_decref(in.tokenizer);
    json_decref(in.settings);
    json_decref(in.made);
    free(in.tokens);
    free(in.types);
    free(in.merges);
    return status;
}
