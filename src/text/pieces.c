#include "text/pieces.h"

#include "base/scan.h"

// The model's pattern has \s here. PCRE2's \s would also take U+180E, which the model's tokenizer does not.
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"

// clang-format off
static const char split_pattern[] =
    LEAD UPPER "*" LOWER "+" CONTRACTION
    "|" LEAD UPPER "+" LOWER "*" CONTRACTION
    "|\\p{N}{1,3}"
    "| ?[^" SPACE "\\p{L}\\p{N}]+[\\r\\n/]*"
    "|[" SPACE "]*[\\r\\n]+"
    "|[" SPACE "]+(?![^" SPACE "])"
    "|[" SPACE "]+";
// clang-format on

emtri_status em_split_pattern_compile(em_split_pattern *pattern, emtri_error *error) {
    int code;
    PCRE2_SIZE offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)split_pattern, PCRE2_ZERO_TERMINATED,
                                  PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED, &code, &offset, NULL);
    if (!pattern->code)
        return EM_FAIL(error, EMTRI_ERROR_MEMORY, "PCRE2 cannot compile the tokenizer's pattern (its error %d)", code);
    // Where the system forbids generated code this fails, and PCRE2 interprets the pattern.
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE);
    pattern->limits = pcre2_match_context_create(NULL);
    if (!pattern->limits)
        return EM_OUT_OF_MEMORY(error);
    // The pattern takes linear time, but the default limit would refuse a run of millions of one character.
    pcre2_set_match_limit(pattern->limits, UINT32_MAX);
    return EMTRI_OK;
}

void em_split_pattern_free(em_split_pattern *pattern) {
    pcre2_code_free(pattern->code);
    pcre2_match_context_free(pattern->limits);
}

static bool is_within(char byte, char lowest, char highest) {
    return byte >= lowest && byte <= highest;
}

static size_t skip_range(em_string text, size_t at, char lowest, char highest) {
    while (at < text.length && is_within(text.data[at], lowest, highest))
        at++;
    return at;
}

// Most pieces are ASCII words, the pattern's first case, and calling PCRE2 takes longer than finding their end. This
// gives 0 for any other piece, and for a word that may go on.
static size_t ascii_word_bytes(em_string text) {
    const char first = text.data[0];
    const bool has_lead = is_within(first, ' ', '/') || first == '_';
    const size_t lower_start = skip_range(text, has_lead, 'A', 'Z');
    const size_t end = skip_range(text, lower_start, 'a', 'z');
    const bool may_go_on = end < text.length && ((uint8_t)text.data[end] >= 0x80 || text.data[end] == '\'');
    return end > lower_start && !may_go_on ? end : 0;
}

emtri_status em_take_piece(const em_split_pattern *pattern, pcre2_match_data *match, em_string *text, em_string *piece,
                           emtri_error *error) {
    size_t length = ascii_word_bytes(*text);
    if (length == 0) {
        // Every character begins a match, and no match is empty.
        const int code = pcre2_match(pattern->code, (PCRE2_SPTR)text->data, text->length, 0, PCRE2_NO_UTF_CHECK, match,
                                     pattern->limits);
        if (code < 0)
            return EM_FAIL(error, EMTRI_ERROR_MEMORY, "PCRE2 cannot split the text (its error %d)", code);
        length = pcre2_get_ovector_pointer(match)[1];
    }
    *piece = (em_string){text->data, length};
    *text = em_string_after(*text, length);
    return EMTRI_OK;
}
