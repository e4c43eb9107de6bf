#include "model/weights.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { TENSOR_ALIGNMENT = 64, PIECE_BYTES = 16 << 20 };
// What must remain beside the weights for scratch memory and the start of a cache.
static const uint64_t working_bytes = (uint64_t)1 << 30;

typedef struct {
    const em_tensor *tensor;
    uint64_t offset; // in the tensor
} piece;

typedef struct {
    const em_weights *weights;
    const emtri_observer *observer;
    piece *pieces;
    int piece_count;
    atomic_int status; // the first thread to change it may write the error
    emtri_error *error;
} load_job;

static void load_piece(void *argument, int task, int thread) {
    load_job *job = argument;
    if (atomic_load(&job->status) != EMTRI_OK)
        return;
    const em_tensor *tensor = job->pieces[task].tensor;
    const uint64_t offset = job->pieces[task].offset;
    const size_t bytes = EM_MIN(tensor->bytes - offset, PIECE_BYTES);
    emtri_error error;
    emtri_status status = EMTRI_OK;
    if (job->weights->arena) {
        uint8_t *out = (uint8_t *)job->weights->data[tensor->index] + offset;
        status = em_file_read_once(tensor->file, tensor->offset + offset, bytes, out, &error);
    } else {
        em_file_touch(tensor->file, tensor->offset + offset, bytes);
    }
    if (thread == 0 && !em_progress(job->observer, EMTRI_STAGE_LOAD, (double)task / job->piece_count))
        status = EM_FAIL(&error, EMTRI_INTERRUPTED, "loading was interrupted");
    int no_failure = EMTRI_OK;
    if (status != EMTRI_OK && atomic_compare_exchange_strong(&job->status, &no_failure, status))
        em_set_error(job->error, "%s", error.message);
}

static emtri_status bring_in(const em_weights *weights, const emtri_model *model, em_threads *threads,
                             const emtri_observer *observer, emtri_error *error) {
    load_job job = {.weights = weights, .observer = observer, .error = error};
    job.pieces = calloc(model->info.weight_bytes / PIECE_BYTES + (size_t)model->tensor_count, sizeof *job.pieces);
    if (!job.pieces)
        return EM_OUT_OF_MEMORY(error);
    for (const em_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++)
        for (uint64_t offset = 0; offset < tensor->bytes; offset += PIECE_BYTES)
            job.pieces[job.piece_count++] = (piece){tensor, offset};
    em_threads_run(threads, load_piece, &job, job.piece_count);
    free(job.pieces);
    for (int i = 0; weights->arena && i < model->files.shard_count; i++)
        em_file_drop_cache(&model->files.shards[i].file);
    em_progress(observer, EMTRI_STAGE_LOAD, 1);
    return atomic_load(&job.status);
}

static void place_tensors(em_weights *weights, const emtri_model *model) {
    uint64_t arena_used = 0;
    for (int i = 0; i < model->tensor_count; i++) {
        const em_tensor *tensor = &model->tensors[i];
        weights->data[i] = weights->arena ? weights->arena + arena_used : tensor->file->data + tensor->offset;
        arena_used += EM_ROUND_UP(tensor->bytes, TENSOR_ALIGNMENT);
    }
}

emtri_status em_weights_load(em_weights *weights, const emtri_model *model, emtri_load_mode mode, em_threads *threads,
                             const emtri_observer *observer, emtri_error *error) {
    *weights = (em_weights){.data = calloc((size_t)model->tensor_count, sizeof *weights->data)};
    if (!weights->data)
        return EM_OUT_OF_MEMORY(error);
    const uint64_t bytes = model->info.weight_bytes + (uint64_t)model->tensor_count * TENSOR_ALIGNMENT;
    const uint64_t available = em_available_memory();
    const bool fits = bytes + EM_MIN(bytes, working_bytes) <= available;
    if (mode == EMTRI_LOAD_READ || (mode == EMTRI_LOAD_AUTO && fits)) {
        weights->arena = bytes <= available ? em_allocate(bytes) : NULL;
        if (!weights->arena)
            return EM_FAIL(error, EMTRI_ERROR_MEMORY,
                           "cannot get %.1f GB of memory for the weights (%.1f GB are free); try --mmap",
                           (double)bytes / 1e9, (double)available / 1e9);
    }
    place_tensors(weights, model);
    if (weights->arena || fits)
        return bring_in(weights, model, threads, observer, error);
    em_warn(observer, "the weights take %.1f GB and %.1f GB of memory are free, so they are read from disk as needed",
            (double)bytes / 1e9, (double)available / 1e9);
    return EMTRI_OK;
}

void em_weights_free(em_weights *weights) {
    free(weights->arena);
    free((void *)weights->data);
    *weights = (em_weights){0};
}
