// Linked into the program, this lets a test arm a failed allocation while a server runs.
//
// Each byte on standard input disarms the fault, and an `a` then arms it anew. The answer on standard output is `1` if
// it had struck, and else `0`.
#include "faults/faults.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *obey(void *unused) {
    for (char order; read(STDIN_FILENO, &order, 1) == 1;) {
        const bool has_struck = disarm_fault();
        if (order == 'a')
            arm_fault(FAULT_MEMORY);
        dprintf(STDOUT_FILENO, "%d", has_struck);
    }
    return unused;
}

// The thread must leave all signals to the server.
__attribute__((constructor)) static void start_obeying(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, obey, NULL) != 0)
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
