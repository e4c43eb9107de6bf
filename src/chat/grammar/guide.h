// Follows one call's arguments through the grammar of their schema, and tells the reply's parser what each element is.
// The constraint and the parser thus share one reading, which is why constrained arguments are valid.
#pragma once

#include "chat/grammar/grammar.h"
#include "chat/schema.h"

typedef struct em_guide em_guide;

typedef struct {
    unsigned types; // those that the schema names here
    bool takes_any_string;
    unsigned parent_types; // what its parent can still be
} em_guided_start;

typedef struct {
    unsigned types; // what the element is, or 0 if the schema does not care
    json_t *nulls;  // an object of the members that were left out for null, or NULL; the caller owns it
} em_guided_end;

// The grammar must outlive the result, which is NULL if memory runs out.
em_guide *em_guide_create(const em_grammar *grammar, int rule);
void em_guide_free(em_guide *guide);

// Each gives false, now and from then on, once the markup departs from the grammar. So does a NULL guide.
bool em_guide_add_text(em_guide *guide, em_string text);
bool em_guide_open(em_guide *guide, em_string name, em_guided_start *start);
bool em_guide_close(em_guide *guide, em_guided_end *end);
bool em_guide_out_of_memory(const em_guide *guide);
