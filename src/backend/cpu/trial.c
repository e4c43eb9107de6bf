#include "backend/cpu/trial.h"

#include "backend/cpu/attention_kernels.h"
#include "backend/cpu/comparison.h"
#include "base/util.h"
#include "format/random_weights.h"
#include "model/draft_file.h"

_Static_assert(EM_TYPE_ID_LIMIT <= 64, "every type has a bit");

// Neither is a whole number of a kernel's tiles or chunks.
enum { ROWS = 19, LEAST_COLUMNS = EM_CHUNK_WIDTH + EM_GROUP_WIDTH, MOST_COLUMNS = 2 * EM_CHUNK_WIDTH };
enum { DRAWN_BLOCKS = 32, HEAD_WIDTH = 128, ACTIVATIONS = 37 };
// One for each driver: a lone input, a few, tiles, and tiles that round.
static const int input_counts[] = {1, 7, 9, 33};

static em_type_set set_of(em_type_id id) {
    return (em_type_set)1 << id;
}

static em_type_set types_of(const em_tensor *tensors, int count) {
    em_type_set types = 0;
    for (int i = 0; i < count; i++)
        types |= set_of(tensors[i].type->id);
    return types;
}

em_type_set em_types_in_use(const emtri_model *model, const em_plan *plan) {
    em_type_set types = types_of(model->tensors, model->tensor_count);
    if (model->mmproj)
        types |= types_of(model->mmproj->tensors, model->mmproj->tensor_count);
    if (model->draft)
        types |= types_of(model->draft->tensors, model->draft->tensor_count);
    // F32 matrices may become BF16 as they load.
    return types | set_of(EM_BF16) | set_of(plan->key_type->id) | set_of(plan->value_type->id);
}

// Drawing a block takes many tries, so most are copies.
static void make_weights(em_comparison *comparison, uint8_t *out, const em_weight_type *type, int weights) {
    em_random_blocks(out, type, (size_t)DRAWN_BLOCKS * type->block_weights, &comparison->random);
    const size_t bytes = type->block_bytes;
    for (int block = DRAWN_BLOCKS; block < weights / type->block_weights; block++)
        memcpy(out + block * bytes, out + em_case_between(comparison, 0, DRAWN_BLOCKS - 1) * bytes, bytes);
}

static void try_type(em_comparison *comparison, const em_weight_type *type) {
    alignas(64) uint8_t weights[sizeof(float) * ROWS * MOST_COLUMNS];
    em_strip strip = {.type = type, .weights = weights, .rows = ROWS};
    strip.columns = EM_ROUND_UP(LEAST_COLUMNS, type->block_weights);
    comparison->random = type->id; // so that every host tries the inputs that the tests have tried
    make_weights(comparison, weights, type, ROWS * strip.columns);
    em_compare_decoding(comparison, type, weights, strip.columns);
    for (size_t i = 0; i < EM_COUNT(input_counts); i++) {
        strip.input_count = input_counts[i];
        strip.may_round = i == EM_COUNT(input_counts) - 1;
        em_compare_product(comparison, strip, EM_RANDOM_INPUTS);
    }
}

emtri_status em_kernels_try(const em_kernels *kernels, em_type_set types, emtri_error *error) {
    em_comparison comparison;
    em_comparison_open(&comparison, kernels, 1);
    em_compare_activation(&comparison, ACTIVATIONS);
    if (kernels->quantise)
        em_compare_quantising(&comparison);
    if (kernels->attention)
        em_compare_attention(&comparison, HEAD_WIDTH);
    if (kernels->attention && kernels->attention->screen)
        em_compare_screen(&comparison, HEAD_WIDTH, false);
    for (uint32_t id = 0; id < EM_TYPE_ID_LIMIT; id++)
        if (types & set_of(id) && em_weight_type_by_id(id))
            try_type(&comparison, em_weight_type_by_id(id));
    em_comparison_close(&comparison);
    if (comparison.status != EMTRI_OK)
        em_set_error(error, "%s", comparison.failure.message);
    return comparison.status;
}

emtri_status em_kernels_prove(em_kernels *kernels, em_type_set types, emtri_error *warning, emtri_error *error) {
    const char *chosen = kernels->name;
    emtri_error first_cause;
    warning->message[0] = '\0';
    while (strcmp(kernels->name, "plain") != 0) {
        const emtri_status status = em_kernels_try(kernels, types, kernels->name == chosen ? &first_cause : NULL);
        if (status == EMTRI_OK)
            break;
        if (status == EMTRI_ERROR_MEMORY)
            return EM_OUT_OF_MEMORY(error);
        em_kernels_step_down(kernels);
        em_set_error(warning, "the %s kernels give wrong results here, so the %s ones are used; please report this: %s",
                     chosen, kernels->name, first_cause.message);
    }
    return EMTRI_OK;
}
