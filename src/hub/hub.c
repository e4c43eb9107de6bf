#include "hub/hub.h"

#include "base/file.h"
#include "base/scan.h"
#include "base/shared_folder.h"

#include <stdio.h>
#include <strings.h>

#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

enum { DEFAULT_CONNECTIONS = 8, DEFAULT_ATTEMPTS = 6, LONGEST_NAME_PART = 96, LONGEST_REMOTE_PATH = 1024 };

static const char *first_set(const char *given, const char *variable, const char *other_variable) {
    if (given)
        return given;
    return em_environment(variable) ? em_environment(variable) : em_environment(other_variable);
}

static bool is_switched_on(const char *variable) {
    static const char *const words[] = {"1", "on", "yes", "true"};
    const char *value = em_environment(variable);
    for (size_t i = 0; value && i < EM_COUNT(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

// Gives what follows the owner or the name that `text` starts with, or NULL.
static const char *skip_name_part(const char *text) {
    const size_t length = strspn(text, LETTERS_AND_DIGITS "._-");
    const bool sound =
        length > 0 && length <= LONGEST_NAME_PART && !strchr(".-", text[0]) && !strchr(".-", text[length - 1]);
    return sound ? text + length : NULL;
}

// The hub's own rules. A double dash would make the name of the cache's folder ambiguous.
static emtri_status set_repository(em_hub *hub, const char *name, emtri_error *error) {
    const char *slash = name ? skip_name_part(name) : NULL;
    const char *end = slash && *slash == '/' ? skip_name_part(slash + 1) : NULL;
    if (!end || *end || strstr(name, "--") || strstr(name, ".."))
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT,
                       "\"%.200s\" is no repository's name; write OWNER/NAME, as in unsloth/MiniMax-M3-GGUF",
                       name ? name : "");
    snprintf(hub->repository, sizeof hub->repository, "%s", name);
    return EMTRI_OK;
}

static em_string endpoint_of(const char *chosen) {
    em_string url = em_trim(em_string_of(chosen ? chosen : "https://huggingface.co"));
    while (em_string_ends_with(url, "/"))
        url.length--;
    return url;
}

static emtri_status set_endpoint(em_hub *hub, const char *given, emtri_error *error) {
    const em_string url = endpoint_of(first_set(given, "MODEL_ENDPOINT", "HF_ENDPOINT"));
    const bool is_http =
        em_string_has_prefix(url, em_string_of("http://")) || em_string_has_prefix(url, em_string_of("https://"));
    if (!is_http || url.length >= sizeof hub->endpoint)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT,
                       "the hub's address \"%.*s\" is no http:// or https:// URL; check HF_ENDPOINT", EM_SHOW(url));
    memcpy(hub->endpoint, url.data, url.length);
    hub->is_foreign = !em_strings_equal(url, endpoint_of(em_environment("HF_ENDPOINT")));
    return EMTRI_OK;
}

// `chosen` if it is not NULL, and else `name` in Hugging Face's home.
static emtri_status find_place(em_path *path, const char *chosen, const char *name, emtri_error *error) {
    if (chosen)
        return em_path_expand(path, chosen, error);
    em_path home;
    const char *chosen_home = em_environment("HF_HOME");
    EM_TRY(chosen_home ? em_path_expand(&home, chosen_home, error)
                       : em_path_in_user_cache(&home, "huggingface", error));
    return em_path_format(path, error, "%s/%s", home.text, name);
}

static emtri_status set_folders(em_hub *hub, const char *given, emtri_error *error) {
    if (given && !*given)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "the cache folder's name is empty");
    const char *chosen =
        first_set(given ? given : em_environment("LLAMA_CACHE"), "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE");
    em_path cache;
    EM_TRY(find_place(&cache, chosen, "hub", error));
    em_path name;
    const char *slash = strchr(hub->repository, '/');
    EM_TRY(
        em_path_format(&name, error, "models--%.*s--%s", (int)(slash - hub->repository), hub->repository, slash + 1));
    EM_TRY(em_path_format(&hub->folder, error, "%s/%s", cache.text, name.text));
    return em_path_format(&hub->lock_folder, error, "%s/.locks/%s", cache.text, name.text);
}

