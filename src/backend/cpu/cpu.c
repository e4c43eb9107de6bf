// The CPU backend's life cycle, its step table, and the steps that only move rows.
#include "backend/cpu/operations.h"
#include "backend/cpu/product.h"
#include "backend/cpu/trial.h"

#include "base/error.h"
#include "base/memory.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

static float *residual_row(const em_cpu *cpu, int row) {
    return cpu->residual + (size_t)row * cpu->sizes->width;
}

static void begin(em_backend *backend, const em_batch *batch) {
    em_cpu *cpu = (em_cpu *)backend;
    cpu->batch = *batch;
    em_cpu_prepare_rotations(cpu);
}

static void embed_row(void *argument, int index, int thread) {
    (void)thread;
    const em_cpu *cpu = argument;
    const em_row *row = &cpu->batch.rows[index];
    const em_operand table = em_cpu_operand(cpu, &cpu->model->embedding, 0);
    float *out = residual_row(cpu, index);
    if (row->embedding) {
        memcpy(out, row->embedding, table.columns * sizeof *out);
        return;
    }
    const uint8_t *weights = table.data + row->token * em_row_bytes(table.type, table.columns);
    cpu->kernels.types[table.type->id].decode(out, weights, table.columns);
    for (int column = 0; column < table.columns; column++)
        out[column] *= table.scale;
}

static void embed(em_backend *backend) {
    em_cpu *cpu = (em_cpu *)backend;
    em_threads_run(cpu->threads, embed_row, cpu, cpu->batch.row_count);
}

static void read_residual(em_backend *backend, float *out, int row_count) {
    const em_cpu *cpu = (em_cpu *)backend;
    memcpy(out, cpu->residual, sizeof(float) * row_count * cpu->sizes->width);
}

static void write_residual(em_backend *backend, const float *rows, int row_count) {
    const em_cpu *cpu = (em_cpu *)backend;
    memcpy(cpu->residual, rows, sizeof(float) * row_count * cpu->sizes->width);
}

static void send_residual(em_backend *backend, em_backend *to, int row_count) {
    to->steps->write_residual(to, ((em_cpu *)backend)->residual, row_count);
}

static void add_update_row(void *argument, int row, int thread) {
    (void)thread;
    const em_step_job *job = argument;
    const int width = job->cpu->sizes->width;
    float *residual = residual_row(job->cpu, job->step.first_row + row);
    const float *update = job->cpu->update + (size_t)row * width;
    for (int column = 0; column < width; column++)
        residual[column] += update[column];
}

static em_update open_update(em_backend *backend) {
    return (em_update){.rows = ((em_cpu *)backend)->update};
}

static void add_update(em_backend *backend, em_step step) {
    em_cpu *cpu = (em_cpu *)backend;
    em_threads_run(cpu->threads, add_update_row, &(em_step_job){cpu, step}, step.row_count);
}

static void keep_rows(em_backend *backend, const int *rows, int count) {
    const em_cpu *cpu = (em_cpu *)backend;
    for (int i = 0; i < count; i++)
        memmove(residual_row(cpu, i), residual_row(cpu, rows[i]), cpu->sizes->width * sizeof(float));
}

static void head(em_backend *backend, int first_row, int row_count, float *logits) {
    em_cpu *cpu = (em_cpu *)backend;
    em_cpu_norm_residual(cpu, cpu->model->final_norm, first_row, row_count);
    const em_product product = em_cpu_product(cpu, &cpu->model->head, cpu->normed, row_count, logits);
    em_cpu_multiply(cpu, &product, 1);
}

static const int32_t *read_blocks(em_backend *backend, em_step step) {
    (void)step;
    return ((em_cpu *)backend)->blocks;
}

static em_routing read_routing(em_backend *backend, em_step step, bool with_rows) {
    (void)step, (void)with_rows;
    const em_cpu *cpu = (em_cpu *)backend;
    return (em_routing){cpu->experts, cpu->expert_weights, cpu->normed.values};
}

const float *em_cpu_read_update(em_backend *backend) {
    return ((em_cpu *)backend)->update;
}

static void free_cpu(em_backend *backend) {
    em_cpu *cpu = (em_cpu *)backend;
    em_cpu_cache_free(cpu);
    for (int i = 0; i < cpu->allocation_count; i++)
        free(cpu->allocations[i]);
    free(cpu);
}

static const em_steps cpu_steps = {
    .begin = begin,
    .embed = embed,
    .read_residual = read_residual,
    .write_residual = write_residual,
    .send_residual = send_residual,
    .project = em_cpu_project,
    .select_blocks = em_cpu_select_blocks,
    .attend = em_cpu_attend,
    .dense_ffn = em_cpu_dense_ffn,
    .route = em_cpu_route,
    .begin_experts = em_cpu_begin_experts,
    .add_experts = em_cpu_add_experts,
    .end_experts = em_cpu_end_experts,
    .open_update = open_update,
    .add_update = add_update,
    .keep_rows = keep_rows,
    .head = head,
    .read_blocks = read_blocks,
    .read_routing = read_routing,
    .copy_page = em_cpu_copy_page,
    .read_page = em_cpu_read_page,
    .write_page = em_cpu_write_page,
    .randomise_page = em_cpu_randomise_page,
    .free = free_cpu,
};

