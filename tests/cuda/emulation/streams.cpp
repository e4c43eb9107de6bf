// Streams, events and graphs. Queued work runs only once something waits for it, and no more of it than that wait
// requires, so a missing wait gives a wrong result every time.
#include "machine.h"

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <thread>

namespace emulation {

struct task {
    std::function<void()> run;
    bool can_fail = true;
    const void *host_memory = nullptr; // that a copy will touch
};

struct queue {
    int gpu;
    std::deque<task> tasks;
    uint64_t done = 0;
};

// The end of what a queue held at some time.
struct point {
    std::shared_ptr<queue> of;
    uint64_t tasks;
};

} // namespace emulation

using namespace emulation;

struct CUgraph_st {
    int gpu;
    std::vector<task> tasks;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
    std::shared_ptr<queue> work;
    CUgraph_st *capture = nullptr;
    std::thread::id capturing_thread = {};
};

struct CUevent_st {
    int gpu;
    point recorded = {};
    bool was_queried = false;
};

namespace emulation {
namespace {

std::set<std::shared_ptr<queue>> queues;
std::set<std::pair<int, const void *>> kernels_with_much_shared_memory;

CUstream_st make_stream() {
    return {*queues.insert(std::make_shared<queue>(queue{current_gpu, {}})).first};
}

CUstream_st &resolve(cudaStream_t stream) {
    static std::map<int, CUstream_st> default_streams;
    if (stream)
        return *stream;
    forbid_in_capture("the default stream");
    if (!default_streams.count(current_gpu))
        default_streams[current_gpu] = make_stream();
    return default_streams[current_gpu];
}

point end_of(const std::shared_ptr<queue> &work) {
    return {work, work->done + work->tasks.size()};
}

point end_of(cudaStream_t stream) {
    if (resolve(stream).capture)
        violation("a stream that is being captured is waited for, or records an event");
    return end_of(resolve(stream).work);
}

bool is_reached(const point &goal) {
    return !goal.of || goal.of->done >= goal.tasks;
}

void run_until(const point &goal) {
    while (!is_reached(goal)) {
        const task next = std::move(goal.of->tasks.front());
        goal.of->tasks.pop_front();
        if (!next.can_fail || survives(goal.of->gpu))
            next.run();
        goal.of->done++;
    }
}

cudaError_t wait_until(const point &goal, int number) {
    forbid_in_capture("a wait");
    counts.waits += !is_reached(goal);
    run_until(goal);
    return report(gpus()[number].failure);
}

cudaError_t enqueue(cudaStream_t handle, const task &work) {
    CUstream_st &stream = resolve(handle);
    if (stream.work->gpu != current_gpu)
        violation("work goes into a stream of GPU %d while GPU %d is current", stream.work->gpu, current_gpu);
    if (stream.capture && stream.capturing_thread != std::this_thread::get_id())
        violation("a thread uses a stream that another one is capturing");
    if (stream.capture)
        stream.capture->tasks.push_back(work);
    else
        stream.work->tasks.push_back(work);
    return report(gpus()[current_gpu].failure);
}

template <typename Work> auto with_access(int first_gpu, int second_gpu, Work work) {
    return [=] {
        set_access(first_gpu, true);
        set_access(second_gpu, true);
        work();
        set_access(first_gpu, false);
        set_access(second_gpu, false);
    };
}

cudaMemcpyKind kind_of(location to, location from) {
    if (to.kind != place::device)
        return from.kind == place::device ? cudaMemcpyDeviceToHost : cudaMemcpyDefault;
    return from.kind == place::device ? cudaMemcpyDeviceToDevice : cudaMemcpyHostToDevice;
}

void check_shape(const launch &work) {
    if (work.threads < 32 || work.threads > 1024 || work.threads % 32 != 0)
        violation("a block has %d threads", work.threads);
    if (work.blocks.x > INT32_MAX || work.blocks.y > 65535 || work.blocks.z > 65535)
        violation("a grid has %u x %u x %u blocks", work.blocks.x, work.blocks.y, work.blocks.z);
    const size_t limit = kernels_with_much_shared_memory.count({current_gpu, work.kernel}) ? shared_limit() : 48 << 10;
    if (work.shared_bytes > limit)
        violation("a block asks for %zu bytes of shared memory, and may have %zu", work.shared_bytes, limit);
}

} // namespace

void submit(const launch &work, cudaStream_t stream, const std::vector<uint64_t> &argument_words) {
    const auto held = lock();
    check_shape(work);
    check_arguments(argument_words, current_gpu);
    counts.launches += !resolve(stream).capture;
    enqueue(stream, {with_access(current_gpu, HOST, [=] { run_grid(work); })});
}

void finish_all_streams(int number) {
    for (const auto &work : queues)
        if (work->gpu == number)
            run_until(end_of(work));
}

bool has_work_on(const void *memory, size_t bytes) {
    for (const auto &work : queues)
        for (const task &queued : work->tasks)
            if ((uintptr_t)queued.host_memory - (uintptr_t)memory < bytes && gpus()[work->gpu].failure == cudaSuccess)
                return true;
    return false;
}

} // namespace emulation

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute, int value) {
    const auto held = lock();
    if (value != shared_limit())
        violation("a kernel's shared memory is raised to %d bytes, not to the limit", value);
    kernels_with_much_shared_memory.insert({current_gpu, kernel});
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    const auto held = lock();
    if (bytes == 0)
        return cudaSuccess;
    const location target = locate(to, bytes);
    const location source = locate(from, bytes);
    if (kind != cudaMemcpyDefault && kind != kind_of(target, source))
        violation("a copy from %p to %p names the wrong direction", from, to);
    if (source.kind == place::pageable || target.kind == place::pageable)
        forbid_in_capture("a copy of pageable memory");
    // Pageable memory is read before the call returns, and written before it returns.
    std::shared_ptr<std::vector<char>> staged;
    if (source.kind == place::pageable)
        staged = std::make_shared<std::vector<char>>((const char *)from, (const char *)from + bytes);
    const auto copy = with_access(target.gpu, source.gpu, [=] { memcpy(to, staged ? staged->data() : from, bytes); });
    const cudaError_t error = enqueue(stream, {copy, true, staged ? nullptr : source.gpu == HOST ? from : to});
    return target.kind == place::pageable ? cudaStreamSynchronize(stream) : error;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
    cudaMemcpyAsync(to, from, bytes, kind, nullptr);
    return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_number, const void *from, int from_number, size_t bytes,
                                cudaStream_t stream) {
    const auto held = lock();
    forbid_in_capture("cudaMemcpyPeerAsync");
    if (bytes > 0 && (locate(to, bytes).gpu != to_number || locate(from, bytes).gpu != from_number))
        violation("a copy from %p to %p names the wrong GPUs", from, to);
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    const auto held = lock();
    if (bytes > 0 && locate(to, bytes).gpu != current_gpu)
        violation("%p is filled, but is not in the current GPU's memory", to);
    return enqueue(stream, {with_access(current_gpu, HOST, [=] { std::fill_n((char *)to, bytes, (char)value); })});
}

