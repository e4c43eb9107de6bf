// What every C test includes: cmocka, and checks that it lacks.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "emtri.h"

// Needs an `emtri_error error` in scope, and shows its message.
#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        if ((call) != EMTRI_OK)                                                                                        \
            fail_msg("%s", error.message);                                                                             \
    } while (0)

void assert_contains(const char *text, const char *part);

// Unlike cmocka's own comparison, this fails on NaN.
void assert_floats_close(const float *got, const float *wanted, size_t count, double tolerance, const char *what);

// A path inside the reference data, valid until the next call. Without that data the program exits as skipped, or as
// failed if EMTRI_REQUIRE_TEST_DATA is set.
const char *reference_path(const char *relative_path);

// The caller frees the bytes, which are followed by a NUL.
void *read_whole_file(const char *path, size_t *bytes);
