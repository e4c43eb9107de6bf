// The backend's memory and its two streams, and what becomes of a failure.
#include "backend/cuda/state.h"

#include "base/buffer.h"

bool em_cuda_note(em_cuda *cuda, cudaError_t result) {
    int first = cudaSuccess;
    if (result != cudaSuccess) {
        atomic_compare_exchange_strong(&cuda->failure, &first, (int)result);
        cudaGetLastError(); // or this thread's next backend would take it for its own
    }
    return atomic_load(&cuda->failure) == cudaSuccess;
}

bool em_cuda_enter(em_cuda *cuda) {
    if (!em_cuda_note(cuda, cudaSetDevice(cuda->number)))
        return false;
    pthread_mutex_lock(&cuda->lock);
    return true;
}

bool em_cuda_enter_queue(em_cuda *cuda) {
    if (!em_cuda_enter(cuda))
        return false;
    em_replay_flush(cuda);
    return true;
}

void em_cuda_leave(em_cuda *cuda) {
    em_cuda_note(cuda, cudaGetLastError());
    pthread_mutex_unlock(&cuda->lock);
}

bool em_cuda_wait(em_cuda *cuda, cudaEvent_t event) {
    return em_cuda_note(cuda, cudaSetDevice(cuda->number)) && em_cuda_note(cuda, cudaEventSynchronize(event));
}

bool em_cuda_has_happened(em_cuda *cuda, cudaEvent_t event) {
    if (!em_cuda_note(cuda, cudaSetDevice(cuda->number)))
        return true;
    const cudaError_t result = cudaEventQuery(event);
    if (result == cudaErrorNotReady)
        cudaGetLastError();
    else
        em_cuda_note(cuda, result);
    return result != cudaErrorNotReady;
}

static bool launch_held_steps(em_cuda *cuda) {
    if (!em_cuda_enter_queue(cuda))
        return false;
    em_cuda_leave(cuda);
    return true;
}

bool em_cuda_finish_steps(em_cuda *cuda) {
    return launch_held_steps(cuda) && em_cuda_note(cuda, cudaStreamSynchronize(cuda->direct.stream));
}

void em_cuda_download(em_backend *backend, void *to, const void *from, size_t bytes) {
    em_cuda *cuda = (em_cuda *)backend;
    cudaStream_t stream = cuda->direct.stream;
    if (!launch_held_steps(cuda) ||
        !em_cuda_note(cuda, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream)) ||
        !em_cuda_note(cuda, cudaStreamSynchronize(stream)))
        memset(to, 0, bytes);
}

void *em_stages_take(em_cuda *cuda, em_stages *stages) {
    stages->current = (stages->current + 1) % stages->count;
    if (!em_cuda_wait(cuda, stages->released[stages->current]))
        return NULL;
    return stages->memory + stages->current * stages->bytes;
}

void em_stages_release(em_cuda *cuda, em_stages *stages) {
    em_cuda_note(cuda, cudaEventRecord(stages->released[stages->current], cuda->direct.stream));
}

void *em_cuda_allocate(em_cuda *cuda, em_cuda_memory_kind kind, size_t bytes) {
    em_cuda_allocation *grown =
        em_grow(cuda->allocations, &cuda->allocation_capacity, cuda->allocation_count + 1, sizeof *grown);
    if (!grown)
        return NULL;
    cuda->allocations = grown;
    void *memory = NULL;
    const cudaError_t result = kind == EM_CUDA_PINNED
                                   ? cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped)
                                   : cudaMalloc(&memory, bytes);
    if (result == cudaErrorMemoryAllocation)
        cudaGetLastError();
    else
        em_cuda_note(cuda, result);
    if (result != cudaSuccess)
        return NULL;
    grown[cuda->allocation_count++] = (em_cuda_allocation){memory, kind};
    return memory;
}

static void *allocate(em_backend *backend, size_t bytes) {
    em_cuda *cuda = (em_cuda *)backend;
    if (!em_cuda_enter(cuda))
        return NULL;
    void *memory = em_cuda_allocate(cuda, EM_CUDA_SCRATCH, EM_MAX(bytes, 1));
    em_cuda_leave(cuda);
    return memory;
}

static bool pin(em_backend *backend, const void *memory, size_t bytes) {
    em_cuda *cuda = (em_cuda *)backend;
    return em_cuda_note(cuda, cudaSetDevice(cuda->number)) && em_cuda_pin(memory, bytes);
}

static void unpin(em_backend *backend, const void *memory) {
    em_cuda *cuda = (em_cuda *)backend;
    em_cuda_note(cuda, cudaSetDevice(cuda->number));
    for (size_t i = 0; i < EM_COUNT(cuda->queues); i++)
        em_cuda_note(cuda, cudaStreamSynchronize(cuda->queues[i].stream));
    em_cuda_unpin(memory);
}

static bool enter(em_cuda *cuda, em_queue queue) {
    return queue == EM_STEP_QUEUE ? em_cuda_enter_queue(cuda) : em_cuda_enter(cuda);
}

static void upload(em_backend *backend, em_queue queue, void *to, const void *from, size_t bytes) {
    em_cuda *cuda = (em_cuda *)backend;
    if (!enter(cuda, queue))
        return;
    for (size_t done = 0, piece; done < bytes; done += piece) {
        const uint8_t *start = (const uint8_t *)from + done;
        piece = em_cuda_bytes_to_edge(start, bytes - done);
        em_cuda_note(cuda, cudaMemcpyAsync((uint8_t *)to + done, start, piece, cudaMemcpyHostToDevice,
                                           cuda->queues[queue].stream));
    }
    em_cuda_leave(cuda);
}

static cudaEvent_t event_of(const em_cuda *cuda, em_mark point) {
    return cuda->queues[point.queue].marks[point.number % EM_QUEUE_MARKS];
}

static em_mark mark(em_backend *backend, em_queue queue) {
    em_cuda *cuda = (em_cuda *)backend;
    em_mark point = {.queue = queue};
    if (!enter(cuda, queue))
        return point;
    point.number = ++cuda->queues[queue].mark_count;
    em_cuda_note(cuda, cudaEventRecord(event_of(cuda, point), cuda->queues[queue].stream));
    em_cuda_leave(cuda);
    return point;
}

static void follow(em_backend *backend, em_queue queue, em_mark point) {
    em_cuda *cuda = (em_cuda *)backend;
    if (point.number == 0 || point.queue == queue || !enter(cuda, queue))
        return;
    em_cuda_note(cuda, cudaStreamWaitEvent(cuda->queues[queue].stream, event_of(cuda, point), 0));
    em_cuda_leave(cuda);
}

static void wait_for(em_backend *backend, em_mark point) {
    em_cuda *cuda = (em_cuda *)backend;
    if (point.number != 0)
        em_cuda_wait(cuda, event_of(cuda, point));
}

const em_memory_steps em_cuda_memory = {
    .allocate = allocate,
    .pin = pin,
    .unpin = unpin,
    .upload = upload,
    .download = em_cuda_download,
    .mark = mark,
    .follow = follow,
    .wait_for = wait_for,
};
