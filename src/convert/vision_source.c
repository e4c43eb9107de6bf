// The blueprint of a checkpoint's vision tower and projector, as a mainline mmproj file.
#include "convert/sources.h"

#include "base/scan.h"
#include "convert/layouts.h"
#include "convert/model_keys.h"

#define TOWER "vision_tower.vision_model."
#define PREFIX "clip.vision."

enum { COLOURS = 3, PAIR_FRAMES = 2, ROPE_AXES = 3, NAME_BYTES = 128 };

typedef struct {
    int width, ffn_width, layers, heads, patch_side, merge_side, image_side, text_width, projector_width;
} tower_sizes;

typedef struct {
    em_blueprint *blueprint;
    const em_checkpoint *checkpoint;
    const em_weight_type *matrix_type;
    tower_sizes sizes;
    size_t tensors_taken;
    emtri_error *error;
} drawing;

bool em_is_vision_name(const char *checkpoint_name) {
    const em_string name = em_string_of(checkpoint_name);
    return em_string_has_prefix(name, em_string_of("vision_tower.")) ||
           em_string_has_prefix(name, em_string_of("multi_modal_projector.")) ||
           em_string_has_prefix(name, em_string_of("patch_merge_mlp."));
}

// ---- Keys ----

static emtri_status check_settings(const em_config *config, emtri_error *error) {
    static const em_fixed_setting of_tower[] = {
        {"rope_theta", .value = "10000"},      {"rope_mode", .value = "\"3d\""},
        {"hidden_act", .value = "\"gelu\""},   {"num_channels", .value = "3"},
        {"temporal_patch_size", .value = "2"}, {"vision_segment_max_frames", .value = "4"},
    };
    static const em_fixed_setting of_projector[] = {
        {"projector_hidden_act", .value = "\"gelu\""},
        {"vision_feature_layer", .value = "-1"},
        {"vision_feature_select_strategy", .value = "\"full\""},
    };
    if (!config->vision)
        return EM_BAD_CONFIG(config, error, "%s", "it has no vision_config, so there is no vision file to write");
    EM_TRY(em_check_fixed_settings(config, config->vision, of_tower, EM_COUNT(of_tower), error));
    return em_check_fixed_settings(config, config->root, of_projector, EM_COUNT(of_projector), error);
}

static emtri_status put_sizes(em_gguf_keys *keys, tower_sizes *sizes, const em_config *config, emtri_error *error) {
    const struct {
        const char *gguf_key, *key;
        const json_t *section;
        int *value;
    } counts[] = {
        {PREFIX "projection_dim", "hidden_size", config->text, &sizes->text_width},
        {PREFIX "embedding_length", "hidden_size", config->vision, &sizes->width},
        {PREFIX "feed_forward_length", "intermediate_size", config->vision, &sizes->ffn_width},
        {PREFIX "block_count", "num_hidden_layers", config->vision, &sizes->layers},
        {PREFIX "attention.head_count", "num_attention_heads", config->vision, &sizes->heads},
        {PREFIX "patch_size", "patch_size", config->vision, &sizes->patch_side},
        {PREFIX "spatial_merge_size", "spatial_merge_size", config->vision, &sizes->merge_side},
        {PREFIX "image_size", "image_size", config->vision, &sizes->image_side},
    };
    for (size_t i = 0; i < EM_COUNT(counts); i++) {
        EM_TRY(em_read_count_setting(counts[i].value, config, counts[i].section, counts[i].key, NULL, error));
        em_gguf_put_u32(keys, counts[i].gguf_key, (uint32_t)*counts[i].value);
    }
    if (sizes->width % sizes->heads != 0)
        return EM_BAD_CONFIG(config, error, "%s", "the tower's width does not divide among its heads");
    double epsilon = 0;
    EM_TRY(em_read_number_setting(&epsilon, config, config->vision, "layer_norm_eps", error));
    em_gguf_put_f32(keys, PREFIX "attention.layer_norm_epsilon", (float)epsilon);
    return em_read_count_setting(&sizes->projector_width, config, config->root, "projector_hidden_size", NULL, error);
}

static bool put_colours(em_gguf_keys *keys, const char *gguf_key, const json_t *list) {
    float colours[COLOURS];
    for (size_t i = 0; i < COLOURS; i++) {
        if (json_array_size(list) != COLOURS || !json_is_number(json_array_get(list, i)))
            return false;
        colours[i] = (float)json_number_value(json_array_get(list, i));
    }
    em_gguf_put_array(keys, gguf_key, EM_GGUF_F32, colours, COLOURS);
    return true;
}

// transformers saves the same settings as a part of processor_config.json.
static emtri_status put_pixel_keys(em_gguf_keys *keys, const char *folder, emtri_error *error) {
    json_t *file;
    EM_TRY(em_read_json_file(&file, folder, "preprocessor_config.json", error));
    const json_t *settings = file;
    if (!file) {
        EM_TRY(em_read_json_file(&file, folder, "processor_config.json", error));
        settings = json_object_get(file, "image_processor");
    }
    const bool found = put_colours(keys, PREFIX "image_mean", json_object_get(settings, "image_mean")) &&
                       put_colours(keys, PREFIX "image_std", json_object_get(settings, "image_std"));
    json_decref(file);
    return found
               ? EMTRI_OK
               : EM_FAIL(error, EMTRI_ERROR_FILE,
                         "%s: the vision file needs a preprocessor_config.json with image_mean and image_std", folder);
}

