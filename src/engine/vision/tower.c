// The tower's stages: the patches' embedding, each layer, and the projector.
#include "engine/vision/state.h"

#include "base/error.h"
#include "engine/vision/patches.h"

// A stage's view of the run.
typedef struct {
    em_tower *tower;
    const em_tower_sizes *sizes;
    const em_tower_buffers *buffers;
    const em_visual *visual;
    int patches, cell_patches;
} run;

static const float *vector_of(const em_tower *tower, const em_tensor *tensor) {
    return tensor ? (const float *)tower->weights.data[tensor->index] : NULL;
}

static void linear(const run *at, float *out, em_ending ending, const em_affine *affine, const float *input, int rows) {
    const em_tower *tower = at->tower;
    em_linear step = {
        .matrix = em_operand_of(&tower->weights, affine->weights),
        .bias = vector_of(tower, affine->bias),
        .input = input,
        .row_count = rows,
        .ending = ending,
    };
    step.out = out;
    tower->backend->operations->linear(tower->backend, &step);
}

// It passes through the first wide buffer.
static void perceptron(const run *at, float *out, em_ending ending, const em_perceptron *weights, const float *input,
                       int rows) {
    float *hidden = at->buffers->wide[0];
    linear(at, hidden, EM_STORE_GELU, &weights->up, input, rows);
    linear(at, out, ending, &weights->down, hidden, rows);
}

static void layer_norm(const run *at, float *out, const em_affine *affine, const float *input) {
    const em_tower *tower = at->tower;
    em_layer_norm step = {
        .input = input,
        .weight = vector_of(tower, affine->weights),
        .bias = vector_of(tower, affine->bias),
        .row_count = at->patches,
        .width = at->sizes->width,
        .epsilon = (float)at->sizes->norm_epsilon,
    };
    step.out = out;
    tower->backend->operations->layer_norm(tower->backend, &step);
}

static void rotate(const run *at, float *rows) {
    em_rotation step = {
        .cosines = at->buffers->cosines,
        .sines = at->buffers->sines,
        .partners = at->buffers->partners,
        .row_count = at->patches,
        .heads = at->sizes->heads,
        .head_width = at->sizes->head_width,
    };
    step.rows = rows;
    at->tower->backend->operations->rotate(at->tower->backend, &step);
}

static void attend(const run *at, float *out) {
    em_open_attention step = {
        .queries = at->buffers->queries,
        .keys = at->buffers->keys,
        .values = at->buffers->values,
        .row_count = at->patches,
        .heads = at->sizes->heads,
        .head_width = at->sizes->head_width,
        .key_count = at->patches,
        .kv_heads = at->sizes->heads,
    };
    step.out = out;
    at->tower->backend->operations->attend(at->tower->backend, &step);
}

// ---- Chunks ----

// Its count is 0 after the last.
static em_patch_range chunk_at(const run *at, int first) {
    return (em_patch_range){at->sizes, at->visual, first,
                            EM_MIN(EM_CHUNK_CELLS * at->cell_patches, at->patches - first)};
}

static em_patch_range chunk_after(const run *at, em_patch_range chunk) {
    return chunk_at(at, chunk.first + chunk.count);
}

static float *rows_of(em_patch_range chunk, float *all_rows) {
    return all_rows + (size_t)chunk.first * chunk.sizes->width;
}

// The staging area may be written again once `staging_read` is reached.
static void upload(const run *at, void *to, const void *from, size_t words) {
    em_backend *backend = at->tower->backend;
    backend->memory->upload(backend, EM_STEP_QUEUE, to, from, words * sizeof(float));
    at->tower->staging_read = backend->memory->mark(backend, EM_STEP_QUEUE);
}

static void upload_turns(const run *at, em_patch_range chunk) {
    const em_tower_staging *staging = &at->tower->staging;
    const size_t width = at->sizes->head_width;
    em_patch_turns(chunk, staging->cosines, staging->sines);
    em_patch_partners(at->sizes, staging->partners);
    upload(at, at->buffers->cosines + chunk.first * width, staging->cosines, chunk.count * width);
    upload(at, at->buffers->sines + chunk.first * width, staging->sines, chunk.count * width);
    upload(at, at->buffers->partners, staging->partners, width);
}

