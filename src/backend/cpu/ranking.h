// Keeping the best few of many scores, for the router and the indexer alike.
#pragma once

#include <stdint.h>

typedef struct {
    float score;
    int32_t index; // negative in a place not yet filled
} em_candidate;

void em_ranking_clear(em_candidate *best, int places);

// `best` is kept in falling order. Offer equal scores by rising index, and the lower index wins.
// An empty place takes any score, so even NaN leaves valid indices.
static inline void em_ranking_offer(em_candidate *best, int places, em_candidate offered) {
    int place = places;
    while (place > 0 && (best[place - 1].index < 0 || offered.score > best[place - 1].score)) {
        if (place < places)
            best[place] = best[place - 1];
        place--;
    }
    if (place < places)
        best[place] = offered;
}

// The indices of a full ranking, ascending.
void em_ranking_indices(int32_t *out, const em_candidate *best, int places);
