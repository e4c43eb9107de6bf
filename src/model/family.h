// Telling the members of the family apart. Their sizes are equal, so it takes a chat template, a constant or a name.
#pragma once

#include "format/gguf.h"

typedef enum { EM_FAMILY_UNKNOWN, EM_FAMILY_M3, EM_FAMILY_M31 } em_family;

typedef struct {
    em_family family;
    bool released; // the released template itself, white space at the ends of lines aside
} em_template_identity;

// `source` is Jinja text; its `data` may be NULL.
em_template_identity em_identify_template(em_string source);

// By the RoPE base, in a model of the released sizes. Unlike a template, no publisher edits that.
em_family em_family_by_rope(const em_gguf *model);
// By the nominal size of a picture, which converters copy from the config, in a vision file of the released sizes.
em_family em_family_by_picture_size(const em_gguf *mmproj);

// What the name of a file or a model says plainly, as "MiniMax M3" and "m3.1-flash" do.
em_family em_family_in_name(em_string name);
// False if either is unknown.
bool em_families_differ(em_family a, em_family b);

// "MiniMax-M3" or "MiniMax-M3.1-Flash". An unknown family counts as M3.
const char *em_family_name(em_family family);
