// The CPU's own memory is RAM, and all that is asked of it is done at once.
#include "backend/cpu/state.h"

static void *allocate(em_backend *backend, size_t bytes) {
    em_cpu *cpu = (em_cpu *)backend;
    const bool was_out_of_memory = cpu->out_of_memory;
    void *memory = em_cpu_allocate(cpu, 1, bytes);
    cpu->out_of_memory = was_out_of_memory;
    return memory;
}

static bool pin(em_backend *backend, const void *memory, size_t bytes) {
    (void)backend, (void)memory, (void)bytes;
    return true;
}

static void unpin(em_backend *backend, const void *memory) {
    (void)backend, (void)memory;
}

static void download(em_backend *backend, void *to, const void *from, size_t bytes) {
    (void)backend;
    memcpy(to, from, bytes);
}

static void upload(em_backend *backend, em_queue queue, void *to, const void *from, size_t bytes) {
    (void)queue;
    download(backend, to, from, bytes);
}

static em_mark mark(em_backend *backend, em_queue queue) {
    (void)backend;
    return (em_mark){.queue = queue};
}

static void follow(em_backend *backend, em_queue queue, em_mark point) {
    (void)backend, (void)queue, (void)point;
}

static void wait_for(em_backend *backend, em_mark point) {
    (void)backend, (void)point;
}

const em_memory_steps em_cpu_memory = {
    .allocate = allocate,
    .pin = pin,
    .unpin = unpin,
    .upload = upload,
    .download = download,
    .mark = mark,
    .follow = follow,
    .wait_for = wait_for,
};
