// The vision tower and projector: from a run's pixels to its embeddings, a stage at a time.
#pragma once

#include "engine/placement/devices.h"

typedef struct em_tower em_tower;

// All that a tower asks of its backend's `allocate`: the weights, and room for the largest run. 0 without an mmproj.
uint64_t em_tower_bytes(const emtri_model *model);

// On the devices' vision backend, for a model that has an mmproj. It reads no weights yet. Free it before the devices.
emtri_status em_tower_create(em_tower **tower, const em_devices *devices, emtri_error *error);
void em_tower_free(em_tower *tower);

// Reads the weights, unless it has. A failure stays.
emtri_status em_tower_load(em_tower *tower, const emtri_observer *observer, emtri_error *error);

// Takes one stage of a run, about a layer: the next, or the first if it was at another run. Steps of the text model
// may come between two stages.
emtri_status em_tower_advance(em_tower *tower, const em_visual *visual, emtri_error *error);
// The next run is taken from its first stage, whichever it is.
void em_tower_forget(em_tower *tower);
// The share of the run's stages that are done.
double em_tower_progress(const em_tower *tower, const em_visual *visual);
// The run's embeddings in RAM, [em_visual_rows][the text's width], or NULL unless all its stages are done. They stay
// until the tower turns to another run.
const float *em_tower_result(const em_tower *tower, const em_visual *visual);
