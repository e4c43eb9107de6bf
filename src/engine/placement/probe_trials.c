#include "engine/placement/probe_trials.h"

#include "backend/carver.h"
#include "base/error.h"
#include "engine/forward.h"

#include <math.h>
#include <stdlib.h>

enum { SUBJECT, REFERENCE, SIDES };
// A GPU records a lone row's step at its second time, and replays it from then on.
enum { SINGLE_BATCHES = 4, SEVERAL_ROWS = 16, LEAST_PROMPT_ROWS = 25, PROMPT_CHANNELS_PER_ROW = 16 };
// A near tie may fall either way.
enum { FORGIVEN_CHOICES = 2 };
// An update is read as a change of rows of about 1, so float32 cannot show a smaller one well.
static const double least_value = 1e-4;

typedef struct {
    int rows, batches; // 0 rows: as many as a step takes
    bool fills_cache;  // first, and goes on from there
} trial;

static const trial trials[EM_TRIALS] = {
    {0, 1, false}, {1, SINGLE_BATCHES, false}, {SEVERAL_ROWS, 1, true}, {1, SINGLE_BATCHES, false}};

// What one backend made of a batch. Its steps stand in for the backend's own while the forward pass runs.
typedef struct {
    em_steps steps;
    em_backend *backend;
    const em_steps *own_steps;
    const float *inputs; // [row_count][width]
    int row_count, width;
    float *embedded, *updates[2], *logits; // the updates are attention's and the FFN's
    int update_count;
    em_choice_log *logs;
    uint8_t *page;
} witness;

typedef struct {
    const emtri_model *model;
    const em_plan *plan;
    witness sides[SIDES];
    em_row *rows;
    int *output_rows;
    int32_t *pages;
    float *inputs;
    uint64_t random;
    int position;
} bench;

// How many choices were made, and how many of them differ.
typedef struct {
    int made, differing;
} tally;

// Only with enough rows for its width does a large GPU take the tiles that a long prompt gets.
em_plan em_trial_plan(const em_plan *real, const em_sizes *sizes) {
    const int prompt_rows = EM_MAX(real->exact ? 0 : sizes->width / PROMPT_CHANNELS_PER_ROW, LEAST_PROMPT_ROWS);
    const int64_t deep = 2 * (int64_t)sizes->chosen_blocks * sizes->block_tokens;
    em_plan plan = *real;
    plan.first_layer = plan.first_resident_layer = 0;
    plan.end_layer = plan.sequences = 1;
    plan.context = (int)EM_MIN(real->context, EM_MAX(deep + SEVERAL_ROWS, prompt_rows) + SINGLE_BATCHES);
    plan.step_rows = EM_MIN(EM_MIN(real->step_rows, prompt_rows), EM_MAX(plan.context - SINGLE_BATCHES, 1));
    plan.batch_rows = plan.ffn_rows = plan.step_rows;
    plan.page_count = EM_DIVIDE_UP(plan.context, sizes->block_tokens);
    plan.window_pages = EM_MIN(real->window_pages, sizes->chosen_blocks);
    return plan;
}

// ---- Running a batch ----

// Every step starts from the seeded rows, so differences neither add up nor tip a later choice.
static void note_residual(const witness *self, float *out) {
    self->own_steps->read_residual(self->backend, out, self->row_count);
    self->own_steps->write_residual(self->backend, self->inputs, self->row_count);
}

static void embed_and_note(em_backend *backend) {
    const witness *self = (const witness *)backend->steps;
    self->own_steps->embed(backend);
    note_residual(self, self->embedded);
}

static void add_update_and_note(em_backend *backend, em_step step) {
    witness *self = (witness *)backend->steps;
    float *update = self->updates[self->update_count++];
    self->own_steps->add_update(backend, step);
    note_residual(self, update);
    for (size_t i = 0; i < (size_t)self->row_count * self->width; i++)
        update[i] -= self->inputs[i];
}

