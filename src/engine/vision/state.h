// What a tower holds.
#pragma once

#include "engine/vision/tower.h"

// All but attention is done for this many cells at a time, which bounds the widest buffers.
enum { EM_CHUNK_CELLS = 1024 };

// In the backend's memory.
typedef struct {
    // For each patch of a run.
    float *residual, *normed, *queries, *keys, *values; // [width]
    float *cosines, *sines;                             // [head_width]
    int32_t *partners;                                  // only [head_width]
    // For each patch of a chunk.
    float *wide[2]; // as wide as any matrix's input or output
} em_tower_buffers;

// In RAM.
typedef struct {
    float *pixels[2];       // for a chunk, by the frame of a pair
    float *cosines, *sines; // for a chunk
    int32_t *partners;
    float *embeddings; // for a run
} em_tower_staging;

struct em_tower {
    const em_devices *devices;
    const em_mmproj *mmproj;
    em_backend *backend;
    em_tower_buffers buffers;
    em_tower_staging staging;
    em_mark staging_read;
    void *staging_memory;
    bool pinned;

    em_weights weights;
    uint64_t file_stamp; // the weights are read at the first picture, which may be days after the header
    bool load_tried;
    emtri_status load_status;
    emtri_error load_error;

    em_digest run; // the one that it is at
    int stages_done;
};
