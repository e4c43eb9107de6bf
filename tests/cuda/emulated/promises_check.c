// What only the emulation can show of the backend: its memory, its waits and launches, and its failures.
#include "cuda/made_up.h"

#include "backend/cuda/state.h"
#include "base/util.h"
#include "emulation.h"

#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { PROMPT_ROWS = 70 };

static const int32_t PAGES[] = {0, 1, 2, 3, 4, 5, 6, 7};

static float *run_rows(const device *on, int first_position, int count) {
    em_row rows[PROMPT_ROWS];
    set_rows(rows, on->made, PAGES, first_position, count);
    return logits_of(on, (em_batch){rows, count});
}

static uint64_t weight_bytes_on_gpu(const emtri_model *model) {
    uint64_t bytes = 0;
    for (const em_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++)
        if (tensor != model->embedding.weights && tensor != model->embedding.scales)
            bytes += tensor->bytes + EM_DEVICE_ALIGNMENT;
    return bytes;
}

static void it_takes_what_was_measured(const made_up_model *made, bool exact, int window_pages) {
    em_plan plan = plan_for(made, exact);
    plan.window_pages = window_pages;
    const em_cuda_footprint measured = em_cuda_measure(&made->model, &plan);
    emulation_forget_peaks();
    device *gpu = open_device(made, plan, 0);
    free(run_rows(gpu, 0, PROMPT_ROWS));
    free(run_rows(gpu, PROMPT_ROWS, 1));
    close_device(gpu);
    const emulation_counts counts = emulation_count();
    require(counts.peak_device_bytes ==
                measured.scratch_bytes + measured.page_bytes + weight_bytes_on_gpu(&made->model),
            "the GPU's peak is not the measured one");
    require(counts.peak_pinned_bytes == measured.pinned_bytes, "the pinned peak is not the measured one");
    require(counts.device_bytes == 0 && counts.pinned_bytes == 0, "memory is left over");
}

static void too_large_a_plan_is_refused(const made_up_model *made) {
    emtri_error error;
    em_backend *backend;
    em_plan plan = plan_for(made, false);
    plan.page_count = 1 << 20;
    require(em_cuda_create(&backend, 0, &made->model, &made->weights, &plan, &error) == EMTRI_ERROR_MEMORY &&
                strstr(error.message, "for the cache"),
            "too large a cache is not refused");
    require(em_cuda_create(&backend, 9, &made->model, &made->weights, &plan, &error) == EMTRI_ERROR_DEVICE &&
                strstr(error.message, "GPU 9"),
            "a GPU that is not there is not refused");
    require(emulation_count().device_bytes == 0 && emulation_count().pinned_bytes == 0, "memory is left over");

    emtri_model wide = made->model;
    wide.sizes.head_width = 256;
    require(em_cuda_check_model(&wide, &error) == EMTRI_ERROR_FILE && strstr(error.message, "256"), "wide heads pass");

    device *gpu = open_device(made, plan_for(made, false), 0);
    require(!gpu->backend->memory->allocate(gpu->backend, (size_t)1 << 40), "a terabyte was given");
    free(run_rows(gpu, 0, 1));
    require_ok(em_backend_check(gpu->backend, &error));
    close_device(gpu);
}

// Only addresses are taken, since the emulation touches none of them.
static void the_largest_model_is_pinned(void) {
    const size_t bytes = (size_t)800 << 30;
    uint8_t *memory = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(memory != MAP_FAILED, "there are no addresses for the model");
    uint8_t *last = memory + bytes - 1;
    require(em_cuda_pin(last, 1) && !em_cuda_pin(memory, bytes), "memory is pinned twice");
    em_cuda_unpin(last);
    require(em_cuda_bytes_to_edge(memory, bytes) == bytes, "a refusal leaves a part pinned");
    require(em_cuda_pin(memory, bytes) && !em_cuda_pin(last, 1), "not all of the model is pinned");
    em_cuda_unpin(memory);
    require(em_cuda_bytes_to_edge(memory, bytes) == bytes, "a part stays pinned");
    munmap(memory, bytes);
}

static void a_token_is_one_graph_and_one_wait(const made_up_model *made, int window_pages) {
    enum { WARM_UP = 2, TOKENS = 30 };
    em_plan plan = plan_for(made, false);
    plan.window_pages = window_pages;
    device *gpu = open_device(made, plan, 0);
    free(run_rows(gpu, 0, PROMPT_ROWS));
    emulation_counts before = {0};
    for (int token = 0; token < WARM_UP + TOKENS; token++) {
        if (token == WARM_UP)
            before = emulation_count();
        free(run_rows(gpu, PROMPT_ROWS + token, 1));
    }
    const emulation_counts after = emulation_count();
    require(after.graphs == before.graphs, "graphs are recorded anew as the position grows");
    require(after.launches - before.launches == 4 * TOKENS,
            "a token takes more than two uploads, its embedding and one graph");
    require(after.waits - before.waits == TOKENS, "the host waits for more than a token's logits");
    close_device(gpu);
}

static void old_graphs_make_way(const made_up_model *made) {
    enum { LONG_RUNS = 9, LONG_RUN_STEPS = 1000 };
    device *gpu = open_device(made, plan_for(made, false), 0);
    em_backend *backend = gpu->backend;
    float *wanted = run_rows(gpu, 0, 1);
    free(run_rows(gpu, 0, 1));
    for (int run = 0; run < LONG_RUNS; run++) {
        for (int i = 0; i < LONG_RUN_STEPS + run; i++)
            backend->steps->route(backend, (em_step){1, 0, 1});
        backend->steps->read_routing(backend, (em_step){1, 0, 1}, false);
    }
    const uint64_t graphs = emulation_count().graphs;
    for (int again = 0; again < 3; again++) {
        float *got = run_rows(gpu, 0, 1);
        require(relative_error(got, wanted, made->model.sizes.vocabulary) == 0, "a token's logits have changed");
        free(got);
    }
    require(emulation_count().graphs == graphs + 1, "the token's graph was kept, or was not recorded again");
    free(wanted);
    close_device(gpu);
}

