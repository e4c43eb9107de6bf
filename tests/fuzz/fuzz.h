// What every fuzz target includes.
#pragma once

#include "emtri.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Makes a broken promise a finding.
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

// Gives true for EMTRI_OK, and requires that any other status comes with a message of one line.
bool fuzz_accepted(emtri_status status, const emtri_error *error);

// The path of a file in memory that holds `data` until the next call.
const char *fuzz_file(const void *data, size_t size);
