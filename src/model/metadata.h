// A model's metadata as the user's options amend it.
#pragma once

#include "format/gguf.h"

// Opens the first file behind `path` and applies the overrides. `options` is not NULL.
emtri_status em_metadata_open(em_gguf *gguf, const char *path, const emtri_file_options *options, emtri_error *error);
