// Large allocations, and how much memory there is to allocate.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Uninitialised, aligned for any vector, and in huge pages if large. NULL on failure; free it with free().
void *em_allocate(size_t bytes);

// Address space that takes memory only where it is written. NULL on failure.
void *em_reserve(size_t bytes);
void em_unreserve(void *memory, size_t bytes);

// What the process can still take without swapping or passing its container's limit.
uint64_t em_available_memory(void);
