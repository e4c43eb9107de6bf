// Waiting for a condition until a time of emtri_seconds, whatever happens to the wall clock.
#pragma once

#include <pthread.h>
#include <stdbool.h>

// For a condition that em_wait_until may be given.
void em_deadline_condition_init(pthread_cond_t *condition);

// As pthread_cond_wait, but false once the deadline has passed. It may be infinite.
bool em_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline);
