#include "eval/results.h"

#include "base/error.h"
#include "model/model.h"

typedef struct {
    const char *of[EM_RESULT_KINDS];
} result_paths;

static result_paths paths_of(const emtri_eval_options *options) {
    return (result_paths){{options->logits_path, options->experts_path, options->blocks_path}};
}

static bool lead_to_same_file(const char *path, const char *other_path) {
    return other_path && (strcmp(path, other_path) == 0 || em_is_same_file(path, other_path));
}

static emtri_status refuse_input(const char *path, emtri_error *error) {
    return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "%s: a result would replace this input; choose another name", path);
}

emtri_status emtri_eval_check_options(const emtri_eval_options *options, emtri_error *error) {
    if (options->reference_model && options->reference_logits_path)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the reference is either a second model or saved logits, not both");
    if (options->token_count < 0 || options->window < 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the tokens' count and the window cannot be negative");
    const result_paths paths = paths_of(options);
    for (int kind = 0; kind < EM_RESULT_KINDS; kind++) {
        const char *path = paths.of[kind];
        if (!path)
            continue;
        EM_TRY(em_result_check_name(path, error));
        if (lead_to_same_file(path, options->tokens_path) || lead_to_same_file(path, options->reference_logits_path))
            return refuse_input(path, error);
        for (int earlier = 0; earlier < kind; earlier++)
            if (lead_to_same_file(path, paths.of[earlier]))
                return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "each result needs a file of its own");
    }
    return EMTRI_OK;
}

static bool is_in_set(const char *path, const em_file_set *set) {
    for (int shard = 0; shard < set->shard_count; shard++)
        if (lead_to_same_file(path, set->shards[shard].file.path))
            return true;
    return false;
}

// A model's files need not end in .gguf: in the hub's cache they are named by their digests.
static bool is_part_of(const char *path, const emtri_model *model) {
    return model && (is_in_set(path, &model->files) || is_in_set(path, &model->side_files));
}

emtri_status em_results_open(em_results *results, const emtri_model *model, const emtri_eval_options *options,
                             int token_count, emtri_error *error) {
    const emtri_model_info *info = &model->info;
    *results = (em_results){
        .row_bytes[EM_RESULT_LOGITS] = sizeof(float) * info->vocabulary,
        .row_bytes[EM_RESULT_EXPERTS] = sizeof(int32_t) * (info->layers - info->dense_ffn_layers) * info->experts_used,
        .row_bytes[EM_RESULT_BLOCKS] = sizeof(int32_t) * info->sparse_layers * info->kv_heads * info->chosen_blocks,
    };
    const result_paths paths = paths_of(options);
    for (int kind = 0; kind < EM_RESULT_KINDS; kind++) {
        const char *path = paths.of[kind];
        if (path && (is_part_of(path, model) || is_part_of(path, options->reference_model)))
            return refuse_input(path, error);
        EM_TRY(em_result_open(&results->files[kind], path, (uint64_t)results->row_bytes[kind] * token_count, error));
    }
    return EMTRI_OK;
}

emtri_status em_results_append(em_results *results, const emtri_feed *feed, emtri_error *error) {
    const void *const rows[EM_RESULT_KINDS] = {feed->logits, feed->experts, feed->blocks};
    for (int kind = 0; kind < EM_RESULT_KINDS; kind++)
        EM_TRY(em_result_append(&results->files[kind], rows[kind], results->row_bytes[kind] * feed->count, error));
    return EMTRI_OK;
}

emtri_status em_results_publish(em_results *results, emtri_error *error) {
    for (int kind = 0; kind < EM_RESULT_KINDS; kind++)
        EM_TRY(em_result_flush(&results->files[kind], error));
    for (int kind = 0; kind < EM_RESULT_KINDS; kind++)
        EM_TRY(em_result_publish(&results->files[kind], error));
    return EMTRI_OK;
}

void em_results_close(em_results *results) {
    for (int kind = 0; kind < EM_RESULT_KINDS; kind++)
        em_result_close(&results->files[kind]);
}
