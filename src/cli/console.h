// What the program says on standard error (failures, notes and progress), and the care that its output needs.
#pragma once

#include "emtri.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXIT_USAGE = 2, EXIT_INTERRUPTED = 130 };

// Writes one line.
__attribute__((format(printf, 1, 2))) void em_note(const char *format, ...);

// From now on each line starts with this name, or with none.
void em_speak_as(const char *name);

// As em_note, giving the exit status. They are macros so that analysers see which.
#define EM_FAILURE(...) (em_note(__VA_ARGS__), EXIT_FAILURE)
#define EM_USAGE_ERROR(...) (em_note(__VA_ARGS__), EXIT_USAGE)

// EXIT_SUCCESS, or a failure with the library's message.
int em_report(emtri_status status, const emtri_error *error);

// Returns from the calling function unless `call` gives EXIT_SUCCESS.
#define EM_PROCEED(call)                                                                                               \
    do {                                                                                                               \
        const int proceed_status = (call);                                                                             \
        if (proceed_status != EXIT_SUCCESS)                                                                            \
            return proceed_status;                                                                                     \
    } while (0)

// For text that a model or a file gave. On a terminal its control characters, other than tabs and newlines, are
// replaced, so that they cannot act as escape sequences.
void em_put_text(FILE *out, const char *text, size_t length);
// Reports it if any write to standard output has failed, and gives an exit status.
int em_flush_output(void);

// Prints warnings, shows the progress of whatever takes more than a moment, and stops it once em_interrupted is set.
emtri_observer em_console_observer(void);
void em_clear_progress(void);

// After this, Ctrl-C sets em_interrupted and ends a blocking read, and no longer ends the program.
void em_catch_interrupts(void);
extern volatile sig_atomic_t em_interrupted;
