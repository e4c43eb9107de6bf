// Pictures and video. They need the library's text tier, and a model that has its vision file (mmproj).
//
// Media do not change once made, so any thread may use them. A loader serves any number of threads.
#ifndef EMTRI_MEDIA_H
#define EMTRI_MEDIA_H

#include "emtri.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Media: decoded and resized for one model ----

typedef struct emtri_media emtri_media;

typedef enum {
    EMTRI_MEDIA_PICTURE, // JPEG, PNG, WebP or GIF, told apart by content
    EMTRI_MEDIA_VIDEO,   // read by the program ffmpeg, which must be on the PATH
} emtri_media_kind;

#define EMTRI_MIN_FRAME_RATE 0.01
#define EMTRI_MAX_FRAME_RATE 60.0

typedef struct {
    int max_long_side;       // in pixels, as far as the tower has room; 0: the size goes by area, as in training
    float frames_per_second; // how often a video is sampled; 0: once a second
    int video_max_tokens;    // past it, a video's frames get smaller and then fewer; 0: 16384, or half the context
    int context;             // of the engine that will see them; 0: the model's context_limit
    emtri_observer observer; // may stop a video or a download; their progress counts as EMTRI_STAGE_EVALUATE
    const char *cache_scope; // as in emtri_reply_options: a loader reuses decoded media only within one scope
} emtri_media_options;

typedef struct {
    emtri_media_kind kind;
    int width, height, frames; // as the model sees it
    int tokens;                // its embeddings; the prompt adds brackets and time stamps
} emtri_media_info;

emtri_status emtri_media_open(emtri_media **media, const emtri_model *model, emtri_media_kind kind, const char *path,
                              const emtri_media_options *options, emtri_error *error);
// The same for a file's bytes.
emtri_status emtri_media_decode(emtri_media **media, const emtri_model *model, emtri_media_kind kind, const void *bytes,
                                size_t length, const emtri_media_options *options, emtri_error *error);
const emtri_media_info *emtri_media_describe(const emtri_media *media);
// A conversation that holds the media keeps them alive, so they may be freed before it.
void emtri_media_free(emtri_media *media);

// These two add to the end of the conversation's last message, whatever its role. After a failure it is as it was.
emtri_status emtri_conversation_append_media(emtri_conversation *conversation, emtri_media *media, emtri_error *error);
emtri_status emtri_conversation_append_text(emtri_conversation *conversation, const char *text, size_t length,
                                            emtri_error *error);

// `values` are [rows][the model's width], and valid during the call. Returning false gives EMTRI_INTERRUPTED.
typedef bool emtri_embedding_taker(void *user, const float *values, int rows);

// Hands over, in order, the embeddings that the media put into a prompt. It loads the tower and no other weights.
emtri_status emtri_media_embed(const emtri_model *model, const emtri_engine_options *options, emtri_media *const *media,
                               int count, emtri_embedding_taker *take, void *user, emtri_error *error);
// Writes them as raw floats. A file appears whole or not at all; a pipe or a device is written through.
emtri_status emtri_media_save_embeddings(const emtri_model *model, const emtri_engine_options *options,
                                         emtri_media *const *media, int count, const char *path, emtri_error *error);

// ---- Loader: finds the media that a request names, and remembers those that it has decoded ----

typedef struct emtri_media_loader emtri_media_loader;

// Data URLs always work.
typedef struct {
    const char *folder;       // file: URLs may name what lies in it; NULL: none is read
    const char *const *hosts; // http and https URLs of these hosts are fetched; "*" is any
    int host_count;
    int64_t cache_bytes; // for decoded media that nobody holds; 0: 1 GiB; negative: none
} emtri_media_loader_options;

typedef struct {
    int64_t decoded, reused; // pictures and videos, since the start
    int64_t cached_bytes;
} emtri_media_loader_stats;

// The model need not have vision: then every picture is refused.
emtri_status emtri_media_loader_create(emtri_media_loader **loader, const emtri_model *model,
                                       const emtri_media_loader_options *options, emtri_error *error);
void emtri_media_loader_free(emtri_media_loader *loader);
emtri_media_loader_stats emtri_media_loader_read_stats(emtri_media_loader *loader);

// A parsed conversation only names its media, and gets no reply until this has loaded them. `options` count where a
// part is silent. What is wrong with a part gives EMTRI_ERROR_ARGUMENT. Once the media alone are more than the context
// it stops with EMTRI_ERROR_CONTEXT. `*tokens` is their count so far, and may be NULL.
emtri_status emtri_conversation_load_media(emtri_conversation *conversation, emtri_media_loader *loader,
                                           const emtri_media_options *options, int *tokens, emtri_error *error);

#ifdef __cplusplus
}
#endif

#endif
