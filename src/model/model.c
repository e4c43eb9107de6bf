// Opening and describing a model, and what may be done when it lacks indexers.
#include "model/model.h"

#include "base/error.h"
#include "format/shards.h"
#include "model/draft_file.h"
#include "model/metadata.h"
#include "model/side_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static emtri_status open_files(emtri_model *model, const char *path, const emtri_file_options *options,
                               emtri_error *error) {
    em_gguf first;
    EM_TRY(em_metadata_open(&first, path, options, error));
    emtri_status status = em_check_architecture(&first, error);
    if (status != EMTRI_OK) {
        em_gguf_close(&first);
        return status;
    }
    EM_TRY(em_file_set_open(&model->files, &first, error));
    if (!options->indexer_path)
        return EMTRI_OK;
    EM_TRY(em_shards_open_first(&first, options->indexer_path, error));
    return em_file_set_open(&model->side_files, &first, error);
}

// The user's template counts only where the file's own does not tell.
static em_family family_by_template(const em_gguf *metadata, const emtri_file_options *options) {
    const em_family own = em_identify_template(em_gguf_string(metadata, "tokenizer.chat_template")).family;
    if (own != EM_FAMILY_UNKNOWN || !options->chat_template)
        return own;
    return em_identify_template(em_string_of(options->chat_template)).family;
}

// Templates get swapped, whereas weights work only with their own RoPE base.
static em_family find_family(const em_gguf *metadata, const emtri_file_options *options) {
    const em_family by_template = family_by_template(metadata, options);
    const em_family by_rope = em_family_by_rope(metadata);
    if (em_families_differ(by_template, by_rope) && !options->chat_template)
        em_warn(&options->observer,
                "%s has the RoPE base of %s and the chat template of %s; --chat-template-file gives another",
                metadata->file.path, em_family_name(by_rope), em_family_name(by_template));
    return by_rope == EM_FAMILY_UNKNOWN ? by_template : by_rope;
}

static void count_type(emtri_model *model, const em_tensor *tensor) {
    emtri_type_usage *usage = model->types;
    while (usage->name && usage->name != tensor->type->name)
        usage++;
    model->info.type_count += !usage->name;
    usage->name = tensor->type->name;
    usage->tensors++;
    usage->bytes += tensor->bytes;
}

static uint64_t unread_expert_bytes(const em_matrix *stack, const em_sizes *sizes) {
    return stack->weights->bytes / (uint64_t)sizes->experts * (uint64_t)(sizes->experts - sizes->experts_used);
}

static void count_weights(emtri_model *model) {
    emtri_model_info *info = &model->info;
    for (const em_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++) {
        info->parameters += (uint64_t)tensor->columns * (uint64_t)tensor->rows * (uint64_t)tensor->stack;
        info->weight_bytes += tensor->bytes;
        count_type(model, tensor);
    }
    info->weight_bytes_per_token = info->weight_bytes - model->embedding.weights->bytes;
    for (int i = model->sizes.dense_ffn_layers; i < model->sizes.layers; i++) {
        const em_ffn *experts = &model->layers[i].experts;
        info->weight_bytes_per_token -= unread_expert_bytes(&experts->gate, &model->sizes) +
                                        unread_expert_bytes(&experts->up, &model->sizes) +
                                        unread_expert_bytes(&experts->down, &model->sizes);
    }
}

static void describe(emtri_model *model) {
    const em_sizes *sizes = &model->sizes;
    emtri_model_info *info = &model->info;
    const em_string name = em_gguf_string(model->files.shards, "general.name");
    snprintf(model->name, sizeof model->name, "%.*s", EM_SHOW(name.data ? name : em_string_of("unnamed")));
    em_blank_controls(model->name);
    info->name = model->name;
    info->family = em_family_name(model->family);
    info->files = model->files.shard_count;
    info->tensors = model->tensor_count;
    info->vocabulary = sizes->vocabulary;
    info->width = sizes->width;
    info->layers = sizes->layers;
    info->dense_ffn_layers = sizes->dense_ffn_layers;
    info->heads = sizes->heads;
    info->kv_heads = sizes->kv_heads;
    info->head_width = sizes->head_width;
    info->experts = sizes->experts;
    info->experts_used = sizes->experts_used;
    info->expert_width = sizes->expert_width;
    info->block_tokens = sizes->block_tokens;
    info->chosen_blocks = sizes->chosen_blocks;
    info->trained_context = sizes->trained_context;
    info->rope_base = sizes->rope_base;
    info->types = model->types;
    info->mmproj_path = model->mmproj ? model->mmproj->files.shards->file.path : NULL;
    info->draft_path = model->draft ? em_draft_path(model->draft) : NULL;
    count_weights(model);
}

