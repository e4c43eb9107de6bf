#include "engine/placement/stamps.h"

#include "base/error.h"
#include "base/file_stamp.h"

#include <stdlib.h>

static int file_count(const emtri_model *model) {
    return model->files.shard_count + model->side_files.shard_count;
}

static const em_file *file_at(const emtri_model *model, int index) {
    const int shards = model->files.shard_count;
    return index < shards ? &model->files.shards[index].file : &model->side_files.shards[index - shards].file;
}

emtri_status em_stamps_take(uint64_t **stamps, const emtri_model *model, emtri_error *error) {
    *stamps = calloc(file_count(model), sizeof **stamps);
    if (!*stamps)
        return EM_OUT_OF_MEMORY(error);
    for (int i = 0; i < file_count(model); i++)
        (*stamps)[i] = em_file_stamp(file_at(model, i));
    return EMTRI_OK;
}

emtri_status em_stamps_check(const uint64_t *stamps, const emtri_model *model, emtri_error *error) {
    for (int i = 0; i < file_count(model); i++)
        EM_TRY(em_file_check_stamp(file_at(model, i), stamps[i], error));
    return EMTRI_OK;
}
