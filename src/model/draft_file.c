// Opening a draft, and giving each of its tensors a role.
#include "model/draft_file.h"

#include "base/error.h"
#include "base/path.h"
#include "format/shards.h"
#include "model/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_SIDE = 1 << 20, COLUMN_UNIT = 4 };

static const em_tensor *bind_matrix(em_binder *at, const char *role, int rows, int columns) {
    const em_tensor *matrix = em_bind_tensor(at, role, "weight", (em_shape){{columns, rows, 1, 1}});
    if (matrix && columns % COLUMN_UNIT != 0)
        at->status = EM_FAIL(at->error, EMTRI_ERROR_FILE, "%s: the rows of %s are %d long, which is no multiple of %d",
                             matrix->file->path, role, columns, COLUMN_UNIT);
    return matrix;
}

static const em_tensor *bind_norm(em_binder *at, const char *role, int length) {
    return em_bind_vector(at, role, "weight", length);
}

// 0 if it is missing, which binding it reports.
static int row_length(const em_binder *at, const char *role) {
    const em_gguf_tensor *tensor = em_binder_find(at, role, "weight");
    return tensor ? (int)EM_MIN(tensor->shape[0], MAX_SIDE) : 0;
}

static void bind_layer(em_binder *at, em_draft_file *draft) {
    em_draft_sizes *sizes = &draft->sizes;
    em_draft_layer *layer = &draft->layers[at->layer];
    const int width = sizes->width;
    const int input_width = draft->kind == EM_EAGLE3 ? 2 * width : width;
    if (at->layer == 0)
        sizes->ffn_width = row_length(at, "ffn_down");
    layer->attention_norm = bind_norm(at, "attn_norm", width);
    layer->query = bind_matrix(at, "attn_q", sizes->heads * sizes->head_width, input_width);
    layer->key = bind_matrix(at, "attn_k", sizes->kv_heads * sizes->head_width, input_width);
    layer->value = bind_matrix(at, "attn_v", sizes->kv_heads * sizes->head_width, input_width);
    layer->attention_output = bind_matrix(at, "attn_output", width, sizes->heads * sizes->head_width);
    layer->ffn_norm = bind_norm(at, "ffn_norm", width);
    layer->down = bind_matrix(at, "ffn_down", width, sizes->ffn_width);
    layer->gate = bind_matrix(at, "ffn_gate", sizes->ffn_width, width);
    layer->up = bind_matrix(at, "ffn_up", sizes->ffn_width, width);
    if (draft->kind == EM_EAGLE3) {
        layer->state_norm = bind_norm(at, "attn_norm_2", width);
    } else {
        layer->query_norm = bind_norm(at, "attn_q_norm", sizes->head_width);
        layer->key_norm = bind_norm(at, "attn_k_norm", sizes->head_width);
    }
}

static void bind_dspark(em_binder *at, em_draft_file *draft) {
    em_draft_sizes *sizes = &draft->sizes;
    sizes->markov_rank = row_length(at, "markov_w1");
    draft->context_norm = bind_norm(at, "enc.output_norm", sizes->width);
    draft->markov_table = bind_matrix(at, "markov_w1", sizes->vocabulary, sizes->markov_rank);
    draft->markov_head = bind_matrix(at, "markov_w2", sizes->vocabulary, sizes->markov_rank);
    draft->confidence = bind_matrix(at, "conf_proj", 1, sizes->width + sizes->markov_rank);
    draft->confidence_bias = em_bind_vector(at, "conf_proj", "bias", 1);
}

static void bind_tap_norms(em_binder *at, em_draft_file *draft) {
    for (int tap = 0; tap < draft->sizes.tap_count; tap++) {
        char role[32];
        snprintf(role, sizeof role, "fc_norm.%d", tap);
        draft->tap_norms[tap] = bind_norm(at, role, draft->sizes.width);
    }
}

static emtri_status check_vocabulary(const em_binder *at, const em_draft_file *draft) {
    static const char *const roles[] = {"markov_w1", "token_embd", "output"};
    for (size_t i = 0; i < EM_COUNT(roles); i++) {
        const em_gguf_tensor *table = em_binder_find(at, roles[i], "weight");
        if (table && table->shape[1] != (uint64_t)draft->sizes.vocabulary)
            return EM_FAIL(at->error, EMTRI_ERROR_FILE,
                           "%s: the draft is for another model: its vocabulary has %" PRIu64
                           " tokens, and this one's %d",
                           em_draft_path(draft), table->shape[1], draft->sizes.vocabulary);
    }
    return EMTRI_OK;
}

