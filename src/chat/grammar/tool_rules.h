// Which tools' calls are held to their schemas, and by which rule of a grammar. The constraint and the reply's parser
// use the same rules.
#pragma once

#include "chat/grammar/grammar.h"

// Zeroed, it enforces the strict tools, and refuses one whose schema cannot be enforced.
typedef struct {
    const char *only_name; // the other tools cannot be called; NULL: all can
    bool is_forced;        // tools that are not strict are enforced too, as far as their schemas can be
    bool refuses_nothing;
} em_enforcement;

bool em_is_strict(const json_t *tool);

// Fills `rule_by_tool` with a member for each tool that can be called. Of two with one name the first counts.
emtri_status em_grammar_add_tools(em_grammar *grammar, const json_t *tools, em_enforcement enforcement,
                                  emtri_error *error);
// EM_NO_RULE if its calls are free. `grammar` may be NULL.
int em_rule_of_tool(const em_grammar *grammar, em_string name);
