#include "exchange.h"

#include "guards.h"

#include <stdio.h>

#define SECURITY_POLICY                                                                                                \
    "default-src 'self'; img-src 'self' data: blob:; media-src blob:; object-src 'none'; base-uri 'none'; "            \
    "form-action 'self'; frame-ancestors 'none'"

const char *em_request_header(const em_exchange *exchange, const char *name) {
    return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

int em_exchange_socket(const em_exchange *exchange) {
    return MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

// With several keys, none may learn from the cache what another has sent. The scope is the key itself, since its place
// in the list may be another's after a restart. The request's own scope follows a line break, which no key has.
static bool narrow_cache_scope(em_exchange *exchange, emtri_reply_options *reply) {
    em_text *scope = &exchange->cache_scope;
    if (exchange->server->options.keys.count > 1)
        em_text_put(scope, exchange->key);
    if (reply->cache_scope && *reply->cache_scope) {
        em_text_put(scope, "\n");
        em_text_put(scope, reply->cache_scope);
    }
    em_text_add(scope, "", 1);
    reply->cache_scope = scope->data;
    return !scope->failed || em_set_out_of_memory(&exchange->problem);
}

emtri_request *em_read_request(em_exchange *exchange, bool prompt_only) {
    const em_server_options *server = &exchange->server->options;
    emtri_request_options options = server->defaults;
    options.prompt_only = prompt_only;
    em_text *text = &exchange->body.text;
    emtri_request *request;
    sem_wait(&exchange->server->readers);
    const emtri_status status =
        emtri_request_parse(&request, exchange->route->dialect, em_text_bytes(text), text->length, server->vocabulary,
                            &options, &exchange->problem.error);
    sem_post(&exchange->server->readers);
    em_text_free(text); // it stays counted, in place of what the request keeps of it
    if (em_succeeded(&exchange->problem, status) && narrow_cache_scope(exchange, &request->reply))
        return request;
    emtri_request_free(request);
    return NULL;
}

static void add_cors_headers(const em_exchange *exchange, struct MHD_Response *response) {
    const char *origin = em_request_header(exchange, "Origin");
    if (!em_is_allowed_origin(exchange->server, origin))
        return;
    MHD_add_response_header(response, "Access-Control-Allow-Origin", origin);
    if (!exchange->is_preflight)
        return;
    MHD_add_response_header(response, "Access-Control-Allow-Methods", "GET, POST");
    MHD_add_response_header(response, "Access-Control-Max-Age", "600");
    const char *headers = em_request_header(exchange, "Access-Control-Request-Headers");
    if (headers)
        MHD_add_response_header(response, "Access-Control-Allow-Headers", headers);
}

static void add_status_headers(const em_exchange *exchange, int status, struct MHD_Response *response) {
    if (status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED && exchange->route)
        MHD_add_response_header(response, "Allow", exchange->route->method);
    if (status == MHD_HTTP_TOO_MANY_REQUESTS || status == MHD_HTTP_SERVICE_UNAVAILABLE)
        MHD_add_response_header(response, "Retry-After", "2");
    if (exchange->is_unread)
        MHD_add_response_header(response, "Connection", "close");
}

// False if memory runs out. An answer must not go without these.
static bool add_content_headers(const char *content_type, struct MHD_Response *response) {
    return (!content_type || MHD_add_response_header(response, "Content-Type", content_type)) &&
           MHD_add_response_header(response, "Cache-Control", "no-store") &&
           MHD_add_response_header(response, "Content-Security-Policy", SECURITY_POLICY) &&
           MHD_add_response_header(response, "X-Content-Type-Options", "nosniff") &&
           MHD_add_response_header(response, "Referrer-Policy", "no-referrer");
}

enum MHD_Result em_respond(em_exchange *exchange, int status, const char *content_type, struct MHD_Response *response) {
    if (!response)
        return MHD_NO;
    add_cors_headers(exchange, response);
    add_status_headers(exchange, status, response);
    const enum MHD_Result result = add_content_headers(content_type, response)
                                       ? MHD_queue_response(exchange->connection, status, response)
                                       : MHD_NO;
    MHD_destroy_response(response);
    return result;
}

// Takes over the text.
static struct MHD_Response *response_of(em_text *text) {
    struct MHD_Response *response =
        text->failed ? NULL : MHD_create_response_from_buffer(text->length, text->data, MHD_RESPMEM_MUST_FREE);
    if (response)
        text->data = NULL;
    em_text_free(text);
    return response;
}

enum MHD_Result em_respond_text(em_exchange *exchange, const char *content_type, em_text *text) {
    struct MHD_Response *response = response_of(text);
    return response ? em_respond(exchange, MHD_HTTP_OK, content_type, response) : em_respond_out_of_memory(exchange);
}

enum MHD_Result em_respond_json(em_exchange *exchange, json_t *value) {
    em_text text = {0};
    em_text_json(&text, value);
    return em_respond_text(exchange, EM_JSON_TYPE, &text);
}

// The log gets neither the message nor an unknown path, which may quote the client's text.
enum MHD_Result em_respond_problem(em_exchange *exchange) {
    const em_route *route = exchange->route;
    const int status = exchange->problem.status;
    if (status != MHD_HTTP_SERVICE_UNAVAILABLE)
        fprintf(stderr, "emtri: %s: %d %s\n", route ? route->path : "an unknown path", status,
                exchange->problem.is_overflow ? "the prompt is too long" : MHD_get_reason_phrase_for(status));
    em_text body = {0};
    em_text_json(&body, em_problem_body(&exchange->problem, route ? route->dialect : EMTRI_DIALECT_CHAT));
    return em_respond(exchange, status, EM_JSON_TYPE, response_of(&body));
}

enum MHD_Result em_respond_out_of_memory(em_exchange *exchange) {
    em_set_out_of_memory(&exchange->problem);
    return em_respond_problem(exchange);
}

enum MHD_Result em_respond_preflight(em_exchange *exchange) {
    return em_respond(exchange, MHD_HTTP_NO_CONTENT, NULL,
                      MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT));
}
