// Part of emtri.h: statuses, errors and observers.
#ifndef EMTRI_BASICS_H
#define EMTRI_BASICS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    EMTRI_OK,
    EMTRI_ERROR_ARGUMENT, // an option, token or request is wrong
    EMTRI_ERROR_FILE,     // a file cannot be read, is damaged, or is no model that Emtri runs
    EMTRI_ERROR_MEMORY,
    EMTRI_ERROR_CONTEXT, // more tokens than the context holds
    EMTRI_ERROR_BUSY,    // too many requests are waiting
    EMTRI_INTERRUPTED,   // a callback asked to stop
    EMTRI_ERROR_DEVICE,  // a GPU has failed; the engine must be made anew
    EMTRI_ERROR_NETWORK,
} emtri_status;

typedef struct {
    char message[1024];
} emtri_error;

typedef enum { EMTRI_STAGE_LOAD, EMTRI_STAGE_EVALUATE, EMTRI_STAGE_CONVERT } emtri_stage;

// How the library reports. Either function may be NULL; both are called on the thread that made the call.
typedef struct {
    void (*warn)(void *user, const char *message);
    // `fraction` runs from 0 to 1. Returning false stops the call with EMTRI_INTERRUPTED.
    bool (*progress)(void *user, emtri_stage stage, double fraction);
    void *user;
} emtri_observer;

const char *emtri_version(void);

// The monotonic clock by which the library times things.
double emtri_seconds(void);

// Frees a string or a token array that the library returned.
void emtri_free(void *memory);

// The path of the demo model beside the running program, or in its share/emtri. Free it with emtri_free.
emtri_status emtri_demo_model_path(char **path, emtri_error *error);

#ifdef __cplusplus
}
#endif

#endif
