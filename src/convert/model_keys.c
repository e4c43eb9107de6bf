#include "convert/model_keys.h"

#include "base/path.h"

#define PREFIX "minimax-m3."

// ---- General keys ----

// The hub's cache keeps a checkpoint in models--OWNER--NAME/snapshots/REVISION.
static emtri_status put_folder_name(em_gguf_keys *keys, const char *folder, emtri_error *error) {
    em_path path;
    EM_TRY(em_path_resolve(&path, folder, error));
    const em_path parent = em_path_parent(path.text);
    const bool is_cached = strcmp(em_last_part(parent.text), "snapshots") == 0;
    if (is_cached)
        path = em_path_parent(parent.text);
    const char *name = em_last_part(path.text);
    for (const char *dashes; is_cached && (dashes = strstr(name, "--"));)
        name = dashes + strlen("--");
    em_gguf_put_string(keys, "general.name", em_string_of(name));
    return EMTRI_OK;
}

static void put_sampling_keys(em_gguf_keys *keys, const json_t *generation) {
    static const char *const names[][2] = {{"temperature", "general.sampling.temp"},
                                           {"top_p", "general.sampling.top_p"},
                                           {"min_p", "general.sampling.min_p"},
                                           {"repetition_penalty", "general.sampling.penalty_repeat"}};
    for (size_t i = 0; i < EM_COUNT(names); i++) {
        const json_t *value = json_object_get(generation, names[i][0]);
        if (json_is_number(value))
            em_gguf_put_f32(keys, names[i][1], (float)json_number_value(value));
    }
    const json_t *top_k = json_object_get(generation, "top_k");
    if (json_is_integer(top_k))
        em_gguf_put_scalar(keys, "general.sampling.top_k", EM_GGUF_I32, &(int32_t){(int32_t)json_integer_value(top_k)});
}

emtri_status em_put_general_keys(em_gguf_keys *keys, const em_checkpoint *checkpoint, const char *architecture,
                                 const char *type, const char *name, emtri_error *error) {
    em_gguf_put_string(keys, "general.architecture", em_string_of(architecture));
    em_gguf_put_string(keys, "general.type", em_string_of(type));
    put_sampling_keys(keys, checkpoint->generation);
    if (!name)
        return put_folder_name(keys, checkpoint->folder, error);
    em_gguf_put_string(keys, "general.name", em_string_of(name));
    return EMTRI_OK;
}

// ---- Which layers are what ----

// A list with an entry for each layer: 0 and 1 in the release, and two words once transformers has saved it.
typedef struct {
    const char *flags_key, *words_key, *off_word, *on_word;
} layer_list;

static const layer_list routed_layers = {"moe_layer_freq", "mlp_layer_types", "dense", "sparse"};
static const layer_list sparse_layers = {"sparse_attention_freq", "layer_types", "full_attention", "minimax_m3_sparse"};

static const json_t *find_list(const em_config *config, const layer_list *list) {
    const json_t *words = em_setting(config->text, list->words_key);
    return words ? words : em_setting(config->text, list->flags_key);
}

// 0 or 1, or -1 for anything else.
static int layer_flag(const em_config *config, const layer_list *list, int layer) {
    const json_t *entry = json_array_get(find_list(config, list), (size_t)layer);
    if (json_is_number(entry))
        return json_number_value(entry) == 0 ? 0 : json_number_value(entry) == 1 ? 1 : -1;
    const em_string word = em_json_string(entry);
    return em_string_is(word, list->off_word) ? 0 : em_string_is(word, list->on_word) ? 1 : -1;
}

static emtri_status check_list(const em_config *config, const layer_list *list, int layers, emtri_error *error) {
    for (int layer = 0; layer < layers; layer++)
        if (layer_flag(config, list, layer) < 0)
            return EM_BAD_CONFIG(config, error, "for layer %d, %s must have 0 or 1, or %s \"%s\" or \"%s\"", layer,
                                 list->flags_key, list->words_key, list->off_word, list->on_word);
    return EMTRI_OK;
}

bool em_config_layer_is_sparse(const em_config *config, int layer) {
    return layer_flag(config, &sparse_layers, layer) == 1;
}

static emtri_status put_layer_keys(em_gguf_keys *keys, const em_config *config, emtri_error *error) {
    int layers = 0;
    EM_TRY(em_read_count_setting(&layers, config, config->text, "num_hidden_layers", NULL, error));
    EM_TRY(check_list(config, &routed_layers, layers, error));
    EM_TRY(check_list(config, &sparse_layers, layers, error));
    int dense_layers = 0;
    for (int layer = 0; layer < layers; layer++)
        if (!layer_flag(config, &routed_layers, layer) && dense_layers++ != layer)
            return EM_BAD_CONFIG(config, error,
                                 "layer %d has a dense FFN after one with experts, which GGUF cannot say", layer);
    em_gguf_put_u32(keys, PREFIX "block_count", (uint32_t)layers);
    em_gguf_put_u32(keys, PREFIX "leading_dense_block_count", (uint32_t)dense_layers);
    return EMTRI_OK;
}