// ---- Tensors ----

// `shape` has the row length first, and zeros beyond the rank.
static emtri_status take(drawing *at, em_stored_tensor *stored, const char *name,
                         const uint64_t shape[EM_SAFETENSORS_MAX_RANK]) {
    const char *folder = at->checkpoint->folder;
    EM_TRY(em_find_stored(stored, at->checkpoint, name, at->error));
    if (memcmp(stored->shape, shape, sizeof stored->shape) != 0)
        return EM_FAIL(at->error, EMTRI_ERROR_FILE, "%s: tensor %s has another shape than config.json gives it", folder,
                       name);
    if (stored->run.scales_file)
        return EM_FAIL(at->error, EMTRI_ERROR_FILE, "%s: tensor %s is quantised, as in no released vision tower",
                       folder, name);
    at->tensors_taken++;
    return EMTRI_OK;
}

static em_weight_run part_of(em_weight_run run, uint64_t first, uint64_t count) {
    run.first = first;
    run.count = count;
    return run;
}

// RoPE pairs the two halves of a head's turning channels. llama.cpp turns each axis by itself, so each axis gets its
// part of both halves side by side: [time, row, column, time, row, column, rest] becomes [time, time, row, row, ...].
enum { RUNS_OF_A_HEAD = 2 * ROPE_AXES + 1 };

static void reorder_heads(em_weight_run *runs, em_weight_run whole, const tower_sizes *sizes) {
    const uint64_t channel = whole.count / (uint64_t)sizes->width; // the weights of one
    const uint64_t head = (uint64_t)(sizes->width / sizes->heads) * channel;
    const uint64_t part = (uint64_t)(sizes->width / sizes->heads / (2 * ROPE_AXES)) * channel;
    for (uint64_t start = 0; start < whole.count; start += head) {
        for (uint64_t axis = 0; axis < ROPE_AXES; axis++) {
            *runs++ = part_of(whole, start + axis * part, part);
            *runs++ = part_of(whole, start + (ROPE_AXES + axis) * part, part);
        }
        *runs++ = part_of(whole, start + 2 * ROPE_AXES * part, head - 2 * ROPE_AXES * part);
    }
}

// A linear layer, or without columns a LayerNorm.
typedef struct {
    const char *name, *gguf_name;
    uint64_t rows, columns;
    bool is_rotated;
} module;

static emtri_status draw_half(drawing *at, const module *of, const char *prefix, const char *gguf_prefix,
                              bool is_bias) {
    char name[NAME_BYTES];
    const bool is_matrix = of->columns && !is_bias;
    const uint64_t shape[EM_SAFETENSORS_MAX_RANK] = {is_matrix ? of->columns : of->rows, is_matrix ? of->rows : 0};
    em_stored_tensor stored;
    snprintf(name, sizeof name, "%s%s.%s", prefix, of->name, is_bias ? "bias" : "weight");
    EM_TRY(take(at, &stored, name, shape));

    snprintf(name, sizeof name, "%s%s.%s", gguf_prefix, of->gguf_name, is_bias ? "bias" : "weight");
    em_drawn_tensor *tensor =
        em_blueprint_add(at->blueprint, name, of->is_rotated ? (size_t)at->sizes.heads * RUNS_OF_A_HEAD : 1);
    if (!tensor)
        return EM_OUT_OF_MEMORY(at->error);
    tensor->storage = stored.storage;
    tensor->entry.type = is_matrix ? at->matrix_type : em_weight_type_by_id(EM_F32);
    memcpy(tensor->entry.shape, shape, sizeof tensor->entry.shape);
    if (!tensor->entry.type)
        tensor->entry.type = stored.storage.exact_type;
    if (of->is_rotated)
        reorder_heads(tensor->runs, stored.run, &at->sizes);
    else
        tensor->runs[0] = stored.run;
    return EMTRI_OK;
}

static emtri_status draw_modules(drawing *at, const module *modules, size_t count, const char *prefix,
                                 const char *gguf_prefix) {
    for (size_t i = 0; i < count; i++) {
        EM_TRY(draw_half(at, &modules[i], prefix, gguf_prefix, false));
        EM_TRY(draw_half(at, &modules[i], prefix, gguf_prefix, true));
    }
    return EMTRI_OK;
}

