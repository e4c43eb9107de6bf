#include "support/random_model.h"

#include "base/util.h"
#include "support/check.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

const char *random_model_path(int seed) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/random-%d.gguf", EMTRI_TEST_BUILD_DIR, seed);
    return path;
}

emtri_model *random_model_open(int seed) {
    emtri_error error;
    emtri_model *model;
    assert_ok(emtri_model_open(&model, random_model_path(seed), NULL, &error));
    return model;
}

int32_t *random_tokens(int count, uint64_t seed) {
    int32_t *tokens = malloc(count * sizeof *tokens);
    assert_non_null(tokens);
    for (int i = 0; i < count; i++)
        tokens[i] = (int32_t)(em_random_next(&seed) % RANDOM_MODEL_VOCABULARY);
    return tokens;
}
