// Chooses the kernels at run time. The build defines BUILT_... for each set that its compiler knows.
#include "backend/cpu/instruction_sets.h"

#include "backend/cpu/trial.h"
#include "base/error.h"
#include "base/processor.h"
#include "base/util.h"

#include <stdio.h>

typedef struct {
    const char *name;
    bool (*is_usable)(void);
    void (*add)(em_kernels *kernels);
} instruction_set;

// From the slowest to the fastest.
static const instruction_set sets[] = {
    {"plain", NULL, NULL},
#ifdef BUILT_avx2
    {"avx2", em_has_avx2, em_add_kernels_avx2},
#endif
#ifdef BUILT_avx_vnni
    {"avx-vnni", em_has_avx_vnni, em_add_kernels_avx_vnni},
#endif
#ifdef BUILT_avx512
    {"avx512", em_has_avx512_vnni, em_add_kernels_avx512},
#endif
#ifdef BUILT_amx
    {"amx", em_request_amx, em_add_kernels_amx},
#endif
#ifdef BUILT_neon
    {"neon", em_has_dotprod, em_add_kernels_neon},
#endif
#ifdef BUILT_i8mm
    {"i8mm", em_has_i8mm, em_add_kernels_i8mm},
#endif
};

static void choose(em_kernels *kernels, const instruction_set *set) {
    while (set->is_usable && !set->is_usable())
        set--;
    em_kernels_plain(kernels);
    if (set->add)
        set->add(kernels);
    kernels->name = set->name;
}

void em_kernels_best(em_kernels *kernels) {
    choose(kernels, &sets[EM_COUNT(sets) - 1]);
}

void em_kernels_step_down(em_kernels *kernels) {
    const instruction_set *below = sets;
    for (size_t i = 1; i < EM_COUNT(sets); i++)
        if (strcmp(sets[i].name, kernels->name) == 0)
            below = &sets[i - 1];
    choose(kernels, below);
}

emtri_status em_kernels_up_to(em_kernels *kernels, const char *highest, emtri_error *error) {
    if (!highest) {
        em_kernels_best(kernels);
        return EMTRI_OK;
    }
    char names[64];
    int length = 0;
    for (const instruction_set *set = sets; set < sets + EM_COUNT(sets); set++) {
        if (strcmp(set->name, highest) == 0) {
            choose(kernels, set);
            return EMTRI_OK;
        }
        length += snprintf(names + length, sizeof names - length, "%s%s", length ? ", " : "", set->name);
    }
    return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "unknown instruction set \"%.40s\"; this build has %s", highest, names);
}
