// The attention kernels and the screen, at every width.
#include "instruction_sets/checks.h"

#include "backend/cpu/attention_kernels.h"

#include <math.h>

static void check_maxima_skip_nan(em_comparison *self) {
    em_case_begin(self, "maxima beside NaN");
    for (int nan_key = 0; nan_key < 9; nan_key++) {
        em_quad_scores scores;
        float maxima[EM_QUAD] = {0, 0, 0, 100};
        for (int i = 0; i < 9 * EM_QUAD; i++)
            scores.of_key[i / EM_QUAD][i % EM_QUAD] = i / EM_QUAD == nan_key ? NAN : (float)i;
        self->fast->attention->raise_maxima(maxima, &scores, 9);
        const float first = nan_key == 8 ? 28 : 32;
        em_case_expect_close(self, maxima, (const float[]){first, first + 1, first + 2, 100}, EM_QUAD, 0, "maximum");
    }
}

void check_attention(em_comparison *self) {
    for (int width = 16; width <= EM_MAX_HEAD_WIDTH; width += 16) {
        em_compare_attention(self, width);
        em_case_expect(self, em_attention_kernels_for(self->fast, width) == self->fast->attention, "it has kernels");
    }
    check_maxima_skip_nan(self);
    for (int width = EM_SCREEN_WIDTH_UNIT; width <= EM_MAX_HEAD_WIDTH; width += EM_SCREEN_WIDTH_UNIT) {
        em_compare_screen(self, width, false);
        em_compare_screen(self, width, true);
    }
}
