// A draft: something that guesses a sequence's next tokens, for the model to check in one batch.
//
// It has a lane for each of the plan's `sequences`, and a lane follows one sequence at a time. Its state is its own:
// none is in a cache page or on disk, and whatever it proposes, the model's output is the same.
//  - Checking: it observes only the rows that were kept, so nothing of a rejected guess reaches it.
//  - Truncation, or a lane that passes to another request: `forget` keeps what both have in common. A request that
//    continues a conversation, or resumes after preemption, gets the lane that knows most of its tokens.
//  - A prefix-cache hit: those positions are not evaluated, so `observe` may begin beyond what the lane holds.
//    A network then starts anew from there, and guesses from less context.
//
// All calls come from the engine's thread, allocate nothing, and come while no pass needs a backend's residual, so
// they may use any step or operation. A device's failure shows in em_devices_check.
#pragma once

#include "engine/placement/devices.h"

typedef struct em_draft em_draft;

// Consecutive positions that the model has evaluated, in a prompt or in a check.
typedef struct {
    const int32_t *tokens; // the sequence's, [position + count]. An id is negative in a picture or a random cache.
    int position, count;   // `count` is at most the plan's batch_rows
    // In RAM: row r of tap t is the [width] floats at rows + t * tap_stride + r * width. NULL without taps.
    const float *rows;
    size_t tap_stride;
    int rows_to_come; // of a prompt, before any guess is wanted; 0 is always safe
} em_observation;

typedef struct {
    int count;
    int32_t tokens[EMTRI_MAX_DRAFT_TOKENS];
    float confidences[EMTRI_MAX_DRAFT_TOKENS]; // that the token is right if those before it are; from 0 to 1
} em_proposal;

typedef struct {
    // The lane's positions from `length` on no longer count. It may hold fewer.
    void (*forget)(em_draft *draft, int lane, int length);
    // `position` is never below what the lane holds. It comes for all rows, also while nothing is being proposed.
    void (*observe)(em_draft *draft, int lane, const em_observation *seen);
    // Guesses up to `most` tokens, at least 1, after the `count` given. The last of those was just drawn: it is not
    // evaluated yet, and the one before it is the latest observed. It may be left out for any step, and leaves the lane
    // holding what it held.
    void (*propose)(em_draft *draft, int lane, const int32_t *tokens, int count, int most, em_proposal *proposal);
    void (*free)(em_draft *draft);
} em_draft_steps;

struct em_draft {
    const em_draft_steps *steps;
    // Ascending. A tap is the residual that leaves this layer, before any norm; the last layer's too is whole for every
    // row. A layer's input is the tap of the layer before.
    const int *tap_layers;
    int tap_count;
};

// Continuations that are found earlier in the sequence itself.
emtri_status em_lookup_create(em_draft **draft, int lanes, int context, emtri_error *error);

// All that the network asks of the `allocate` of the backend that has the head. 0 without a draft file.
uint64_t em_network_draft_bytes(const emtri_model *model, const em_plan *plan);

// The network of the model's draft file, with its weights loaded; NULL if the model has none. It comes after
// em_devices_load, and is freed before the devices.
emtri_status em_network_draft_create(em_draft **draft, const em_devices *devices, const emtri_observer *observer,
                                     emtri_error *error);
