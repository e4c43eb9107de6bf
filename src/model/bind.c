// Gives each tensor of the files its role, under any of the names that it has been published with.
#include "model/model.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { NO_LAYER = -1, NAME_BYTES = 96 };

typedef struct {
    const char *label, *query, *key, *query_norm, *key_norm;
} indexer_dialect;

static const indexer_dialect indexer_dialects[] = {
    {"mainline", "indexer.q_proj", "indexer.k_proj", "indexer.q_norm", "indexer.k_norm"},
    {"early (attn_index_q)", "attn_index_q", "attn_index_k", "attn_index_q_norm", "attn_index_k_norm"},
    {"early (index_q_proj)", "index_q_proj", "index_k_proj", "index_q_norm", "index_k_norm"},
};

typedef struct {
    int columns, rows, stack;
} shape;

// After the first failure the binder does nothing more, so the lists of tensors below read straight through.
typedef struct {
    emtri_model *model;
    const em_file_set *files;
    int layer;
    emtri_status status;
    emtri_error *error;
} binder;

static em_named_tensor *find(const binder *at, const char *role, const char *suffix, char name[NAME_BYTES]) {
    if (at->layer == NO_LAYER)
        snprintf(name, NAME_BYTES, "%s.%s", role, suffix);
    else
        snprintf(name, NAME_BYTES, "blk.%d.%s.%s", at->layer, role, suffix);
    return em_file_set_find(at->files, name);
}

static em_named_tensor *look_up(const binder *at, const char *role, const char *suffix) {
    char name[NAME_BYTES];
    return find(at, role, suffix, name);
}

static emtri_status check_tensor(const em_named_tensor *found, shape wanted, bool needs_f32, emtri_error *error) {
    const em_gguf_tensor *tensor = found->tensor;
    const uint64_t *got = tensor->shape;
    const char *path = found->shard->file.path;
    if (got[0] != (uint64_t)wanted.columns || got[1] != (uint64_t)wanted.rows || got[2] != (uint64_t)wanted.stack ||
        got[3] != 1 || tensor->bytes == 0)
        return EM_FAIL(error, EMTRI_ERROR_FILE,
                       "%s: tensor %.*s is %" PRIu64 " x %" PRIu64 " x %" PRIu64
                       ", but the model's sizes make it %d x %d x %d",
                       path, EM_SHOW(tensor->name), got[0], got[1], got[2], wanted.columns, wanted.rows, wanted.stack);
    if (needs_f32 && tensor->type->id != EM_F32)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: tensor %.*s is %s and must be F32", path, EM_SHOW(tensor->name),
                       tensor->type->name);
    return EMTRI_OK;
}

static const em_tensor *bind_tensor(binder *at, const char *role, const char *suffix, shape wanted, bool needs_f32) {
    if (at->status != EMTRI_OK)
        return NULL;
    char name[NAME_BYTES];
    em_named_tensor *found = find(at, role, suffix, name);
    if (!found) {
        at->status =
            EM_FAIL(at->error, EMTRI_ERROR_FILE, "%s: tensor %s is missing", at->files->shards->file.path, name);
        return NULL;
    }
    at->status = check_tensor(found, wanted, needs_f32, at->error);
    found->claimed = true;
    const int index = at->model->tensor_count++;
    at->model->tensors[index] = (em_tensor){
        .index = index,
        .type = found->tensor->type,
        .columns = wanted.columns,
        .rows = wanted.rows,
        .stack = wanted.stack,
        .file = &found->shard->file,
        .offset = found->shard->data_offset + found->tensor->offset,
        .bytes = found->tensor->bytes,
    };
    return &at->model->tensors[index];
}

static const em_tensor *bind_vector(binder *at, const char *role, const char *suffix, int length) {
    return bind_tensor(at, role, suffix, (shape){length, 1, 1}, true);
}

static const em_tensor *bind_norm(binder *at, const char *role, int length) {
    return bind_vector(at, role, "weight", length);
}

static em_matrix bind_stack(binder *at, const char *role, int rows, int columns, int stack) {
    em_matrix matrix = {.weights = bind_tensor(at, role, "weight", (shape){columns, rows, stack}, false)};
    if (look_up(at, role, "scale"))
        matrix.scales = bind_vector(at, role, "scale", stack);
    return matrix;
}

static em_matrix bind_matrix(binder *at, const char *role, int rows, int columns) {
    return bind_stack(at, role, rows, columns, 1);
}

static em_ffn bind_ffn(binder *at, const char *const roles[3], int hidden_width, int stack) {
    const int width = at->model->sizes.width;
    em_ffn ffn;
    ffn.gate = bind_stack(at, roles[0], hidden_width, width, stack);
    ffn.up = bind_stack(at, roles[1], hidden_width, width, stack);
    ffn.down = bind_stack(at, roles[2], width, hidden_width, stack);
    return ffn;
}

static void bind_attention(binder *at, em_layer *layer) {
    const em_sizes *sizes = &at->model->sizes;
    const int query_width = sizes->heads * sizes->head_width;
    const int key_width = sizes->kv_heads * sizes->head_width;
    layer->attention_norm = bind_norm(at, "attn_norm", sizes->width);
    layer->query = bind_matrix(at, "attn_q", query_width, sizes->width);
    layer->key = bind_matrix(at, "attn_k", key_width, sizes->width);
    layer->value = bind_matrix(at, "attn_v", key_width, sizes->width);
    layer->query_norm = bind_norm(at, "attn_q_norm", sizes->head_width);
    layer->key_norm = bind_norm(at, "attn_k_norm", sizes->head_width);
    layer->attention_output = bind_matrix(at, "attn_output", sizes->width, query_width);
}