// ---- Sizes and constants ----

static emtri_status put_counts(em_gguf_keys *keys, const em_config *config, emtri_error *error) {
    static const struct {
        const char *gguf_key, *key, *other_key;
    } counts[] = {
        {PREFIX "context_length", "max_position_embeddings", NULL},
        {PREFIX "embedding_length", "hidden_size", NULL},
        {PREFIX "feed_forward_length", "dense_intermediate_size", NULL},
        {PREFIX "attention.head_count", "num_attention_heads", NULL},
        {PREFIX "attention.head_count_kv", "num_key_value_heads", NULL},
        {PREFIX "attention.key_length", "head_dim", NULL},
        {PREFIX "attention.value_length", "head_dim", NULL},
        {PREFIX "expert_count", "num_local_experts", "num_experts"},
        {PREFIX "expert_used_count", "num_experts_per_tok", NULL},
        {PREFIX "expert_feed_forward_length", "intermediate_size", NULL},
        {PREFIX "attention.indexer.head_count", "sparse_num_index_heads", "index_n_heads"},
        {PREFIX "attention.indexer.key_length", "sparse_index_dim", "index_head_dim"},
        {PREFIX "attention.indexer.top_k", "sparse_topk_blocks", "index_topk_blocks"},
        {PREFIX "attention.indexer.block_size", "sparse_block_size", "index_block_size"},
        {PREFIX "attention.indexer.local_blocks", "sparse_local_block", "index_local_blocks"},
    };
    for (size_t i = 0; i < EM_COUNT(counts); i++) {
        int value = 0;
        EM_TRY(em_read_count_setting(&value, config, config->text, counts[i].key, counts[i].other_key, error));
        em_gguf_put_u32(keys, counts[i].gguf_key, (uint32_t)value);
    }
    return EMTRI_OK;
}

static emtri_status put_constants(em_gguf_keys *keys, const em_config *config, emtri_error *error) {
    static const struct {
        const char *gguf_key, *key;
        double implied; // what a file without the key means; 0 where it always has the key
    } constants[] = {
        {PREFIX "rope.freq_base", "rope_theta", 0},
        {PREFIX "attention.layer_norm_rms_epsilon", "rms_norm_eps", 0},
        {PREFIX "expert_weights_scale", "routed_scaling_factor", 0},
        {PREFIX "swiglu_alpha", "swiglu_alpha", 1.702},
        {PREFIX "swiglu_limit", "swiglu_limit", 7},
    };
    for (size_t i = 0; i < EM_COUNT(constants); i++) {
        double value = constants[i].implied;
        EM_TRY(em_read_number_setting(&value, config, config->text, constants[i].key, error));
        if (value != constants[i].implied)
            em_gguf_put_f32(keys, constants[i].gguf_key, (float)value);
    }
    return EMTRI_OK;
}

// Some readers go by the count and others by the share, so a config in which they differ has no one meaning.
static emtri_status put_rotated_width(em_gguf_keys *keys, const em_config *config, emtri_error *error) {
    const double share = json_number_value(em_setting(config->text, "partial_rotary_factor"));
    const double by_share = share * json_number_value(em_setting(config->text, "head_dim"));
    int width = by_share > 0 && by_share < INT16_MAX ? (int)by_share : 0;
    const int width_by_share = width;
    EM_TRY(em_read_count_setting(&width, config, config->text, "rotary_dim", NULL, error));
    if (share != 0 && width != width_by_share)
        return EM_BAD_CONFIG(config, error, "rotary_dim is %d, but partial_rotary_factor makes it %g", width, by_share);
    em_gguf_put_u32(keys, PREFIX "rope.dimension_count", (uint32_t)width);
    return EMTRI_OK;
}

// GGUF counts the shared expert's width in routed ones.
static emtri_status put_shared_experts(em_gguf_keys *keys, const em_config *config, emtri_error *error) {
    int expert_width = 0;
    int shared_width = 0;
    EM_TRY(em_read_count_setting(&expert_width, config, config->text, "intermediate_size", NULL, error));
    EM_TRY(em_read_count_setting(&shared_width, config, config->text, "shared_intermediate_size", NULL, error));
    if (shared_width % expert_width != 0)
        return EM_BAD_CONFIG(config, error, "%s", "shared_intermediate_size must be a multiple of intermediate_size");
    em_gguf_put_u32(keys, PREFIX "expert_shared_count", (uint32_t)(shared_width / expert_width));
    return EMTRI_OK;
}

emtri_status em_put_size_keys(em_gguf_keys *keys, const em_config *config, emtri_error *error) {
    enum { SIGMOID_GATING = 2 };
    EM_TRY(put_layer_keys(keys, config, error));
    EM_TRY(put_counts(keys, config, error));
    EM_TRY(put_constants(keys, config, error));
    EM_TRY(put_rotated_width(keys, config, error));
    em_gguf_put_u32(keys, PREFIX "expert_gating_func", SIGMOID_GATING);
    em_gguf_put_bool(keys, PREFIX "expert_weights_norm", true);
    return put_shared_experts(keys, config, error);
}