static void embed_chunk(const run *at, em_patch_range chunk) {
    em_tower *tower = at->tower;
    tower->backend->memory->wait_for(tower->backend, tower->staging_read);
    float *pixels = at->buffers->wide[0];
    for (int frame = 0; frame < 2; frame++) {
        const em_affine *matrix = &tower->mmproj->patches[frame];
        // A picture is its own second frame.
        if (frame < at->visual->frames) {
            em_patch_pixels(chunk, frame, tower->staging.pixels[frame]);
            upload(at, pixels, tower->staging.pixels[frame], (size_t)chunk.count * matrix->weights->columns);
        }
        linear(at, rows_of(chunk, at->buffers->normed), frame ? EM_ADD : EM_STORE, matrix, pixels, chunk.count);
    }
    upload_turns(at, chunk);
}

// ---- Stages ----

static void embed_patches(const run *at) {
    for (em_patch_range chunk = chunk_at(at, 0); chunk.count; chunk = chunk_after(at, chunk))
        embed_chunk(at, chunk);
    layer_norm(at, at->buffers->residual, &at->tower->mmproj->first_norm, at->buffers->normed);
}

static void run_layer(const run *at, const em_tower_layer *layer) {
    const em_tower_buffers *buffers = at->buffers;
    layer_norm(at, buffers->normed, &layer->attention_norm, buffers->residual);
    linear(at, buffers->queries, EM_STORE, &layer->query, buffers->normed, at->patches);
    linear(at, buffers->keys, EM_STORE, &layer->key, buffers->normed, at->patches);
    linear(at, buffers->values, EM_STORE, &layer->value, buffers->normed, at->patches);
    rotate(at, buffers->queries);
    rotate(at, buffers->keys);
    attend(at, buffers->normed);
    linear(at, buffers->residual, EM_ADD, &layer->attention_output, buffers->normed, at->patches);

    layer_norm(at, buffers->normed, &layer->ffn_norm, buffers->residual);
    for (em_patch_range chunk = chunk_at(at, 0); chunk.count; chunk = chunk_after(at, chunk))
        perceptron(at, rows_of(chunk, buffers->residual), EM_ADD, &layer->ffn, rows_of(chunk, buffers->normed),
                   chunk.count);
}

// A cell's patches are adjacent, so their rows are the merger's input as they lie.
static void project(const run *at) {
    const em_tower *tower = at->tower;
    const size_t width = at->sizes->text_width;
    float *rows = at->buffers->wide[1];
    for (em_patch_range chunk = chunk_at(at, 0); chunk.count; chunk = chunk_after(at, chunk)) {
        const int cells = chunk.count / at->cell_patches;
        perceptron(at, rows, EM_STORE, &tower->mmproj->projector, rows_of(chunk, at->buffers->residual), chunk.count);
        perceptron(at, rows, EM_STORE, &tower->mmproj->merger, rows, cells);
        float *embeddings = tower->staging.embeddings + chunk.first / at->cell_patches * width;
        tower->backend->memory->download(tower->backend, embeddings, rows, cells * width * sizeof(float));
    }
}

static int stage_count(const em_tower *tower) {
    return tower->mmproj->sizes.layers + 2;
}

static int stages_done(const em_tower *tower, const em_visual *visual) {
    return em_digest_compare(tower->run, visual->digest) == 0 ? tower->stages_done : 0;
}

emtri_status em_tower_advance(em_tower *tower, const em_visual *visual, emtri_error *error) {
    // No observer may interrupt this load, since it could not be taken up again.
    EM_TRY(em_tower_load(tower, &(emtri_observer){0}, error));
    const em_mmproj *mmproj = tower->mmproj;
    run at = {.tower = tower, .sizes = &mmproj->sizes, .buffers = &tower->buffers, .visual = visual};
    at.cell_patches = mmproj->sizes.merge_side * mmproj->sizes.merge_side;
    at.patches = em_visual_rows(visual, &mmproj->limits) * at.cell_patches;
    const int stage = stages_done(tower, visual);
    if (stage == 0)
        embed_patches(&at);
    else if (stage <= mmproj->sizes.layers)
        run_layer(&at, &mmproj->layers[stage - 1]);
    else
        project(&at);
    const emtri_status status = em_devices_check(tower->devices, error);
    tower->run = visual->digest;
    tower->stages_done = status == EMTRI_OK ? EM_MIN(stage + 1, stage_count(tower)) : 0;
    return status;
}

void em_tower_forget(em_tower *tower) {
    tower->stages_done = 0;
}

double em_tower_progress(const em_tower *tower, const em_visual *visual) {
    return (double)stages_done(tower, visual) / stage_count(tower);
}

const float *em_tower_result(const em_tower *tower, const em_visual *visual) {
    return stages_done(tower, visual) == stage_count(tower) ? tower->staging.embeddings : NULL;
}
