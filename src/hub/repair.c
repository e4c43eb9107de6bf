// Fetches the indexers that a model lacks. M3's and M3.1's have equal shapes, and the wrong ones would fail silently,
// so nothing is written before the checkpoint has proved to be the one that the model was made from.
#include "base/shared_folder.h"
#include "convert/model_keys.h"
#include "hub/checkpoint.h"
#include "model/side_file.h"

#include <stdio.h>
#include <stdlib.h>

#define M3_CHECKPOINT "MiniMaxAI/MiniMax-M3"
#define M31_CHECKPOINT "MiniMaxAI/MiniMax-M3.1-Flash"

enum { INDEXER_TENSORS = 4 };

typedef struct {
    const emtri_model *model;
    em_remote_checkpoint checkpoint;
    atomic_bool is_foreign; // the checkpoint is another model's
    int index_width;
    em_gguf_keys keys;
    int *layers; // those that get an indexer
    size_t layer_count;
    em_gguf_entry *entries; // INDEXER_TENSORS for each
    em_staged_file file;
} repair;

static emtri_status refuse_foreign(repair *job, const char *difference, emtri_error *error) {
    job->is_foreign = true;
    return EM_FAIL(error, EMTRI_ERROR_FILE, "it was not made from %s, whose %s", job->checkpoint.hub.repository,
                   difference);
}

// ---- The checkpoint's config ----

// The side file takes all its keys. The loader reads the indexer's, and holds the RoPE base against the model's.
static emtri_status read_config(repair *job, emtri_error *error) {
    const emtri_model *model = job->model;
    json_t *root = job->checkpoint.config;
    const json_t *text = em_setting(root, "text_config");
    const em_config config = {.folder = job->checkpoint.hub.repository, .root = root, .text = text ? text : root};
    double rope_base = 0;
    EM_TRY(em_read_number_setting(&rope_base, &config, config.text, "rope_theta", error));
    if ((float)rope_base != (float)model->sizes.rope_base)
        return refuse_foreign(job, "RoPE base is another", error);
    EM_TRY(em_read_count_setting(&job->index_width, &config, config.text, "sparse_index_dim", "index_head_dim", error));
    const bool has_own_width =
        model->info.sparse_layers > 0 || em_gguf_find(model->files.shards, "minimax-m3.attention.indexer.key_length");
    if (job->index_width > EM_MAX_HEAD_WIDTH || (has_own_width && job->index_width != model->sizes.index_width))
        return refuse_foreign(job, "indexer has another width", error);
    em_gguf_put_string(&job->keys, "general.architecture", em_string_of("minimax-m3"));
    em_gguf_put_string(&job->keys, "emtri.checkpoint.repository", em_string_of(job->checkpoint.hub.repository));
    em_gguf_put_string(&job->keys, "emtri.checkpoint.commit", em_string_of(job->checkpoint.commit.text));
    return em_put_size_keys(&job->keys, &config, error);
}

// ---- Its tensors ----

static bool is_wanted(const void *user, const em_mapped_name *mapped) {
    const emtri_model *model = user;
    if (mapped->layer == EM_NO_NUMBER || mapped->layer >= model->sizes.layers || model->layers[mapped->layer].sparse)
        return false;
    return mapped->of_indexer || em_string_ends_with(em_string_of(mapped->name), ".attn_norm.weight");
}

static const em_remote_tensor *find_tensor(const repair *job, int layer, const char *role) {
    char name[EM_GGUF_NAME_BYTES];
    snprintf(name, sizeof name, "blk.%d.%s.weight", layer, role);
    return em_remote_find(&job->checkpoint, name);
}

static emtri_status require_tensor(repair *job, int layer, const char *role, int rows, int columns,
                                   emtri_error *error) {
    const em_remote_tensor *tensor = find_tensor(job, layer, role);
    if (tensor && em_safetensor_row_length(tensor->weights.entry) == (uint64_t)columns &&
        tensor->weights.entry->elements == (uint64_t)rows * (uint64_t)columns)
        return EMTRI_OK;
    char difference[128];
    snprintf(difference, sizeof difference, "layer %d has no %s of %d x %d", layer, role, rows, columns);
    return refuse_foreign(job, difference, error);
}

