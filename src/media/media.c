#include "media/media.h"

#include "base/child.h"
#include "media/picture.h"
#include "media/resize.h"

#include <stdlib.h>

enum { DEFAULT_VIDEO_TOKENS = 16384 };

emtri_media *em_media_hold(emtri_media *media) {
    atomic_fetch_add(&media->owners, 1);
    return media;
}

void emtri_media_free(emtri_media *media) {
    if (!media || atomic_fetch_sub(&media->owners, 1) > 1)
        return;
    for (size_t i = 0; i < media->run_count; i++)
        em_visual_release(media->runs[i]);
    free(media->runs);
    free(media->pair_seconds);
    free(media);
}

const emtri_media_info *emtri_media_describe(const emtri_media *media) {
    return &media->info;
}

emtri_status em_media_set_size(emtri_media *media, em_extent source, em_size_rule rule, emtri_error *error) {
    em_extent size;
    EM_TRY(em_fit_size(&size, source, rule, error));
    media->info.width = size.width;
    media->info.height = size.height;
    media->pair_tokens = em_count_cells(size, rule.cell_side);
    return EMTRI_OK;
}

emtri_status em_media_add_run(emtri_media *media, const em_raster *sheet, int frames, emtri_error *error) {
    em_visual **runs = em_grow(media->runs, &media->run_capacity, media->run_count + 1, sizeof(em_visual *));
    if (!runs)
        return EM_OUT_OF_MEMORY(error);
    media->runs = runs;
    emtri_media_info *info = &media->info;
    EM_TRY(em_visual_create(&runs[media->run_count], info->width, info->height, frames, sheet->pixels, error));
    media->run_count++;
    info->frames += frames;
    info->tokens += EM_DIVIDE_UP(frames, 2) * media->pair_tokens;
    return EMTRI_OK;
}

// ---- Pictures ----

// A copy, since reading the mapping would kill the process if another one shortened the file meanwhile.
emtri_status em_read_picture_file(em_buffer *bytes, const em_file *file, emtri_error *error) {
    if (file->bytes > (uint64_t)EM_MAX_MEDIA_MIB << 20)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "the file is past the limit of %d MiB for a picture", EM_MAX_MEDIA_MIB);
    bytes->data = em_grow(NULL, &bytes->capacity, file->bytes + 1, 1);
    if (!bytes->data)
        return EM_OUT_OF_MEMORY(error);
    bytes->length = file->bytes;
    bytes->data[bytes->length] = '\0';
    return em_file_read(file, 0, bytes->length, bytes->data, error);
}

static emtri_status decode_picture_file(em_raster *picture, const em_file *file, emtri_error *error) {
    em_buffer bytes = {0};
    emtri_status status = em_read_picture_file(&bytes, file, error);
    if (status == EMTRI_OK)
        status = em_decode_picture(picture, em_buffer_string(&bytes), error);
    em_buffer_free(&bytes);
    return status;
}

static emtri_status add_picture(emtri_media *media, const em_raster *picture, em_size_rule rule, emtri_error *error) {
    const em_view upright = em_raster_upright(picture);
    EM_TRY(em_media_set_size(media, upright.size, rule, error));
    em_raster resized;
    EM_TRY(em_raster_create(&resized, media->info.width, media->info.height, 3, error));
    emtri_status status = em_resize(&resized, upright, error);
    if (status == EMTRI_OK)
        status = em_media_add_run(media, &resized, 1, error);
    em_raster_free(&resized);
    return status;
}

static emtri_status make_picture(emtri_media *media, em_encoded_media encoded, const em_vision_limits *limits,
                                 int max_long_side, emtri_error *error) {
    const em_size_rule rule = {limits->cell_side, limits->min_pixels,
                               max_long_side > 0 ? limits->max_requested_pixels : limits->max_pixels, max_long_side};
    em_raster picture = {0};
    emtri_status status = encoded.file ? decode_picture_file(&picture, encoded.file, error)
                                       : em_decode_picture(&picture, encoded.bytes, error);
    if (status == EMTRI_OK)
        status = add_picture(media, &picture, rule, error);
    em_raster_free(&picture);
    return status;
}

