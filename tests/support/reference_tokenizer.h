// Tokenizing as it is defined, without the library's shortcuts. It takes quadratic time.
#pragma once

#include "base/util.h"
#include "emtri.h"

// Whether valid UTF-8, taken as plain text, gets the same pieces and tokens from the library.
bool tokenizes_as_reference(const emtri_vocabulary *vocabulary, em_string text);
