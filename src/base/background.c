#include "base/background.h"

#include "base/error.h"

#include <signal.h>
#include <string.h>

emtri_status em_background_start(pthread_t *thread, void *(*run)(void *), void *argument, emtri_error *error) {
    sigset_t all_signals;
    sigset_t caller_signals;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &caller_signals);
    const int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &caller_signals, NULL);
    return failure ? EM_FAIL(error, EMTRI_ERROR_MEMORY, "cannot start a thread: %s", strerror(failure)) : EMTRI_OK;
}

void em_bell_ring(em_bell *bell) {
    pthread_mutex_lock(&bell->lock);
    atomic_store(&bell->rung, true);
    pthread_cond_signal(&bell->changed);
    pthread_mutex_unlock(&bell->lock);
}

bool em_bell_has_rung(const em_bell *bell) {
    return atomic_load(&bell->rung);
}

void em_bell_wait(em_bell *bell) {
    pthread_mutex_lock(&bell->lock);
    while (!em_bell_has_rung(bell))
        pthread_cond_wait(&bell->changed, &bell->lock);
    pthread_mutex_unlock(&bell->lock);
}

void em_bell_answer(em_bell *bell) {
    // An exchange, so that what came before the ring is visible afterwards.
    atomic_exchange(&bell->rung, false);
}

void em_bell_free(em_bell *bell) {
    pthread_cond_destroy(&bell->changed);
    pthread_mutex_destroy(&bell->lock);
}
