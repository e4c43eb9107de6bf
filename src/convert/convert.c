// A conversion from start to end: open the source, draw the outputs, check them, write them, and publish them.
#include "emtri/convert.h"

#include "base/path.h"
#include "convert/recipe.h"
#include "convert/sources.h"
#include "convert/stream.h"
#include "model/model.h"

typedef struct {
    const emtri_convert_options *options;
    em_recipe recipe;
    em_checkpoint checkpoint; // the source is one of these two
    emtri_model *model;
    em_blueprint text, vision;
    em_recipe_outcome outcome;
    em_outputs outputs;
} conversion;

emtri_status emtri_convert_check_options(const emtri_convert_options *options, emtri_error *error) {
    em_recipe recipe;
    if (options && options->threads < 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the number of threads cannot be negative");
    return options ? em_recipe_read(&recipe, options, error) : EMTRI_OK;
}

static emtri_status draw_from_checkpoint(conversion *job, const char *folder, bool wants_text, emtri_error *error) {
    const emtri_convert_options *options = job->options;
    if (options->indexer_path)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "%s is a checkpoint and has its own indexers; leave out --indexer",
                       folder);
    EM_TRY(em_checkpoint_open(&job->checkpoint, folder, error));
    if (wants_text)
        EM_TRY(em_draw_text_model(&job->text, &job->checkpoint, options->name, error));
    if (!options->mmproj_path)
        return EMTRI_OK;
    return em_draw_vision_file(&job->vision, &job->checkpoint, options->name, em_recipe_vision_type(&job->recipe),
                               error);
}

static emtri_status draw_from_gguf(conversion *job, const char *path, emtri_error *error) {
    const emtri_convert_options *options = job->options;
    if (em_has_extension(path, ".safetensors") || em_has_extension(path, ".json"))
        return EM_FAIL(error, EMTRI_ERROR_FILE, "%s is only a part of a checkpoint; name its folder", path);
    const emtri_file_options files = {
        .indexer_path = options->indexer_path, .no_mmproj = true, .no_draft_file = true, .observer = options->observer};
    EM_TRY(emtri_model_open(&job->model, path, &files, error));
    if (options->mmproj_path)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT,
                       "%s holds no vision tower; leave out --mmproj, as its vision file serves the output too", path);
    return em_draw_gguf_model(&job->text, job->model, options->name, error);
}

static emtri_status lay_out(conversion *job, const char *output, emtri_error *error) {
    const emtri_convert_options *options = job->options;
    if (output) {
        job->outcome = em_recipe_apply(&job->recipe, &job->text);
        em_recipe_put_keys(&job->recipe, &job->text);
        EM_TRY(em_blueprint_add_scales(&job->text, error));
        em_blueprint_sort(&job->text);
        EM_TRY(em_outputs_add(&job->outputs, &job->text, output, options->split_bytes, error));
    }
    if (!options->mmproj_path)
        return EMTRI_OK;
    em_recipe_put_keys(&job->recipe, &job->vision);
    return em_outputs_add(&job->outputs, &job->vision, options->mmproj_path, 0, error);
}

static emtri_status spare_files(const em_outputs *outputs, const em_file_set *files, emtri_error *error) {
    for (int i = 0; i < files->shard_count; i++)
        EM_TRY(em_outputs_spare(outputs, files->shards[i].file.path, error));
    return EMTRI_OK;
}

// Whatever lies in a checkpoint's folder is part of it, except what an earlier conversion left there.
static emtri_status spare_checkpoint(const em_outputs *outputs, const em_checkpoint *checkpoint, emtri_error *error) {
    for (size_t i = 0; i < checkpoint->shard_count; i++)
        EM_TRY(em_outputs_spare(outputs, checkpoint->shards[i].file.path, error));
    char **paths;
    int count;
    EM_TRY(em_list_folder(checkpoint->folder, "", &paths, &count, error));
    emtri_status status = EMTRI_OK;
    for (int i = 0; i < count && status == EMTRI_OK; i++)
        if (!em_has_extension(paths[i], ".gguf"))
            status = em_outputs_spare(outputs, paths[i], error);
    em_free_paths(paths, count);
    return status;
}

static emtri_status spare_source(const conversion *job, emtri_error *error) {
    if (!job->model)
        return spare_checkpoint(&job->outputs, &job->checkpoint, error);
    EM_TRY(spare_files(&job->outputs, &job->model->files, error));
    return spare_files(&job->outputs, &job->model->side_files, error);
}

static void warn(const conversion *job) {
    const emtri_observer *observer = &job->options->observer;
    em_recipe_warn(&job->outcome, observer);
    if (job->model && job->model->info.missing_indexers > 0)
        em_warn(
            observer,
            "the source lacks the indexers of %d layers, and so will the output; `emtri pull --indexer` fetches them",
            job->model->info.missing_indexers);
}

static emtri_status run(conversion *job, const char *source, const char *output, emtri_error *error) {
    const emtri_convert_options *options = job->options;
    EM_TRY(emtri_convert_check_options(options, error));
    if (!source || (!output && !options->mmproj_path))
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "no %s was given", source ? "output" : "source");
    EM_TRY(em_recipe_read(&job->recipe, options, error));
    EM_TRY(em_is_checkpoint(source) ? draw_from_checkpoint(job, source, output != NULL, error)
                                    : draw_from_gguf(job, source, error));
    EM_TRY(lay_out(job, output, error));
    EM_TRY(spare_source(job, error));
    EM_TRY(em_outputs_open(&job->outputs, options->overwrite, error));
    warn(job);
    EM_TRY(em_stream_weights(&job->outputs, options->threads, &options->observer, error));
    return em_outputs_publish(&job->outputs, options->overwrite, error);
}

emtri_status emtri_convert(const char *source, const char *output, const emtri_convert_options *options,
                           char **model_path, emtri_error *error) {
    static const emtri_convert_options defaults;
    conversion job = {.options = options ? options : &defaults};
    const emtri_status status = run(&job, source, output, error);
    if (model_path)
        *model_path = NULL;
    if (model_path && output && status == EMTRI_OK) {
        *model_path = job.outputs.files[0].path;
        job.outputs.files[0].path = NULL;
    }
    em_outputs_free(&job.outputs);
    em_blueprint_free(&job.text);
    em_blueprint_free(&job.vision);
    em_checkpoint_close(&job.checkpoint);
    emtri_model_close(job.model);
    return status;
}
