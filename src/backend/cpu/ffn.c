// The dense FFN, the shared expert and the routed experts, which are all the same computation on a list of rows.
// Rows are grouped by expert, and the groups run in waves of bounded size. A row's results are added in the order of
// its experts, however the waves fall and, within a wave, in whatever order the experts come.
#include "backend/cpu/product.h"

enum { WAVE_SLOTS = 512, COLUMNS_PER_TASK = 1024, NOT_ROUTED = -1 };
_Static_assert((int)EM_UNORDERED_CHOICES < (int)EM_MAX_PRODUCTS, "so few choices must fit one wave");

typedef struct {
    int expert; // or NOT_ROUTED
    em_operand gate, up, down;
} ffn_weights;

// The slots of one FFN.
typedef struct {
    int expert, first, end;
} slot_run;

// FFNs that run together. A slot is one row in one of them.
typedef struct {
    em_product gated[EM_MAX_PRODUCTS], down[EM_MAX_PRODUCTS];
    slot_run runs[EM_MAX_PRODUCTS]; // by ascending expert
    int ffn_count;
    int computed_ffns, computed_slots;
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
    scratch->choices = em_cpu_allocate(cpu, cpu->plan.ffn_rows, sizes->experts_used * sizeof(int));
    scratch->group_ends = em_cpu_allocate(cpu, sizes->experts, sizeof(int));
}

static void quantise_slot(void *argument, int task, int thread) {
    (void)thread;
    const em_cpu *cpu = argument;
    const wave *current = &cpu->ffn_scratch->current;
    const int slot = current->computed_slots + task;
    em_cpu_quantise_row(cpu, &current->down[current->slots[slot].ffn].input, current->slots[slot].index);
}

static void add_outputs(void *argument, int task, int thread) {
    (void)thread;
    const em_cpu *cpu = argument;
    const wave *current = &cpu->ffn_scratch->current;
    const size_t width = cpu->sizes->width;
    const size_t first = (size_t)task * COLUMNS_PER_TASK;
    const size_t end = EM_MIN(first + COLUMNS_PER_TASK, width);
    for (const slot_run *run = current->runs; run < current->runs + current->ffn_count; run++) {
        for (int slot = run->first; slot < run->end; slot++) {
            float *update = cpu->update + current->rows[slot] * width;
            const float *output = cpu->ffn_scratch->outputs + slot * width;
            const float weight = current->slots[slot].weight;
            for (size_t column = first; column < end; column++)
                update[column] += weight * output[column];
        }
    }
}

// After this the weights of the wave's FFNs are no longer needed.
static void compute_queued(em_cpu *cpu) {
    wave *current = &cpu->ffn_scratch->current;
    const int count = current->ffn_count - current->computed_ffns;
    if (count == 0)
        return;
    em_cpu_multiply(cpu, current->gated + current->computed_ffns, count);
    em_threads_run(cpu->threads, quantise_slot, cpu, current->slot_count - current->computed_slots);
    em_cpu_multiply(cpu, current->down + current->computed_ffns, count);
    current->computed_ffns = current->ffn_count;
    current->computed_slots = current->slot_count;
}

static void finish_wave(em_cpu *cpu) {
    wave *current = &cpu->ffn_scratch->current;
    compute_queued(cpu);
    em_threads_run(cpu->threads, add_outputs, cpu, EM_DIVIDE_UP(cpu->sizes->width, COLUMNS_PER_TASK));
    current->ffn_count = current->slot_count = current->computed_ffns = current->computed_slots = 0;
    current->values_used = current->chunks_used = 0;
}

static void insert_run(wave *current, slot_run run) {
    int place = current->ffn_count;
    for (; place > 0 && current->runs[place - 1].expert > run.expert; place--)
        current->runs[place] = current->runs[place - 1];
    current->runs[place] = run;
}

// Adds an FFN with `count` slots to the wave, and returns the first of them for the caller to give rows and weights.
static int open_slots(em_cpu *cpu, const ffn_weights *ffn, int count) {
    em_ffn_scratch *scratch = cpu->ffn_scratch;
    wave *current = &scratch->current;
    if (current->slot_count + count > WAVE_SLOTS || current->ffn_count == EM_MAX_PRODUCTS)
        finish_wave(cpu);
    const int first_slot = current->slot_count;
    const em_activations hidden = {scratch->hidden.values + current->values_used,
                                   scratch->hidden.chunks + current->chunks_used, ffn->gate.rows};
    current->gated[current->ffn_count] = (em_product){
        .matrix = ffn->gate,
        .up = ffn->up,
        .input = cpu->normed,
        .input_rows = current->rows + first_slot,
        .input_count = count,
        .out = hidden.values,
        .may_round = true,
    };
    current->down[current->ffn_count] = (em_product){
        .matrix = ffn->down,
        .input = hidden,
        .input_count = count,
        .out = scratch->outputs + (size_t)first_slot * cpu->sizes->width,
        .may_round = true,
    };
    for (int i = 0; i < count; i++) {
        current->slots[first_slot + i].ffn = current->ffn_count;
        current->slots[first_slot + i].index = i;
    }
    insert_run(current, (slot_run){ffn->expert, first_slot, first_slot + count});
    current->ffn_count++;
    current->slot_count += count;
    current->values_used += (size_t)count * hidden.width;
    current->chunks_used += count * em_chunks_in(hidden.width);
    return first_slot;
}

