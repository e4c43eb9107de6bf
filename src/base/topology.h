// The processors that the process may use.
#pragma once

#include <pthread.h>

enum { EM_MAX_THREADS = 1024 };

typedef struct {
    int cpus[EM_MAX_THREADS]; // one of each physical core first, then their siblings
    int cpu_count;
    int core_count;
    int quota_cores; // how many cores' time the container allows
} em_topology;

void em_topology_read(em_topology *topology);

// Best effort: a thread that cannot be pinned still works.
void em_pin_thread(pthread_t thread, int cpu);
