// What the CPU backend's steps share.
#pragma once

#include "backend/cpu/attention_kernels.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/kernels.h"

// One kind of cache entry of one layer: [page][group][slot], each entry a row of `type`.
typedef struct {
    uint8_t *data; // NULL for the index keys of a dense layer
    const em_weight_type *type;
    int groups, width;
    size_t entry_bytes, group_bytes, page_bytes;
} em_plane;

enum { EM_LAYER_PLANES = 3 };
typedef union {
    struct {
        em_plane keys, values, index_keys;
    };
    em_plane planes[EM_LAYER_PLANES];
} em_layer_cache;

// Rows on their way into matrix products, as floats and, where the kernels take them, as 8-bit chunks.
typedef struct {
    float *values;
    em_input_chunk *chunks;
    int width;
} em_activations;

// Adjacent rows of one sequence, which read the cache together.
enum { EM_TILE_ROWS = 16 };
typedef struct {
    int first_row, row_count; // within the step
} em_row_tile;

typedef struct em_product_scratch em_product_scratch;
typedef struct em_selection_scratch em_selection_scratch;
typedef struct em_attention_scratch em_attention_scratch;
typedef struct em_ffn_scratch em_ffn_scratch;
typedef struct em_linear_scratch em_linear_scratch;
typedef struct em_open_attention_scratch em_open_attention_scratch;

enum { EM_MAX_ALLOCATIONS = 96 };

typedef struct {
    em_backend backend;
    const emtri_model *model;
    const em_sizes *sizes;
    const em_weights *weights;
    em_threads *threads;
    em_plan plan;
    em_kernels kernels;
    emtri_error warning;   // about the choice of those, or empty
    em_layer_cache *cache; // [layers]

    double rope_rates[EM_MAX_HEAD_WIDTH / 2]; // radians for each position

    // For the whole batch.
    em_batch batch;
    float *residual;  // [batch_rows][width]
    float *rotations; // [batch_rows][rotated_width]: the cosines, then the sines

    // For one step, by its rows.
    em_activations normed; // [width]
    em_activations heads;  // [heads * head_width]: the queries, which attention replaces by its results
    float *keys, *values;  // [kv_heads * head_width]
    float *index_queries;  // [kv_heads * index_width]
    float *index_keys;     // [index_width]
    int32_t *blocks;       // [kv_heads][chosen_blocks], ascending, padded with -1
    float *router_scores;  // [experts]
    int32_t *experts;      // [experts_used], ascending
    float *expert_weights; // [experts_used]
    float *update;         // [width]
    em_row_tile *tiles;
    int tile_count;

    em_product_scratch *product_scratch; // [threads]
    em_selection_scratch *selection_scratch;
    em_attention_scratch *attention_scratch;
    em_ffn_scratch *ffn_scratch;
    em_linear_scratch *linear_scratch;
    em_open_attention_scratch *open_attention_scratch; // [threads]

    void *allocations[EM_MAX_ALLOCATIONS];
    int allocation_count;
    bool out_of_memory;
} em_cpu;

// A step as the job of a pool's tasks.
typedef struct {
    em_cpu *cpu;
    em_step step;
} em_step_job;

// Memory that is freed with the backend. On failure it gives NULL and sets `out_of_memory`.
void *em_cpu_allocate(em_cpu *cpu, size_t count, size_t item_bytes);

static inline const float *em_cpu_vector(const em_cpu *cpu, const em_tensor *tensor) {
    return (const float *)cpu->weights->data[tensor->index];
}

static inline uint8_t *em_plane_entry(const em_plane *plane, int32_t page, int group, int slot) {
    return plane->data + (size_t)page * plane->page_bytes + (size_t)group * plane->group_bytes +
           (size_t)slot * plane->entry_bytes;
}

// cache.c
emtri_status em_cpu_cache_create(em_cpu *cpu, emtri_error *error);
void em_cpu_cache_free(em_cpu *cpu);
void em_plane_store(const em_plane *plane, int32_t page, int group, int slot, const float *entry);
typedef struct {
    alignas(64) float values[EM_RUN_KEYS * EM_MAX_HEAD_WIDTH];
} em_decoded_run;
// Adjacent entries in a form that the kernels read: where they lie if possible, or else decoded into `room`.
em_run em_cpu_read_run(const em_cpu *cpu, const em_attention_kernels *kernels, const em_plane *plane,
                       const uint8_t *entries, int count, em_decoded_run *room);
void em_cpu_copy_page(em_backend *backend, int32_t to, int32_t from, int slots);
void em_cpu_read_page(em_backend *backend, int32_t page, int slots, void *out);
void em_cpu_write_page(em_backend *backend, int32_t page, int slots, const void *bytes);
void em_cpu_randomise_page(em_backend *backend, int32_t page, int first_slot);

// project.c
void em_cpu_prepare_rotations(em_cpu *cpu);
void em_cpu_cut_into_tiles(em_cpu *cpu, em_step step);
void em_cpu_project(em_backend *backend, em_step step);

// select.c
void em_cpu_selection_allocate(em_cpu *cpu);
void em_cpu_select_blocks(em_backend *backend, em_step step);

// attend.c
void em_cpu_attention_allocate(em_cpu *cpu);
// Replaces the queries in `heads` by what they attend to.
void em_cpu_attend_heads(em_cpu *cpu, em_step step);
void em_cpu_attend(em_backend *backend, em_step step);

// ffn.c
void em_cpu_ffn_allocate(em_cpu *cpu);
void em_cpu_dense_ffn(em_backend *backend, em_step step);
void em_cpu_begin_experts(em_backend *backend, em_step step);
void em_cpu_add_experts(em_backend *backend, em_step step, const em_expert *experts, int count);
void em_cpu_end_experts(em_backend *backend, em_step step, const float *others);

// memory.c
extern const em_memory_steps em_cpu_memory;

// route.c
void em_cpu_route(em_backend *backend, em_step step);
