// Fetching models from a Hugging Face hub into the cache that llama.cpp and `hf download` use too.
// It needs a build with libcurl and libcrypto. Any number of threads and processes may fetch into one cache.
#ifndef EMTRI_HUB_H
#define EMTRI_HUB_H

#include "emtri.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    uint64_t done_bytes, total_bytes; // both 0 while only listings and headers are read
    double bytes_per_second;          // over the last seconds
} emtri_download_progress;

// What is NULL comes from the variables in brackets, the first that is set.
typedef struct {
    const char *endpoint;  // [MODEL_ENDPOINT, HF_ENDPOINT], or https://huggingface.co
    const char *cache_dir; // [LLAMA_CACHE, HF_HUB_CACHE, HUGGINGFACE_HUB_CACHE], or hub/ in Hugging Face's home
    // [HF_TOKEN, HUGGING_FACE_HUB_TOKEN], or that of `hf auth login`; "": none. Those defaults hold only for the hub
    // that HF_ENDPOINT names, or without that for huggingface.co.
    const char *token;
    bool offline;         // also by HF_HUB_OFFLINE or LLAMA_ARG_OFFLINE
    int connections;      // 0: 8
    int attempts;         // of a request, in a row that bring nothing; 0: 6
    double retry_seconds; // the first wait, which then doubles; 0: 1

    // Either may be NULL; both are called on the thread that made the call.
    void (*warn)(void *user, const char *message);
    // Several times a second. Returning false stops the call with EMTRI_INTERRUPTED.
    bool (*progress)(void *user, const emtri_download_progress *progress);
    void *user;
} emtri_hub_options;

// ---- The models of a repository ----

typedef struct {
    char *name; // what follows the colon in OWNER/NAME:QUANT
    int files;
    uint64_t bytes;
    bool cached;
} emtri_quant;

typedef struct {
    emtri_quant *quants; // the smallest first
    int count;
} emtri_quant_list;

// `repository` is OWNER/NAME. Offline, or with a warning if the hub fails, it lists what the cache holds.
emtri_status emtri_quant_list_read(emtri_quant_list **list, const char *repository, const emtri_hub_options *options,
                                   emtri_error *error);
void emtri_quant_list_free(emtri_quant_list *list);

// ---- Pull: the files of one model ----

typedef struct emtri_pull emtri_pull;

typedef struct {
    const char *repository; // OWNER/NAME
    const char *quant;      // as listed, in any case, or a file's path in the repository; NULL if it has only one model
    bool no_mmproj;
    bool keep_cached; // if the cache holds the model, stay with that even if the hub has a newer upload
} emtri_pull_request;

// Its pointers live as long as the pull.
typedef struct {
    const char *quant;
    const char *model_path, *mmproj_path; // in the cache, once they are fetched; the second may be NULL
    int files;
    uint64_t bytes;
    uint64_t missing_bytes; // what is still to be downloaded
    bool complete;          // nothing is left for emtri_pull_run to fetch
    bool offline;           // the hub was not asked, or has failed
} emtri_pull_info;

// Chooses the files and downloads none. If the hub fails and the cache holds them, it warns and goes on offline.
// The options' functions are kept.
emtri_status emtri_pull_create(emtri_pull **pull, const emtri_pull_request *request, const emtri_hub_options *options,
                               emtri_error *error);
const emtri_pull_info *emtri_pull_describe(const emtri_pull *pull);
void emtri_pull_free(emtri_pull *pull);

// Opens the model, and its vocabulary unless that is NULL, from their headers alone, a few megabytes. It fails as
// opening the whole files would, but a vision file that does not load is taken out of the pull, with a warning. Unless
// the pull is complete, the weights read as zeros: describe and plan such a model, but make no engine of it.
emtri_status emtri_pull_preview(emtri_pull *pull, const emtri_file_options *options, emtri_model **model,
                                emtri_vocabulary **vocabulary, emtri_error *error);

// Fails unless the cache's disk has room for what is missing.
emtri_status emtri_pull_check_room(const emtri_pull *pull, emtri_error *error);

// Checks the room and downloads. A file gets its name only after its checksum is verified. However a run ends, the
// next one goes on from there.
emtri_status emtri_pull_run(emtri_pull *pull, emtri_error *error);

// ---- Repair ----

// Fetches the indexer tensors that `model` lacks from its checkpoint, and writes them to a side file that
// emtri_model_open finds from then on. `repository` names the checkpoint; NULL: the official one. A checkpoint whose
// RoPE base or norms are not the model's is refused. Free `*path` with emtri_free.
emtri_status emtri_pull_indexer(const emtri_model *model, const char *repository, const emtri_hub_options *options,
                                char **path, emtri_error *error);

#ifdef __cplusplus
}
#endif

#endif
