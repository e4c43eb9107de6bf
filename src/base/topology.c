#include "base/topology.h"

#include "base/system.h"
#include "base/util.h"

#include <sched.h>
#include <stdio.h>

// A core is named by the lowest of its hardware threads.
static int core_of(int cpu) {
    char path[96];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
    uint64_t first_sibling;
    return em_read_number(path, "", &first_sibling) && first_sibling < CPU_SETSIZE ? (int)first_sibling : cpu;
}

static int read_quota(void) {
    const char *path = "/sys/fs/cgroup/cpu.max"; // "QUOTA PERIOD", with "max" for no quota
    uint64_t quota;
    uint64_t period;
    if (!em_read_number(path, "", &quota) || !em_read_number(path, " ", &period) || period == 0)
        return EM_MAX_THREADS;
    return (int)EM_MIN(quota / period, EM_MAX_THREADS);
}

void em_topology_read(em_topology *topology) {
    _Static_assert(CPU_SETSIZE <= EM_MAX_THREADS, "every CPU in a set has a place");
    *topology = (em_topology){.quota_cores = read_quota()};
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    cpu_set_t cores_taken;
    CPU_ZERO(&cores_taken);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        const int core = core_of(cpu);
        if (CPU_ISSET(core, &cores_taken))
            continue;
        CPU_SET(core, &cores_taken);
        CPU_CLR(cpu, &allowed);
        topology->cpus[topology->cpu_count++] = cpu;
    }
    topology->core_count = topology->cpu_count;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            topology->cpus[topology->cpu_count++] = cpu;
}

void em_pin_thread(pthread_t thread, int cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    pthread_setaffinity_np(thread, sizeof only, &only);
}
