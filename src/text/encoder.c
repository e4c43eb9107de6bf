// The model's order of work: cut out the added tokens, apply NFC, split by the pattern, merge each piece.
#include "text/encoder.h"

#include "base/scan.h"
#include "text/unicode.h"

#include <stdlib.h>

// NFC may triple a text, and positions in a piece are 32-bit.
enum { MAX_TEXT_MIB = 512 };

enum { BATCH_PIECES = 32 };

// A batch is split first, so that its look-ups wait for memory together.
static emtri_status encode_pieces(em_encoder *encoder, em_string text) {
    const em_tokenizer *tokenizer = encoder->tokenizer;
    if (!encoder->match)
        encoder->match = pcre2_match_data_create(1, NULL);
    if (!encoder->match)
        return EM_OUT_OF_MEMORY(encoder->error);
    while (text.length > 0) {
        em_string pieces[BATCH_PIECES];
        int count = 0;
        for (; count < BATCH_PIECES && text.length > 0; count++) {
            EM_TRY(em_take_piece(&tokenizer->pattern, encoder->match, &text, &pieces[count], encoder->error));
            em_token_prefetch(tokenizer->bpe.table, pieces[count]);
        }
        for (int i = 0; i < count; i++)
            EM_TRY(em_bpe_encode(&tokenizer->bpe, pieces[i], &encoder->scratch, &encoder->tokens, encoder->error));
    }
    return EMTRI_OK;
}

static emtri_status encode_pending(em_encoder *encoder) {
    EM_TRY(encoder->status);
    EM_TRY(em_buffer_status(&encoder->pending, encoder->error));
    if (encoder->pending.length == 0)
        return EMTRI_OK;
    if (encoder->pending.length > (size_t)MAX_TEXT_MIB << 20)
        return EM_FAIL(encoder->error, EMTRI_ERROR_ARGUMENT, "the text is longer than the tokenizer's limit of %d MiB",
                       MAX_TEXT_MIB);
    em_buffer_clear(&encoder->normalised);
    EM_TRY(em_append_nfc(&encoder->normalised, em_buffer_string(&encoder->pending), encoder->error));
    em_buffer_clear(&encoder->pending);
    return encode_pieces(encoder, em_buffer_string(&encoder->normalised));
}

void em_encode_plain(em_encoder *encoder, em_string text) {
    em_buffer_append(&encoder->pending, text);
}

void em_encode_token(em_encoder *encoder, int32_t token) {
    encoder->status = encode_pending(encoder);
    if (encoder->status == EMTRI_OK)
        encoder->status = em_token_list_add(&encoder->tokens, token, encoder->error);
}

void em_encode_marked(em_encoder *encoder, em_string text) {
    size_t at = 0;
    while (at < text.length) {
        const em_added_token *added = em_added_token_at(encoder->tokenizer, em_string_after(text, at));
        if (!added) {
            at++;
            continue;
        }
        em_encode_plain(encoder, (em_string){text.data, at});
        em_encode_token(encoder, added->token);
        text = em_string_after(text, at + added->text.length);
        at = 0;
    }
    em_encode_plain(encoder, text);
}

emtri_status em_encoder_finish(em_encoder *encoder, int32_t **tokens, int *count) {
    const emtri_status status = encode_pending(encoder);
    em_buffer_free(&encoder->pending);
    em_buffer_free(&encoder->normalised);
    pcre2_match_data_free(encoder->match);
    em_bpe_scratch_free(&encoder->scratch);
    if (status != EMTRI_OK) {
        free(encoder->tokens.ids);
        encoder->tokens = (em_token_list){0};
    }
    *tokens = encoder->tokens.ids;
    *count = encoder->tokens.count;
    return status;
}
