// What the library's own layers may ask of a sampler beyond emtri.h.
#pragma once

#include "emtri.h"

// From now on `token`, an id of the sampler's vocabulary, is never drawn, whatever its bias.
emtri_status em_sampler_ban(emtri_sampler *sampler, int32_t token, emtri_error *error);

// From now on a draw whose biases ban all that its logits allow is made without the biases, and does not fail.
void em_sampler_let_bans_yield(emtri_sampler *sampler);
