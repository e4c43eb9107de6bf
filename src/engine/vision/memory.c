// A tower's memory and weights.
#include "engine/vision/state.h"

#include "backend/carver.h"
#include "backend/upload.h"
#include "base/error.h"
#include "base/file_stamp.h"
#include "base/memory.h"

#include <stdlib.h>

static size_t patches_in(const em_mmproj *mmproj, int cells) {
    return (size_t)EM_MIN(cells, mmproj->limits.max_run_rows) * mmproj->sizes.merge_side * mmproj->sizes.merge_side;
}

static int widest_row(const em_mmproj *mmproj) {
    const int widths[] = {mmproj->patches[0].weights->columns, mmproj->sizes.ffn_width,
                          mmproj->projector.up.weights->rows,  mmproj->projector.down.weights->rows,
                          mmproj->merger.up.weights->rows,     mmproj->sizes.text_width};
    int widest = 0;
    for (size_t i = 0; i < EM_COUNT(widths); i++)
        widest = EM_MAX(widest, widths[i]);
    return widest;
}

// Both give the bytes that the block needs.
static size_t lay_out_buffers(em_tower_buffers *buffers, const em_mmproj *mmproj, void *block) {
    const em_tower_sizes *sizes = &mmproj->sizes;
    const size_t patches = patches_in(mmproj, mmproj->limits.max_run_rows);
    em_carver from = {.block = block};
    buffers->residual = em_carve(&from, patches, sizes->width);
    buffers->normed = em_carve(&from, patches, sizes->width);
    buffers->queries = em_carve(&from, patches, sizes->width);
    buffers->keys = em_carve(&from, patches, sizes->width);
    buffers->values = em_carve(&from, patches, sizes->width);
    buffers->cosines = em_carve(&from, patches, sizes->head_width);
    buffers->sines = em_carve(&from, patches, sizes->head_width);
    buffers->partners = em_carve(&from, 1, sizes->head_width);
    for (size_t i = 0; i < EM_COUNT(buffers->wide); i++)
        buffers->wide[i] = em_carve(&from, patches_in(mmproj, EM_CHUNK_CELLS), widest_row(mmproj));
    return from.used_bytes + EM_DEVICE_ALIGNMENT;
}

static size_t lay_out_staging(em_tower_staging *staging, const em_mmproj *mmproj, void *block) {
    const em_tower_sizes *sizes = &mmproj->sizes;
    const size_t patches = patches_in(mmproj, EM_CHUNK_CELLS);
    em_carver from = {.block = block};
    for (size_t frame = 0; frame < EM_COUNT(staging->pixels); frame++)
        staging->pixels[frame] = em_carve(&from, patches, mmproj->patches[frame].weights->columns);
    staging->cosines = em_carve(&from, patches, sizes->head_width);
    staging->sines = em_carve(&from, patches, sizes->head_width);
    staging->partners = em_carve(&from, 1, sizes->head_width);
    staging->embeddings = em_carve(&from, mmproj->limits.max_run_rows, sizes->text_width);
    return from.used_bytes;
}

static size_t buffer_bytes(const em_mmproj *mmproj) {
    return lay_out_buffers(&(em_tower_buffers){0}, mmproj, NULL);
}

static size_t staging_bytes(const em_mmproj *mmproj) {
    return lay_out_staging(&(em_tower_staging){0}, mmproj, NULL);
}

static em_tensor_choice tensors_of(const em_mmproj *mmproj) {
    return (em_tensor_choice){.all = mmproj->tensors, .count = mmproj->tensor_count};
}

uint64_t em_tower_bytes(const emtri_model *model) {
    return model->mmproj ? em_upload_bytes(tensors_of(model->mmproj)) + buffer_bytes(model->mmproj) : 0;
}

static emtri_status take_memory(em_tower *tower, emtri_error *error) {
    const em_mmproj *mmproj = tower->mmproj;
    const em_memory_steps *memory = tower->backend->memory;
    void *block = memory->allocate(tower->backend, buffer_bytes(mmproj));
    tower->staging_memory = em_allocate(staging_bytes(mmproj));
    if (!block || !tower->staging_memory)
        return EM_FAIL(error, EMTRI_ERROR_MEMORY,
                       "cannot get %.2f GB of memory for pictures; lower --image-max-tokens, or use --no-mmproj",
                       (double)(buffer_bytes(mmproj) + staging_bytes(mmproj)) / 1e9);
    lay_out_buffers(&tower->buffers, mmproj, block);
    lay_out_staging(&tower->staging, mmproj, tower->staging_memory);
    tower->pinned = memory->pin(tower->backend, tower->staging_memory, staging_bytes(mmproj));
    return em_weights_create(&tower->weights, tensors_of(mmproj), error);
}

static const em_file *file_of(const em_tower *tower) {
    return &tower->mmproj->files.shards[0].file;
}

emtri_status em_tower_create(em_tower **tower, const em_devices *devices, emtri_error *error) {
    *tower = malloc(sizeof **tower);
    if (!*tower)
        return EM_OUT_OF_MEMORY(error);
    **tower = (em_tower){.devices = devices, .mmproj = devices->model->mmproj, .backend = devices->vision_backend};
    (*tower)->file_stamp = em_file_stamp(file_of(*tower));
    const emtri_status status = take_memory(*tower, error);
    if (status != EMTRI_OK) {
        em_tower_free(*tower);
        *tower = NULL;
    }
    return status;
}

void em_tower_free(em_tower *tower) {
    if (!tower)
        return;
    tower->backend->memory->wait_for(tower->backend, tower->staging_read);
    if (tower->pinned)
        tower->backend->memory->unpin(tower->backend, tower->staging_memory);
    free(tower->staging_memory);
    em_weights_free(&tower->weights);
    free(tower);
}

static emtri_status load(em_tower *tower, const emtri_observer *observer, emtri_error *error) {
    EM_TRY(em_weights_upload(&tower->weights, tower->backend, tensors_of(tower->mmproj), tower->devices->threads,
                             observer, error));
    return em_file_check_stamp(file_of(tower), tower->file_stamp, error);
}

// A second try would take the backend's memory a second time.
emtri_status em_tower_load(em_tower *tower, const emtri_observer *observer, emtri_error *error) {
    if (!tower->load_tried)
        tower->load_status = load(tower, observer, &tower->load_error);
    tower->load_tried = true;
    if (tower->load_status != EMTRI_OK)
        em_set_error(error, "%s", tower->load_error.message);
    return tower->load_status;
}
