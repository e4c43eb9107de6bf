// Tells whether an open file has been written to. Renaming it, deleting it or giving its name to another is no change.
#pragma once

#include "base/file.h"

// When it was last written, in nanoseconds.
uint64_t em_file_stamp(const em_file *file);

// Fails unless it still has that stamp, and the length with which it was opened. Thread-safe.
emtri_status em_file_check_stamp(const em_file *file, uint64_t stamp, emtri_error *error);
