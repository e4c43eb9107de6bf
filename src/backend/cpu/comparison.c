// A comparison's cases: their memory, their inputs and their verdicts.
#include "backend/cpu/comparison.h"

#include "base/memory.h"
#include "base/util.h"
#include "format/random_weights.h"

#include <assert.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void *allocate(em_comparison *self, size_t bytes) {
    void *memory = em_allocate(bytes);
    if (!memory)
        self->status = EM_OUT_OF_MEMORY(&self->failure);
    return memory;
}

static void free_buffers(em_comparison *self) {
    while (self->buffer_count > 0)
        free(self->buffers[--self->buffer_count]);
}

void em_comparison_open(em_comparison *self, const em_kernels *fast, uint64_t seed) {
    *self = (em_comparison){.fast = fast, .random = seed};
    em_kernels_plain(&self->plain);
    self->scratch = allocate(self, EM_STRIP_SCRATCH_BYTES);
}

void em_comparison_close(em_comparison *self) {
    free_buffers(self);
    free(self->scratch);
}

void em_case_begin(em_comparison *self, const char *format, ...) {
    free_buffers(self);
    va_list values;
    va_start(values, format);
    vsnprintf(self->subject, sizeof self->subject, format, values);
    va_end(values);
}

void *em_case_buffer(em_comparison *self, size_t bytes) {
    assert(self->buffer_count < EM_CASE_BUFFERS);
    void *memory = em_case_goes_on(self) ? allocate(self, bytes) : NULL;
    self->buffers[self->buffer_count++] = memory;
    return memory;
}

float *em_case_floats(em_comparison *self, size_t count, float magnitude) {
    float *values = em_case_buffer(self, count * sizeof *values);
    if (values)
        em_random_floats(values, count, magnitude, &self->random);
    return values;
}

float *em_case_copy(em_comparison *self, const float *values, size_t count) {
    float *copy = em_case_buffer(self, count * sizeof *copy);
    return copy ? memcpy(copy, values, count * sizeof *copy) : NULL;
}

int em_case_between(em_comparison *self, int lowest, int highest) {
    return lowest + (int)(em_random_next(&self->random) % (uint64_t)(highest - lowest + 1));
}

void em_case_expect(em_comparison *self, bool condition, const char *what) {
    if (!condition && em_case_goes_on(self))
        self->status = EM_FAIL(&self->failure, EMTRI_ERROR_DEVICE, "%s: expected that %s", self->subject, what);
}

void em_case_expect_close(em_comparison *self, const float *got, const float *wanted, size_t count, double tolerance,
                          const char *what) {
    for (size_t i = 0; i < count && em_case_goes_on(self); i++)
        if (!(fabs((double)got[i] - wanted[i]) <= tolerance))
            self->status = EM_FAIL(&self->failure, EMTRI_ERROR_DEVICE, "%s: %s %zu is %.9g, not %.9g within %.3g",
                                   self->subject, what, i, got[i], wanted[i], tolerance);
}
