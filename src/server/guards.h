// Who may use the server. Each check takes headers that may be NULL, and gives false with a problem.
#pragma once

#include "problem.h"
#include "state.h"

// A web page can point a name of its own at 127.0.0.1, so a loopback listener takes only names that it knows.
bool em_check_host(const em_server *server, const char *host, em_problem *problem);
bool em_check_origin(const em_server *server, const char *origin, const char *host, em_problem *problem);
// `*key` is the one of the server's that was sent, or NULL.
bool em_check_key(const em_server *server, const char *authorization, const char *api_key, const char **key,
                  em_problem *problem);

// Whether --cors-origins lists it.
bool em_is_allowed_origin(const em_server *server, const char *origin);
