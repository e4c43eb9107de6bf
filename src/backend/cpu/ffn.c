// The dense FFN, the shared expert and the routed experts, which are all the same computation on a list of rows.
// Rows are grouped by expert, and the groups run in waves of bounded size. A row's results are added in the order of
// its experts, however the waves fall.
#include "backend/cpu/product.h"

enum { WAVE_SLOTS = 512, COLUMNS_PER_TASK = 1024 };

// FFNs that run together. A slot is one row in one of them.
typedef struct {
    em_product gated[EM_MAX_PRODUCTS], down[EM_MAX_PRODUCTS];
    int ffn_count;
    struct {
        int ffn, index; // which FFN, and which of its inputs
        float weight;
    } slots[WAVE_SLOTS];
    int rows[WAVE_SLOTS];
    int slot_count;
    size_t values_used, chunks_used; // of `hidden`
} wave;

struct em_ffn_scratch {
    wave current;
    em_activations hidden; // room for WAVE_SLOTS rows of the widest FFN
    float *outputs;        // [WAVE_SLOTS][width]
    int *choices;          // indices into em_cpu.experts, grouped by expert
    int *group_ends;       // [experts]
};

void em_cpu_ffn_allocate(em_cpu *cpu) {
    const em_sizes *sizes = cpu->sizes;
    em_ffn_scratch *scratch = cpu->ffn_scratch = em_cpu_allocate(cpu, 1, sizeof *scratch);
    if (!scratch)
        return;
    const int widest = EM_MAX(sizes->dense_ffn_width, sizes->shared_experts * sizes->expert_width);
    *scratch = (em_ffn_scratch){.hidden = em_cpu_allocate_activations(cpu, WAVE_SLOTS, widest)};
    scratch->outputs = em_cpu_allocate(cpu, WAVE_SLOTS, sizes->width * sizeof(float));
    scratch->choices = em_cpu_allocate(cpu, cpu->plan.step_rows, sizes->experts_used * sizeof(int));
    scratch->group_ends = em_cpu_allocate(cpu, sizes->experts, sizeof(int));
}

static void quantise_slot(void *argument, int slot, int thread) {
    (void)thread;
    const em_cpu *cpu = argument;
    const wave *current = &cpu->ffn_scratch->current;
    em_cpu_quantise_row(cpu, &current->down[current->slots[slot].ffn].input, current->slots[slot].index);
}

static void add_outputs(void *argument, int task, int thread) {
    (void)thread;
    const em_cpu *cpu = argument;
    const wave *current = &cpu->ffn_scratch->current;
    const size_t width = cpu->sizes->width;
    const size_t first = (size_t)task * COLUMNS_PER_TASK;
    const size_t end = EM_MIN(first + COLUMNS_PER_TASK, width);
    for (int slot = 0; slot < current->slot_count; slot++) {
        float *update = cpu->update + current->rows[slot] * width;
        const float *output = cpu->ffn_scratch->outputs + slot * width;
        const float weight = current->slots[slot].weight;
        for (size_t column = first; column < end; column++)
            update[column] += weight * output[column];
    }
}

static void run_wave(em_cpu *cpu) {
    wave *current = &cpu->ffn_scratch->current;
    em_cpu_multiply(cpu, current->gated, current->ffn_count);
    em_threads_run(cpu->threads, quantise_slot, cpu, current->slot_count);
    em_cpu_multiply(cpu, current->down, current->ffn_count);
    em_threads_run(cpu->threads, add_outputs, cpu, EM_DIVIDE_UP(cpu->sizes->width, COLUMNS_PER_TASK));
    current->ffn_count = current->slot_count = 0;
    current->values_used = current->chunks_used = 0;
}

