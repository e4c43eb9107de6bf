#include "backend/cpu/ranking.h"

void em_ranking_clear(em_candidate *best, int places) {
    for (int place = 0; place < places; place++)
        best[place] = (em_candidate){.index = -1};
}

// An insertion sort: the lists are short, and qsort may allocate.
void em_ranking_indices(int32_t *out, const em_candidate *best, int places) {
    for (int i = 0; i < places; i++) {
        int at = i;
        for (; at > 0 && out[at - 1] > best[i].index; at--)
            out[at] = out[at - 1];
        out[at] = best[i].index;
    }
}
