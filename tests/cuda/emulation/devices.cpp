// The emulated GPUs, their properties and their failures.
#include "machine.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

namespace emulation {

emulation_counts counts;
thread_local int current_gpu;
thread_local bool is_capturing;

static thread_local cudaError_t last_error;

static const char *setting(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value ? value : otherwise;
}

static int64_t work_until_failure = strtoll(setting("EMTRI_EMULATED_FAULT", "0"), nullptr, 10);

static std::vector<gpu> make_gpus() {
    std::vector<gpu> all;
    const char *list = setting("EMTRI_EMULATED_GPUS", "1024");
    for (char *end; *list; list = end + (*end == ',')) {
        const size_t mebibytes = strtoull(list, &end, 10);
        if (end == list)
            violation("EMTRI_EMULATED_GPUS must be numbers of MiB, separated by commas");
        all.push_back({mebibytes << 20, 0, cudaSuccess, pkey_alloc(0, PKEY_DISABLE_ACCESS)});
    }
    return all;
}

std::vector<gpu> &gpus() {
    static std::vector<gpu> all = make_gpus();
    return all;
}

// By default as small as on the smallest GPU that the backend covers.
int shared_limit() {
    static const int bytes = (int)strtol(setting("EMTRI_EMULATED_SHARED_KIB", "64"), nullptr, 10) << 10;
    return bytes;
}

std::unique_lock<std::recursive_mutex> lock() {
    static std::recursive_mutex mutex;
    return std::unique_lock(mutex);
}

void violation(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fputs("emulated GPU: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    print_place();
    abort();
}

cudaError_t report(cudaError_t error) {
    if (error != cudaSuccess)
        last_error = error;
    return error;
}

bool survives(int number) {
    if (work_until_failure > 0 && --work_until_failure == 0)
        gpus()[number].failure = cudaErrorLaunchFailure;
    return gpus()[number].failure == cudaSuccess;
}

bool is_mistaken(const char *part) {
    return strcmp(setting("EMTRI_EMULATED_MISTAKE", ""), part) == 0;
}

void forbid_in_capture(const char *call) {
    if (is_capturing)
        violation("%s is forbidden while a graph is being captured", call);
}

static cudaError_t check_number(int number) {
    return report(number >= 0 && number < (int)gpus().size() ? cudaSuccess : cudaErrorInvalidDevice);
}

} // namespace emulation

using namespace emulation;

emulation_counts emulation_count(void) {
    const auto held = lock();
    return counts;
}

void emulation_forget_peaks(void) {
    const auto held = lock();
    counts.peak_device_bytes = counts.device_bytes;
    counts.peak_pinned_bytes = counts.pinned_bytes;
}

void emulation_fail_at(int64_t number) {
    const auto held = lock();
    for (gpu &each : gpus())
        each.failure = cudaSuccess;
    last_error = cudaSuccess;
    work_until_failure = number;
}

cudaError_t cudaGetLastError(void) {
    const cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorNoDevice:
        return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
        return "invalid device ordinal";
    case cudaErrorLaunchFailure:
        return "unspecified launch failure";
    default:
        return "an error that the emulation has no words for";
    }
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = (int)gpus().size();
    return report(*count > 0 ? cudaSuccess : cudaErrorNoDevice);
}

cudaError_t cudaSetDevice(int number) {
    if (check_number(number) != cudaSuccess)
        return cudaErrorInvalidDevice;
    current_gpu = number;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *number) {
    *number = current_gpu;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int number) {
    *properties = {"Emulated GPU", 8, 0};
    return check_number(number);
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int number) {
    switch (attribute) {
    case cudaDevAttrMultiProcessorCount:
        *value = 4;
        break;
    case cudaDevAttrMemoryClockRate:
        *value = 10000000;
        break;
    case cudaDevAttrGlobalMemoryBusWidth:
        *value = 384;
        break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
        *value = shared_limit();
        break;
    }
    return check_number(number);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    attributes->ptxVersion = 80;
    return cudaSuccess;
}