// It goes into a header, and never into a message.
static emtri_status keep_token(em_hub *hub, em_string text, const char *source, emtri_error *error) {
    const em_string token = em_trim(em_without_bom(text));
    bool sound = token.length < sizeof hub->token;
    for (size_t i = 0; i < token.length && sound; i++)
        sound = token.data[i] > ' ' && token.data[i] <= '~';
    if (!sound)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "%s: this is no access token, which is one word", source);
    memcpy(hub->token, token.data, token.length);
    return EMTRI_OK;
}

// Public repositories need none, so a file that cannot be read is only a warning.
static emtri_status read_saved_token(em_hub *hub, emtri_error *error) {
    em_path path;
    uint64_t bytes;
    if (find_place(&path, em_environment("HF_TOKEN_PATH"), "token", NULL) != EMTRI_OK ||
        !em_file_size(path.text, &bytes) || bytes == 0)
        return EMTRI_OK;
    em_file file;
    emtri_error cause;
    if (em_file_open(&file, path.text, &cause) != EMTRI_OK) {
        em_warn(&hub->observer, "going on without the saved token: %s", cause.message);
        return EMTRI_OK;
    }
    const emtri_status status = keep_token(hub, (em_string){(const char *)file.data, file.bytes}, path.text, error);
    em_file_close(&file);
    return status;
}

// A token that merely lies about is Hugging Face's, and no other hub gets it.
static emtri_status set_token(em_hub *hub, const char *given, emtri_error *error) {
    if (given)
        return keep_token(hub, em_string_of(given), "the token given", error);
    if (hub->is_foreign)
        return EMTRI_OK;
    const char *variable = first_set(NULL, "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (variable)
        return keep_token(hub, em_string_of(variable), "HF_TOKEN", error);
    return is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? EMTRI_OK : read_saved_token(hub, error);
}

emtri_status em_hub_prepare(em_hub *hub, const char *repository, const emtri_hub_options *options, emtri_error *error) {
    static const emtri_hub_options defaults;
    options = options ? options : &defaults;
    if (options->connections < 0 || options->attempts < 0 || !(options->retry_seconds >= 0))
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "connections, attempts and retry_seconds must not be negative");
    *hub = (em_hub){
        .offline = options->offline || is_switched_on("HF_HUB_OFFLINE") || is_switched_on("LLAMA_ARG_OFFLINE"),
        .certificates = em_environment("SSL_CERT_FILE"),
        .connections = options->connections ? options->connections : DEFAULT_CONNECTIONS,
        .attempts = options->attempts ? options->attempts : DEFAULT_ATTEMPTS,
        .retry_seconds = options->retry_seconds > 0 ? options->retry_seconds : 1,
        .observer = {.warn = options->warn, .user = options->user},
        .progress = options->progress,
    };
    EM_TRY(set_repository(hub, repository, error));
    EM_TRY(set_endpoint(hub, options->endpoint, error));
    EM_TRY(set_folders(hub, options->cache_dir, error));
    return set_token(hub, options->token, error);
}

em_url em_hub_api_url(const em_hub *hub, const char *route) {
    em_url url;
    snprintf(url.text, sizeof url.text, "%s/api/models/%s/%s", hub->endpoint, hub->repository, route);
    return url;
}

em_url em_hub_file_url(const em_hub *hub, const char *commit, const char *path) {
    _Static_assert(EM_URL_BYTES > 3 * EM_NAME_BYTES + 3 * LONGEST_REMOTE_PATH, "an escaped path must fit");
    em_url url;
    char *end =
        url.text + snprintf(url.text, sizeof url.text, "%s/%s/resolve/%s/", hub->endpoint, hub->repository, commit);
    for (; *path; path++)
        end += sprintf(end, strchr(LETTERS_AND_DIGITS "/-._~", *path) ? "%c" : "%%%02X", (unsigned char)*path);
    return url;
}

bool em_is_safe_path(const char *path) {
    if (!path || strlen(path) > LONGEST_REMOTE_PATH)
        return false;
    for (const char *at = path; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\\')
            return false;
    for (const char *part = path;; part++) {
        const em_string name = {part, strcspn(part, "/")};
        if (name.length == 0 || name.length > NAME_MAX || em_string_is(name, ".") || em_string_is(name, ".."))
            return false;
        part += name.length;
        if (!*part)
            return true;
    }
}

bool em_is_hex(const char *text, size_t count) {
    return text && strlen(text) == count && strspn(text, "0123456789abcdef") == count;
}
