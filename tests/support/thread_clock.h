// For benchmarks: the calling thread's processor time, which other processes disturb less than they do the wall clock.
#pragma once

#include <time.h>

static inline double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline double thread_milliseconds(void) {
    return 1e3 * thread_seconds();
}
