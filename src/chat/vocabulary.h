// A model's tokenizer together with its chat format.
#pragma once

#include "text/tokenizer.h"

struct emtri_vocabulary {
    em_tokenizer tokenizer;
    bool is_m31; // the prompt format is M3.1-Flash's, and not M3's
};
