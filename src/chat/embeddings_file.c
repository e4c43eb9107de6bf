// Saves the embeddings of pictures and video.
#include "base/error.h"
#include "base/result_file.h"
#include "emtri/media.h"

typedef struct {
    em_result_file file;
    size_t row_bytes;
    emtri_status status;
    emtri_error error;
} writer;

static bool write_rows(void *user, const float *values, int rows) {
    writer *out = user;
    out->status = em_result_append(&out->file, values, rows * out->row_bytes, &out->error);
    return out->status == EMTRI_OK;
}

static emtri_status save(writer *out, const emtri_model *model, const emtri_engine_options *options,
                         emtri_media *const *media, int count, const char *path, emtri_error *error) {
    uint64_t rows = 0;
    for (int i = 0; i < count; i++)
        rows += emtri_media_describe(media[i])->tokens;
    EM_TRY(em_result_check_name(path, error));
    EM_TRY(em_result_open(&out->file, path, rows * out->row_bytes, error));
    const emtri_status status = emtri_media_embed(model, options, media, count, write_rows, out, error);
    if (out->status != EMTRI_OK)
        return EM_FAIL(error, out->status, "%s", out->error.message);
    EM_TRY(status);
    EM_TRY(em_result_flush(&out->file, error));
    return em_result_publish(&out->file, error);
}

emtri_status emtri_media_save_embeddings(const emtri_model *model, const emtri_engine_options *options,
                                         emtri_media *const *media, int count, const char *path, emtri_error *error) {
    writer out = {.row_bytes = sizeof(float) * emtri_model_describe(model)->width};
    const emtri_status status = save(&out, model, options, media, count, path, error);
    em_result_close(&out.file);
    return status;
}
