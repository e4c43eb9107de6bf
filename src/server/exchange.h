// One HTTP request, from its headers to the end of its answer.
#pragma once

#include "body.h"
#include "state.h"

#include <microhttpd.h>

typedef struct em_route em_route;

typedef struct {
    em_server *server;
    struct MHD_Connection *connection;
    const char *path;
    const em_route *route; // NULL if there is none for the path
    const char *key;       // NULL if none is needed
    em_body body;
    em_text cache_scope; // what its request points to
    em_problem problem;
    bool is_preflight;
    bool is_active; // it counts in the server's `active`
    bool is_unread; // it was refused before its body came
} em_exchange;

// A handler queues one response, through one of the em_respond calls, and gives that call's result.
typedef enum MHD_Result em_handler(em_exchange *exchange);

struct em_route {
    const char *method, *path;
    em_handler *handle;
    const struct em_writer *writer; // if it generates
    emtri_dialect dialect;          // of its body and its errors
    bool is_public;                 // it needs no key
    bool needs_no_model;
};

// NULL for an unknown path.
const em_route *em_find_route(const char *path);

// NULL if the request has no such header.
const char *em_request_header(const em_exchange *exchange, const char *name);
int em_exchange_socket(const em_exchange *exchange);

// Parses the body in the route's dialect, as one of the server's `readers`. NULL with a problem. The request's cache
// scope lasts only as long as the exchange.
emtri_request *em_read_request(em_exchange *exchange, bool prompt_only);
// False with a problem. It may take long, so it runs outside the server's `readers`.
bool em_load_media(em_exchange *exchange, const emtri_request *request);

// Takes over `response`, which is NULL if memory ran out.
enum MHD_Result em_respond(em_exchange *exchange, int status, const char *content_type, struct MHD_Response *response);
// Frees the text.
enum MHD_Result em_respond_text(em_exchange *exchange, const char *content_type, em_text *text);
// Takes over the reference, which is NULL if memory ran out.
enum MHD_Result em_respond_json(em_exchange *exchange, json_t *value);
enum MHD_Result em_respond_problem(em_exchange *exchange);
enum MHD_Result em_respond_out_of_memory(em_exchange *exchange);
em_handler em_respond_preflight;

#define EM_JSON_TYPE "application/json"
