/* An HTTP server that answers posted JSON. The connection is kept from request to request. */
#pragma once

#include "base/text.h"

typedef struct Server Server;

/* Makes no request. Close it on failure too; closing accepts NULL. */
MUST_USE Status server_open(Server **server, const char *url, double timeout);
void server_close(Server *server);

/* A URL without a password or a query, which may be secret: the form to show. */
MUST_USE Status server_write_name(Text *name, const char *url);
const char *server_name(const Server *server);

/* A lost connection or a server's own error is tried again, twice. The reply lasts until the next
 * call. Whatever the server does wrong is ERR_CHECKER, with a message that calls it "it". */
MUST_USE Status server_ask(Server *server, Str json, Str *reply);
