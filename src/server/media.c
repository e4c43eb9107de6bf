// Loads a request's pictures and video on the connection's thread, for as long as the client is there.
#include "exchange.h"

#include <stdio.h>

static void log_warning(void *user, const char *message) {
    const em_exchange *exchange = user;
    fprintf(stderr, "emtri: %s: %s\n", exchange->route->path, message);
}

static bool is_still_wanted(void *user, emtri_stage stage, double fraction) {
    (void)stage;
    (void)fraction;
    const em_exchange *exchange = user;
    return atomic_load(&exchange->server->phase) != EM_PHASE_CANCELLING &&
           !em_peer_has_left(em_exchange_socket(exchange));
}

bool em_load_media(em_exchange *exchange, const emtri_request *request) {
    if (!request->conversation)
        return true;
    const em_server_options *server = &exchange->server->options;
    em_problem *problem = &exchange->problem;
    emtri_media_options options = server->media;
    options.context = emtri_service_describe(exchange->server->service)->context;
    options.cache_scope = request->reply.cache_scope;
    options.observer = (emtri_observer){log_warning, is_still_wanted, exchange};
    int tokens;
    const emtri_status status =
        emtri_conversation_load_media(request->conversation, server->loader, &options, &tokens, &problem->error);
    if (status == EMTRI_ERROR_CONTEXT)
        return em_set_overflow(problem, tokens, options.context, server->model);
    if (status == EMTRI_INTERRUPTED) // if the client has left instead, nobody reads this
        return em_set_problem(problem, 503, "the server is shutting down");
    return em_succeeded(problem, status);
}
