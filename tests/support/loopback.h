/* Ports and processes for the tests' own servers. */
#pragma once

#include "tests/support/support.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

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

static inline int listen_on_loopback(char url[static 32]) {
    int listener = bind_loopback(url);
    assert_int_equal(listen(listener, 16), 0);
    return listener;
}

/* Zeroed, and seen by a test and its server alike. */
static inline void *share_with_server(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

/* True in the server, which ends with the test. */
static inline bool fork_server(void) {
    pid_t server = fork();
    assert_true(server >= 0);
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signal(SIGPIPE, SIG_IGN);
    }
    return server == 0;
}
