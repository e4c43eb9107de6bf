// Part of emtri.h: one model over the processes, or ranks, that mpirun started.
//
// Every rank joins. Rank 0 names the cluster in its engine's placement and uses the engine as usual. The others call
// emtri_cluster_work. Then every rank leaves.
#ifndef EMTRI_CLUSTER_H
#define EMTRI_CLUSTER_H

#include "emtri.h"

#ifdef __cplusplus
extern "C" {
#endif

// It is kept. Either function may be NULL.
typedef struct {
    double silence_seconds; // a rank that is not heard for this long is lost; 0: 20
    // Hears on rank 0 what each rank holds, one line at a time, while an engine is made.
    void (*tell)(void *user, const char *line);
    // Called once, on a thread of the library's, when a rank is lost. By then every wait for a rank has ended with
    // the same message. Nothing can mend the cluster, and a GPU may still be waiting, so the program should end.
    void (*lost)(void *user, const char *message);
    void *user;
} emtri_cluster_options;

// Once in a process, on its main thread, before it starts any other. `*cluster` is NULL if the process is alone, and
// then MPI is never started. It may change the cores that the calling thread runs on, and the environment
// (docs/cluster.md).
emtri_status emtri_cluster_join(emtri_cluster **cluster, const emtri_cluster_options *options, emtri_error *error);
int emtri_cluster_rank(const emtri_cluster *cluster);
// Such as "rank 1 (host)".
const char *emtri_cluster_name(const emtri_cluster *cluster);

// Computes a share for each engine that rank 0 makes, until that rank leaves. Of the options it uses those that
// concern this host: threads, load mode, instruction set, placement and observer. A `model` of NULL says that it
// could not be opened. It fails only if a rank is lost; why an engine cannot be made is for rank 0 to report.
emtri_status emtri_cluster_work(emtri_cluster *cluster, const emtri_model *model, const emtri_engine_options *options,
                                emtri_error *error);

// For a program that is about to exit because a rank is lost. Open MPI's mpirun waits for a host that it cannot reach
// until TCP gives up, which takes many minutes. So on rank 0 of several hosts this tells it to exit. It accepts NULL.
void emtri_cluster_abandon(const emtri_cluster *cluster);

// Waits for the others to leave too, and frees the cluster, which may be NULL. It fails if a rank was lost.
emtri_status emtri_cluster_leave(emtri_cluster *cluster, emtri_error *error);

#ifdef __cplusplus
}
#endif

#endif
