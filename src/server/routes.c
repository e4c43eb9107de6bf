// Which handler answers which path. Every endpoint is there with and without /v1.
#include "handlers.h"
#include "page.h"
#include "writers/writers.h"

#include <string.h>

static const em_page_file *find_page_file(const char *path) {
    if (path[0] != '/')
        return NULL;
    const char *name = path[1] ? path + 1 : "index.html";
    for (const em_page_file *file = em_page_files; file->name; file++)
        if (strcmp(file->name, name) == 0)
            return file;
    return NULL;
}

static enum MHD_Result handle_page(em_exchange *exchange) {
    const em_page_file *file = find_page_file(exchange->path);
    return em_respond(exchange, MHD_HTTP_OK, file->content_type,
                      MHD_create_response_from_buffer(file->length, (void *)file->bytes, MHD_RESPMEM_PERSISTENT));
}

static const em_route page_route = {"GET", "/", handle_page, .is_public = true, .needs_no_model = true};

// A path that ends in a slash takes anything after it.
static const em_route routes[] = {
    {"POST", "/chat/completions", em_handle_generation, &em_chat_writer, .dialect = EMTRI_DIALECT_CHAT},
    {"POST", "/completions", em_handle_generation, &em_completion_writer, .dialect = EMTRI_DIALECT_COMPLETION},
    {"POST", "/completion", em_handle_generation, &em_llama_writer, .dialect = EMTRI_DIALECT_COMPLETION},
    {"POST", "/responses", em_handle_generation, &em_responses_writer, .dialect = EMTRI_DIALECT_RESPONSES},
    {"POST", "/messages", em_handle_generation, &em_messages_writer, .dialect = EMTRI_DIALECT_MESSAGES},
    {"POST", "/chat/completions/input_tokens", em_handle_count, .dialect = EMTRI_DIALECT_CHAT},
    {"POST", "/responses/input_tokens", em_handle_count, .dialect = EMTRI_DIALECT_RESPONSES},
    {"POST", "/messages/count_tokens", em_handle_count, .dialect = EMTRI_DIALECT_MESSAGES},
    {"POST", "/apply-template", em_handle_template, .dialect = EMTRI_DIALECT_CHAT},
    {"POST", "/tokenize", em_handle_tokenize, .dialect = EMTRI_DIALECT_TOKENIZE},
    {"POST", "/detokenize", em_handle_detokenize, .dialect = EMTRI_DIALECT_DETOKENIZE},
    {"GET", "/health", em_handle_health, .is_public = true},
    {"GET", "/models", .handle = em_handle_models},
    {"GET", "/models/", .handle = em_handle_model},
    {"GET", "/props", .handle = em_handle_props},
    {"GET", "/slots", .handle = em_handle_slots},
    {"GET", "/metrics", .handle = em_handle_metrics},
};

static bool matches(const char *pattern, const char *path) {
    const size_t length = strlen(pattern);
    return strncmp(path, pattern, length) == 0 && (!path[length] || pattern[length - 1] == '/');
}

const em_route *em_find_route(const char *path) {
    if (find_page_file(path))
        return &page_route;
    if (matches("/v1/", path))
        path += strlen("/v1");
    for (size_t i = 0; i < sizeof routes / sizeof *routes; i++)
        if (matches(routes[i].path, path))
            return &routes[i];
    return NULL;
}
