#include "base/deadline.h"

#include "base/util.h"
#include "emtri.h"

#include <time.h>

void em_deadline_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool em_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline) {
    if (!(deadline > emtri_seconds()))
        return false;
    const double seconds = EM_MIN(deadline, INT32_MAX);
    const struct timespec until = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    return pthread_cond_timedwait(condition, lock, &until) == 0;
}