static emtri_status add_layer(repair *job, int layer, emtri_error *error) {
    const em_sizes *sizes = &job->model->sizes;
    const struct {
        const char *role;
        int rows, columns;
    } parts[INDEXER_TENSORS] = {
        {"indexer.q_proj", sizes->kv_heads * job->index_width, sizes->width},
        {"indexer.k_proj", job->index_width, sizes->width},
        {"indexer.q_norm", 1, job->index_width},
        {"indexer.k_norm", 1, job->index_width},
    };
    EM_TRY(require_tensor(job, layer, "attn_norm", 1, sizes->width, error));
    for (size_t i = 0; i < INDEXER_TENSORS; i++) {
        EM_TRY(require_tensor(job, layer, parts[i].role, parts[i].rows, parts[i].columns, error));
        em_gguf_entry *entry = &job->entries[job->layer_count * INDEXER_TENSORS + i];
        *entry = (em_gguf_entry){.type = em_weight_type_by_id(EM_F32),
                                 .shape = {(uint64_t)parts[i].columns, (uint64_t)parts[i].rows}};
        memcpy(entry->name, find_tensor(job, layer, parts[i].role)->mapped.name, sizeof entry->name);
    }
    job->layers[job->layer_count++] = layer;
    return EMTRI_OK;
}

// The checkpoint has the last word on the first layers: a file that lacks its template may be M3.1-Flash all the same.
static emtri_status choose_layers(repair *job, emtri_error *error) {
    const emtri_model *model = job->model;
    job->layers = calloc((size_t)model->sizes.layers, sizeof *job->layers);
    job->entries = calloc((size_t)model->sizes.layers * INDEXER_TENSORS, sizeof *job->entries);
    if (!job->layers || !job->entries)
        return EM_OUT_OF_MEMORY(error);
    for (int layer = 0; layer < model->sizes.layers; layer++) {
        const bool needs_one = model->layers[layer].routed || model->family == EM_FAMILY_M31;
        if (!model->layers[layer].sparse && (needs_one || find_tensor(job, layer, "indexer.q_proj")))
            EM_TRY(add_layer(job, layer, error));
    }
    return EMTRI_OK;
}

// Every quantisation holds the norms exactly, and any further training changes them.
static emtri_status compare_norm(em_worker *worker, void *user, size_t index, emtri_error *error) {
    repair *job = user;
    const int layer = job->layers[index];
    const em_tensor *own = job->model->layers[layer].attention_norm;
    float *values;
    emtri_status status =
        em_remote_read(worker, &job->checkpoint, find_tensor(job, layer, "attn_norm"), &values, error);
    if (status == EMTRI_OK && memcmp(values, own->file->data + own->offset, own->bytes) != 0)
        status = refuse_foreign(job, "norms are others", error);
    free(values);
    return status;
}

// ---- The side file ----

static emtri_status copy_tensor(em_worker *worker, void *user, size_t index, emtri_error *error) {
    const repair *job = user;
    const em_gguf_entry *entry = &job->entries[index];
    const em_remote_tensor *tensor = em_remote_find(&job->checkpoint, entry->name);
    float *values;
    emtri_status status = em_remote_read(worker, &job->checkpoint, tensor, &values, error);
    if (status == EMTRI_OK)
        status = em_staged_write(&job->file, entry->offset, values, em_gguf_entry_bytes(entry), error);
    em_worker_count_received(worker, em_remote_bytes(tensor));
    free(values);
    return status;
}

static emtri_status create_at(repair *job, const char *path, emtri_error *error) {
    em_staged_close(&job->file);
    EM_TRY(em_make_parents(path, error));
    return em_gguf_create(&job->file, path, &job->keys, job->entries, job->layer_count * INDEXER_TENSORS, error);
}

