// Each fast kernel against its plain one, on random shapes. It needs only libc, so that it also runs under an emulator
// and on a bare host.
#pragma once

#include "backend/cpu/comparison.h"
#include "base/util.h"
#include "support/random_blocks.h"

// A failure ends the program.
void expect(bool condition, const char *what);

void check_type(em_comparison *self, const em_weight_type *type);
void check_activations(em_comparison *self);
void check_attention(em_comparison *self);
