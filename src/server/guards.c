#include "guards.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

static bool is_listed(em_names names, const char *name) {
    for (int i = 0; i < names.count; i++)
        if (strcmp(names.items[i], "*") == 0 || strcasecmp(names.items[i], name) == 0)
            return true;
    return false;
}

// NULL unless `text` begins with `prefix`, in any case.
static const char *after_prefix(const char *text, const char *prefix) {
    return text && strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

bool em_check_host(const em_server *server, const char *host, em_problem *problem) {
    if (!host || !server->listener.is_loopback)
        return true;
    char name[256];
    const bool in_brackets = host[0] == '[';
    snprintf(name, sizeof name, "%s", host + in_brackets);
    name[strcspn(name, in_brackets ? "]" : ":")] = '\0';
    if (em_is_loopback_address(name) || strcasecmp(name, "localhost") == 0 ||
        strcasecmp(name, server->options.host) == 0 || is_listed(server->options.hosts, name))
        return true;
    return em_set_problem(problem, 403, "the Host \"%s\" is not this server's; allow it with --allowed-hosts", name);
}

bool em_is_allowed_origin(const em_server *server, const char *origin) {
    return origin && is_listed(server->options.origins, origin);
}

static bool is_own_origin(const char *origin, const char *host) {
    const char *authority = after_prefix(origin, "http://");
    if (!authority)
        authority = after_prefix(origin, "https://"); // behind a proxy
    return authority && host && strcasecmp(authority, host) == 0;
}

bool em_check_origin(const em_server *server, const char *origin, const char *host, em_problem *problem) {
    return !origin || is_own_origin(origin, host) || em_is_allowed_origin(server, origin) ||
           em_set_problem(problem, 403, "the web origin \"%.200s\" is foreign; allow it with --cors-origins", origin);
}

// Its time depends on the lengths, and not on where the two differ.
static bool is_same_secret(const char *secret, const char *given) {
    const size_t length = strlen(secret), given_length = strlen(given);
    volatile unsigned difference = length != given_length;
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned char)(secret[i] ^ given[i % (given_length + 1)]);
    return difference == 0;
}

static const char *find_key(em_names keys, const char *given) {
    const char *found = NULL;
    for (int i = 0; given && i < keys.count; i++)
        if (is_same_secret(keys.items[i], given))
            found = keys.items[i];
    return found;
}

bool em_check_key(const em_server *server, const char *authorization, const char *api_key, const char **key,
                  em_problem *problem) {
    const em_names keys = server->options.keys;
    *key = find_key(keys, after_prefix(authorization, "Bearer "));
    if (!*key)
        *key = find_key(keys, api_key);
    return *key || keys.count == 0 ||
           em_set_problem(problem, 401, "the API key is missing or wrong; send it as a bearer token or in x-api-key");
}
