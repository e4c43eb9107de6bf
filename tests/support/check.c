#include "support/check.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_SKIPPED = 77 };

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_msg("\"%s\" does not contain \"%s\"", text, part);
}

void assert_floats_close(const float *got, const float *wanted, size_t count, double tolerance, const char *what) {
    for (size_t i = 0; i < count; i++)
        if (!(fabs((double)got[i] - wanted[i]) <= tolerance))
            fail_msg("%s: value %zu is %.9g, not %.9g within %.3g", what, i, got[i], wanted[i], tolerance);
}

const char *reference_path(const char *relative_path) {
    static char path[PATH_MAX];
    const char *root = getenv("EMTRI_TEST_DATA");
    if (!root)
        root = EMTRI_SOURCE_DIR "/../shared";
    snprintf(path, sizeof path, "%s/model/fixtures", root);
    if (access(path, F_OK) != 0) {
        fprintf(stderr, "no reference data at %s; set EMTRI_TEST_DATA\n", root);
        exit(getenv("EMTRI_REQUIRE_TEST_DATA") ? EXIT_FAILURE : EXIT_SKIPPED);
    }
    snprintf(path, sizeof path, "%s/%s", root, relative_path);
    return path;
}

void *read_whole_file(const char *path, size_t *bytes) {
    FILE *file = fopen(path, "rb");
    if (!file)
        fail_msg("cannot open %s", path);
    fseek(file, 0, SEEK_END);
    *bytes = (size_t)ftell(file);
    rewind(file);
    char *data = calloc(*bytes + 1, 1);
    assert_non_null(data);
    assert_int_equal(fread(data, 1, *bytes, file), *bytes);
    fclose(file);
    return data;
}
