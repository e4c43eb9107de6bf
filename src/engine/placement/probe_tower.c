// The tower's operations on two backends, with seeded rows and one of the tower's own matrices.
#include "engine/placement/probe_trials.h"

#include "backend/carver.h"
#include "base/error.h"

#include <stdlib.h>

// More than one tile of keys.
enum { ROWS = 72 };
enum { INPUTS = 3 };
enum { NORMED, MULTIPLIED, TURNED, ATTENDED, OPERATIONS };
static const char *const names[OPERATIONS] = {"LayerNorm", "a product", "rotation", "attention"};

// One block has them all, so that it goes to a backend and comes back whole.
typedef struct {
    float *inputs[INPUTS], *results[OPERATIONS]; // [ROWS][width]
    int32_t *partners;
    uint8_t *matrix;
    size_t bytes;
} buffers;

static const em_tensor *matrix_of(const em_mmproj *mmproj) {
    return mmproj->layers[0].query.weights;
}

static buffers lay_out(const em_mmproj *mmproj, void *block) {
    em_carver from = {.block = block};
    buffers made;
    for (int i = 0; i < INPUTS; i++)
        made.inputs[i] = em_carve(&from, ROWS, mmproj->sizes.width);
    for (int i = 0; i < OPERATIONS; i++)
        made.results[i] = em_carve(&from, ROWS, mmproj->sizes.width);
    made.partners = em_carve(&from, 1, mmproj->sizes.head_width);
    made.matrix = em_carve_items(&from, 1, matrix_of(mmproj)->bytes + EM_DEVICE_ALIGNMENT);
    made.bytes = from.used_bytes;
    return made;
}

static emtri_status fill(const em_mmproj *mmproj, buffers in_ram, emtri_error *error) {
    const em_tower_sizes *sizes = &mmproj->sizes;
    uint64_t random = 0;
    for (int i = 0; i < ROWS * sizes->width; i++) {
        for (int input = 0; input < INPUTS; input++)
            in_ram.inputs[input][i] = em_random_unit_variance(&random);
        in_ram.results[TURNED][i] = em_random_unit_variance(&random);
    }
    for (int channel = 0; channel < sizes->head_width; channel++)
        in_ram.partners[channel] = sizes->head_width - 1 - channel;
    const em_tensor *matrix = matrix_of(mmproj);
    return em_file_read_once(matrix->file, matrix->offset, matrix->bytes, in_ram.matrix, error);
}

// Each reads only the seeded rows, which also serve as weights, biases and angles.
static void operate(const em_mmproj *mmproj, em_backend *backend, buffers at) {
    const em_tower_sizes *sizes = &mmproj->sizes;
    const em_operations *operations = backend->operations;
    const em_operand matrix = {matrix_of(mmproj)->type, at.matrix, sizes->width, sizes->width, 1};
    const float *first = at.inputs[0];
    const float *second = at.inputs[1];
    operations->layer_norm(backend, &(em_layer_norm){at.results[NORMED], first, second, second + sizes->width, ROWS,
                                                     sizes->width, (float)sizes->norm_epsilon});
    operations->linear(backend, &(em_linear){matrix, second, first, ROWS, at.results[MULTIPLIED], EM_STORE_GELU});
    operations->rotate(
        backend, &(em_rotation){at.results[TURNED], first, second, at.partners, ROWS, sizes->heads, sizes->head_width});
    operations->attend(backend, &(em_open_attention){at.results[ATTENDED], at.inputs[2], first, second, ROWS,
                                                     sizes->heads, sizes->head_width, ROWS, sizes->heads});
}

static emtri_status run_on(const em_mmproj *mmproj, em_backend *backend, void *in_ram, emtri_error *error) {
    if (!in_ram)
        return EM_OUT_OF_MEMORY(error);
    const buffers host = lay_out(mmproj, in_ram);
    EM_TRY(fill(mmproj, host, error));
    void *block = backend->memory->allocate(backend, host.bytes);
    if (!block)
        return EM_OUT_OF_MEMORY(error);
    backend->memory->upload(backend, EM_STEP_QUEUE, block, in_ram, host.bytes);
    operate(mmproj, backend, lay_out(mmproj, block));
    backend->memory->download(backend, in_ram, block, host.bytes);
    return em_backend_check(backend, error);
}

emtri_status em_run_tower_trial(double *difference, const char **operation, const em_mmproj *mmproj,
                                em_backend *subject, em_backend *reference, emtri_error *error) {
    const size_t bytes = lay_out(mmproj, NULL).bytes;
    void *got = calloc(1, bytes);
    void *wanted = calloc(1, bytes);
    emtri_status status = run_on(mmproj, subject, got, error);
    if (status == EMTRI_OK)
        status = run_on(mmproj, reference, wanted, error);
    *difference = 0;
    for (int i = 0; status == EMTRI_OK && i < OPERATIONS; i++) {
        const double own = em_difference(lay_out(mmproj, got).results[i], lay_out(mmproj, wanted).results[i],
                                         (size_t)ROWS * mmproj->sizes.width);
        if (own > *difference) {
            *difference = own;
            *operation = names[i];
        }
    }
    free(got);
    free(wanted);
    return status;
}
