// Our JSON reader and writer, against jansson's reader.
#pragma once

#include "base/buffer.h"

bool is_json(em_string text);

// The text as our writer spells it, or nothing if it is no JSON. Requires that jansson agrees wherever it should.
em_buffer rewrite_checked_json(em_string text);
