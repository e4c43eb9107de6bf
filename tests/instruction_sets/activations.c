// Quantising activations, and the FFN's activation.
#include "instruction_sets/checks.h"

#include <math.h>

// A damaged weight must reach the logits as NaN, where the sampler refuses it.
static void check_nan(em_comparison *self) {
    em_case_begin(self, "NaN");
    float values[EM_GROUP_WIDTH];
    for (int position = 0; position < EM_GROUP_WIDTH; position++) {
        for (int i = 0; i < EM_GROUP_WIDTH; i++)
            values[i] = i == position ? NAN : 1;
        em_input_chunk chunk;
        self->fast->quantise(&chunk, values, EM_GROUP_WIDTH);
        em_case_expect(self, isnan(chunk.scales[0]), "it outlasts quantising");
    }
    for (int i = 0; i < 2; i++) {
        float gate[] = {NAN, 1};
        (i ? self->fast : &self->plain)->activate(gate, (const float[]){1, NAN}, 2, 1.702F, 7);
        em_case_expect(self, isnan(gate[0]) && isnan(gate[1]), "it outlasts the activation");
    }
}

void check_activations(em_comparison *self) {
    em_compare_quantising(self);
    for (int count = 1; count < 70; count++)
        em_compare_activation(self, count);
    check_nan(self);
}
