#include "listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LOOPBACK_NETWORK = 127 };
static const double linger_seconds = 2;

bool em_is_loopback_address(const char *text) {
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, text, &four) == 1)
        return ntohl(four.s_addr) >> 24 == LOOPBACK_NETWORK;
    return inet_pton(AF_INET6, text, &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six);
}

// A name such as localhost has an address of each family, and more clients reach the one of IPv4.
static const struct addrinfo *preferred(const struct addrinfo *addresses) {
    for (const struct addrinfo *address = addresses; address; address = address->ai_next)
        if (address->ai_family == AF_INET)
            return address;
    return addresses;
}

static bool describe(em_listener *listener) {
    struct sockaddr_storage bound = {0};
    socklen_t length = sizeof bound;
    char host[64], port[8];
    if (getsockname(listener->socket, (struct sockaddr *)&bound, &length) != 0 ||
        getnameinfo((struct sockaddr *)&bound, length, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    listener->is_loopback = em_is_loopback_address(host);
    snprintf(listener->url, sizeof listener->url, bound.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host,
             port);
    return true;
}

// Gives 0 or the number of the error.
static int open_socket(em_listener *listener, const struct addrinfo *address) {
    const int on = 1;
    listener->socket = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener->socket < 0)
        return errno;
    if (setsockopt(listener->socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(listener->socket, address->ai_addr, address->ai_addrlen) == 0 &&
        listen(listener->socket, SOMAXCONN) == 0 && describe(listener))
        return 0;
    const int number = errno;
    close(listener->socket);
    return number;
}

emtri_status em_listen(em_listener *listener, const char *host, int port, emtri_error *error) {
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *addresses;
    const int lookup = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    const int number = lookup == 0 ? open_socket(listener, preferred(addresses)) : 0;
    if (lookup == 0)
        freeaddrinfo(addresses);
    if (lookup == 0 && number == 0)
        return EMTRI_OK;
    snprintf(error->message, sizeof error->message, "cannot listen on %s port %d: %s; choose another --host or --port",
             host, port, lookup != 0 ? gai_strerror(lookup) : strerror(number));
    return EMTRI_ERROR_ARGUMENT;
}

static bool becomes_readable(int socket, int milliseconds) {
    return poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, milliseconds) > 0;
}

bool em_peer_has_left(int socket) {
    char byte;
    return becomes_readable(socket, 0) && recv(socket, &byte, 1, MSG_PEEK) <= 0;
}

void em_linger(int socket) {
    char discarded[16384];
    shutdown(socket, SHUT_WR);
    const double deadline = emtri_seconds() + linger_seconds;
    for (;;) {
        const int milliseconds = (int)(1000 * (deadline - emtri_seconds()));
        if (milliseconds <= 0 || !becomes_readable(socket, milliseconds) ||
            recv(socket, discarded, sizeof discarded, 0) <= 0)
            return;
    }
}