// Of the last layer's last step, all of whose blocks must have been read from the window.
static int fetched_cells(const device *on, int row_count) {
    const em_cuda_buffers *buffers = &((em_cuda *)on->backend)->buffers;
    const int count = row_count * SMALL_SIZES.kv_heads * SMALL_SIZES.chosen_blocks;
    int32_t *blocks = zeroed(count, sizeof *blocks);
    int32_t *places = zeroed(count, sizeof *places);
    em_cuda_window_state state;
    on->backend->memory->download(on->backend, blocks, buffers->blocks, count * sizeof *blocks);
    on->backend->memory->download(on->backend, places, buffers->places, count * sizeof *places);
    on->backend->memory->download(on->backend, &state, buffers->window.state, sizeof state);
    for (int i = 0; i < count; i++)
        require(blocks[i] < 0 || places[i] < 0, "a block was read across the bus");
    free(blocks);
    free(places);
    return state.miss_count;
}

// Three pages of two layers hold one layer of the prompt's five, or what one token chooses in both.
static void the_window_fetches_a_block_once(const made_up_model *made) {
    em_plan plan = plan_for(made, false);
    plan.window_pages = 3;
    device *gpu = open_device(made, plan, 0);
    free(run_rows(gpu, 0, PROMPT_ROWS));
    require(fetched_cells(gpu, PROMPT_ROWS) == 5 * SMALL_SIZES.kv_heads, "a prompt fetches other than its blocks");
    for (int again = 0; again < 6; again++)
        free(run_rows(gpu, PROMPT_ROWS, 1));
    require(fetched_cells(gpu, 1) == 0, "a token that repeats still fetches blocks");
    close_device(gpu);
}

static void the_host_runs_batches_ahead(const made_up_model *made) {
    enum { BATCHES = 8, ROWS = 12 };
    em_plan plans[2] = {plan_for(made, false), plan_for(made, false)};
    plans[0].end_layer = plans[1].first_layer = 1;
    device *first = open_device(made, plans[0], 0);
    device *second = open_device(made, plans[1], 1);
    first->layers[1] = first->layers[2] = second->backend;
    const uint64_t waits = emulation_count().waits;
    for (int batch = 0; batch < BATCHES; batch++) {
        em_row rows[ROWS];
        set_rows(rows, made, PAGES, batch * ROWS, ROWS);
        em_pass pass = pass_on(first, (em_batch){rows, ROWS});
        em_pass_run(&pass, 0, made->model.sizes.layers);
    }
    require(emulation_count().waits == waits, "the host waited");
    close_device(first);
    close_device(second);
}

// A prompt and three tokens over two GPUs. Gives the last logits, or NULL if a GPU reports a failure.
static float *run_with_fault(const made_up_model *made, int64_t fault) {
    em_plan plans[2] = {plan_for(made, false), plan_for(made, false)};
    plans[0].end_layer = plans[1].first_layer = 2;
    device *devices[2] = {open_device(made, plans[0], 0), open_device(made, plans[1], 1)};
    devices[0]->layers[2] = devices[1]->backend;
    emulation_fail_at(fault);
    float *logits = run_rows(devices[0], 0, 9);
    for (int position = 9; position < 12; position++) {
        free(logits);
        logits = run_rows(devices[0], position, 1);
    }
    for (int i = 0; i < 2; i++) {
        emtri_error error;
        em_backend *backend = devices[i]->backend;
        const emtri_status status = em_backend_check(backend, &error);
        if (status == EMTRI_OK)
            continue;
        require(status == EMTRI_ERROR_DEVICE && strstr(error.message, "launch failure"), "unclear: %s", error.message);
        const em_routing routing = backend->steps->read_routing(backend, (em_step){1 + i, 0, 1}, true);
        require(routing.experts[0] == 0 && routing.experts[1] == 1 && isfinite(routing.normed[0]), "a routing is wild");
        backend->memory->wait_for(backend, backend->memory->mark(backend, EM_COPY_QUEUE));
        free(logits);
        logits = NULL;
    }
    close_device(devices[0]);
    close_device(devices[1]);
    emulation_fail_at(0);
    return logits;
}

// The first fault that is not reported must be one that lies past the end of all work.
static void every_fault_is_reported(const made_up_model *made) {
    const uint64_t kernels_before = emulation_count().kernels;
    float *wanted = run_with_fault(made, 0);
    const int64_t kernels = (int64_t)(emulation_count().kernels - kernels_before);
    int64_t fault = 1;
    float *got;
    while (!(got = run_with_fault(made, fault)))
        fault += fault < 12 ? 1 : 5;
    require(fault > kernels && relative_error(got, wanted, made->model.sizes.vocabulary) == 0, "fault %d went unseen",
            (int)fault);
    free(got);
    free(wanted);
}

int main(void) {
    setenv("EMTRI_EMULATED_GPUS", "64,64", 1);
    made_up_model *made = make_up_model(SMALL_SIZES);
    it_takes_what_was_measured(made, false, 0);
    it_takes_what_was_measured(made, true, 2);
    too_large_a_plan_is_refused(made);
    the_largest_model_is_pinned();
    a_token_is_one_graph_and_one_wait(made, 0);
    a_token_is_one_graph_and_one_wait(made, 3);
    old_graphs_make_way(made);
    the_window_fetches_a_block_once(made);
    the_host_runs_batches_ahead(made);
    every_fault_is_reported(made);
    free_model(made);
    return 0;
}