// Any other tensor belongs to a computation that is not done here. The embedding is a copy of the model's.
static emtri_status check_leftovers(const em_draft_file *draft, emtri_error *error) {
    const em_file_set *files = &draft->files;
    for (const em_named_tensor *entry = files->tensors; entry < files->tensors + files->tensor_count; entry++)
        if (!entry->claimed && !em_string_is(entry->tensor->name, "token_embd.weight"))
            return EM_FAIL(error, EMTRI_ERROR_FILE, "%s: tensor %.*s has no place in a draft that Emtri runs",
                           em_draft_path(draft), EM_SHOW(entry->tensor->name));
    return EMTRI_OK;
}

static emtri_status bind_tensors(em_draft_file *draft, emtri_error *error) {
    const em_draft_sizes *sizes = &draft->sizes;
    draft->tensors = calloc(draft->files.tensor_count + 1, sizeof *draft->tensors);
    if (!draft->tensors)
        return EM_OUT_OF_MEMORY(error);
    em_binder at = {
        .files = &draft->files, .layer_prefix = "blk", .layer = EM_NO_LAYER, .tensors = draft->tensors, .error = error};
    EM_TRY(check_vocabulary(&at, draft));
    draft->fusion = bind_matrix(&at, "fc", sizes->width, sizes->tap_count * sizes->width);
    draft->final_norm = bind_norm(&at, "output_norm", sizes->width);
    if (em_binder_find(&at, "output", "weight"))
        draft->head = bind_matrix(&at, "output", sizes->vocabulary, sizes->width);
    if (em_binder_find(&at, "fc_norm.0", "weight"))
        bind_tap_norms(&at, draft);
    if (draft->kind == EM_DSPARK)
        bind_dspark(&at, draft);
    for (at.layer = 0; at.layer < sizes->layers; at.layer++)
        bind_layer(&at, draft);
    EM_TRY(at.status);
    draft->tensor_count = at.tensor_count;
    for (int i = 0; draft->checkpoint && i < draft->tensor_count; i++)
        draft->tensors[i].maker = em_draft_checkpoint_maker(draft->checkpoint);
    return check_leftovers(draft, error);
}

// The map from a draft's tokens to the model's holds integers, and says nothing if the head has the whole vocabulary.
static void drop_token_map(em_gguf *gguf) {
    for (size_t i = 0; i < gguf->tensor_count; i++)
        if (em_string_is(gguf->tensors[i].name, "d2t"))
            gguf->tensors[i] = gguf->tensors[--gguf->tensor_count];
}

static emtri_status open_header(em_draft_file *draft, em_gguf *gguf, const char *path, int model_layers,
                                emtri_error *error) {
    const bool names_a_part = em_has_extension(path, ".safetensors") || em_has_extension(path, ".json");
    if (names_a_part && em_exists(path))
        return em_draft_checkpoint_open(&draft->checkpoint, gguf, em_path_parent(path).text, model_layers, error);
    char **paths = NULL;
    int count = 0;
    const bool is_folder = em_is_folder(path);
    if (is_folder)
        EM_TRY(em_list_folder(path, ".gguf", &paths, &count, error));
    const emtri_status status = is_folder && count == 0
                                    ? em_draft_checkpoint_open(&draft->checkpoint, gguf, path, model_layers, error)
                                    : em_shards_open_first(gguf, count ? paths[0] : path, error);
    em_free_paths(paths, count);
    return status;
}

static emtri_status read_draft(em_draft_file *draft, const char *path, const emtri_model *model, emtri_error *error) {
    em_gguf gguf;
    EM_TRY(open_header(draft, &gguf, path, model->sizes.layers, error));
    drop_token_map(&gguf);
    EM_TRY(em_file_set_open(&draft->files, &gguf, error));
    EM_TRY(em_draft_read_keys(draft, model, error));
    return bind_tensors(draft, error);
}

emtri_status em_draft_file_open(em_draft_file **draft, const char *path, const emtri_model *model, emtri_error *error) {
    *draft = calloc(1, sizeof **draft);
    if (!*draft)
        return EM_OUT_OF_MEMORY(error);
    const emtri_status status = read_draft(*draft, path, model, error);
    if (status != EMTRI_OK) {
        em_draft_file_close(*draft);
        *draft = NULL;
    }
    return status;
}

void em_draft_file_close(em_draft_file *draft) {
    if (!draft)
        return;
    em_file_set_close(&draft->files);
    em_draft_checkpoint_close(draft->checkpoint);
    free(draft->tensors);
    free(draft);
}
