#include "media/loader.h"

#include "base/confined_file.h"
#include "base/gate.h"
#include "base/system.h"
#include "media/cache.h"
#include "media/libraries/fetch.h"
#include "media/url.h"

#include <stdlib.h>
#include <xxhash.h>

enum {
    DEFAULT_CACHE_BYTES = 1 << 30,
    DOWNLOAD_SECONDS = 120,
    HASH_BLOCK_BYTES = 1 << 20,
    // How many at once. Each kind has its own places, so that a picture never waits for a slow video or host.
    PICTURE_PLACES = 4,
    VIDEO_PLACES = 2,
    DOWNLOAD_PLACES = 4,
};

static em_fetcher *const fetch = HAS_CURL ? em_fetch : NULL;

struct emtri_media_loader {
    const emtri_model *model;
    char *folder; // resolved, or NULL
    char **hosts;
    int host_count;
    uint64_t seed; // no client knows it, so none can make two files with one hash
    em_media_cache *cache;
    em_gate pictures, videos, downloads;
};

// ---- The loader ----

static emtri_status copy_hosts(emtri_media_loader *loader, const emtri_media_loader_options *options,
                               emtri_error *error) {
    if (options->host_count <= 0)
        return EMTRI_OK;
    if (!fetch)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "this build cannot fetch URLs; build Emtri again with libcurl");
    loader->hosts = calloc(options->host_count, sizeof *loader->hosts);
    if (!loader->hosts)
        return EM_OUT_OF_MEMORY(error);
    for (; loader->host_count < options->host_count; loader->host_count++)
        if (!(loader->hosts[loader->host_count] = strdup(options->hosts[loader->host_count])))
            return EM_OUT_OF_MEMORY(error);
    return EMTRI_OK;
}

static emtri_status set_up(emtri_media_loader *loader, const emtri_media_loader_options *options, emtri_error *error) {
    em_gate_init(&loader->pictures, PICTURE_PLACES);
    em_gate_init(&loader->videos, VIDEO_PLACES);
    em_gate_init(&loader->downloads, DOWNLOAD_PLACES);
    loader->cache = em_media_cache_create(options->cache_bytes ? EM_MAX(options->cache_bytes, 0) : DEFAULT_CACHE_BYTES);
    if (!loader->cache)
        return EM_OUT_OF_MEMORY(error);
    EM_TRY(copy_hosts(loader, options, error));
    return options->folder ? em_resolve_folder(&loader->folder, options->folder, error) : EMTRI_OK;
}

emtri_status emtri_media_loader_create(emtri_media_loader **loader, const emtri_model *model,
                                       const emtri_media_loader_options *options, emtri_error *error) {
    *loader = NULL;
    emtri_media_loader *made = malloc(sizeof *made);
    if (!made)
        return EM_OUT_OF_MEMORY(error);
    *made = (emtri_media_loader){.model = model, .seed = em_fresh_seed()};
    const emtri_status status = set_up(made, options ? options : &(emtri_media_loader_options){0}, error);
    if (status == EMTRI_OK)
        *loader = made;
    else
        emtri_media_loader_free(made);
    return status;
}

void emtri_media_loader_free(emtri_media_loader *loader) {
    if (!loader)
        return;
    em_gate_free(&loader->pictures);
    em_gate_free(&loader->videos);
    em_gate_free(&loader->downloads);
    em_media_cache_free(loader->cache);
    for (int i = 0; i < loader->host_count; i++)
        free(loader->hosts[i]);
    free(loader->hosts);
    free(loader->folder);
    free(loader);
}

emtri_media_loader_stats emtri_media_loader_read_stats(emtri_media_loader *loader) {
    return em_media_cache_read_stats(loader->cache);
}

const emtri_model *em_loader_model(const emtri_media_loader *loader) {
    return loader->model;
}

void em_loader_trim(emtri_media_loader *loader) {
    em_media_cache_trim(loader->cache);
}

// ---- From content to media ----

// One picture or video that is being loaded.
typedef struct {
    emtri_media_loader *loader;
    emtri_media_kind kind;
    emtri_media_options options;
    em_string data_url; // it is hashed as it is, since decoding base64 takes many times as long
    em_buffer bytes;
    em_file file; // open only for a video, which may be too large for `bytes`
    emtri_media *media;
} loading;

static emtri_status hash_file(XXH3_state_t *hash, const em_file *file, emtri_error *error) {
    void *block = malloc(HASH_BLOCK_BYTES);
    emtri_status status = block ? EMTRI_OK : EM_OUT_OF_MEMORY(error);
    for (uint64_t offset = 0; offset < file->bytes && status == EMTRI_OK; offset += HASH_BLOCK_BYTES) {
        const size_t length = EM_MIN(file->bytes - offset, HASH_BLOCK_BYTES);
        status = em_file_read(file, offset, length, block, error);
        if (status == EMTRI_OK)
            XXH3_128bits_update(hash, block, length);
    }
    free(block);
    return status;
}

