#include "model/side_file.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash ^= word;
    return em_random_next(&hash);
}

// A layer's attention norm makes its indexer's input, and no quantisation changes it.
static emtri_status take_fingerprint(const emtri_model *model, uint64_t *fingerprint, emtri_error *error) {
    uint32_t *norm_bits = calloc((size_t)model->sizes.width, sizeof *norm_bits);
    if (!norm_bits)
        return EM_OUT_OF_MEMORY(error);
    uint64_t hash;
    memcpy(&hash, &model->sizes.rope_base, sizeof hash);
    emtri_status status = EMTRI_OK;
    for (int i = 0; i < model->sizes.layers && status == EMTRI_OK; i++) {
        const em_tensor *norm = model->layers[i].attention_norm;
        status = em_file_read_once(norm->file, norm->offset, norm->bytes, norm_bits, error);
        hash = mix(hash, model->layers[i].sparse);
        for (int channel = 0; channel < model->sizes.width; channel++)
            hash = mix(hash, norm_bits[channel]);
    }
    free(norm_bits);
    *fingerprint = hash;
    return status;
}

// A snapshot in the hub's cache must hold only what its repository has, so there the file gets a folder of its own.
static emtri_status place_near(em_path *place, const char *model_path, const char *name, emtri_error *error) {
    em_path folder;
    EM_TRY(em_path_resolve(&folder, em_path_parent(model_path).text, error));
    for (em_path above = folder; strcmp(above.text, "/") != 0; above = em_path_parent(above.text)) {
        const char *last = em_last_part(above.text);
        const em_path repository = em_path_parent(above.text);
        if ((strcmp(last, "snapshots") == 0 || strcmp(last, "blobs") == 0) &&
            fnmatch("/models--*", strrchr(repository.text, '/'), 0) == 0)
            return em_path_format(place, error, "%s/emtri/%s", repository.text, name);
    }
    return em_path_format(place, error, "%s/%s", folder.text, name);
}

emtri_status em_side_file_places(const emtri_model *model, em_side_places *places, emtri_error *error) {
    uint64_t fingerprint;
    EM_TRY(take_fingerprint(model, &fingerprint, error));
    char name[NAME_MAX];
    snprintf(name, sizeof name, "emtri-indexer-%016" PRIx64 ".gguf", fingerprint);
    EM_TRY(place_near(&places->paths[0], model->files.shards->file.path, name, error));
    places->count = 1;
    em_path cache;
    if (em_path_in_user_cache(&cache, "emtri", NULL) == EMTRI_OK)
        EM_TRY(em_path_format(&places->paths[places->count++], error, "%s/%s", cache.text, name));
    return EMTRI_OK;
}

static emtri_status bind_again(emtri_model *model, const char *path, emtri_error *error) {
    em_gguf side;
    EM_TRY(em_gguf_open(&side, path, error));
    EM_TRY(em_file_set_open(&model->side_files, &side, error));
    free(model->tensors);
    free(model->layers);
    model->tensors = NULL;
    model->layers = NULL;
    model->tensor_count = 0;
    model->info = (emtri_model_info){0};
    EM_TRY(em_sizes_read(&model->sizes, model->files.shards, model->side_files.shards, error));
    // The first binding has given the warnings.
    return em_model_bind(model, &(emtri_observer){0}, error);
}

emtri_status em_side_file_attach(emtri_model *model, emtri_error *error) {
    if (model->info.missing_indexers == 0 || model->side_files.shards)
        return EMTRI_OK;
    em_side_places places;
    EM_TRY(em_side_file_places(model, &places, error));
    for (const em_path *place = places.paths; place < places.paths + places.count; place++) {
        if (!em_exists(place->text))
            continue;
        emtri_error cause;
        const emtri_status status = bind_again(model, place->text, &cause);
        if (status == EMTRI_ERROR_MEMORY)
            return EM_OUT_OF_MEMORY(error);
        if (status != EMTRI_OK)
            em_set_error(error, "%s (delete this side file, and `emtri pull --indexer -m MODEL` writes it anew)",
                         cause.message);
        return status;
    }
    return EMTRI_OK;
}
