// Makes one of the project's own calls fail. The linker sends them here; tests.cmake lists which.
//
// A site is a call, told by its innermost callers, at its first or its second time. An armed fault strikes at the
// first site that has not been struck yet, so a loop tries them all:
//
//     do {
//         arm_fault(FAULT_MEMORY);
//         ... do the work, and check that it either is right or fails clearly ...
//     } while (disarm_fault());
//
// The program `emtri-faulty` does the same from one run to the next; see tests/support/faults.py.
#pragma once

#include <stdbool.h>

typedef enum {
    FAULT_NONE,
    FAULT_MEMORY,    // one allocation, mapping or new thread fails, jansson's allocations included
    FAULT_FULL_DISK, // a write gets half of its bytes through, and from then on nothing finds room
    FAULT_KILL,      // the same, but the process gets SIGKILL there
} fault_kind;

void arm_fault(fault_kind kind);
// True if the fault struck since it was armed.
bool disarm_fault(void);

// For the wrappers: whether this call is the one to strike.
bool fault_strikes(fault_kind kind);
bool fault_has_struck(fault_kind kind);
