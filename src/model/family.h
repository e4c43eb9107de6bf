// Telling the members of the family apart. Their sizes are equal, so only the chat template does it.
#pragma once

#include "base/util.h"

typedef enum { EM_FAMILY_UNKNOWN, EM_FAMILY_M3, EM_FAMILY_M31 } em_family;

typedef struct {
    em_family family;
    bool released; // the released template itself, white space at the ends of lines aside
} em_template_identity;

// `source` is Jinja text; its `data` may be NULL.
em_template_identity em_identify_template(em_string source);

// "MiniMax-M3" or "MiniMax-M3.1-Flash". An unknown family counts as M3.
const char *em_family_name(em_family family);
