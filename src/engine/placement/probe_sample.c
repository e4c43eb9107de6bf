#include "engine/placement/probe_sample.h"

#include "backend/upload.h"
#include "base/error.h"
#include "engine/placement/tensors.h"
#include "model/share.h"

#include <stdlib.h>

enum { MOST_TOKENS = 1024 };

// What is kept is the tensor's start.
static void cut(emtri_model *view, em_matrix *matrix, int stack, int rows) {
    em_tensor *tensor = &view->tensors[matrix->weights->index];
    tensor->stack = stack;
    tensor->rows = rows;
    tensor->bytes = em_row_bytes(tensor->type, tensor->columns) * rows * stack;
    matrix->weights = tensor;
}

static void shrink(emtri_model *view) {
    em_sizes *sizes = &view->sizes;
    sizes->vocabulary = EM_MIN(sizes->vocabulary, EM_MIN(sizes->width, MOST_TOKENS));
    cut(view, &view->embedding, 1, sizes->vocabulary);
    cut(view, &view->head, 1, sizes->vocabulary);
    em_layer *layer = view->layers;
    if (!layer->routed)
        return;
    sizes->experts = EM_MIN(sizes->experts, 2 * sizes->experts_used);
    cut(view, &layer->router, 1, sizes->experts);
    cut(view, &layer->experts.gate, sizes->experts, sizes->expert_width);
    cut(view, &layer->experts.up, sizes->experts, sizes->expert_width);
    cut(view, &layer->experts.down, sizes->experts, sizes->width);
}

static void make_up_vectors(em_sample *sample) {
    const em_layer *layer = sample->model.layers;
    const em_tensor *vectors[] = {layer->attention_norm, layer->ffn_norm,         layer->query_norm,
                                  layer->key_norm,       layer->index_query_norm, layer->index_key_norm,
                                  layer->router_bias,    sample->model.final_norm};
    uint64_t random = 0;
    for (size_t i = 0; i < EM_COUNT(vectors); i++) {
        if (!vectors[i])
            continue;
        float *values = (float *)sample->weights.data[vectors[i]->index];
        for (int column = 0; column < vectors[i]->columns; column++)
            values[column] = 1 + 0.2F * em_random_unit_variance(&random);
    }
}

static em_tensor_choice choose(const em_sample *sample, bool with_experts) {
    const emtri_model *model = &sample->model;
    memset(sample->wanted, 0, model->tensor_count * sizeof *sample->wanted);
    em_choose_part(model, EM_PART_HEAD, 0, 0, sample->wanted);
    em_choose_part(model, EM_PART_LAYER, 0, 1, sample->wanted);
    if (with_experts)
        em_choose_part(model, EM_PART_EXPERTS, 0, 1, sample->wanted);
    return (em_tensor_choice){model->tensors, model->tensor_count, sample->wanted};
}

emtri_status em_sample_create(em_sample *sample, const emtri_model *model, int layer, em_threads *threads,
                              emtri_error *error) {
    *sample = (em_sample){.wanted = calloc(model->tensor_count, sizeof *sample->wanted)};
    if (!sample->wanted)
        return EM_OUT_OF_MEMORY(error);
    em_share share = em_whole_share(model);
    share.layers = (em_range){layer, layer + 1};
    EM_TRY(em_view_create(&sample->model, model, &share, error));
    shrink(&sample->model);
    const em_tensor_choice choice = choose(sample, true);
    em_choose_part(&sample->model, EM_PART_EMBEDDING, 0, 0, sample->wanted);
    EM_TRY(em_weights_create(&sample->weights, choice, error));
    EM_TRY(em_weights_load(&sample->weights, choice, false, threads, &(emtri_observer){0}, error));
    make_up_vectors(sample);
    return EMTRI_OK;
}

void em_sample_free(em_sample *sample) {
    em_weights_free(&sample->weights);
    em_view_free(&sample->model);
    free(sample->wanted);
}

emtri_status em_sample_upload(const em_sample *sample, em_weights *weights, em_backend *gpu, bool with_experts,
                              emtri_error *error) {
    const em_tensor_choice choice = choose(sample, with_experts);
    EM_TRY(em_weights_create(weights, choice, error));
    uint8_t *to;
    EM_TRY(em_upload_allocate(&to, gpu, choice, error));
    for (int i = 0; i < choice.count; i++) {
        weights->types[i] = sample->weights.types[i];
        weights->data[i] = em_is_chosen(choice, i) ? to : sample->weights.data[i];
        if (!em_is_chosen(choice, i))
            continue;
        gpu->memory->upload(gpu, EM_STEP_QUEUE, to, sample->weights.data[i], em_held_bytes(weights, &choice.all[i]));
        to += EM_ROUND_UP(choice.all[i].bytes, EM_DEVICE_ALIGNMENT);
    }
    return EMTRI_OK;
}
