// Joining and leaving.
#include "cluster/state.h"

#include "base/affinity.h"
#include "base/error.h"
#include "base/util.h"
#include "cluster/launcher.h"

#include <stdio.h>
#include <stdlib.h>

static const double usual_silence_seconds = 20, least_silence_seconds = 1;

// The first message. Its size stays the same in every version.
typedef struct {
    char version[32];
    char host[EM_HOST_NAME_BYTES];
    em_digest processors;
} greeting;

// Ranks of one host that may use the same processors share them out.
static void meet_neighbours(emtri_cluster *cluster, const greeting *all) {
    const greeting *own = &all[cluster->place.rank];
    int rivals = 0;
    int place_among_rivals = 0;
    for (const greeting *other = all; other < all + cluster->place.size; other++) {
        if (strcmp(other->host, own->host) != 0)
            continue;
        const bool is_rival = em_digest_compare(other->processors, own->processors) == 0;
        cluster->neighbours++;
        cluster->place_on_host += other < own;
        rivals += is_rival;
        place_among_rivals += is_rival && other < own;
    }
    em_keep_share_of_processors(place_among_rivals, rivals);
}

static emtri_status greet(emtri_cluster *cluster, emtri_error *error) {
    greeting own = {.processors = em_identify_processors()};
    snprintf(own.version, sizeof own.version, "%s", emtri_version());
    memcpy(own.host, cluster->place.host, sizeof own.host);
    greeting all[EMTRI_MAX_RANKS];
    EM_TRY(em_cluster_gather(cluster, &own, sizeof own, all, error));
    pthread_mutex_lock(&cluster->lock);
    for (int rank = 0; rank < cluster->place.size; rank++)
        snprintf(cluster->peers[rank].name, sizeof cluster->peers[rank].name, "rank %d (%.63s)", rank, all[rank].host);
    pthread_mutex_unlock(&cluster->lock);
    for (int rank = 1; rank < cluster->place.size; rank++)
        if (strcmp(all[rank].version, all[0].version) != 0)
            return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "%s runs Emtri %s and rank 0 runs %s; install the same on all",
                           cluster->peers[rank].name, all[rank].version, all[0].version);
    meet_neighbours(cluster, all);
    return EMTRI_OK;
}

static emtri_status start(emtri_cluster *cluster, emtri_error *error) {
    EM_TRY(em_wire_open(&cluster->place, error));
    if (cluster->place.size > EMTRI_MAX_RANKS)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "%d ranks were started; the most is %d", cluster->place.size,
                       EMTRI_MAX_RANKS);
    for (int rank = 0; rank < cluster->place.size; rank++)
        snprintf(cluster->peers[rank].name, sizeof cluster->peers[rank].name, "rank %d", rank);
    EM_TRY(em_watcher_start(cluster, error));
    return greet(cluster, error);
}

emtri_status emtri_cluster_join(emtri_cluster **cluster, const emtri_cluster_options *options, emtri_error *error) {
    *cluster = NULL;
    emtri_cluster_options chosen = options ? *options : (emtri_cluster_options){0};
    if (chosen.silence_seconds == 0)
        chosen.silence_seconds = usual_silence_seconds;
    if (!(chosen.silence_seconds >= least_silence_seconds))
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "a rank must be allowed %g s of silence", least_silence_seconds);
    em_undo_default_binding();
    if (!em_was_launched())
        return EMTRI_OK;
    em_keep_off_the_network();
    emtri_cluster *made = malloc(sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    *made = (emtri_cluster){.options = chosen, .lock = PTHREAD_MUTEX_INITIALIZER};
    const emtri_status status = start(made, error);
    if (status == EMTRI_OK && made->place.size > 1)
        *cluster = made;
    else
        emtri_cluster_leave(made, NULL);
    return status;
}

// After a loss MPI is left as it is, since its end would wait for the lost rank.
emtri_status emtri_cluster_leave(emtri_cluster *cluster, emtri_error *error) {
    if (!cluster)
        return EMTRI_OK;
    if (cluster->is_watched)
        em_watcher_finish(cluster);
    const emtri_status status = em_cluster_check(cluster, error);
    if (status == EMTRI_OK && cluster->place.size > 0)
        em_wire_close();
    em_mail_free(cluster);
    pthread_mutex_destroy(&cluster->lock);
    free(cluster);
    return status;
}

void emtri_cluster_abandon(const emtri_cluster *cluster) {
    if (cluster && cluster->place.rank == 0 && cluster->neighbours < cluster->place.size)
        em_end_mpirun();
}

int emtri_cluster_rank(const emtri_cluster *cluster) {
    return cluster->place.rank;
}

const char *emtri_cluster_name(const emtri_cluster *cluster) {
    return em_cluster_name_of(cluster, cluster->place.rank);
}

int em_cluster_size(const emtri_cluster *cluster) {
    return cluster->place.size;
}

const char *em_cluster_name_of(const emtri_cluster *cluster, int rank) {
    return cluster->peers[rank].name;
}

int em_cluster_neighbours(const emtri_cluster *cluster, int *place) {
    *place = cluster->place_on_host;
    return cluster->neighbours;
}

void em_cluster_tell(const emtri_cluster *cluster, const char *line) {
    if (cluster->place.rank == 0 && cluster->options.tell)
        cluster->options.tell(cluster->options.user, line);
}

bool em_cluster_claim(emtri_cluster *cluster) {
    return !atomic_exchange(&cluster->claimed, true);
}

void em_cluster_release(emtri_cluster *cluster) {
    atomic_store(&cluster->claimed, false);
}
