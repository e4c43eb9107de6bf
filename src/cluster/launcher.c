#include "cluster/launcher.h"

#include "base/affinity.h"
#include "base/nap.h"
#include "base/util.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// For mpirun to pass on what the ranks have printed.
static const double forwarding_seconds = 0.3;
static const double request_seconds = 0.002;
enum { MOST_REQUESTS = 250 };

// Open MPI says how many it started, and so do MPICH and Slurm's PMI-2. With Slurm's PMIx only MPI can tell.
bool em_was_launched(void) {
    const char *size = getenv("OMPI_COMM_WORLD_SIZE");
    if (!size)
        size = getenv("PMI_SIZE");
    return size ? strcmp(size, "1") != 0 : getenv("PMIX_RANK") != NULL;
}

void em_undo_default_binding(void) {
    static const char *const wishes[] = {"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_list",
                                         "OMPI_MCA_hwloc_base_cpu_set",        "OMPI_MCA_rmaps_base_mapping_policy",
                                         "OMPI_MCA_rmaps_rank_file_path",      "OMPI_MCA_orte_rankfile"};
    for (size_t i = 0; i < EM_COUNT(wishes); i++) {
        const char *wish = getenv(wishes[i]);
        // A mapping concerns cores only if it counts them.
        if (wish && (!strstr(wishes[i], "mapping") || strcasestr(wish, "pe=")))
            return;
    }
    if (getenv("OMPI_MCA_orte_bound_at_launch"))
        em_take_parents_processors();
}

// A choice that the user has made on the command line or in the environment stays.
void em_keep_off_the_network(void) {
    const char *size = getenv("OMPI_COMM_WORLD_SIZE");
    const char *size_on_host = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    if (!size || !size_on_host || strcmp(size, size_on_host) != 0)
        return;
    setenv("OMPI_MCA_btl", "self,vader", false);
    setenv("NCCL_SOCKET_IFNAME", "lo", false);
}

// All of mpirun's names are links to this program.
static bool is_mpirun(pid_t process) {
    char link[64];
    snprintf(link, sizeof link, "/proc/%d/exe", (int)process);
    char *path = realpath(link, NULL);
    const bool is_it = path && em_string_ends_with(em_string_of(path), "/orterun");
    free(path);
    return is_it;
}

// At the first request it tries to end the job in order, and at the second it gives up. Close ones can count as one.
void em_end_mpirun(void) {
    em_nap(forwarding_seconds);
    const pid_t parent = getppid();
    if (!is_mpirun(parent))
        return;
    for (int request = 0; request < MOST_REQUESTS && getppid() == parent; request++) {
        kill(parent, SIGTERM);
        em_nap(request_seconds);
    }
}
