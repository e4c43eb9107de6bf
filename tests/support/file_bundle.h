// Several files as one input of a fuzzer. Each begins with a line "@@NAME"; file_bundle.py joins them so.
#pragma once

#include "base/path.h"
#include "base/util.h"

// Its `data` is NULL if the bundle has no file of this name.
em_string bundle_file(em_string bundle, const char *name);

// In a folder in memory, which is the process's own and goes with it.
em_path bundle_path(const char *name);

// Writes `start` and then that many zeros, or removes the file if `start.data` is NULL. False if that fails.
bool bundle_store(const char *name, em_string start, size_t zeros);