// The checkpoint's kernel is [width][colour][frame][y][x], and the file has one for each frame. llama.cpp's
// convolution takes only F16 and F32.
static emtri_status draw_patch_kernels(drawing *at) {
    static const char *const names[PAIR_FRAMES] = {"v.patch_embd.weight", "v.patch_embd.weight.1"};
    const uint64_t side = (uint64_t)at->sizes.patch_side;
    const uint64_t width = (uint64_t)at->sizes.width;
    const uint64_t shape[EM_SAFETENSORS_MAX_RANK] = {side, side, PAIR_FRAMES, COLOURS, width};
    em_stored_tensor stored;
    EM_TRY(take(at, &stored, TOWER "embeddings.patch_embedding.weight", shape));
    for (uint64_t frame = 0; frame < PAIR_FRAMES; frame++) {
        em_drawn_tensor *tensor = em_blueprint_add(at->blueprint, names[frame], width * COLOURS);
        if (!tensor)
            return EM_OUT_OF_MEMORY(at->error);
        tensor->storage = stored.storage;
        tensor->entry.type = em_weight_type_by_id(at->matrix_type && at->matrix_type->id == EM_F16 ? EM_F16 : EM_F32);
        memcpy(tensor->entry.shape, (uint64_t[]){side, side, COLOURS, width}, sizeof tensor->entry.shape);
        for (size_t i = 0; i < tensor->run_count; i++)
            tensor->runs[i] = part_of(stored.run, (i * PAIR_FRAMES + frame) * side * side, side * side);
    }
    return EMTRI_OK;
}

static emtri_status draw_layer(drawing *at, int layer) {
    const uint64_t width = (uint64_t)at->sizes.width;
    const uint64_t ffn_width = (uint64_t)at->sizes.ffn_width;
    const module modules[] = {
        {"layer_norm1", "ln1", width, 0, false},
        {"self_attn.q_proj", "attn_q", width, width, true},
        {"self_attn.k_proj", "attn_k", width, width, true},
        {"self_attn.v_proj", "attn_v", width, width, false},
        {"self_attn.out_proj", "attn_out", width, width, false},
        {"layer_norm2", "ln2", width, 0, false},
        {"mlp.fc1", "ffn_up", ffn_width, width, false},
        {"mlp.fc2", "ffn_down", width, ffn_width, false},
    };
    char prefix[NAME_BYTES / 2];
    char gguf_prefix[NAME_BYTES / 2];
    snprintf(prefix, sizeof prefix, TOWER "encoder.layers.%d.", layer);
    snprintf(gguf_prefix, sizeof gguf_prefix, "v.blk.%d.", layer);
    return draw_modules(at, modules, EM_COUNT(modules), prefix, gguf_prefix);
}

static emtri_status draw_tensors(drawing *at) {
    const uint64_t width = (uint64_t)at->sizes.width;
    const uint64_t text_width = (uint64_t)at->sizes.text_width;
    const uint64_t hidden_width = (uint64_t)at->sizes.projector_width;
    const uint64_t cell_patches = (uint64_t)at->sizes.merge_side * (uint64_t)at->sizes.merge_side;
    const module modules[] = {
        {TOWER "pre_layrnorm", "v.pre_ln", width, 0, false},
        {"multi_modal_projector.linear_1", "mm.1", hidden_width, width, false},
        {"multi_modal_projector.linear_2", "mm.2", text_width, hidden_width, false},
        {"patch_merge_mlp.linear_1", "mm.merger.fc1", hidden_width, cell_patches * text_width, false},
        {"patch_merge_mlp.linear_2", "mm.merger.fc2", text_width, hidden_width, false},
    };
    EM_TRY(draw_patch_kernels(at));
    for (int layer = 0; layer < at->sizes.layers; layer++)
        EM_TRY(draw_layer(at, layer));
    EM_TRY(draw_modules(at, modules, EM_COUNT(modules), "", ""));

    size_t present = 0;
    for (size_t i = 0; i < at->checkpoint->tensor_count; i++)
        present += em_is_vision_name(at->checkpoint->tensors[i].tensor->name);
    if (present != at->tensors_taken)
        return EM_BAD_CONFIG(&at->checkpoint->config, at->error,
                             "it has a place for only %zu of the %zu vision tensors", at->tensors_taken, present);
    return EMTRI_OK;
}

emtri_status em_draw_vision_file(em_blueprint *blueprint, const em_checkpoint *checkpoint, const char *name,
                                 const em_weight_type *matrix_type, emtri_error *error) {
    drawing at = {.blueprint = blueprint, .checkpoint = checkpoint, .matrix_type = matrix_type, .error = error};
    em_gguf_keys *keys = &blueprint->keys;
    EM_TRY(check_settings(&checkpoint->config, error));
    EM_TRY(em_put_general_keys(keys, checkpoint, "clip", "mmproj", name, error));
    em_gguf_put_bool(keys, "clip.has_vision_encoder", true);
    em_gguf_put_string(keys, "clip.projector_type", em_string_of("minimax_m3"));
    em_gguf_put_bool(keys, "clip.use_gelu", true);
    EM_TRY(put_sizes(keys, &at.sizes, &checkpoint->config, error));
    EM_TRY(put_pixel_keys(keys, checkpoint->folder, error));
    EM_TRY(draw_tensors(&at));
    em_blueprint_put_size_label(blueprint);
    return EMTRI_OK;
}