// Queues an FFN for the given choices of the router or, if `choices` is NULL, for the first `count` rows.
static void queue_ffn(em_cpu *cpu, const ffn_weights *ffn, const int *choices, int count) {
    wave *current = &cpu->ffn_scratch->current;
    for (int first = 0; first < count; first += WAVE_SLOTS) {
        const int end = EM_MIN(first + WAVE_SLOTS, count);
        int slot = open_slots(cpu, ffn, end - first);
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

static ffn_weights weights_of(const em_cpu *cpu, const em_ffn *ffn, int expert) {
    const int stack_index = EM_MAX(expert, 0);
    return (ffn_weights){expert, em_cpu_operand(cpu, &ffn->gate, stack_index),
                         em_cpu_operand(cpu, &ffn->up, stack_index), em_cpu_operand(cpu, &ffn->down, stack_index)};
}

static void queue_expert(em_cpu *cpu, const ffn_weights *expert) {
    const em_ffn_scratch *scratch = cpu->ffn_scratch;
    const int start = expert->expert > 0 ? scratch->group_ends[expert->expert - 1] : 0;
    queue_ffn(cpu, expert, scratch->choices + start, scratch->group_ends[expert->expert] - start);
}

static void start_update(em_cpu *cpu, em_step step) {
    memset(cpu->update, 0, sizeof(float) * step.row_count * cpu->sizes->width);
    const ffn_weights ffn = weights_of(cpu, &cpu->model->layers[step.layer].ffn, NOT_ROUTED);
    queue_ffn(cpu, &ffn, NULL, step.row_count);
}

void em_cpu_dense_ffn(em_backend *backend, em_step step) {
    em_cpu *cpu = (em_cpu *)backend;
    em_cpu_norm_residual(cpu, cpu->model->layers[step.layer].ffn_norm, step.first_row, step.row_count);
    start_update(cpu, step);
    finish_wave(cpu);
}

void em_cpu_begin_experts(em_backend *backend, em_step step) {
    em_cpu *cpu = (em_cpu *)backend;
    start_update(cpu, step);
    group_by_expert(cpu, step.row_count);
    if (step.layer < cpu->plan.first_resident_layer)
        return;
    for (int expert = 0; expert < cpu->sizes->experts; expert++) {
        const ffn_weights weights = weights_of(cpu, &cpu->model->layers[step.layer].experts, expert);
        queue_expert(cpu, &weights);
    }
}

void em_cpu_add_experts(em_backend *backend, em_step step, const em_expert *experts, int count) {
    em_cpu *cpu = (em_cpu *)backend;
    for (int i = 0; i < count; i++) {
        const em_expert *expert = &experts[i];
        ffn_weights weights = weights_of(cpu, &cpu->model->layers[step.layer].experts, expert->expert);
        weights.gate.data = expert->gate;
        weights.up.data = expert->up;
        weights.down.data = expert->down;
        queue_expert(cpu, &weights);
    }
    compute_queued(cpu);
}

void em_cpu_end_experts(em_backend *backend, em_step step, const float *others) {
    em_cpu *cpu = (em_cpu *)backend;
    finish_wave(cpu);
    for (size_t i = 0; others && i < (size_t)step.row_count * cpu->sizes->width; i++)
        cpu->update[i] += others[i];
}

typedef struct {
    const em_cpu *cpu;
    const float *normed;
} routing_job;

static void take_row(void *argument, int row, int thread) {
    (void)thread;
    const routing_job *job = argument;
    const em_cpu *cpu = job->cpu;
    const size_t width = cpu->sizes->width;
    memcpy(cpu->normed.values + row * width, job->normed + row * width, width * sizeof(float));
    em_cpu_quantise_row(cpu, &cpu->normed, row);
    memset(cpu->update + row * width, 0, width * sizeof(float));
}

void em_cpu_take_routing(em_backend *backend, em_step step, const em_routing *routing) {
    em_cpu *cpu = (em_cpu *)backend;
    const size_t choices = (size_t)step.row_count * cpu->sizes->experts_used;
    memcpy(cpu->experts, routing->experts, choices * sizeof *cpu->experts);
    memcpy(cpu->expert_weights, routing->weights, choices * sizeof *cpu->expert_weights);
    em_threads_run(cpu->threads, take_row, &(routing_job){cpu, routing->normed}, step.row_count);
    group_by_expert(cpu, step.row_count);
}
