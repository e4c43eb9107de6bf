// Part of emtri.h: what a caller may say about where the model goes. All that it leaves at zero is planned.
#ifndef EMTRI_PLACEMENT_H
#define EMTRI_PLACEMENT_H

#include <stdbool.h>
#include <stdint.h>

enum { EMTRI_MAX_GPUS = 16, EMTRI_MAX_RANKS = 32 };

typedef struct emtri_cluster emtri_cluster;

typedef enum { EMTRI_SPLIT_LAYERS, EMTRI_SPLIT_TENSORS } emtri_split_mode;

typedef enum {
    EMTRI_DEVICE_AUTO, // the GPUs if there are any and they pass their probe (docs/cuda.md)
    EMTRI_DEVICE_CPU,
    EMTRI_DEVICE_CUDA, // it is an error if there is none, or if one fails its probe
} emtri_device_kind;

typedef enum { EMTRI_PAGES_AUTO, EMTRI_PAGES_IN_VRAM, EMTRI_PAGES_IN_RAM } emtri_page_place;

typedef struct {
    emtri_device_kind device;
    int gpus[EMTRI_MAX_GPUS]; // CUDA's numbers, in the order of the layers; one that is named twice is shared out
    int gpu_count;            // 0: all
    uint64_t vram_bytes[EMTRI_MAX_GPUS]; // the most to take of each; a single value counts for all
    int vram_count;
    uint64_t ram_bytes;          // the most to take
    float split[EMTRI_MAX_GPUS]; // each GPU's share of the layers
    int split_count;
    int gpu_layers;             // at most this many, the last ones, are on GPUs; 0: no limit
    int cpu_expert_layers;      // at least this many first layers keep their routed experts in RAM
    int64_t expert_cache_bytes; // over all GPUs; 0: what VRAM is left; negative: none
    emtri_page_place pages;     // where the GPUs' layers keep K and V
    bool strict;                // fail rather than shorten the default context or leave layers to the CPU
    bool vision_on_cpu;
    bool skip_gpu_probe;

    // For a model over several processes (emtri/cluster.h). All of the above then concerns this one's share.
    emtri_cluster *cluster; // kept; NULL: this process has all of the model
    emtri_split_mode split_mode;
    float rank_split[EMTRI_MAX_RANKS]; // each rank's share
    int rank_split_count;
} emtri_placement;

#endif
