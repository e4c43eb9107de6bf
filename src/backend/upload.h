// Brings tensors from their files into a backend's own memory.
#pragma once

#include "backend/backend.h"

// Room for the chosen tensors, one after the other and each aligned.
uint64_t em_upload_bytes(em_tensor_choice choice);
emtri_status em_upload_allocate(uint8_t **room, em_backend *backend, em_tensor_choice choice, emtri_error *error);

// Sets the chosen tensors' entries of `weights`, which em_weights_create made. They pass through a small buffer, so
// RAM never holds them.
emtri_status em_weights_upload(em_weights *weights, em_backend *backend, em_tensor_choice choice, em_threads *threads,
                               const emtri_observer *observer, emtri_error *error);
