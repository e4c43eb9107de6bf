// What the emulation's own files share.
#pragma once

#include "emulated_instructions.h"
#include "emulation.h"

#include <mutex>
#include <vector>

namespace emulation {

constexpr int HOST = -1;

struct gpu {
    size_t total_bytes, used_bytes;
    cudaError_t failure;
    int protection_key; // negative if the system has none
};

extern emulation_counts counts;
extern thread_local int current_gpu;
extern thread_local bool is_capturing;

// devices.cpp
std::vector<gpu> &gpus();
// The most bytes of shared memory for a block.
int shared_limit();
// Every call of the runtime holds it, so one kernel runs at a time.
std::unique_lock<std::recursive_mutex> lock();
// Notes an error for cudaGetLastError.
cudaError_t report(cudaError_t error);
// Counts a launch or copy that is about to run. False if it, or an earlier one, fails.
bool survives(int number);
// Whether EMTRI_EMULATED_MISTAKE names this part, which then gives wrong results.
bool is_mistaken(const char *part);
void forbid_in_capture(const char *call);

// memory.cpp
enum class place { pageable, registered, pinned, device };
struct location {
    place kind;
    int gpu;
};
// A range that is only partly inside an allocation is a violation.
location locate(const void *memory, size_t bytes);
void check_arguments(const std::vector<uint64_t> &words, int number);
void poison(void *memory, size_t bytes);
// Lets this thread touch a GPU's memory, or stops it.
void set_access(int number, bool allowed);

// streams.cpp
void finish_all_streams(int number);
bool has_work_on(const void *memory, size_t bytes);

// threads.cpp
void run_grid(const launch &work);
void require_shared_vector(const void *address);
// For a message: the kernel and thread that are running, or nothing.
void print_place();

} // namespace emulation
