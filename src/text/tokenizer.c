#include "text/tokenizer.h"

#include "base/error.h"
#include "base/scan.h"

#include <stdlib.h>

static emtri_status check_kind(const em_gguf *gguf, emtri_error *error) {
    const char *path = gguf->file.path;
    const em_string model = em_gguf_string(gguf, "tokenizer.ggml.model");
    const em_string pattern = em_gguf_string(gguf, "tokenizer.ggml.pre");
    if (!model.data)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the file has no tokenizer; give the language model's GGUF file",
                       path);
    if (!em_string_is(model, "gpt2"))
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the tokenizer is of the kind \"%.*s\", not MiniMax-M3's \"gpt2\"",
                       path, EM_SHOW(model));
    if (pattern.data && !em_string_is(pattern, "minimax-m2"))
        return EM_FAIL(error, EMTRI_ERROR_FILE,
                       "%s: the tokenizer splits text as \"%.*s\", not as MiniMax-M3 does; if that name is wrong, "
                       "override it with tokenizer.ggml.pre=str:minimax-m2",
                       path, EM_SHOW(pattern));
    return EMTRI_OK;
}

static int compare_added(const void *a, const void *b) {
    const em_added_token *left = a;
    const em_added_token *right = b;
    if (left->text.data[0] != right->text.data[0])
        return (uint8_t)left->text.data[0] - (uint8_t)right->text.data[0];
    if (left->text.length != right->text.length)
        return left->text.length > right->text.length ? -1 : 1;
    return left->token - right->token;
}

static emtri_status index_added_tokens(em_tokenizer *tokenizer, emtri_error *error) {
    const em_token_table *table = &tokenizer->table;
    size_t count = 0;
    for (int32_t token = 0; token < table->count; token++)
        count += table->is_added[token];
    tokenizer->added = calloc(count + 1, sizeof *tokenizer->added);
    if (!tokenizer->added)
        return EM_OUT_OF_MEMORY(error);
    em_added_token *next = tokenizer->added;
    for (int32_t token = 0; token < table->count; token++) {
        if (!table->is_added[token])
            continue;
        const em_string text = em_token_text(table, token);
        *next++ = (em_added_token){text, token};
        tokenizer->added_starts[(uint8_t)text.data[0] + 1]++;
    }
    for (int byte = 0; byte < 256; byte++)
        tokenizer->added_starts[byte + 1] += tokenizer->added_starts[byte];
    qsort(tokenizer->added, count, sizeof *tokenizer->added, compare_added);
    return EMTRI_OK;
}

emtri_status em_tokenizer_read(em_tokenizer *tokenizer, const em_gguf *gguf, emtri_error *error) {
    EM_TRY(check_kind(gguf, error));
    EM_TRY(em_token_table_read(&tokenizer->table, gguf, error));
    EM_TRY(em_bpe_read(&tokenizer->bpe, &tokenizer->table, gguf, error));
    EM_TRY(index_added_tokens(tokenizer, error));
    return em_split_pattern_compile(&tokenizer->pattern, error);
}

void em_tokenizer_free(em_tokenizer *tokenizer) {
    em_token_table_free(&tokenizer->table);
    em_bpe_free(&tokenizer->bpe);
    free(tokenizer->added);
    em_split_pattern_free(&tokenizer->pattern);
}

const em_added_token *em_added_token_at(const em_tokenizer *tokenizer, em_string text) {
    const uint8_t first = (uint8_t)text.data[0];
    for (int i = tokenizer->added_starts[first]; i < tokenizer->added_starts[first + 1]; i++)
        if (em_string_has_prefix(text, tokenizer->added[i].text))
            return &tokenizer->added[i];
    return NULL;
}

int32_t em_added_token_id(const em_tokenizer *tokenizer, em_string text) {
    const em_added_token *added = em_added_token_at(tokenizer, text);
    return added && added->text.length == text.length ? added->token : EM_NO_TOKEN;
}
