#include "support/reference_tokenizer.h"

#include "base/scan.h"
#include "chat/vocabulary.h"
#include "text/unicode.h"

#include <stdlib.h>

// The higher the later, and UINT32_MAX if the two do not merge.
static uint32_t rank_of(const em_bpe *bpe, int32_t left, int32_t right) {
    return (uint32_t)em_id_map_find(&bpe->ranks, em_pair_key(left, right))->id;
}

// Writes at most one token for each byte, and counts them.
static size_t merge_piece(const em_bpe *bpe, em_string piece, int32_t *tokens) {
    size_t count = piece.length;
    for (size_t i = 0; i < count; i++)
        tokens[i] = bpe->byte_tokens[(uint8_t)piece.data[i]];
    for (;; count--) {
        uint32_t best = UINT32_MAX;
        size_t place = 0;
        for (size_t i = 0; i + 1 < count; i++) {
            const uint32_t rank = rank_of(bpe, tokens[i], tokens[i + 1]);
            if (rank < best) {
                best = rank;
                place = i;
            }
        }
        if (best == UINT32_MAX)
            return count;
        tokens[place] = bpe->merges[best].result;
        memmove(tokens + place + 1, tokens + place + 2, (count - place - 2) * sizeof *tokens);
    }
}

// False if the library splits the text otherwise than the pattern alone does.
static bool encode(const em_tokenizer *tokenizer, em_string text, int32_t *tokens, size_t *count) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    bool same = true;
    while (same && text.length > 0) {
        pcre2_match(tokenizer->pattern.code, (PCRE2_SPTR)text.data, text.length, 0, 0, match, NULL);
        const size_t length = pcre2_get_ovector_pointer(match)[1];
        em_string piece;
        same = em_take_piece(&tokenizer->pattern, match, &text, &piece, NULL) == EMTRI_OK && piece.length == length;
        if (same)
            *count += merge_piece(&tokenizer->bpe, piece, tokens + *count);
    }
    pcre2_match_data_free(match);
    return same;
}

bool tokenizes_as_reference(const emtri_vocabulary *vocabulary, em_string text) {
    em_buffer normalised = {0};
    em_append_nfc(&normalised, text, NULL);
    int32_t *wanted = calloc(normalised.length + 1, sizeof *wanted);
    size_t wanted_count = 0;
    int32_t *got = NULL;
    int count = 0;
    const bool same = encode(&vocabulary->tokenizer, em_buffer_string(&normalised), wanted, &wanted_count) &&
                      emtri_tokenize(vocabulary, text.data, text.length, true, &got, &count, NULL) == EMTRI_OK &&
                      (size_t)count == wanted_count && (count == 0 || memcmp(got, wanted, count * sizeof *got) == 0);
    emtri_free(got);
    free(wanted);
    em_buffer_free(&normalised);
    return same;
}
