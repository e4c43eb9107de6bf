// Reporting failures and warnings to the library's caller.
#pragma once

#include "emtri.h"

#define EM_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

// Returns from the calling function if `call` fails.
#define EM_TRY(call)                                                                                                   \
    do {                                                                                                               \
        emtri_status try_status = (call);                                                                              \
        if (try_status != EMTRI_OK)                                                                                    \
            return try_status;                                                                                         \
    } while (0)

// Writes the message and yields `status`. A macro, so that analysers see which status comes back.
#define EM_FAIL(error, status, ...) (em_set_error(error, __VA_ARGS__), (emtri_status)(status))
#define EM_OUT_OF_MEMORY(error) EM_FAIL(error, EMTRI_ERROR_MEMORY, "out of memory")

// Both keep a message to one line, whatever a file or a user put into it.
void em_set_error(emtri_error *error, const char *format, ...) EM_PRINTF(2);
void em_warn(const emtri_observer *observer, const char *format, ...) EM_PRINTF(2);

// False if the observer asks to stop.
bool em_progress(const emtri_observer *observer, emtri_stage stage, double fraction);
