// Threads that work behind the program's back, and a way to wake one.
#pragma once

#include "emtri.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

// Threads that are started between these two calls, a library's too, leave all signals to the program's own threads.
sigset_t em_signals_block(void);
void em_signals_restore(const sigset_t *before);

// Starts a thread in that way.
emtri_status em_background_start(pthread_t *thread, void *(*run)(void *), void *argument, emtri_error *error);

// Any thread may ring it and one thread listens. It stays rung until that one has answered, so no call is lost.
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_bool rung;
} em_bell;

#define EM_BELL_INITIALIZER ((em_bell){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER})

void em_bell_ring(em_bell *bell);
bool em_bell_has_rung(const em_bell *bell);
// Sleeps until it has rung.
void em_bell_wait(em_bell *bell);
// Answer first, then look for what has changed.
void em_bell_answer(em_bell *bell);
void em_bell_free(em_bell *bell);
