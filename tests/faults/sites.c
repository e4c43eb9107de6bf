// Chooses the call at which a fault strikes, and remembers the sites that have had theirs.
#include "faults.h"

#include "base/util.h"

#include <execinfo.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

// The first two frames are ours. The others reach through helpers such as em_grow to the code that handles the failure.
enum { OWN_FRAMES = 2, SITE_FRAMES = 4, MOST_FRAMES = 24, MOST_SITES = 1 << 16, STRIKES_PER_SITE = 2 };

typedef struct {
    uint64_t name; // 0 in a free slot
    int strikes;
    int calls, calls_round; // how often it was reached since the arming that had this number
} site;

extern const char __executable_start[], etext[];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static site sites[MOST_SITES];
static int round_number;
static _Atomic fault_kind armed, struck;
static FILE *ledger;

static site *find_site(uint64_t name) {
    size_t slot = name % MOST_SITES;
    while (sites[slot].name && sites[slot].name != name)
        slot = (slot + 1) % MOST_SITES;
    sites[slot].name = name;
    return &sites[slot];
}

// Offsets into the program are the same in every run, wherever it is loaded.
static int keep_own_callers(void *const *frames, int frame_count, size_t *offsets) {
    int count = 0;
    for (int i = OWN_FRAMES; i < frame_count && count < SITE_FRAMES; i++) {
        const char *address = frames[i];
        if (address > __executable_start && address < etext)
            offsets[count++] = (size_t)(address - __executable_start);
    }
    return count;
}

static void record(uint64_t name, const size_t *offsets, int count) {
    fprintf(ledger, "%" PRIx64, name);
    for (int i = 0; i < count; i++)
        fprintf(ledger, " %zx", offsets[i] - 1);
    fputc('\n', ledger);
    fflush(ledger);
}

bool fault_strikes(fault_kind kind) {
    if (armed != kind)
        return false;
    void *frames[MOST_FRAMES];
    size_t offsets[SITE_FRAMES];
    const int count = keep_own_callers(frames, backtrace(frames, MOST_FRAMES), offsets);
    uint64_t name = kind;
    for (int i = 0; i < count; i++) {
        uint64_t state = name + offsets[i];
        name = em_random_next(&state);
    }

    pthread_mutex_lock(&lock);
    site *here = find_site(name);
    here->calls = here->calls_round == round_number ? here->calls + 1 : 1;
    here->calls_round = round_number;
    const bool strikes = armed == kind && here->calls > here->strikes && here->strikes < STRIKES_PER_SITE;
    if (strikes) {
        here->strikes++;
        struck = kind;
        armed = FAULT_NONE;
        if (ledger)
            record(name, offsets, count);
    }
    pthread_mutex_unlock(&lock);
    return strikes;
}

bool fault_has_struck(fault_kind kind) {
    return struck == kind;
}

void arm_fault(fault_kind kind) {
    pthread_mutex_lock(&lock);
    round_number++;
    struck = FAULT_NONE;
    armed = kind;
    pthread_mutex_unlock(&lock);
}

bool disarm_fault(void) {
    armed = FAULT_NONE;
    return atomic_exchange(&struck, FAULT_NONE) != FAULT_NONE;
}

// EMTRI_FAULT names the kind, and EMTRI_FAULT_LEDGER a file with a line for each strike so far.
__attribute__((constructor)) static void arm_from_environment(void) {
    static const char *const names[] = {[FAULT_MEMORY] = "memory", [FAULT_FULL_DISK] = "full", [FAULT_KILL] = "kill"};
    const char *wanted = getenv("EMTRI_FAULT");
    const char *path = getenv("EMTRI_FAULT_LEDGER");
    if (!wanted || !path)
        return;
    ledger = fopen(path, "a+e");
    if (!ledger)
        abort();
    for (char line[256]; fgets(line, sizeof line, ledger);)
        find_site(strtoull(line, NULL, 16))->strikes++;
    for (fault_kind kind = FAULT_MEMORY; kind <= FAULT_KILL; kind++)
        if (strcmp(wanted, names[kind]) == 0)
            arm_fault(kind);
}