static void run_pass(const bench *self, witness *side, int row_count) {
    side->row_count = row_count;
    side->update_count = 0;
    em_pass pass = {.model = self->model,
                    .backends = &side->backend,
                    .batch = {self->rows, row_count},
                    .step_rows = row_count,
                    .ffn_rows = row_count,
                    .output_rows = self->output_rows,
                    .output_count = row_count,
                    .logs = side->logs};
    side->backend->steps = &side->steps;
    em_pass_run(&pass, 0, 1);
    em_pass_logits(&pass, 0, row_count, side->logits);
    side->backend->steps = side->own_steps;
}

static void run_batch(bench *self, int row_count) {
    const em_sizes *sizes = &self->model->sizes;
    for (int row = 0; row < row_count; row++) {
        const int32_t token = (int32_t)(em_random_next(&self->random) % sizes->vocabulary);
        self->rows[row] = (em_row){.token = token, .position = self->position++, .pages = self->pages};
        self->output_rows[row] = row;
    }
    for (size_t i = 0; i < (size_t)row_count * sizes->width; i++)
        self->inputs[i] = em_random_unit_variance(&self->random);
    for (witness *side = self->sides; side < self->sides + SIDES; side++)
        run_pass(self, side, row_count);
}

// Each page is written, copied and read on its way to the subject. False if one comes back changed.
static bool fill_cache(bench *self) {
    em_backend *subject = self->sides[SUBJECT].backend;
    em_backend *reference = self->sides[REFERENCE].backend;
    const int slots = self->model->sizes.block_tokens;
    const int blocks = (self->plan->context - SEVERAL_ROWS - SINGLE_BATCHES) / slots;
    bool is_whole = true;
    for (const int32_t *page = self->pages; page < self->pages + blocks; page++) {
        reference->steps->randomise_page(reference, *page, 0);
        reference->steps->read_page(reference, *page, slots, self->sides[REFERENCE].page);
        subject->steps->write_page(subject, page[1], slots, self->sides[REFERENCE].page);
        subject->steps->copy_page(subject, *page, page[1], slots);
        subject->steps->read_page(subject, *page, slots, self->sides[SUBJECT].page);
        is_whole &= memcmp(self->sides[SUBJECT].page, self->sides[REFERENCE].page, reference->page_bytes) == 0;
    }
    if (blocks > 0)
        self->position = blocks * slots;
    return is_whole;
}

// ---- Comparing ----

double em_difference(const float *got, const float *wanted, size_t count) {
    double error_squares = 0;
    double squares = (double)count * least_value * least_value;
    for (size_t i = 0; i < count; i++) {
        error_squares += ((double)got[i] - wanted[i]) * ((double)got[i] - wanted[i]);
        squares += (double)wanted[i] * wanted[i];
    }
    if (!isfinite(squares))
        return 0;
    return isnan(error_squares) ? INFINITY : sqrt(error_squares / squares);
}

static bool contains(const int32_t *list, int length, int32_t choice) {
    for (int i = 0; i < length; i++)
        if (list[i] == choice)
            return true;
    return false;
}

// True if they are the same.
static bool compare_choices(tally *total, const int32_t *got, const int32_t *wanted, int lists, int length) {
    int differing = 0;
    for (int i = 0; i < lists * length; i++)
        differing += !contains(got + i - i % length, length, wanted[i]);
    total->made += lists * length;
    total->differing += differing;
    return differing == 0;
}

static double differing_share(tally total) {
    return total.differing > FORGIVEN_CHOICES ? (double)(total.differing - FORGIVEN_CHOICES) / total.made : 0;
}

static void compare_row(double *worst, const float *got, const float *wanted, size_t row, size_t width) {
    *worst = fmax(*worst, em_difference(got + row * width, wanted + row * width, width));
}

