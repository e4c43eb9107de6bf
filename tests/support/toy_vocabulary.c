#include "support/toy_vocabulary.h"

#include "base/buffer.h"
#include "format/gguf.h"
#include "support/check.h"

#include <stdlib.h>
#include <unistd.h>

enum { NORMAL = 1, CONTROL = 3, USER_DEFINED, UNUSED };

static const toy_token later_tokens[TOY_SIZE - 256] = {
    {"aa", NORMAL},
    {"aaaa", NORMAL},
    {"bc", NORMAL},
    {"ab", NORMAL},
    {"abc", NORMAL},
    {"Ġt", NORMAL},
    {"ĊĊ", NORMAL},
    {"11", NORMAL},
    {"ï¿", NORMAL},
    {"\xEF\xBF\xBD", CONTROL},
    {"]~!b[", CONTROL},
    {"]~b]", CONTROL},
    {"[e~[", CONTROL},
    {"<mm:think>", USER_DEFINED},
    {"</mm:think>", USER_DEFINED},
    {"]<]minimax[>[", USER_DEFINED},
    {"<tool_call>", USER_DEFINED},
    {"</tool_call>", USER_DEFINED},
    {"]<]image[>[", CONTROL},
    {"<file", CONTROL},
    {"<filename>", CONTROL},
    {"[PAD1]", UNUSED},
    {"[PAD2]", UNUSED},
};

static const char *const merges[] = {"a a", "aa aa", "b c", "a b", "ab c", "Ġ t", "Ċ Ċ", "1 1", "ï ¿", "ï¿ ½"};

typedef struct {
    em_buffer bytes;
    uint64_t keys;
    toy_changes changes;
} metadata;

static void put_integer(em_buffer *out, uint64_t value, size_t bytes) {
    em_buffer_append(out, (em_string){(const char *)&value, bytes});
}

static void put_string(em_buffer *out, const char *text) {
    put_integer(out, strlen(text), 8);
    em_buffer_append_text(out, text);
}

static void put_key(metadata *out, const char *key, em_gguf_type type) {
    const bool omitted = out->changes.omitted_key && strcmp(key, out->changes.omitted_key) == 0;
    put_string(&out->bytes, omitted ? "another.key" : key);
    put_integer(&out->bytes, type, 4);
    out->keys++;
}

static void put_string_key(metadata *out, const char *key, const char *value) {
    put_key(out, key, EM_GGUF_STRING);
    put_string(&out->bytes, value);
}

static void put_list_key(metadata *out, const char *key, em_gguf_type item_type, size_t count) {
    put_key(out, key, EM_GGUF_ARRAY);
    put_integer(&out->bytes, item_type, 4);
    put_integer(&out->bytes, count, 8);
}

static void put_byte_token(em_buffer *out, int byte, int *next_stand_in) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int code_point = printable ? byte : (*next_stand_in)++;
    const char one_byte[] = {(char)code_point, 0};
    const char two_bytes[] = {(char)(0xC0 | code_point >> 6), (char)(0x80 | (code_point & 0x3F)), 0};
    put_string(out, code_point < 0x80 ? one_byte : two_bytes);
}

static toy_token later_token(const metadata *out, int token) {
    return token < TOY_SIZE ? later_tokens[token - 256] : out->changes.extra_tokens[token - TOY_SIZE];
}

static void put_tokens(metadata *out) {
    const int changed = out->changes.changed_token ? out->changes.changed_token : -1;
    const int count = TOY_SIZE + out->changes.extra_token_count;
    int next_stand_in = 0x100;
    put_list_key(out, "tokenizer.ggml.tokens", EM_GGUF_STRING, count);
    for (int token = 0; token < count; token++) {
        if (token == changed)
            put_string(&out->bytes, out->changes.changed_spelling);
        else if (token < 256)
            put_byte_token(&out->bytes, token, &next_stand_in);
        else
            put_string(&out->bytes, later_token(out, token).spelling);
    }
    put_list_key(out, "tokenizer.ggml.token_type", EM_GGUF_I32, count);
    for (int token = 0; token < count; token++) {
        const int32_t type = token < 256 ? NORMAL : later_token(out, token).type;
        put_integer(&out->bytes, token == changed ? out->changes.changed_type : type, 4);
    }
}

static void put_metadata(metadata *out) {
    const toy_changes *changes = &out->changes;
    put_string_key(out, "tokenizer.ggml.model", changes->model ? changes->model : "gpt2");
    put_string_key(out, "tokenizer.ggml.pre", changes->pattern_name ? changes->pattern_name : "minimax-m2");
    if (changes->chat_template)
        put_string_key(out, "tokenizer.chat_template", changes->chat_template);
    put_key(out, "tokenizer.ggml.eos_token_id", EM_GGUF_U32);
    put_integer(&out->bytes, TOY_FILENAME, 4); // wrong, as in some real files
    put_tokens(out);
    put_list_key(out, "tokenizer.ggml.merges", EM_GGUF_STRING, EM_COUNT(merges) + changes->extra_merge_count);
    for (size_t i = 0; i < EM_COUNT(merges); i++)
        put_string(&out->bytes, merges[i]);
    for (int i = 0; i < changes->extra_merge_count; i++)
        put_string(&out->bytes, changes->extra_merges[i]);
}

emtri_status toy_vocabulary_try(emtri_vocabulary **vocabulary, toy_changes changes, const emtri_file_options *options,
                                emtri_error *error) {
    metadata body = {.changes = changes};
    put_metadata(&body);
    em_buffer file = {0};
    em_buffer_append_text(&file, "GGUF");
    put_integer(&file, 3, 4);
    put_integer(&file, 0, 8);
    put_integer(&file, body.keys, 8);
    em_buffer_append(&file, em_buffer_string(&body.bytes));

    char path[] = TOY_FILE_PREFIX "XXXXXX";
    const int descriptor = mkstemp(path);
    assert_int_equal(write(descriptor, file.data, file.length), file.length);
    close(descriptor);
    em_buffer_free(&body.bytes);
    em_buffer_free(&file);
    const emtri_status status = emtri_vocabulary_open(vocabulary, path, options, error);
    unlink(path);
    return status;
}

emtri_vocabulary *toy_vocabulary_open(toy_changes changes) {
    emtri_error error;
    emtri_vocabulary *vocabulary;
    assert_ok(toy_vocabulary_try(&vocabulary, changes, NULL, &error));
    return vocabulary;
}

int toy_vocabulary_setup(void **state) {
    *state = toy_vocabulary_open((toy_changes){0});
    return 0;
}

int toy_vocabulary_teardown(void **state) {
    emtri_vocabulary_close(*state);
    return 0;
}

char *decode_tokens(const emtri_vocabulary *vocabulary, const int32_t *tokens, int count, size_t *length) {
    em_buffer text = {0};
    for (int i = 0; i < count; i++) {
        em_string bytes;
        bytes.data = emtri_token_bytes(vocabulary, tokens[i], &bytes.length);
        em_buffer_append(&text, bytes);
    }
    *length = text.length;
    return text.data ? text.data : strdup("");
}
