/* Ports for the tests' own servers. */
#pragma once

#include "tests/support/support.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <sys/socket.h>

/* Gives a socket on a free port, and its address. Until it listens, it refuses connections. */
static inline int bind_loopback(char url[static 32]) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int bound = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(bound, (struct sockaddr *)&address, size), 0);
    assert_int_equal(getsockname(bound, (struct sockaddr *)&address, &size), 0);
    snprintf(url, 32, "http://127.0.0.1:%d", ntohs(address.sin_port));
    return bound;
}