// Adds an FFN with `count` slots to the wave, and returns the first of them for the caller to give rows and weights.
static int open_slots(em_cpu *cpu, const em_ffn *ffn, int expert, int count) {
    em_ffn_scratch *scratch = cpu->ffn_scratch;
    wave *current = &scratch->current;
    if (current->slot_count + count > WAVE_SLOTS || current->ffn_count == EM_MAX_PRODUCTS)
        run_wave(cpu);
    const int first_slot = current->slot_count;
    const em_activations hidden = {scratch->hidden.values + current->values_used,
                                   scratch->hidden.chunks + current->chunks_used, ffn->gate.weights->rows};
    current->gated[current->ffn_count] = (em_product){
        .matrix = em_cpu_operand(cpu, &ffn->gate, expert),
        .up = em_cpu_operand(cpu, &ffn->up, expert),
        .input = cpu->normed,
        .input_rows = current->rows + first_slot,
        .input_count = count,
        .out = hidden.values,
    };
    current->down[current->ffn_count] = (em_product){
        .matrix = em_cpu_operand(cpu, &ffn->down, expert),
        .input = hidden,
        .input_count = count,
        .out = scratch->outputs + (size_t)first_slot * cpu->sizes->width,
    };
    for (int i = 0; i < count; i++) {
        current->slots[first_slot + i].ffn = current->ffn_count;
        current->slots[first_slot + i].index = i;
    }
    current->ffn_count++;
    current->slot_count += count;
    current->values_used += (size_t)count * hidden.width;
    current->chunks_used += count * em_chunks_in(hidden.width);
    return first_slot;
}

// Queues an FFN for the given choices of the router or, if `choices` is NULL, for the first `count` rows.
static void queue_ffn(em_cpu *cpu, const em_ffn *ffn, int expert, const int *choices, int count) {
    wave *current = &cpu->ffn_scratch->current;
    for (int first = 0; first < count; first += WAVE_SLOTS) {
        const int end = EM_MIN(first + WAVE_SLOTS, count);
        int slot = open_slots(cpu, ffn, expert, end - first);
        for (int i = first; i < end; i++, slot++) {
            current->rows[slot] = choices ? choices[i] / cpu->sizes->experts_used : i;
            current->slots[slot].weight = choices ? cpu->expert_weights[choices[i]] : 1;
        }
    }
}

// A counting sort.
static void group_by_expert(const em_cpu *cpu, int row_count) {
    const em_ffn_scratch *scratch = cpu->ffn_scratch;
    const int choice_count = row_count * cpu->sizes->experts_used;
    int *next = scratch->group_ends;
    memset(next, 0, cpu->sizes->experts * sizeof *next);
    for (int choice = 0; choice < choice_count; choice++)
        next[cpu->experts[choice]]++;
    for (int expert = 0, start = 0; expert < cpu->sizes->experts; expert++) {
        const int size = next[expert];
        next[expert] = start;
        start += size;
    }
    for (int choice = 0; choice < choice_count; choice++)
        scratch->choices[next[cpu->experts[choice]]++] = choice;
}

static void start_update(em_cpu *cpu, em_step step) {
    memset(cpu->update, 0, sizeof(float) * step.row_count * cpu->sizes->width);
    queue_ffn(cpu, &cpu->model->layers[step.layer].ffn, 0, NULL, step.row_count);
}

void em_cpu_dense_ffn(em_backend *backend, em_step step) {
    em_cpu *cpu = (em_cpu *)backend;
    em_cpu_norm_residual(cpu, cpu->model->layers[step.layer].ffn_norm, step.first_row, step.row_count);
    start_update(cpu, step);
    run_wave(cpu);
}

void em_cpu_begin_experts(em_backend *backend, em_step step) {
    em_cpu *cpu = (em_cpu *)backend;
    const em_ffn_scratch *scratch = cpu->ffn_scratch;
    start_update(cpu, step);
    group_by_expert(cpu, step.row_count);
    for (int expert = 0, start = 0; expert < cpu->sizes->experts; start = scratch->group_ends[expert++])
        queue_ffn(cpu, &cpu->model->layers[step.layer].experts, expert, scratch->choices + start,
                  scratch->group_ends[expert] - start);
}

// The caller is one of the pool's threads, so waiting means running the last wave, which in decoding is the only one.
void em_cpu_wait_experts(em_backend *backend, em_step step) {
    (void)step;
    run_wave((em_cpu *)backend);
}
