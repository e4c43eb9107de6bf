#include "base/background.h"

#include "base/error.h"

#include <string.h>

sigset_t em_signals_block(void) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    return before;
}

void em_signals_restore(const sigset_t *before) {
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

emtri_status em_background_start(pthread_t *thread, void *(*run)(void *), void *argument, emtri_error *error) {
    const sigset_t before = em_signals_block();
    const int failure = pthread_create(thread, NULL, run, argument);
    em_signals_restore(&before);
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