// By content and never by name, since a file or a URL may hold another picture in the next request.
static emtri_status make_key(em_digest *key, const loading *item, emtri_error *error) {
    const emtri_media_options *options = &item->options;
    const em_string scope = em_string_of(options->cache_scope ? options->cache_scope : "");
    const double settings[] = {
        item->kind,           options->max_long_side,       options->frames_per_second, options->video_max_tokens,
        (double)scope.length, (double)item->data_url.length};
    XXH3_state_t *hash = XXH3_createState();
    if (!hash)
        return EM_OUT_OF_MEMORY(error);
    XXH3_128bits_reset_withSeed(hash, item->loader->seed);
    XXH3_128bits_update(hash, settings, sizeof settings);
    XXH3_128bits_update(hash, scope.data, scope.length);
    XXH3_128bits_update(hash, item->data_url.data, item->data_url.length);
    XXH3_128bits_update(hash, item->bytes.data, item->bytes.length);
    const emtri_status status = item->file.path ? hash_file(hash, &item->file, error) : EMTRI_OK;
    const XXH128_hash_t value = XXH3_128bits_digest(hash);
    *key = (em_digest){value.high64, value.low64};
    XXH3_freeState(hash);
    return status;
}

static emtri_status decode(loading *item, emtri_error *error) {
    if (item->data_url.data)
        EM_TRY(em_read_data_url(&item->bytes, item->data_url, error));
    const em_encoded_media encoded = {item->file.path ? &item->file : NULL, em_buffer_string(&item->bytes)};
    return em_media_create(&item->media, item->loader->model, item->kind, encoded, &item->options, error);
}

static emtri_status find_or_decode(loading *item, emtri_error *error) {
    emtri_media_loader *loader = item->loader;
    em_digest key;
    EM_TRY(make_key(&key, item, error));
    item->media = em_media_cache_find(loader->cache, key);
    if (item->media)
        return EMTRI_OK;
    em_gate *gate = item->kind == EMTRI_MEDIA_VIDEO ? &loader->videos : &loader->pictures;
    EM_TRY(em_gate_enter(gate, &item->options.observer, error));
    const emtri_status status = decode(item, error);
    em_gate_leave(gate);
    if (status == EMTRI_OK)
        em_media_cache_add(loader->cache, key, item->media);
    return status;
}

// ---- From a URL to content ----

static emtri_status open_local_file(loading *item, em_string url, emtri_error *error) {
    const char *folder = item->loader->folder;
    if (!folder)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT,
                       "this server reads no files; send a data URL, or start it with --media-path FOLDER");
    em_buffer path = {0};
    emtri_status status = em_read_file_url(&path, url, error);
    if (status == EMTRI_OK && !em_file_open_inside(&item->file, folder, path.data))
        status = EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "\"%.*s\" is no readable file inside the server's --media-path",
                         EM_SHOW(em_buffer_string(&path)));
    em_buffer_free(&path);
    return status;
}

static emtri_status load_local_file(loading *item, em_string url, emtri_error *error) {
    EM_TRY(open_local_file(item, url, error));
    // A picture is read once, so that the bytes hashed are the bytes decoded even if it is being replaced.
    if (item->kind == EMTRI_MEDIA_PICTURE) {
        EM_TRY(em_read_picture_file(&item->bytes, &item->file, error));
        em_file_close(&item->file);
    }
    return find_or_decode(item, error);
}

static emtri_status load_from_web(loading *item, em_string url, emtri_error *error) {
    emtri_media_loader *loader = item->loader;
    if (!fetch || loader->host_count == 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT,
                       "this server fetches no URLs; send a data URL, or start it with --media-hosts");
    const em_fetch_limits limits = {loader->hosts, loader->host_count, (size_t)EM_MAX_MEDIA_MIB << 20,
                                    DOWNLOAD_SECONDS};
    // The place is held until the bytes are decoded, which bounds their memory.
    EM_TRY(em_gate_enter(&loader->downloads, &item->options.observer, error));
    emtri_status status = fetch(&item->bytes, url.data, &limits, &item->options.observer, error);
    if (status == EMTRI_OK)
        status = find_or_decode(item, error);
    em_gate_leave(&loader->downloads);
    return status;
}

static emtri_status load(loading *item, em_string url, emtri_error *error) {
    EM_TRY(em_check_vision(item->loader->model, error));
    if (url.length == 0)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "it has no URL and no data; file ids are not supported");
    const em_url_kind kind = em_classify_url(url);
    if (kind == EM_URL_FILE)
        return load_local_file(item, url, error);
    if (kind == EM_URL_WEB)
        return load_from_web(item, url, error);
    item->data_url = url;
    return find_or_decode(item, error);
}

emtri_status em_loader_load(emtri_media_loader *loader, emtri_media **media, emtri_media_kind kind, em_string url,
                            const emtri_media_options *options, emtri_error *error) {
    loading item = {.loader = loader, .kind = kind, .options = em_complete_media_options(options, loader->model)};
    const emtri_status status = load(&item, url, error);
    em_buffer_free(&item.bytes);
    em_file_close(&item.file);
    *media = item.media;
    return status;
}
