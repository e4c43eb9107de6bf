// A backend's own memory, and the order of the work on it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct em_backend em_backend;

// Whoever lays weights out in a backend's memory starts each tensor, and each matrix of a lone expert, at a multiple of
// this, and leaves this much after the last. So a kernel may round its loads outwards.
enum { EM_DEVICE_ALIGNMENT = 256 };

// Work in one queue is done in order. The two run side by side. Steps and operations go into the first.
typedef enum { EM_STEP_QUEUE, EM_COPY_QUEUE } em_queue;

// A point in a queue: the end of all that was put into it before. A zeroed one has always been reached.
typedef struct {
    em_queue queue;
    int64_t number;
} em_mark;

typedef struct {
    // NULL on failure, which leaves the device working. It is freed with the backend.
    void *(*allocate)(em_backend *backend, size_t bytes);
    // Makes uploads from this RAM fast and asynchronous, for every device of the kind. False if the system refuses;
    // uploads still work then.
    bool (*pin)(em_backend *backend, const void *memory, size_t bytes);
    void (*unpin)(em_backend *backend, const void *memory);

    // `from` stays unchanged until a later mark of the queue has been reached.
    void (*upload)(em_backend *backend, em_queue queue, void *to, const void *from, size_t bytes);
    // After all that is in the step queue. It waits.
    void (*download)(em_backend *backend, void *to, const void *from, size_t bytes);

    // A mark stays usable for ever, though an old one may come to stand for a later point.
    em_mark (*mark)(em_backend *backend, em_queue queue);
    // What is put into `queue` from now on waits for the mark. The caller does not.
    void (*follow)(em_backend *backend, em_queue queue, em_mark mark);
    // After a failure every mark counts as reached.
    void (*wait_for)(em_backend *backend, em_mark mark);
} em_memory_steps;
