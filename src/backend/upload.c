#include "backend/upload.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/parallel_read.h"

#include <stdlib.h>

// One half of the buffer is read into while the other is uploaded.
enum { HALF_BYTES = EM_MOST_NARROWED_BYTES };

typedef struct {
    em_backend *backend;
    em_threads *threads;
    const emtri_observer *observer;
    uint8_t *buffer; // [2][half_bytes]
    size_t half_bytes;
    em_mark uploaded[2];
    int next_half;
    uint64_t done_bytes, total_bytes;
} uploader;

uint64_t em_upload_bytes(em_tensor_choice choice) {
    uint64_t bytes = EM_DEVICE_ALIGNMENT;
    for (int i = 0; i < choice.count; i++)
        if (em_is_chosen(choice, i))
            bytes += EM_ROUND_UP(choice.all[i].bytes, EM_DEVICE_ALIGNMENT);
    return bytes;
}

emtri_status em_upload_allocate(uint8_t **room, em_backend *backend, em_tensor_choice choice, emtri_error *error) {
    const uint64_t bytes = em_upload_bytes(choice);
    *room = backend->memory->allocate(backend, bytes);
    if (*room)
        return EMTRI_OK;
    EM_TRY(em_backend_check(backend, error));
    return EM_FAIL(error, EMTRI_ERROR_MEMORY, "the device cannot give %.2f GB of memory for the weights",
                   (double)bytes / 1e9);
}

static emtri_status upload_tensor(uploader *self, em_weights *weights, const em_tensor *tensor, uint8_t *to,
                                  emtri_error *error) {
    const em_memory_steps *memory = self->backend->memory;
    const size_t part_bytes = self->half_bytes - (tensor->maker ? self->half_bytes % tensor->type->block_bytes : 0);
    for (uint64_t offset = 0; offset < tensor->bytes; offset += part_bytes) {
        const int half = self->next_half;
        self->next_half = 1 - half;
        const em_read read = {tensor->file, tensor->offset, EM_MIN(tensor->bytes - offset, part_bytes),
                              self->buffer + half * self->half_bytes};
        memory->wait_for(self->backend, self->uploaded[half]);
        EM_TRY(tensor->maker ? tensor->maker->make(tensor->maker, self->threads, read, offset, error)
                             : em_read_runs(self->threads, read, tensor->runs, offset, error));
        const bool is_whole = read.bytes == tensor->bytes;
        if (is_whole)
            weights->types[tensor->index] = em_tensor_narrow(tensor, read.out);
        memory->upload(self->backend, EM_COPY_QUEUE, to + offset, read.out,
                       is_whole ? em_held_bytes(weights, tensor) : read.bytes);
        self->uploaded[half] = memory->mark(self->backend, EM_COPY_QUEUE);
        EM_TRY(em_backend_check(self->backend, error));
        self->done_bytes += read.bytes;
        if (!em_progress(self->observer, EMTRI_STAGE_LOAD, (double)self->done_bytes / (double)self->total_bytes))
            return EM_FAIL(error, EMTRI_INTERRUPTED, "loading was interrupted");
    }
    return EMTRI_OK;
}

static emtri_status upload_all(uploader *self, em_weights *weights, em_tensor_choice choice, uint8_t *to,
                               emtri_error *error) {
    for (int i = 0; i < choice.count; i++) {
        if (!em_is_chosen(choice, i))
            continue;
        weights->data[i] = to;
        EM_TRY(upload_tensor(self, weights, &choice.all[i], to, error));
        to += EM_ROUND_UP(choice.all[i].bytes, EM_DEVICE_ALIGNMENT);
    }
    return EMTRI_OK;
}

emtri_status em_weights_upload(em_weights *weights, em_backend *backend, em_tensor_choice choice, em_threads *threads,
                               const emtri_observer *observer, emtri_error *error) {
    const em_memory_steps *memory = backend->memory;
    uploader self = {.backend = backend, .threads = threads, .observer = observer};
    self.total_bytes = em_upload_bytes(choice);
    uint8_t *to;
    EM_TRY(em_upload_allocate(&to, backend, choice, error));
    self.half_bytes = EM_MIN(self.total_bytes, HALF_BYTES);
    self.buffer = em_allocate(2 * self.half_bytes);
    if (!self.buffer)
        return EM_OUT_OF_MEMORY(error);
    const bool pinned = memory->pin(backend, self.buffer, 2 * self.half_bytes);
    const emtri_status status = upload_all(&self, weights, choice, to, error);
    memory->wait_for(backend, memory->mark(backend, EM_COPY_QUEUE));
    if (pinned)
        memory->unpin(backend, self.buffer);
    free(self.buffer);
    return status == EMTRI_OK ? em_backend_check(backend, error) : status;
}
