// Runs an instruction set's kernels beside the plain ones on seeded inputs. An engine's start does so on a few small
// shapes (trial.h), and the tests on many.
#pragma once

#include "backend/cpu/kernels.h"
#include "base/error.h"

enum { EM_CASE_BUFFERS = 8 };

typedef struct {
    const em_kernels *fast;
    em_kernels plain;
    uint64_t random;
    void *scratch; // for strips

    // The first failure stays: EMTRI_ERROR_DEVICE if the kernels disagree, or EMTRI_ERROR_MEMORY.
    emtri_status status;
    emtri_error failure;

    // Of the case at hand.
    char subject[96];
    void *buffers[EM_CASE_BUFFERS];
    int buffer_count;
} em_comparison;

void em_comparison_open(em_comparison *self, const em_kernels *fast, uint64_t seed);
void em_comparison_close(em_comparison *self);

// With EM_EXTREME_INPUTS the codes are as large and as alike as they can be, which is where narrow sums would overflow.
typedef enum { EM_RANDOM_INPUTS, EM_EXTREME_INPUTS } em_input_kind;

// comparison_products.c. Weights are within EM_LARGEST_RANDOM_WEIGHT.
void em_compare_decoding(em_comparison *self, const em_weight_type *type, const uint8_t *blocks, int count);
// The strip gives the weights, the shape and `may_round`.
void em_compare_product(em_comparison *self, em_strip strip, em_input_kind kind);
void em_compare_quantising(em_comparison *self);
void em_compare_activation(em_comparison *self, int count);

// comparison_attention.c. The width is one that the fast kernels serve.
void em_compare_attention(em_comparison *self, int width);
// With `aligned`, a key lies along a query and all channels are rounded the same way, so that the codes' product and
// its error are as large as they can be.
void em_compare_screen(em_comparison *self, int width, bool aligned);

// ---- For writing a case ----

// Names it for the message of a failure, and frees the buffers of the one before.
void em_case_begin(em_comparison *self, const char *format, ...) EM_PRINTF(2);
// Each is of its exact size, so that a sanitizer sees a kernel overstep it. NULL after any failure.
void *em_case_buffer(em_comparison *self, size_t bytes);
float *em_case_floats(em_comparison *self, size_t count, float magnitude);
float *em_case_copy(em_comparison *self, const float *values, size_t count);
int em_case_between(em_comparison *self, int lowest, int highest);

void em_case_expect(em_comparison *self, bool condition, const char *what);
// It fails on NaN.
void em_case_expect_close(em_comparison *self, const float *got, const float *wanted, size_t count, double tolerance,
                          const char *what);

static inline bool em_case_goes_on(const em_comparison *self) {
    return self->status == EMTRI_OK;
}
