// The server's life, and the steps that libmicrohttpd takes each request through.
#include "exchange.h"
#include "guards.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_CONNECTIONS = 512,
    SPARE_CONNECTIONS = 128,      // for telling those past the limit so
    CONNECTION_BYTES = 128 << 10, // holds the headers, and the pieces of a body or a stream
    READERS = 4,
};

static bool check_route(em_exchange *exchange, const char *method) {
    if (!exchange->route)
        return em_set_problem(&exchange->problem, 404, "there is nothing at %.200s", exchange->path);
    const char *wanted = exchange->route->method;
    return strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, wanted) == 0 ||
           em_set_problem(&exchange->problem, 405, "%.200s takes only %s", exchange->path, wanted);
}

static bool check_key(em_exchange *exchange) {
    return exchange->route->is_public ||
           em_check_key(exchange->server, em_request_header(exchange, "Authorization"),
                        em_request_header(exchange, "x-api-key"), &exchange->key, &exchange->problem);
}

static bool check_headers(em_exchange *exchange, const char *method) {
    em_server *server = exchange->server;
    em_problem *problem = &exchange->problem;
    const char *host = em_request_header(exchange, "Host");
    if (atomic_load(&server->connections) > MAX_CONNECTIONS)
        return em_set_problem(problem, 429, "the server has reached its limit of %d connections", MAX_CONNECTIONS);
    return em_check_host(server, host, problem) &&
           em_check_origin(server, em_request_header(exchange, "Origin"), host, problem) &&
           (exchange->is_preflight || (check_route(exchange, method) && check_key(exchange))) &&
           em_body_begin(&exchange->body, &server->bodies, em_request_header(exchange, "Content-Length"),
                         em_request_header(exchange, "Content-Encoding"), problem);
}

static enum MHD_Result begin(em_server *server, struct MHD_Connection *connection, const char *path, const char *method,
                             void **state) {
    em_exchange *exchange = malloc(sizeof *exchange);
    if (!exchange)
        return MHD_NO;
    *exchange = (em_exchange){.server = server,
                              .connection = connection,
                              .path = path,
                              .route = em_find_route(path),
                              .is_preflight = strcmp(method, "OPTIONS") == 0};
    *state = exchange;
    if (check_headers(exchange, method))
        return MHD_YES;
    exchange->is_unread = true;
    return em_respond_problem(exchange);
}

// No answer can be queued while a body is arriving, so a problem waits for its end.
static enum MHD_Result receive(em_exchange *exchange, const char *bytes, size_t length) {
    // What needs no key takes no body, so that a stranger cannot use up the memory for bodies.
    if (exchange->problem.status || exchange->is_preflight || exchange->route->is_public)
        return em_body_skip(&exchange->body, length) ? MHD_YES : MHD_NO;
    em_body_take(&exchange->body, bytes, length, &exchange->problem);
    return MHD_YES;
}

// It counts before it looks at the phase, so a drain either sees the request or refuses it.
static bool admit(em_exchange *exchange) {
    if (exchange->route->needs_no_model)
        return true;
    exchange->is_active = true;
    atomic_fetch_add(&exchange->server->active, 1);
    const em_phase phase = atomic_load(&exchange->server->phase);
    return phase == EM_PHASE_READY || em_set_problem(&exchange->problem, 503, "the server is %s",
                                                     phase == EM_PHASE_LOADING ? "loading the model" : "shutting down");
}

static enum MHD_Result answer(em_exchange *exchange) {
    if (exchange->problem.status || !em_body_end(&exchange->body, &exchange->problem))
        return em_respond_problem(exchange);
    if (exchange->is_preflight)
        return em_respond_preflight(exchange);
    if (!admit(exchange))
        return em_respond_problem(exchange);
    // The time that we take is not the client's silence.
    MHD_set_connection_option(exchange->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    const enum MHD_Result result = exchange->route->handle(exchange);
    MHD_set_connection_option(exchange->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              (unsigned)exchange->server->options.timeout_seconds);
    return result;
}

// Called for the headers, for each piece of the body, and at its end.
static enum MHD_Result on_request(void *server, struct MHD_Connection *connection, const char *path, const char *method,
                                  const char *version, const char *bytes, size_t *length, void **state) {
    (void)version;
    if (!*state)
        return begin(server, connection, path, method, state);
    const size_t received = *length;
    *length = 0;
    return received > 0 ? receive(*state, bytes, received) : answer(*state);
}

static void on_completed(void *user, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode how) {
    (void)user;
    (void)connection;
    em_exchange *exchange = *state;
    if (!exchange)
        return;
    if (exchange->is_unread && how == MHD_REQUEST_TERMINATED_COMPLETED_OK)
        em_linger(em_exchange_socket(exchange));
    if (exchange->is_active)
        atomic_fetch_sub(&exchange->server->active, 1);
    em_body_free(&exchange->body);
    em_text_free(&exchange->cache_scope);
    free(exchange);
    *state = NULL;
}

static void on_connection(void *server, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode change) {
    (void)connection;
    (void)state;
    atomic_fetch_add(&((em_server *)server)->connections, change == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1);
}

static struct MHD_Daemon *start_daemon(em_server *server) {
    const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;
    // clang-format off
    return MHD_start_daemon(flags, 0, NULL, NULL, on_request, server,
                            MHD_OPTION_LISTEN_SOCKET, server->listener.socket,
                            MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
                            MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
                            MHD_OPTION_CONNECTION_LIMIT, (unsigned)(MAX_CONNECTIONS + SPARE_CONNECTIONS),
                            MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
                            MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)server->options.timeout_seconds,
                            MHD_OPTION_END);
    // clang-format on
}

static emtri_status cannot_start(emtri_error *error) {
    snprintf(error->message, sizeof error->message, "cannot start the HTTP server: out of memory or threads");
    return EMTRI_ERROR_MEMORY;
}

emtri_status em_server_start(em_server **server, const em_server_options *options, emtri_error *error) {
    em_server *made = *server = calloc(1, sizeof *made);
    if (!made)
        return cannot_start(error);
    made->options = *options;
    made->started = time(NULL);
    em_body_room_init(&made->bodies, options->model->mmproj_path != NULL);
    sem_init(&made->readers, 0, READERS);
    json_object_seed(0); // before there are threads to race for it
    emtri_status status = em_listen(&made->listener, options->host, options->port, error);
    if (status == EMTRI_OK) {
        made->daemon = start_daemon(made); // which takes over the socket
        status = made->daemon ? EMTRI_OK : cannot_start(error);
    }
    if (status != EMTRI_OK) {
        em_server_stop(made);
        *server = NULL;
    }
    return status;
}

const char *em_server_url(const em_server *server) {
    return server->listener.url;
}

bool em_server_is_loopback(const em_server *server) {
    return server->listener.is_loopback;
}

void em_server_open(em_server *server, emtri_service *service) {
    server->service = service;
    atomic_store(&server->phase, EM_PHASE_READY);
}

void em_server_drain(em_server *server) {
    atomic_store(&server->phase, EM_PHASE_DRAINING);
}

void em_server_cancel(em_server *server) {
    atomic_store(&server->phase, EM_PHASE_CANCELLING);
}

int em_server_active(const em_server *server) {
    return atomic_load(&server->active);
}

void em_server_stop(em_server *server) {
    if (!server)
        return;
    em_server_cancel(server);
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    sem_destroy(&server->readers);
    free(server);
}
