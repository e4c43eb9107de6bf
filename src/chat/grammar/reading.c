// Markup has no types, so one element may complete several forms. This chooses the JSON that it stands for.
#include "chat/grammar/values.h"

// Forms of one rank read the same text as the same value. The lowest is preferred.
static int rank_of(const em_matcher *matcher, em_candidate candidate) {
    static const unsigned ranks[] = {EM_FORM_STRING | EM_FORM_LISTED_STRINGS, EM_FORM_ARRAY, EM_FORM_OBJECT,
                                     EM_FORM_LITERALS | EM_FORM_NUMBER | EM_FORM_BLANK};
    int rank = 0;
    while (!(ranks[rank] & em_form_of(matcher, candidate)->kind))
        rank++;
    return rank;
}

static bool is_preferred(const em_matcher *matcher, em_candidate one, em_candidate other) {
    if (rank_of(matcher, one) != rank_of(matcher, other))
        return rank_of(matcher, one) < rank_of(matcher, other);
    return em_required_left(matcher, one) < em_required_left(matcher, other);
}

const em_candidate *em_reading_of(const em_matcher *matcher, const em_cursor *cursor) {
    const em_candidate *best = NULL;
    for (int i = cursor->value.candidates.first; i < em_span_end(cursor->value.candidates); i++) {
        const em_candidate *candidate = &matcher->candidates.items[i];
        if ((em_form_of(matcher, *candidate)->kind & cursor->value.rivals) &&
            em_is_complete(matcher, cursor, *candidate) && (!best || is_preferred(matcher, *candidate, *best)))
            best = candidate;
    }
    return best;
}

bool em_is_left_out(const em_matcher *matcher, const em_cursor *cursor, const em_word *member) {
    return member->is_required && !em_is_name_taken(matcher, cursor, member->text);
}

bool em_reads_alike(const em_matcher *matcher, const em_cursor *cursor, em_candidate one, em_candidate other) {
    const int left_out = em_required_left(matcher, one);
    if (rank_of(matcher, one) != rank_of(matcher, other) || left_out != em_required_left(matcher, other))
        return false;
    const em_word *words = matcher->grammar->words.items;
    const em_span members = em_form_of(matcher, one)->words;
    for (int i = members.first; left_out > 0 && i < em_span_end(members); i++) {
        const em_word *twin = em_find_word(words, em_form_of(matcher, other)->words, words[i].text);
        if (!(twin && twin->is_required) && em_is_left_out(matcher, cursor, &words[i]))
            return false;
    }
    return true;
}
