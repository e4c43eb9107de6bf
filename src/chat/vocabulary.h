// A model's tokenizer together with its chat format.
#pragma once

#include "chat/grammar/constraint.h"
#include "text/tokenizer.h"

struct emtri_vocabulary {
    em_tokenizer tokenizer;
    bool is_m31;            // the prompt format is M3.1-Flash's, and not M3's
    em_token_list textless; // the ids that have no text, ascending
    struct em_lazy_index *lazy;
};

// Made at the first call, since most runs never constrain a reply. Thread-safe; it lives as long as the vocabulary.
emtri_status em_vocabulary_token_index(const emtri_vocabulary *vocabulary, const em_token_index **index,
                                       emtri_error *error);
