// usage: kernels_check [SET...]
// Checks the named instruction sets, which the processor must have, or else all that it has.
#include "instruction_sets/checks.h"

#include "backend/cpu/trial.h"

#include <stdio.h>
#include <stdlib.h>

enum { EXIT_SKIPPED = 77, MOST_SETS = 8 };

typedef struct {
    em_kernels tables[MOST_SETS];
    int count;
} kernel_sets;

void expect(bool condition, const char *what) {
    if (condition)
        return;
    fprintf(stderr, "expected that %s\n", what);
    exit(EXIT_FAILURE);
}

// From the lowest to the highest.
static void add_usable_sets(kernel_sets *sets) {
    em_kernels kernels;
    for (em_kernels_best(&kernels); strcmp(kernels.name, "plain") != 0; em_kernels_step_down(&kernels)) {
        expect(sets->count < MOST_SETS, "stepping down ends with the plain kernels");
        memmove(sets->tables + 1, sets->tables, sets->count++ * sizeof kernels);
        sets->tables[0] = kernels;
    }
}

static void check_choosing(const kernel_sets *sets) {
    em_kernels kernels;
    emtri_error error;
    expect(em_kernels_up_to(&kernels, "plain", &error) == EMTRI_OK && !kernels.quantise, "plain can be forced");
    expect(em_kernels_up_to(&kernels, "sse9", &error) == EMTRI_ERROR_ARGUMENT, "an unknown name is refused");
    expect(strstr(error.message, "\"sse9\"") && strstr(error.message, "plain, "),
           "the refusal has the name and a list");
    for (int i = 0; i < sets->count; i++)
        expect(strstr(error.message, sets->tables[i].name), "the list has every set");
    expect(em_kernels_up_to(&kernels, NULL, &error) == EMTRI_OK, "no name is needed");
    expect(strcmp(kernels.name, sets->tables[sets->count - 1].name) == 0, "the default is the highest");
}

static bool passes(const em_kernels *kernels) {
    em_comparison comparison;
    em_comparison_open(&comparison, kernels, 1);
    expect(em_case_goes_on(&comparison), "there is memory");
    for (uint32_t id = 0; id < EM_TYPE_ID_LIMIT; id++)
        if (em_weight_type_by_id(id))
            check_type(&comparison, em_weight_type_by_id(id));
    check_activations(&comparison);
    check_attention(&comparison);
    em_comparison_close(&comparison);
    const em_type_set every_type = UINT64_MAX;
    if (em_case_goes_on(&comparison) && em_kernels_try(kernels, every_type, &comparison.failure) == EMTRI_OK) {
        printf("%s matches the plain kernels\n", kernels->name);
        return true;
    }
    fprintf(stderr, "%s, %s\n", kernels->name, comparison.failure.message);
    return false;
}

static const em_kernels *find_set(const kernel_sets *sets, const char *name) {
    for (int i = 0; i < sets->count; i++)
        if (strcmp(sets->tables[i].name, name) == 0)
            return &sets->tables[i];
    fprintf(stderr, "the build or the processor lacks %s\n", name);
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
    static kernel_sets sets;
    add_usable_sets(&sets);
    if (argc == 1 && sets.count == 0) {
        puts("this processor has only the plain kernels");
        return EXIT_SKIPPED;
    }
    bool all_pass = true;
    for (int i = 1; i < argc; i++)
        all_pass &= passes(find_set(&sets, argv[i]));
    for (int i = 0; argc == 1 && i < sets.count; i++)
        all_pass &= passes(&sets.tables[i]);
    check_choosing(&sets);
    return all_pass ? EXIT_SUCCESS : EXIT_FAILURE;
}
