// The HTTP server. It listens first, and serves a model once it is given one. It logs to standard error.
#pragma once

#include "emtri/media.h"

typedef struct em_server em_server;

typedef struct {
    const char *const *items;
    int count;
} em_names;

// All that it points to must outlive the server.
typedef struct {
    const char *host;
    int port;         // 0: any free one
    em_names keys;    // none: no key is needed
    em_names origins; // web origins that may call it besides its own; "*" is any
    em_names hosts;   // Host names that a loopback listener takes besides loopback's own; "*" is any
    const char *alias;
    int timeout_seconds; // a connection that is silent for this long is closed
    float ping_seconds;  // a waiting client hears something this often
    emtri_request_options defaults;
    emtri_media_options media; // the server sets its context, cache scope and observer
    emtri_media_loader *loader;
    const emtri_model_info *model;
    const emtri_vocabulary *vocabulary;
} em_server_options;

emtri_status em_server_start(em_server **server, const em_server_options *options, emtri_error *error);
// As "http://127.0.0.1:8080".
const char *em_server_url(const em_server *server);
bool em_server_is_loopback(const em_server *server);

// Until this call, whatever needs the model gets 503. The service must outlive the server.
void em_server_open(em_server *server, emtri_service *service);
// From now on new requests get 503.
void em_server_drain(em_server *server);
// Ends the replies that are running, each with an error.
void em_server_cancel(em_server *server);
// How many requests are being answered.
int em_server_active(const em_server *server);
// Closes every connection and frees the server. Accepts NULL.
void em_server_stop(em_server *server);