// While every block is chosen, dense attention is the trained model.
static emtri_status limit_context(emtri_model *model, const emtri_file_options *options, emtri_error *error) {
    emtri_model_info *info = &model->info;
    const char *path = model->files.shards->file.path;
    const int exact_tokens = EM_MIN(info->block_tokens * info->chosen_blocks, info->trained_context);
    if (options->indexer_path && info->side_indexers == 0) {
        if (info->missing_indexers > 0)
            return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: it has none of the indexer tensors that the model lacks",
                           options->indexer_path);
        em_warn(&options->observer, "%s is not used: the model has all its indexers", options->indexer_path);
    }
    info->context_limit = info->trained_context;
    if (info->missing_indexers == 0) {
        if (options->dense_attention)
            em_warn(&options->observer, "--dense-attention has no effect: the model has all its indexers");
    } else if (options->dense_attention) {
        em_warn(&options->observer, "%s: %d layers attend densely, so beyond %d tokens this is not the trained model",
                path, info->missing_indexers, exact_tokens);
    } else {
        info->context_limit = exact_tokens;
    }
    return EMTRI_OK;
}

emtri_status em_model_check_context(const emtri_model *model, int64_t tokens, emtri_error *error) {
    const emtri_model_info *info = &model->info;
    if (tokens <= info->context_limit)
        return EMTRI_OK;
    if (info->context_limit == info->trained_context)
        return EM_FAIL(error, EMTRI_ERROR_CONTEXT, "%" PRId64 " tokens are more than the model's context of %d", tokens,
                       info->trained_context);
    return EM_FAIL(error, EMTRI_ERROR_CONTEXT,
                   "%s lacks the indexer tensors of %d layers, so it is exact only for a context of %d tokens, not "
                   "%" PRId64 "; fetch them with `emtri pull --indexer -m MODEL`, add them with --indexer FILE, or "
                   "accept a different model with --dense-attention",
                   model->files.shards->file.path, info->missing_indexers, info->context_limit, tokens);
}

static emtri_status read_model(emtri_model *model, const char *path, const emtri_file_options *options,
                               emtri_error *error) {
    EM_TRY(open_files(model, path, options, error));
    model->family = find_family(model->files.shards, options);
    EM_TRY(em_sizes_read(&model->sizes, model->files.shards, model->side_files.shards, error));
    EM_TRY(em_model_bind(model, &options->observer, error));
    EM_TRY(em_side_file_attach(model, error));
    EM_TRY(em_mmproj_choose(&model->mmproj, model->files.shards->file.path, model->sizes.width, model->family, options,
                            error));
    EM_TRY(em_draft_file_choose(&model->draft, model, options, error));
    describe(model);
    return limit_context(model, options, error);
}

emtri_status emtri_model_open(emtri_model **model, const char *path, const emtri_file_options *options,
                              emtri_error *error) {
    static const emtri_file_options defaults;
    *model = calloc(1, sizeof **model);
    if (!*model)
        return EM_OUT_OF_MEMORY(error);
    emtri_status status = read_model(*model, path, options ? options : &defaults, error);
    if (status != EMTRI_OK) {
        emtri_model_close(*model);
        *model = NULL;
    }
    return status;
}

const emtri_model_info *emtri_model_describe(const emtri_model *model) {
    return &model->info;
}

const em_vision_limits *em_model_vision(const emtri_model *model) {
    return model->mmproj ? &model->mmproj->limits : NULL;
}

void emtri_model_close(emtri_model *model) {
    if (!model)
        return;
    em_file_set_close(&model->files);
    em_file_set_close(&model->side_files);
    em_draft_file_close(model->draft);
    em_mmproj_close(model->mmproj);
    free(model->tensors);
    free(model->layers);
    free(model);
}