static emtri_status create_file(repair *job, emtri_error *error) {
    em_side_places places;
    emtri_error cause;
    EM_TRY(em_side_file_places(job->model, &places, error));
    const emtri_status status = create_at(job, places.paths[0].text, &cause);
    if (status == EMTRI_OK)
        return EMTRI_OK;
    if (places.count == 1)
        return EM_FAIL(error, status, "%s", cause.message);
    em_warn(&job->checkpoint.hub.observer, "%s; it goes into your own cache, where only you find it", cause.message);
    return create_at(job, places.paths[1].text, error);
}

static emtri_status write_file(repair *job, emtri_error *error) {
    em_errands errands = {.run = copy_tensor, .job = job, .count = job->layer_count * INDEXER_TENSORS};
    for (size_t i = 0; i < errands.count; i++)
        errands.total_bytes += em_remote_bytes(em_remote_find(&job->checkpoint, job->entries[i].name));
    EM_TRY(create_file(job, error));
    EM_TRY(em_run_errands(&job->checkpoint.hub, errands, error));
    EM_TRY(em_staged_flush(&job->file, error));
    const emtri_status status = em_staged_publish(&(em_staged_file *){&job->file}, 1, false, error);
    // Another pull may have been quicker.
    uint64_t bytes;
    return em_file_size(job->file.path, &bytes) ? EMTRI_OK : status;
}

// ---- From which checkpoint ----

static emtri_status run_repair(repair *job, const char *repository, const emtri_hub_options *options, char **path,
                               emtri_error *error) {
    EM_TRY(em_remote_open(&job->checkpoint, repository, options, error));
    EM_TRY(read_config(job, error));
    EM_TRY(em_remote_select(&job->checkpoint, is_wanted, job->model, error));
    EM_TRY(choose_layers(job, error));
    EM_TRY(em_run_errands(&job->checkpoint.hub,
                          (em_errands){.run = compare_norm, .job = job, .count = job->layer_count}, error));
    EM_TRY(write_file(job, error));
    *path = strdup(job->file.path);
    return *path ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
}

typedef struct {
    emtri_status status;
    bool is_foreign;
    emtri_error error;
} outcome;

static outcome repair_from(const emtri_model *model, const char *repository, const emtri_hub_options *options,
                           char **path) {
    repair job = {.model = model};
    outcome result = {0};
    result.status = run_repair(&job, repository, options, path, &result.error);
    result.is_foreign = job.is_foreign;
    em_staged_close(&job.file);
    free(job.entries);
    free(job.layers);
    em_buffer_free(&job.keys.bytes);
    em_remote_close(&job.checkpoint);
    return result;
}

emtri_status emtri_pull_indexer(const emtri_model *model, const char *repository, const emtri_hub_options *options,
                                char **path, emtri_error *error) {
    const char *model_path = model->files.shards->file.path;
    *path = NULL;
    if (model->info.missing_indexers == 0 || model->side_files.shards)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "%s lacks no indexer, or was opened with a side file", model_path);
    // This only says which to try first.
    const bool seems_m31 = model->family == EM_FAMILY_M31;
    const char *likelier = seems_m31 ? M31_CHECKPOINT : M3_CHECKPOINT;
    const outcome first = repair_from(model, repository ? repository : likelier, options, path);
    if (first.status == EMTRI_OK)
        return EMTRI_OK;
    if (!first.is_foreign)
        return EM_FAIL(error, first.status, "%s", first.error.message);
    if (repository)
        return EM_FAIL(error, first.status, "%s gets no indexer: %s", model_path, first.error.message);
    const outcome second = repair_from(model, seems_m31 ? M3_CHECKPOINT : M31_CHECKPOINT, options, path);
    if (second.status == EMTRI_OK)
        return EMTRI_OK;
    return EM_FAIL(error, second.status,
                   "%s gets no indexer: %s, and %s; for a fine-tuned model, name its checkpoint: emtri pull --indexer "
                   "-m MODEL OWNER/NAME",
                   model_path, first.error.message, second.error.message);
}
