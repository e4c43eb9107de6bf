// The blueprint of a model that is in GGUF already.
#include "convert/sources.h"

#include "base/scan.h"
#include "model/model.h"

#include <stdio.h>

// These describe the file and not the model, so the output has its own.
static bool is_of_the_file(em_string key) {
    return em_string_has_prefix(key, em_string_of("split.")) || em_string_is(key, "general.alignment") ||
           em_string_is(key, "general.file_type") || em_string_is(key, "general.quantization_version");
}

// Early files lack these keys, and llama.cpp needs them.
static void add_indexer_keys(em_gguf_keys *keys, const emtri_model *model) {
    const em_sizes *sizes = &model->sizes;
    const struct {
        const char *key;
        int value;
    } counts[] = {
        {"minimax-m3.attention.indexer.head_count", sizes->kv_heads},
        {"minimax-m3.attention.indexer.key_length", sizes->index_width},
        {"minimax-m3.attention.indexer.top_k", sizes->chosen_blocks},
        {"minimax-m3.attention.indexer.block_size", sizes->block_tokens},
        {"minimax-m3.attention.indexer.local_blocks", sizes->local_blocks},
    };
    for (size_t i = 0; i < EM_COUNT(counts); i++)
        if (!em_gguf_find(model->files.shards, counts[i].key))
            em_gguf_put_u32(keys, counts[i].key, (uint32_t)counts[i].value);
}

static void copy_keys(em_gguf_keys *keys, const emtri_model *model, const char *name) {
    const em_gguf *first = model->files.shards;
    for (const em_gguf_value *value = first->values; value < first->values + first->value_count; value++)
        if (!is_of_the_file(value->key) && !(name && em_string_is(value->key, "general.name")))
            em_gguf_put_copy(keys, value);
    if (name)
        em_gguf_put_string(keys, "general.name", em_string_of(name));
    if (model->info.sparse_layers > 0)
        add_indexer_keys(keys, model);
}

// The loader has checked that it has one F32 for each of the tensor's matrices. NULL if there is none.
static const em_named_tensor *find_factors(const em_file_set *files, const em_named_tensor *weights) {
    if (!weights->claimed || !em_string_ends_with(weights->tensor->name, ".weight"))
        return NULL;
    char name[EM_GGUF_NAME_BYTES];
    char scale_name[EM_GGUF_NAME_BYTES];
    snprintf(name, sizeof name, "%.*s", EM_SHOW(weights->tensor->name));
    em_scale_name(scale_name, name);
    return em_file_set_find(files, scale_name);
}

static uint64_t offset_in_file(const em_named_tensor *named) {
    return named->shard->data_offset + named->tensor->offset;
}

static emtri_status draw_tensor(em_blueprint *blueprint, const em_file_set *files, const em_named_tensor *named,
                                emtri_error *error) {
    const em_gguf_tensor *source = named->tensor;
    if (source->name.length >= EM_GGUF_NAME_BYTES || memchr(source->name.data, 0, source->name.length) ||
        source->bytes == 0)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: tensor %.*s is empty, or its name is too long or damaged",
                       named->shard->file.path, EM_SHOW(source->name));
    em_mapped_name mapped = em_map_gguf_name(source->name);
    if (!named->claimed) { // an add-on's, which is carried over as it is
        mapped.kind = EM_KIND_OTHER;
        snprintf(mapped.name, sizeof mapped.name, "%.*s", EM_SHOW(source->name));
    }
    const em_named_tensor *factors = find_factors(files, named);
    em_drawn_tensor *tensor = em_blueprint_add(blueprint, mapped.name, factors ? source->shape[2] : 1);
    if (!tensor)
        return EM_OUT_OF_MEMORY(error);
    tensor->kind = mapped.kind;
    tensor->layer = mapped.layer;
    tensor->storage = (em_storage){EM_LAYOUT_BLOCKS, .exact_type = source->type, .has_factors = factors != NULL};
    tensor->entry.type = source->type;
    memcpy(tensor->entry.shape, source->shape, sizeof source->shape);
    const uint64_t count = em_gguf_entry_weights(&tensor->entry) / tensor->run_count;
    for (size_t i = 0; i < tensor->run_count; i++) {
        em_weight_run *run = &tensor->runs[i];
        *run =
            (em_weight_run){&named->shard->file, .offset = offset_in_file(named), .first = i * count, .count = count};
        if (factors)
            memcpy(&run->factor, factors->shard->file.data + offset_in_file(factors) + i * sizeof run->factor,
                   sizeof run->factor);
    }
    return EMTRI_OK;
}

static emtri_status draw_tensors(em_blueprint *blueprint, const em_file_set *files, bool only_used,
                                 emtri_error *error) {
    for (const em_named_tensor *named = files->tensors; named < files->tensors + files->tensor_count; named++)
        if ((named->claimed || !only_used) && !em_string_ends_with(named->tensor->name, ".scale"))
            EM_TRY(draw_tensor(blueprint, files, named, error));
    return EMTRI_OK;
}

emtri_status em_draw_gguf_model(em_blueprint *blueprint, const emtri_model *model, const char *name,
                                emtri_error *error) {
    blueprint->layers = model->sizes.layers;
    blueprint->experts = model->sizes.experts;
    em_gguf_integer(em_gguf_find(model->files.shards, "general.file_type"), 0, &blueprint->file_type);
    copy_keys(&blueprint->keys, model, name);
    EM_TRY(draw_tensors(blueprint, &model->files, false, error));
    if (model->info.side_indexers > 0)
        EM_TRY(draw_tensors(blueprint, &model->side_files, true, error));
    return EMTRI_OK;
}