cudaError_t cudaDeviceSynchronize(void) {
    const auto held = lock();
    forbid_in_capture("cudaDeviceSynchronize");
    finish_all_streams(current_gpu);
    return report(gpus()[current_gpu].failure);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    const auto held = lock();
    if (flags != cudaStreamNonBlocking)
        violation("only non-blocking streams are emulated");
    *stream = new CUstream_st(make_stream());
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    const auto held = lock();
    run_until(end_of(stream));
    queues.erase(stream->work);
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    const auto held = lock();
    return wait_until(end_of(stream), resolve(stream).work->gpu);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    const auto held = lock();
    if (resolve(stream).capture)
        violation("a stream that is being captured waits for an event from outside");
    return enqueue(stream, {[goal = event->recorded] { run_until(goal); }, false});
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    *event = new CUevent_st{current_gpu};
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    const auto held = lock();
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    const auto held = lock();
    if (event->gpu != resolve(stream).work->gpu)
        violation("an event is recorded in another GPU's stream");
    *event = {event->gpu, end_of(stream)};
    return report(gpus()[event->gpu].failure);
}

// The first query finds the work undone, and the second one done, so that polling ends.
cudaError_t cudaEventQuery(cudaEvent_t event) {
    const auto held = lock();
    forbid_in_capture("cudaEventQuery");
    if (!is_reached(event->recorded) && !atomicExch(&event->was_queried, true))
        return report(cudaErrorNotReady);
    run_until(event->recorded);
    return report(gpus()[event->gpu].failure);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    const auto held = lock();
    return wait_until(point(event->recorded), event->gpu);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
    const auto held = lock();
    forbid_in_capture("cudaStreamBeginCapture");
    if (!stream || stream->capture)
        violation("the default stream is captured, or a stream is captured twice");
    stream->capture = new CUgraph_st{stream->work->gpu, {}};
    stream->capturing_thread = std::this_thread::get_id();
    is_capturing = true;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    const auto held = lock();
    if (!stream->capture || stream->capturing_thread != std::this_thread::get_id())
        violation("a capture is ended by a thread that did not begin it");
    *graph = atomicExch(&stream->capture, nullptr);
    is_capturing = false;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long) {
    const auto held = lock();
    *executable = new CUgraphExec_st{*graph};
    if (is_mistaken("graphs"))
        (*executable)->tasks.pop_back();
    counts.graphs++;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    const auto held = lock();
    forbid_in_capture("cudaGraphLaunch");
    if (executable->gpu != current_gpu)
        violation("a graph is launched on another GPU than it was captured on");
    counts.launches++;
    for (const task &work : executable->tasks)
        enqueue(stream, work);
    return report(gpus()[current_gpu].failure);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    delete executable;
    return cudaSuccess;
}
