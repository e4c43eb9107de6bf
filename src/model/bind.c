// Gives each tensor of the files its role, under any of the names that it has been published with.
#include "model/model.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    const char *label, *query, *key, *query_norm, *key_norm;
} indexer_dialect;

static const indexer_dialect indexer_dialects[] = {
    {"mainline", "indexer.q_proj", "indexer.k_proj", "indexer.q_norm", "indexer.k_norm"},
    {"early (attn_index_q)", "attn_index_q", "attn_index_k", "attn_index_q_norm", "attn_index_k_norm"},
    {"early (index_q_proj)", "index_q_proj", "index_k_proj", "index_q_norm", "index_k_norm"},
};

static const em_tensor *bind_norm(em_binder *at, const char *role, int length) {
    return em_bind_vector(at, role, "weight", length);
}

static em_matrix bind_stack(em_binder *at, const char *role, int rows, int columns, int stack) {
    em_matrix matrix = {.weights = em_bind_tensor(at, role, "weight", (em_shape){{columns, rows, stack, 1}})};
    if (em_binder_find(at, role, "scale"))
        matrix.scales = em_bind_vector(at, role, "scale", stack);
    return matrix;
}

static em_matrix bind_matrix(em_binder *at, const char *role, int rows, int columns) {
    return bind_stack(at, role, rows, columns, 1);
}

static em_ffn bind_ffn(em_binder *at, const char *const roles[3], int width, int hidden_width, int stack) {
    em_ffn ffn;
    ffn.gate = bind_stack(at, roles[0], hidden_width, width, stack);
    ffn.up = bind_stack(at, roles[1], hidden_width, width, stack);
    ffn.down = bind_stack(at, roles[2], width, hidden_width, stack);
    return ffn;
}

static void bind_attention(em_binder *at, const em_sizes *sizes, em_layer *layer) {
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

static void bind_feed_forward(em_binder *at, const em_sizes *sizes, em_layer *layer) {
    static const char *const dense[] = {"ffn_gate", "ffn_up", "ffn_down"};
    static const char *const shared[] = {"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"};
    static const char *const routed[] = {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"};
    layer->ffn_norm = bind_norm(at, "ffn_norm", sizes->width);
    layer->routed = at->layer >= sizes->dense_ffn_layers;
    if (!layer->routed) {
        layer->ffn = bind_ffn(at, dense, sizes->width, sizes->dense_ffn_width, 1);
        return;
    }
    layer->router = bind_matrix(at, "ffn_gate_inp", sizes->experts, sizes->width);
    layer->router_bias = em_bind_vector(at, "exp_probs_b", "bias", sizes->experts);
    layer->ffn = bind_ffn(at, shared, sizes->width, sizes->shared_experts * sizes->expert_width, 1);
    layer->experts = bind_ffn(at, routed, sizes->width, sizes->expert_width, sizes->experts);
}

// Any one of its four tensors announces an indexer, so that a partial one is an error and not a dense layer.
static const indexer_dialect *find_indexer(const em_binder *at) {
    for (const indexer_dialect *names = indexer_dialects; names < indexer_dialects + EM_COUNT(indexer_dialects);
         names++)
        if (em_binder_find(at, names->query, "weight") || em_binder_find(at, names->key, "weight") ||
            em_binder_find(at, names->query_norm, "weight") || em_binder_find(at, names->key_norm, "weight"))
            return names;
    return NULL;
}

static bool bind_indexer_if_present(em_binder *at, emtri_model *model, em_layer *layer) {
    const indexer_dialect *names = find_indexer(at);
    if (!names)
        return false;
    const em_sizes *sizes = &model->sizes;
    layer->sparse = true;
    layer->index_query = bind_matrix(at, names->query, sizes->kv_heads * sizes->index_width, sizes->width);
    layer->index_key = bind_matrix(at, names->key, sizes->index_width, sizes->width);
    layer->index_query_norm = bind_norm(at, names->query_norm, sizes->index_width);
    layer->index_key_norm = bind_norm(at, names->key_norm, sizes->index_width);
    model->info.indexer_dialect = names->label;
    model->info.sparse_layers++;
    return true;
}

// Only M3.1-Flash has indexers beside a dense FFN. A side file that states a RoPE base has been held against the
// model's.
static void check_side_family(em_binder *at, const emtri_model *model, const em_layer *layer) {
    const em_gguf *side = model->side_files.shards;
    if (at->status == EMTRI_OK && model->family == EM_FAMILY_M3 && !layer->routed && find_indexer(at) &&
        !em_gguf_find(side, "minimax-m3.rope.freq_base"))
        at->status = EM_FAIL(at->error, EMTRI_ERROR_FILE,
                             "%s: these indexers are another model's: MiniMax-M3 has none in layer %d", side->file.path,
                             at->layer);
}

static void bind_indexer(em_binder *at, emtri_model *model, em_layer *layer) {
    if (bind_indexer_if_present(at, model, layer))
        return;
    at->files = &model->side_files;
    check_side_family(at, model, layer);
    if (bind_indexer_if_present(at, model, layer))
        model->info.side_indexers++;
    else if (layer->routed || model->family == EM_FAMILY_M31)
        model->info.missing_indexers++;
    at->files = &model->files;
}

emtri_status em_model_bind(emtri_model *model, const emtri_observer *observer, emtri_error *error) {
    em_sizes *sizes = &model->sizes;
    if (model->files.tensor_count == 0)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the file holds no weights", model->files.shards->file.path);
    model->tensors = calloc(model->files.tensor_count + model->side_files.tensor_count, sizeof *model->tensors);
    model->layers = calloc((size_t)sizes->layers, sizeof *model->layers);
    if (!model->tensors || !model->layers)
        return EM_OUT_OF_MEMORY(error);

    em_binder at = {
        .files = &model->files, .layer_prefix = "blk", .layer = EM_NO_LAYER, .tensors = model->tensors, .error = error};
    const em_gguf_tensor *embedding = em_binder_find(&at, "token_embd", "weight");
    sizes->vocabulary = embedding ? (int)EM_MIN(embedding->shape[1], EM_MAX_VOCABULARY) : 0;
    model->embedding = bind_matrix(&at, "token_embd", sizes->vocabulary, sizes->width);
    model->final_norm = bind_norm(&at, "output_norm", sizes->width);
    model->head = bind_matrix(&at, "output", sizes->vocabulary, sizes->width);
    model->info.indexer_dialect = "none";
    for (at.layer = 0; at.layer < sizes->layers; at.layer++) {
        bind_attention(&at, sizes, &model->layers[at.layer]);
        bind_feed_forward(&at, sizes, &model->layers[at.layer]);
        bind_indexer(&at, model, &model->layers[at.layer]);
    }
    model->tensor_count = at.tensor_count;
    EM_TRY(at.status);
    const em_gguf_value *tokens = em_gguf_find(model->files.shards, "tokenizer.ggml.tokens");
    if (tokens && tokens->count > (uint64_t)sizes->vocabulary)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the tokenizer has %" PRIu64 " tokens and the model only %d",
                       model->files.shards->file.path, tokens->count, sizes->vocabulary);
    return em_check_leftovers(&model->files, observer, error);
}
