#include "base/memory.h"

#include "base/system.h"
#include "base/util.h"

#include <stdlib.h>
#include <sys/mman.h>

// Streaming weights from huge pages is up to twice as fast, above all in a virtual machine.
enum { CACHE_LINE_BYTES = 64, HUGE_PAGE_BYTES = 2 << 20, HUGE_FROM_BYTES = 2 * HUGE_PAGE_BYTES };

void *em_allocate(size_t bytes) {
    const bool huge = bytes >= HUGE_FROM_BYTES;
    void *memory;
    if (posix_memalign(&memory, huge ? HUGE_PAGE_BYTES : CACHE_LINE_BYTES, EM_MAX(bytes, 1)) != 0)
        return NULL;
    if (huge)
        madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

void *em_reserve(size_t bytes) {
    uint8_t *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    // The start keeps small pages, so that little use costs little.
    if (bytes > HUGE_FROM_BYTES)
        madvise(memory + HUGE_FROM_BYTES, bytes - HUGE_FROM_BYTES, MADV_HUGEPAGE);
    return memory;
}

void em_unreserve(void *memory, size_t bytes) {
    if (memory)
        munmap(memory, bytes);
}

uint64_t em_available_memory(void) {
    uint64_t available = UINT64_MAX;
    uint64_t kibibytes;
    if (em_read_number("/proc/meminfo", "MemAvailable:", &kibibytes))
        available = kibibytes * 1024;
    uint64_t limit;
    uint64_t held;
    if (em_read_number("/sys/fs/cgroup/memory.max", "", &limit) &&
        em_read_number("/sys/fs/cgroup/memory.stat", "anon ", &held))
        available = EM_MIN(available, limit - EM_MIN(held, limit));
    return available;
}
