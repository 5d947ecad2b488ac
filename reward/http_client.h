/* An HTTP server that answers posted JSON. The connection is kept from request to request. */
#pragma once

#include "base/text.h"

typedef struct HttpClient HttpClient;

/* Hears of each failure that is tried again, on the thread that posts. */
typedef struct {
    void (*warn)(void *context, const char *warning);
    void *context;
} WarningSink;

/* Makes no request. Close it on failure too; closing accepts NULL. */
MUST_USE Status http_client_open(HttpClient **client, const char *url, double timeout,
                                 WarningSink warnings);
void http_client_close(HttpClient *client);
/* From another thread: a post ends soon, with ERR_STOPPED. */
void http_client_cancel(HttpClient *client);

/* A lost connection or a server's own error is tried again, after the pause that Retry-After asks
 * for. The reply lasts until the next call. A server that stays absent or busy is ERR_NETWORK, and
 * whatever else it does wrong ERR_CHECKER, with a message that calls it "it". The
 * thread must have SIGPIPE blocked. */
MUST_USE Status http_client_post(HttpClient *client, Str json, Str *reply);