static void bind_feed_forward(binder *at, em_layer *layer) {
    static const char *const dense[] = {"ffn_gate", "ffn_up", "ffn_down"};
    static const char *const shared[] = {"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"};
    static const char *const routed[] = {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"};
    const em_sizes *sizes = &at->model->sizes;
    layer->ffn_norm = bind_norm(at, "ffn_norm", sizes->width);
    layer->routed = at->layer >= sizes->dense_ffn_layers;
    if (!layer->routed) {
        layer->ffn = bind_ffn(at, dense, sizes->dense_ffn_width, 1);
        return;
    }
    layer->router = bind_matrix(at, "ffn_gate_inp", sizes->experts, sizes->width);
    layer->router_bias = bind_vector(at, "exp_probs_b", "bias", sizes->experts);
    layer->ffn = bind_ffn(at, shared, sizes->shared_experts * sizes->expert_width, 1);
    layer->experts = bind_ffn(at, routed, sizes->expert_width, sizes->experts);
}

// Any one of its four tensors announces an indexer, so that a partial one is an error and not a dense layer.
static const indexer_dialect *find_indexer(const binder *at) {
    for (const indexer_dialect *names = indexer_dialects; names < indexer_dialects + EM_COUNT(indexer_dialects);
         names++)
        if (look_up(at, names->query, "weight") || look_up(at, names->key, "weight") ||
            look_up(at, names->query_norm, "weight") || look_up(at, names->key_norm, "weight"))
            return names;
    return NULL;
}

static bool bind_indexer_if_present(binder *at, em_layer *layer) {
    const indexer_dialect *names = find_indexer(at);
    if (!names)
        return false;
    const em_sizes *sizes = &at->model->sizes;
    layer->sparse = true;
    layer->index_query = bind_matrix(at, names->query, sizes->kv_heads * sizes->index_width, sizes->width);
    layer->index_key = bind_matrix(at, names->key, sizes->index_width, sizes->width);
    layer->index_query_norm = bind_norm(at, names->query_norm, sizes->index_width);
    layer->index_key_norm = bind_norm(at, names->key_norm, sizes->index_width);
    at->model->info.indexer_dialect = names->label;
    at->model->info.sparse_layers++;
    return true;
}

static void bind_indexer(binder *at, em_layer *layer) {
    emtri_model *model = at->model;
    if (bind_indexer_if_present(at, layer))
        return;
    at->files = &model->side_files;
    if (bind_indexer_if_present(at, layer))
        model->info.side_indexers++;
    else if (layer->routed || model->family == EM_FAMILY_M31)
        model->info.missing_indexers++;
    at->files = &model->files;
}

// A bias or scale that is left out changes the model. Anything else is reported, as it may be an add-on's.
static emtri_status check_leftovers(const em_file_set *files, const emtri_observer *observer, emtri_error *error) {
    const em_named_tensor *example = NULL;
    int count = 0;
    for (const em_named_tensor *entry = files->tensors; entry < files->tensors + files->tensor_count; entry++) {
        const em_string name = entry->tensor->name;
        if (entry->claimed || em_string_ends_with(name, ".input_scale"))
            continue;
        if (em_string_ends_with(name, ".bias") || em_string_ends_with(name, ".scale"))
            return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: tensor %.*s has no place in this architecture",
                           entry->shard->file.path, EM_SHOW(name));
        example = entry;
        count++;
    }
    if (example)
        em_warn(observer, "%s: %d tensors are not used, such as %.*s", example->shard->file.path, count,
                EM_SHOW(example->tensor->name));
    return EMTRI_OK;
}

emtri_status em_model_bind(emtri_model *model, const emtri_observer *observer, emtri_error *error) {
    em_sizes *sizes = &model->sizes;
    if (model->files.tensor_count == 0)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the file holds no weights", model->files.shards->file.path);
    model->tensors = calloc(model->files.tensor_count + model->side_files.tensor_count, sizeof *model->tensors);
    model->layers = calloc((size_t)sizes->layers, sizeof *model->layers);
    if (!model->tensors || !model->layers)
        return EM_OUT_OF_MEMORY(error);

    binder at = {.model = model, .files = &model->files, .layer = NO_LAYER, .error = error};
    const em_named_tensor *embedding = look_up(&at, "token_embd", "weight");
    sizes->vocabulary = embedding ? (int)EM_MIN(embedding->tensor->shape[1], EM_MAX_VOCABULARY) : 0;
    model->embedding = bind_matrix(&at, "token_embd", sizes->vocabulary, sizes->width);
    model->final_norm = bind_norm(&at, "output_norm", sizes->width);
    model->head = bind_matrix(&at, "output", sizes->vocabulary, sizes->width);
    model->info.indexer_dialect = "none";
    for (at.layer = 0; at.layer < sizes->layers; at.layer++) {
        bind_attention(&at, &model->layers[at.layer]);
        bind_feed_forward(&at, &model->layers[at.layer]);
        bind_indexer(&at, &model->layers[at.layer]);
    }
    EM_TRY(at.status);
    const em_gguf_value *tokens = em_gguf_find(model->files.shards, "tokenizer.ggml.tokens");
    if (tokens && tokens->count > (uint64_t)sizes->vocabulary)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the tokenizer has %" PRIu64 " tokens and the model only %d",
                       model->files.shards->file.path, tokens->count, sizes->vocabulary);
    return check_leftovers(&model->files, observer, error);
}
