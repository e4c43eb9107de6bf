// The listening socket, and what libmicrohttpd does not do for a connection's.
#pragma once

#include "emtri.h"

typedef struct {
    int socket;
    bool is_loopback;
    char url[128];
} em_listener;

emtri_status em_listen(em_listener *listener, const char *host, int port, emtri_error *error);

// Whether `text` is a numeric address of this machine's loopback interface.
bool em_is_loopback_address(const char *text);

// Whether the peer has closed the connection, or its own half of it.
bool em_peer_has_left(int socket);

// Discards what the peer sends until it closes, for a short while at most. Closing with unread bytes would reset the
// connection, and a client that is still sending would lose the answer.
void em_linger(int socket);
