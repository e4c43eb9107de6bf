#include "chat/vocabulary.h"

#include "base/scan.h"
#include "model/family.h"
#include "model/metadata.h"
#include "text/encoder.h"
#include "text/unicode.h"

#include <pthread.h>
#include <stdlib.h>

enum { MAX_QUOTED_BYTES = 80 };

struct em_lazy_index {
    pthread_mutex_t lock;
    em_token_index *index;
};

// The start of the first line that is not blank, in whole characters.
static em_string first_line(em_string source) {
    const em_string line = em_trim_start(em_without_bom(source));
    size_t end = 0;
    while (end < EM_MIN(line.length, MAX_QUOTED_BYTES) && line.data[end] != '\n' && line.data[end] != '\r')
        end++;
    return (em_string){line.data, em_utf8_valid_bytes((em_string){line.data, end})};
}

// Templates are recognised and never run, so the user is told when theirs is not what will be rendered.
static em_family choose_format(const em_gguf *gguf, const emtri_file_options *options) {
    const em_string source =
        options->chat_template ? em_string_of(options->chat_template) : em_gguf_string(gguf, "tokenizer.chat_template");
    if (source.length == 0 && !options->chat_template)
        return em_family_by_rope(gguf);
    const char *origin = options->chat_template ? "given for" : "in";
    const em_template_identity identity = em_identify_template(source);
    const em_family family = identity.family == EM_FAMILY_UNKNOWN ? em_family_by_rope(gguf) : identity.family;
    if (identity.family == EM_FAMILY_UNKNOWN)
        em_warn(&options->observer, "the chat template %s %s is unknown (it begins \"%.*s\"); using %s's format",
                origin, gguf->file.path, EM_SHOW(first_line(source)), em_family_name(family));
    else if (!identity.released)
        em_warn(&options->observer,
                "the chat template %s %s is an edited form of %s's; using the released format, so the edits are not "
                "applied",
                origin, gguf->file.path, em_family_name(family));
    return family;
}

static emtri_status read_tokens(emtri_vocabulary *vocabulary, const em_gguf *gguf, emtri_error *error) {
    vocabulary->lazy = calloc(1, sizeof *vocabulary->lazy);
    if (!vocabulary->lazy)
        return EM_OUT_OF_MEMORY(error);
    pthread_mutex_init(&vocabulary->lazy->lock, NULL);
    EM_TRY(em_tokenizer_read(&vocabulary->tokenizer, gguf, error));
    for (int32_t token = 0; token < vocabulary->tokenizer.table.count; token++)
        if (em_token_text(&vocabulary->tokenizer.table, token).length == 0)
            EM_TRY(em_token_list_add(&vocabulary->textless, token, error));
    return EMTRI_OK;
}

static emtri_status read_vocabulary(emtri_vocabulary **vocabulary, const em_gguf *gguf,
                                    const emtri_file_options *options, emtri_error *error) {
    emtri_vocabulary *made = calloc(1, sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    const emtri_status status = read_tokens(made, gguf, error);
    if (status != EMTRI_OK) {
        emtri_vocabulary_close(made);
        return status;
    }
    made->is_m31 = choose_format(gguf, options) == EM_FAMILY_M31;
    *vocabulary = made;
    return EMTRI_OK;
}

emtri_status emtri_vocabulary_open(emtri_vocabulary **vocabulary, const char *path, const emtri_file_options *options,
                                   emtri_error *error) {
    *vocabulary = NULL;
    const emtri_file_options chosen = options ? *options : (emtri_file_options){0};
    em_gguf gguf;
    EM_TRY(em_metadata_open(&gguf, path, &chosen, error));
    const emtri_status status = read_vocabulary(vocabulary, &gguf, &chosen, error);
    em_gguf_close(&gguf);
    return status;
}

void emtri_vocabulary_close(emtri_vocabulary *vocabulary) {
    if (!vocabulary)
        return;
    if (vocabulary->lazy) {
        em_token_index_free(vocabulary->lazy->index);
        pthread_mutex_destroy(&vocabulary->lazy->lock);
    }
    free(vocabulary->lazy);
    free(vocabulary->textless.ids);
    em_tokenizer_free(&vocabulary->tokenizer);
    free(vocabulary);
}

emtri_status em_vocabulary_token_index(const emtri_vocabulary *vocabulary, const em_token_index **index,
                                       emtri_error *error) {
    struct em_lazy_index *lazy = vocabulary->lazy;
    pthread_mutex_lock(&lazy->lock);
    const emtri_status status =
        lazy->index ? EMTRI_OK : em_token_index_create(&lazy->index, &vocabulary->tokenizer, error);
    *index = lazy->index;
    pthread_mutex_unlock(&lazy->lock);
    return status;
}

emtri_status emtri_tokenize(const emtri_vocabulary *vocabulary, const char *text, size_t length, bool plain,
                            int32_t **tokens, int *count, emtri_error *error) {
    const em_string source = {text, length};
    em_encoder encoder = {.tokenizer = &vocabulary->tokenizer, .error = error, .status = em_utf8_check(source, error)};
    if (plain)
        em_encode_plain(&encoder, source);
    else
        em_encode_marked(&encoder, source);
    return em_encoder_finish(&encoder, tokens, count);
}

const char *emtri_token_bytes(const emtri_vocabulary *vocabulary, int32_t token, size_t *length) {
    const em_string bytes = em_token_text(&vocabulary->tokenizer.table, token);
    *length = bytes.length;
    return bytes.data;
}