void *em_cpu_allocate(em_cpu *cpu, size_t count, size_t item_bytes) {
    assert(cpu->allocation_count < EM_MAX_ALLOCATIONS);
    void *memory = em_allocate(count * item_bytes);
    cpu->allocations[cpu->allocation_count++] = memory;
    cpu->out_of_memory |= !memory;
    return memory;
}

static float *allocate_floats(em_cpu *cpu, int rows, int width) {
    return em_cpu_allocate(cpu, rows, width * sizeof(float));
}

static void allocate_scratch(em_cpu *cpu) {
    const em_sizes *sizes = cpu->sizes;
    const int rows = cpu->plan.step_rows;
    const int ffn_rows = cpu->plan.ffn_rows;
    cpu->residual = allocate_floats(cpu, cpu->plan.batch_rows, sizes->width);
    cpu->rotations = allocate_floats(cpu, cpu->plan.batch_rows, sizes->rotated_width);
    cpu->normed = em_cpu_allocate_activations(cpu, ffn_rows, sizes->width);
    cpu->heads = em_cpu_allocate_activations(cpu, rows, sizes->heads * sizes->head_width);
    cpu->keys = allocate_floats(cpu, rows, sizes->kv_heads * sizes->head_width);
    cpu->values = allocate_floats(cpu, rows, sizes->kv_heads * sizes->head_width);
    cpu->index_queries = allocate_floats(cpu, rows, sizes->kv_heads * sizes->index_width);
    cpu->index_keys = allocate_floats(cpu, rows, sizes->index_width);
    cpu->blocks = em_cpu_allocate(cpu, rows, sizeof(int32_t) * sizes->kv_heads * sizes->chosen_blocks);
    cpu->router_scores = allocate_floats(cpu, ffn_rows, sizes->experts);
    cpu->experts = em_cpu_allocate(cpu, ffn_rows, sizeof(int32_t) * sizes->experts_used);
    cpu->expert_weights = allocate_floats(cpu, ffn_rows, sizes->experts_used);
    cpu->update = allocate_floats(cpu, ffn_rows, sizes->width);
    cpu->tiles = em_cpu_allocate(cpu, rows, sizeof *cpu->tiles);
    em_cpu_product_allocate(cpu);
    em_cpu_selection_allocate(cpu);
    em_cpu_attention_allocate(cpu);
    em_cpu_ffn_allocate(cpu);
    em_cpu_linear_allocate(cpu);
    em_cpu_open_attention_allocate(cpu);
}

emtri_status em_cpu_create(em_backend **backend, const emtri_model *model, const em_weights *weights,
                           em_threads *threads, const em_plan *plan, emtri_error *error) {
    em_kernels kernels;
    EM_TRY(em_kernels_up_to(&kernels, plan->instruction_set, error));
    if (plan->exact)
        em_kernels_plain(&kernels);
    emtri_error warning;
    EM_TRY(em_kernels_prove(&kernels, em_types_in_use(model, plan), &warning, error));
    em_cpu *cpu = malloc(sizeof *cpu);
    if (!cpu)
        return EM_OUT_OF_MEMORY(error);
    *cpu = (em_cpu){.model = model, .sizes = &model->sizes, .weights = weights, .threads = threads, .plan = *plan};
    cpu->kernels = kernels;
    cpu->warning = warning;
    cpu->backend = (em_backend){
        .steps = &cpu_steps, .memory = &em_cpu_memory, .operations = &em_cpu_operations, .kernels = cpu->kernels.name};
    const int pairs = cpu->sizes->rotated_width / 2;
    for (int pair = 0; pair < pairs; pair++)
        cpu->rope_rates[pair] = pow(cpu->sizes->rope_base, -(double)pair / pairs);

    allocate_scratch(cpu);
    const emtri_status status =
        cpu->out_of_memory
            ? EM_FAIL(error, EMTRI_ERROR_MEMORY, "out of memory for steps of %d rows; lower -ub", plan->step_rows)
            : em_cpu_cache_create(cpu, error);
    if (status == EMTRI_OK)
        *backend = &cpu->backend;
    else
        free_cpu(&cpu->backend);
    return status;
}

void em_cpu_warn(const em_backend *backend, const emtri_observer *observer) {
    const char *message = ((const em_cpu *)backend)->warning.message;
    if (*message)
        em_warn(observer, "%s", message);
}
