// The step table through which the forward pass drives a device, and the plain data that it passes.
#pragma once

#include "model/model.h"

// What a backend is built for.
typedef struct {
    int first_layer, end_layer; // it holds these layers' cache
    int batch_rows;             // the most rows in a batch
    int step_rows;              // the most rows in a step
    int page_count;             // a page covers one block of positions, in every plane of every layer
    const em_weight_type *key_type, *value_type, *index_type;
    bool exact;
} em_plan;

// One position of one sequence.
typedef struct {
    int32_t token;
    int position;
    const float *embedding; // [width]; stands in for the token unless NULL
    const int32_t *pages;   // the sequence's page for each block up to this position
} em_row;

// Rows of any number of sequences. Those of one sequence are adjacent and at consecutive positions.
typedef struct {
    const em_row *rows;
    int row_count;
} em_batch;

// A run of the batch's rows in one layer.
typedef struct {
    int layer, first_row, row_count;
} em_step;

typedef struct em_backend em_backend;

// A backend keeps the batch's residual, the cache, and whatever one step leaves for the next. Steps name rows and
// nothing else, so a device can record them once and replay them for another batch. They allocate nothing.
typedef struct {
    // The batch stays unchanged until the next begin.
    void (*begin)(em_backend *backend, const em_batch *batch);
    void (*embed)(em_backend *backend);
    // The residual, [row_count][width], on its way to or from another backend, a rank or a tap.
    void (*read_residual)(em_backend *backend, float *out, int row_count);
    void (*write_residual)(em_backend *backend, const float *rows, int row_count);

    // Norm, q, k, v and the indexer's projections with their norms and RoPE. Writes the rows' cache entries.
    void (*project)(em_backend *backend, em_step step);
    void (*select_blocks)(em_backend *backend, em_step step);
    // Attention and its output projection, into the update.
    void (*attend)(em_backend *backend, em_step step);

    // Norm, then the dense FFN into the update.
    void (*dense_ffn)(em_backend *backend, em_step step);
    // Norm, then the choice of experts.
    void (*route)(em_backend *backend, em_step step);
    // The shared and chosen experts, into the update. Another device may work between the two calls.
    void (*begin_experts)(em_backend *backend, em_step step);
    void (*wait_experts)(em_backend *backend, em_step step);

    // Adds the update to the residual. Ranks that share a layer sum their updates here.
    void (*add_update)(em_backend *backend, em_step step);

    // Moves the given rows of the residual, ascending, to its front. Only FFN steps and the head may follow.
    void (*keep_rows)(em_backend *backend, const int *rows, int count);
    // Final norm and logits, [row_count][vocabulary].
    void (*head)(em_backend *backend, int first_row, int row_count, float *logits);

    // What the latest step chose for one of its rows, ascending: [kv_heads][chosen_blocks] and [experts_used].
    void (*read_blocks)(em_backend *backend, int step_row, int32_t *out);
    void (*read_experts)(em_backend *backend, int step_row, int32_t *out);

    // A page over all planes: to another page, or to and from `page_bytes` bytes. Slots from `slots` on are left
    // alone in a page, and are zeros in the bytes, whose order is a stored format (docs/cache.md). Other threads may
    // read and write pages during a batch, in slots that the batch does not write.
    void (*copy_page)(em_backend *backend, int32_t to, int32_t from, int slots);
    void (*read_page)(em_backend *backend, int32_t page, int slots, void *out);
    void (*write_page)(em_backend *backend, int32_t page, int slots, const void *bytes);
    // Fills a page from a position on with random entries, for timing at depth.
    void (*randomise_page)(em_backend *backend, int32_t page, int first_slot);
    void (*free)(em_backend *backend);
} em_steps;

struct em_backend {
    const em_steps *steps;
    const char *kernels; // the name of the instruction set in use
    uint64_t page_bytes; // over all of its planes
};
