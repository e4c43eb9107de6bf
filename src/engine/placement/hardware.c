// What this host has, within what the caller allows.
#include "emtri/plan.h"

#include "backend/cuda/cuda.h"
#include "base/bandwidth.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/threads.h"
#include "engine/placement/planner.h"

// Two channels of DDR5, PCIe 4 x16, and one NVMe disk.
static const emtri_hardware typical = {
    .ram_bytes_per_second = 70e9, .link_bytes_per_second = 25e9, .disk_bytes_per_second = 5e9};

static emtri_status add_gpu(emtri_hardware *hardware, int number, emtri_error *error) {
    em_gpu found;
    EM_TRY(em_cuda_describe(number, &found, error));
    emtri_gpu *gpu = &hardware->gpus[hardware->gpu_count++];
    *gpu = (emtri_gpu){.number = number, .free_bytes = found.free_bytes, .bytes_per_second = found.bytes_per_second};
    memcpy(gpu->name, found.name, sizeof gpu->name);
    return EMTRI_OK;
}

static emtri_status add_named_gpus(emtri_hardware *hardware, const emtri_placement *placement, int count,
                                   emtri_error *error) {
    for (int i = 0; i < placement->gpu_count; i++) {
        const int number = placement->gpus[i];
        if (number < 0 || number >= count)
            return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "there is no GPU %d; this host's are numbered from 0 to %d",
                           number, count - 1);
        EM_TRY(add_gpu(hardware, number, error));
        int mentions = 1;
        for (int other = 0; other < placement->gpu_count; other++)
            mentions += other != i && placement->gpus[other] == number;
        hardware->gpus[i].free_bytes /= mentions;
    }
    return EMTRI_OK;
}

static emtri_status add_gpus(emtri_hardware *hardware, const emtri_placement *placement, const emtri_observer *observer,
                             emtri_error *error) {
    emtri_error cause;
    const int count = em_cuda_count(&cause);
    if (count > 0 && placement->gpu_count > 0)
        return add_named_gpus(hardware, placement, count, error);
    const bool required = em_insists_on_gpus(placement);
    for (int number = 0; number < count && hardware->gpu_count < EMTRI_MAX_GPUS; number++)
        if (add_gpu(hardware, number, &cause) != EMTRI_OK && observer && (count > 1 || !required))
            em_warn(observer, "GPU %d is not used: %s", number, cause.message);
    if (required && hardware->gpu_count == 0)
        return EM_FAIL(error, EMTRI_ERROR_DEVICE, "cannot run on a GPU: %s", cause.message);
    return EMTRI_OK;
}

static emtri_status cap_vram(emtri_hardware *hardware, const emtri_placement *placement, emtri_error *error) {
    if (placement->vram_count > 1 && hardware->gpu_count > 0 && placement->vram_count != hardware->gpu_count)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "--vram has %d sizes for %d GPUs; give one, or one for each",
                       placement->vram_count, hardware->gpu_count);
    for (int i = 0; i < hardware->gpu_count && placement->vram_count > 0; i++) {
        const uint64_t cap = placement->vram_bytes[placement->vram_count > 1 ? i : 0];
        hardware->gpus[i].free_bytes = EM_MIN(hardware->gpus[i].free_bytes, cap);
    }
    return EMTRI_OK;
}

static bool is_gpu_count(int count) {
    return count >= 0 && count <= EMTRI_MAX_GPUS;
}

emtri_status emtri_hardware_read(emtri_hardware *hardware, const emtri_placement *placement,
                                 const emtri_observer *observer, emtri_error *error) {
    static const emtri_placement anywhere;
    if (!placement)
        placement = &anywhere;
    if (!is_gpu_count(placement->gpu_count) || !is_gpu_count(placement->vram_count))
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "a placement names at most %d GPUs", EMTRI_MAX_GPUS);
    *hardware = typical;
    em_seats seats;
    em_seats_arrange(&seats, 0);
    hardware->cores = seats.count;
    // Starting a GPU takes RAM too.
    if (placement->device != EMTRI_DEVICE_CPU)
        EM_TRY(add_gpus(hardware, placement, observer, error));
    hardware->ram_bytes = em_available_memory();
    if (placement->ram_bytes)
        hardware->ram_bytes = EM_MIN(hardware->ram_bytes, placement->ram_bytes);
    return cap_vram(hardware, placement, error);
}

emtri_status emtri_hardware_measure(emtri_hardware *hardware, emtri_error *error) {
    em_threads *threads;
    EM_TRY(em_threads_create(&threads, 0, error));
    const emtri_status status = em_measure_bandwidth(threads, &hardware->ram_bytes_per_second, error);
    em_threads_free(threads);
    return status;
}
