// A vocabulary's tokens, types and merges, and a text for it.
//
// Each line before the first empty one extends the toy vocabulary. One that begins with a digit is a token of that
// type. Any other is a merge, and with a + before it, the merge's result becomes a token too.
#include "base/scan.h"
#include "chat/vocabulary.h"
#include "fuzz.h"
#include "support/reference_tokenizer.h"
#include "support/toy_vocabulary.h"
#include "text/unicode.h"

#include <ctype.h>
#include <stdlib.h>

enum { MOST_LINES = 64, NORMAL_TYPE = 1 };

typedef struct {
    toy_token tokens[MOST_LINES];
    const char *merges[MOST_LINES];
    int token_count, merge_count;
} additions;

static char *without_space(const char *merge) {
    char *joined = strdup(merge);
    char *space = strchr(joined, ' ');
    if (space)
        memmove(space, space + 1, strlen(space));
    return joined;
}

// Ends the lines in place, and gives what follows them. The caller frees the tokens' spellings.
static const char *read_lines(additions *added, char *rest) {
    for (int i = 0; i < MOST_LINES && rest; i++) {
        const char *line = strsep(&rest, "\n");
        if (!*line)
            break;
        if (isdigit((uint8_t)*line))
            added->tokens[added->token_count++] = (toy_token){strdup(line + 1), *line - '0'};
        else
            added->merges[added->merge_count++] = line + (*line == '+');
        if (*line == '+')
            added->tokens[added->token_count++] = (toy_token){without_space(line + 1), NORMAL_TYPE};
    }
    return rest ? rest : "";
}

// Added tokens are cut out first, and the text between them is normalised.
static void require_marked_tokens_spell(const emtri_vocabulary *vocabulary, em_string text) {
    em_buffer wanted = {0};
    size_t start = 0;
    for (size_t at = 0; at < text.length;) {
        const em_added_token *added = em_added_token_at(&vocabulary->tokenizer, em_string_after(text, at));
        if (added) {
            em_append_nfc(&wanted, (em_string){text.data + start, at - start}, NULL);
            em_buffer_append(&wanted, added->text);
            start = at + added->text.length;
        }
        at = added ? start : at + 1;
    }
    em_append_nfc(&wanted, em_string_after(text, start), NULL);

    int32_t *tokens;
    int count;
    REQUIRE(emtri_tokenize(vocabulary, text.data, text.length, false, &tokens, &count, NULL) == EMTRI_OK);
    size_t length;
    char *got = decode_tokens(vocabulary, tokens, count, &length);
    REQUIRE(em_strings_equal((em_string){got, length}, em_buffer_string(&wanted)));
    free(got);
    emtri_free(tokens);
    em_buffer_free(&wanted);
}

static void check_text(const emtri_vocabulary *vocabulary, em_string text) {
    text.length = em_utf8_valid_bytes(text);
    require_marked_tokens_spell(vocabulary, text);
    REQUIRE(tokenizes_as_reference(vocabulary, text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *input = strndup((const char *)data, size);
    additions added = {0};
    const char *text = read_lines(&added, input);
    const toy_changes changes = {.extra_tokens = added.tokens,
                                 .extra_token_count = added.token_count,
                                 .extra_merges = added.merges,
                                 .extra_merge_count = added.merge_count};
    emtri_error error = {0};
    emtri_vocabulary *vocabulary;
    if (fuzz_accepted(toy_vocabulary_try(&vocabulary, changes, NULL, &error), &error))
        check_text(vocabulary, em_string_of(text));
    emtri_vocabulary_close(vocabulary);
    for (int i = 0; i < added.token_count; i++)
        free((char *)added.tokens[i].spelling);
    free(input);
    return 0;
}