// After another choice a row's result is rightly another, so then only the choice counts.
static void compare_batch(const bench *self, double *differences, tally *blocks, tally *experts) {
    const em_sizes *sizes = &self->model->sizes;
    const em_layer *layer = self->model->layers;
    const witness *got = &self->sides[SUBJECT];
    const witness *wanted = &self->sides[REFERENCE];
    for (int row = 0; row < got->row_count; row++) {
        compare_row(&differences[EM_PROBED_EMBEDDING], got->embedded, wanted->embedded, row, sizes->width);
        if (!layer->sparse || compare_choices(blocks, got->logs[row].blocks, wanted->logs[row].blocks, sizes->kv_heads,
                                              sizes->chosen_blocks))
            compare_row(&differences[EM_PROBED_ATTENTION], got->updates[0], wanted->updates[0], row, sizes->width);
        if (!layer->routed ||
            compare_choices(experts, got->logs[row].experts, wanted->logs[row].experts, 1, sizes->experts_used))
            compare_row(&differences[EM_PROBED_FFN], got->updates[1], wanted->updates[1], row, sizes->width);
        compare_row(&differences[EM_PROBED_HEAD], got->logits, wanted->logits, row, sizes->vocabulary);
    }
}

static em_trial_result run_trial(bench *self, trial of) {
    const em_plan *plan = self->plan;
    em_trial_result result = {.rows = of.rows ? EM_MIN(of.rows, plan->step_rows) : plan->step_rows};
    if (of.fills_cache && !fill_cache(self))
        result.differences[EM_PROBED_PAGES] = INFINITY;
    result.position = self->position;
    tally blocks = {0};
    tally experts = {0};
    for (int batch = 0; batch < of.batches && self->position + result.rows <= plan->context; batch++) {
        run_batch(self, result.rows);
        compare_batch(self, result.differences, &blocks, &experts);
    }
    result.differences[EM_PROBED_BLOCKS] = differing_share(blocks);
    result.differences[EM_PROBED_EXPERTS] = differing_share(experts);
    return result;
}

// ---- Setting up ----

static void lay_out_witness(witness *side, const bench *self, em_carver *from) {
    const em_sizes *sizes = &self->model->sizes;
    const int rows = self->plan->step_rows;
    side->inputs = self->inputs;
    side->embedded = em_carve(from, rows, sizes->width);
    side->updates[0] = em_carve(from, rows, sizes->width);
    side->updates[1] = em_carve(from, rows, sizes->width);
    side->logits = em_carve(from, rows, sizes->vocabulary);
    side->page = em_carve_items(from, 1, side->backend->page_bytes);
    side->logs = em_carve_items(from, rows, sizeof *side->logs);
    for (int row = 0; row < rows; row++) {
        int32_t *experts = em_carve(from, 1, sizes->experts_used);
        int32_t *blocks = em_carve(from, sizes->kv_heads, sizes->chosen_blocks);
        if (side->logs)
            side->logs[row] = (em_choice_log){experts, blocks};
    }
}

static size_t lay_out(bench *self, void *block) {
    const int rows = self->plan->step_rows;
    em_carver from = {.block = block};
    self->rows = em_carve_items(&from, rows, sizeof *self->rows);
    self->output_rows = em_carve(&from, rows, 1);
    self->pages = em_carve(&from, self->plan->page_count, 1);
    self->inputs = em_carve(&from, rows, self->model->sizes.width);
    for (witness *side = self->sides; side < self->sides + SIDES; side++)
        lay_out_witness(side, self, &from);
    return from.used_bytes;
}

static witness witness_of(em_backend *backend, int width) {
    witness made = {.steps = *backend->steps, .backend = backend, .own_steps = backend->steps, .width = width};
    made.steps.embed = embed_and_note;
    made.steps.add_update = add_update_and_note;
    return made;
}

emtri_status em_run_trials(em_trial_result *results, const emtri_model *model, const em_plan *plan, em_backend *subject,
                           em_backend *reference, emtri_error *error) {
    const int width = model->sizes.width;
    bench self = {.model = model, .plan = plan, .sides = {witness_of(subject, width), witness_of(reference, width)}};
    void *block = calloc(1, lay_out(&self, NULL));
    if (!block)
        return EM_OUT_OF_MEMORY(error);
    lay_out(&self, block);
    for (int i = 0; i < plan->page_count; i++)
        self.pages[i] = plan->page_count - 1 - i;
    for (int i = 0; i < EM_TRIALS; i++)
        results[i] = run_trial(&self, trials[i]);
    free(block);
    return em_backend_check(subject, error);
}