// ---- Video ----

static emtri_status make_video(emtri_media *media, em_encoded_media encoded, const em_vision_limits *limits,
                               const emtri_media_options *options, emtri_error *error) {
    if (encoded.file)
        return em_read_video(media, encoded.file->descriptor, limits, options, error);
    // A pipe would not do: most MP4 files have their index at the end.
    int descriptor;
    EM_TRY(em_memory_file_open(&descriptor, encoded.bytes.data, encoded.bytes.length, error));
    const emtri_status status = em_read_video(media, descriptor, limits, options, error);
    em_memory_file_close(descriptor);
    return status;
}

// ---- Either kind ----

emtri_media_options em_complete_media_options(const emtri_media_options *options, const emtri_model *model) {
    emtri_media_options chosen = options ? *options : (emtri_media_options){0};
    if (chosen.context <= 0)
        chosen.context = emtri_model_describe(model)->context_limit;
    if (chosen.frames_per_second == 0)
        chosen.frames_per_second = 1;
    if (chosen.video_max_tokens == 0)
        chosen.video_max_tokens = EM_MIN(DEFAULT_VIDEO_TOKENS, chosen.context / 2);
    return chosen;
}

static emtri_status check_options(emtri_media_kind kind, const emtri_media_options *options, emtri_error *error) {
    const float rate = options->frames_per_second;
    if (kind != EMTRI_MEDIA_PICTURE && kind != EMTRI_MEDIA_VIDEO)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "%d is no kind of media", (int)kind);
    if (options->max_long_side < 0 || options->video_max_tokens < 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "max_long_side and video_max_tokens cannot be negative");
    if (!(rate >= (float)EMTRI_MIN_FRAME_RATE && rate <= (float)EMTRI_MAX_FRAME_RATE))
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "frames_per_second must be from %g to %g", EMTRI_MIN_FRAME_RATE,
                       EMTRI_MAX_FRAME_RATE);
    return EMTRI_OK;
}

emtri_status em_media_create(emtri_media **media, const emtri_model *model, emtri_media_kind kind,
                             em_encoded_media encoded, const emtri_media_options *options, emtri_error *error) {
    *media = NULL;
    const emtri_media_options chosen = em_complete_media_options(options, model);
    EM_TRY(em_check_vision(model, error));
    EM_TRY(check_options(kind, &chosen, error));
    if (!encoded.file && encoded.bytes.length == 0)
        return EM_FAIL(error, EMTRI_ERROR_FILE, "the file is empty");
    emtri_media *made = malloc(sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    *made = (emtri_media){.owners = 1, .info.kind = kind};
    const em_vision_limits *limits = em_model_vision(model);
    const emtri_status status = kind == EMTRI_MEDIA_VIDEO
                                    ? make_video(made, encoded, limits, &chosen, error)
                                    : make_picture(made, encoded, limits, chosen.max_long_side, error);
    if (status == EMTRI_OK)
        *media = made;
    else
        emtri_media_free(made);
    return status;
}

emtri_status emtri_media_decode(emtri_media **media, const emtri_model *model, emtri_media_kind kind, const void *bytes,
                                size_t length, const emtri_media_options *options, emtri_error *error) {
    return em_media_create(media, model, kind, (em_encoded_media){.bytes = {bytes, length}}, options, error);
}

emtri_status emtri_media_open(emtri_media **media, const emtri_model *model, emtri_media_kind kind, const char *path,
                              const emtri_media_options *options, emtri_error *error) {
    *media = NULL;
    em_file file;
    EM_TRY(em_file_open(&file, path, error));
    emtri_error cause;
    const emtri_status status = em_media_create(media, model, kind, (em_encoded_media){.file = &file}, options, &cause);
    em_file_close(&file);
    return status == EMTRI_OK ? EMTRI_OK : EM_FAIL(error, status, "%s: %s", path, cause.message);
}
