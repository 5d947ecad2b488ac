#include "tests/data/hub/mock_hub.h"

#include "tests/support/loopback.h"
#include <poll.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/random.h"

typedef struct {
    MockHub *hub;
    int socket;
    char method[8], target[1024];
    size_t from;
    MockFault fault;
} Exchange;

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static void send_bytes(const Exchange *exchange, Str bytes) {
    if (strcmp(exchange->method, "HEAD") != 0)
        send(exchange->socket, bytes.bytes, bytes.length, 0);
}

/* `format` gives the status and any headers. */
PRINTF_LIKE(2) static void send_head(const Exchange *exchange, const char *format, ...) {
    va_list args;
    va_start(args, format);
    dprintf(exchange->socket, "HTTP/1.1 ");
    vdprintf(exchange->socket, format, args);
    dprintf(exchange->socket, "\r\nConnection: close\r\n\r\n");
    va_end(args);
}

static void send_body(const Exchange *exchange, Str body, const char *etag) {
    size_t from = exchange->hub->scene.ignores_ranges ? 0 : exchange->from;
    if (exchange->fault.overlong) {
        send_head(exchange, "200 OK");
        send_bytes(exchange, (Str){"junk", 4});
    } else if (from) {
        send_head(exchange,
                  "206 Partial\r\nContent-Range: bytes %zu-%zu/%zu\r\nContent-Length: %zu", from,
                  body.length - 1, body.length, body.length - from);
    } else {
        send_head(exchange, "200 OK\r\netag: W/\"%s\"\r\ncontent-length: %zu", etag, body.length);
    }
    size_t length = body.length - from, cut = exchange->fault.cut_after;
    send_bytes(exchange, (Str){body.bytes + from, cut ? MIN(cut, length) : length});
}

static void send_description(const Exchange *exchange) {
    const struct MockScene *scene = &exchange->hub->scene;
    Text json = {0};
    text_printf(&json, "{\"sha\": \"%s\", \"siblings\": [", scene->commit);
    for (const MockFile *file = scene->files; file->name; file++)
        text_printf(&json, "{\"rfilename\": \"%s\"},", file->name);
    text_printf(&json, "{\"rfilename\": \"README.md\"}]}");
    send_body(exchange, text_str(&json), "description");
    text_free(&json);
}

static const MockFile *find_file(const MockFile *files, const char *escaped) {
    char name[1024] = "";
    for (size_t length = 0; *escaped; length++) {
        bool escape = *escaped == '%';
        name[length] =
            escape ? (char)strtol((char[]){escaped[1], escaped[2], 0}, NULL, 16) : *escaped;
        escaped += escape ? 3 : 1;
    }
    for (const MockFile *file = files; file->name; file++)
        if (strcmp(file->name, name) == 0)
            return file;
    return NULL;
}

/* As the Hub does, it pages through a long cursor, and lists folders too. As a mirror may, it links
 * to another host. */
static void send_tree(const Exchange *exchange, const MockFile *files) {
    const char *cursor = strstr(exchange->target, "cursor=");
    const MockFile *file = files + (cursor ? strtol(cursor + strlen("cursor="), NULL, 10) : 0);
    Text json = {0}, link = {0};
    text_printf(&json, "[{\"type\": \"directory\", \"path\": \"folder.json\"}");
    for (int count = 0; file->name && count < FILES_IN_A_PAGE; file++, count++)
        text_printf(&json, ", {\"type\": \"file\", \"path\": \"%s\"}", file->name);
    text_printf(&json, "]");
    if (file->name)
        text_printf(&link,
                    "\r\nLink: <%s/first?cursor=0>; rel=\"first\", "
                    "<%s/tree?recursive=true&cursor=%0400td>; rel=\"next\"",
                    exchange->hub->closed_url, exchange->hub->closed_url, file - files);
    send_head(exchange, "200 OK\r\nContent-Length: %zu%s", json.length, text_str(&link).bytes);
    send_bytes(exchange, text_str(&json));
    text_free(&json);
    text_free(&link);
}

static void answer_about_data_set(const Exchange *exchange, const char *route) {
    const struct MockScene *scene = &exchange->hub->scene;
    const char *tree = after(route, "/tree/");
    char json[2048];
    snprintf(json, sizeof json, "{\"sha\": \"%s\", \"cardData\": %s}", scene->commit,
             scene->card ? scene->card : "null");
    if (strcmp(route, "/revision/main") == 0)
        send_body(exchange, str_from(json), "description");
    else if (strcmp(route, "/revision/refs%2Fconvert%2Fparquet") == 0 && scene->converted[0].name)
        send_body(exchange, str_from("{\"sha\": \"" CONVERTED_COMMIT "\"}"), "description");
    else if (tree && strstr(tree, "?recursive=true") && after(tree, scene->commit))
        send_tree(exchange, scene->files);
    else if (tree && strstr(tree, "?recursive=true") && after(tree, CONVERTED_COMMIT))
        send_tree(exchange, scene->converted);
    else
        send_head(exchange, "404 Not Found\r\nX-Error-Code: RevisionNotFound");
}

static void answer_as_hub(const Exchange *exchange) {
    const MockHub *hub = exchange->hub;
    const char *target = exchange->target;
    char resolve[128];
    snprintf(resolve, sizeof resolve, "/acme/tiny/resolve/%s/", hub->scene.commit);
    const char *in_data_sets = after(target, "/datasets");
    const char *name = after(in_data_sets ? in_data_sets : target, resolve);
    const char *converted = after(target, "/datasets/acme/tiny/resolve/" CONVERTED_COMMIT "/");
    const char *revision = after(target, "/api/models/acme/tiny/revision/");
    const char *data_set_route = after(target, "/api/datasets/acme/tiny");
    const MockFile *file = name        ? find_file(hub->scene.files, name)
                           : converted ? find_file(hub->scene.converted, converted)
                                       : NULL;

    if (data_set_route)
        answer_about_data_set(exchange, data_set_route);
    else if (revision && (strcmp(revision, "main") == 0 || strcmp(revision, "refs%2Fpr%2F1") == 0 ||
                          strcmp(revision, hub->scene.commit) == 0))
        send_description(exchange);
    else if (strcmp(target, "/api/models/tiny/revision/main") == 0)
        send_head(exchange, "307 Moved\r\nLocation: /api/models/acme/tiny/revision/main");
    else if (after(target, "/tiny/resolve/"))
        send_head(exchange, "307 Moved\r\nLocation: /acme%s\r\nContent-Length: 0", target);
    else if (!file)
        send_head(exchange, "404 Not Found");
    else if (strlen(file->hash) == 40)
        send_body(exchange, file->contents, file->hash);
    else
        send_head(exchange,
                  "302 Found\r\nLocation: %s/%s\r\nX-Linked-ETag: \"%s\"\r\nX-Linked-Size: %zu\r\n"
                  "ETag: \"of-the-redirect\"\r\nContent-Length: 0",
                  hub->store_url, name, file->hash, file->contents.length);
}

static void answer_as_store(const Exchange *exchange) {
    const MockFile *file = find_file(exchange->hub->scene.files, exchange->target + 1);
    if (file)
        send_body(exchange, file->contents, "of-the-store");
    else
        send_head(exchange, "404 Not Found");
}

/* Reads the request, logs it, and sees whether the fault applies to it. */
static void receive(Exchange *exchange, const char *server) {
    char head[4096] = "", line[2048];
    for (size_t length = 0; !strstr(head, "\r\n\r\n") && length + 1 < sizeof head; length++)
        if (read(exchange->socket, head + length, 1) != 1)
            break;
    sscanf(head, "%7s %1023s", exchange->method, exchange->target);
    int length =
        snprintf(line, sizeof line, "%s %s %s", server, exchange->method, exchange->target);
    const char *token = strstr(head, "\nAuthorization: Bearer "),
               *range = strstr(head, "\nRange: ");
    if (token) {
        token = strstr(token, "Bearer ") + strlen("Bearer ");
        length += sprintf(line + length, " token=%.*s", (int)MIN(strcspn(token, "\r"), 64), token);
    }
    if (range) {
        exchange->from = strtoul(range + strcspn(range, "=") + 1, NULL, 10);
        sprintf(line + length, " from=%zu", exchange->from);
    }
    struct MockScene *scene = &exchange->hub->scene;
    size_t logged = strlen(scene->log);
    snprintf(scene->log + logged, sizeof scene->log - logged, "%s\n", line);
    if (scene->fault.times > 0 && strstr(line, scene->fault.match)) {
        scene->fault.times--;
        exchange->fault = scene->fault;
    }
}

static void serve_one(MockHub *hub, int listener, bool is_store) {
    Exchange exchange = {.hub = hub, .socket = accept(listener, NULL, NULL)};
    receive(&exchange, is_store ? "store" : "hub");
    if (exchange.fault.silent)
        poll(&(struct pollfd){.fd = exchange.socket, .events = POLLIN}, 1, -1); /* until hang-up */
    else if (exchange.fault.reply)
        dprintf(exchange.socket, "HTTP/1.1 %s\r\n\r\n", exchange.fault.reply);
    else if (is_store)
        answer_as_store(&exchange);
    else
        answer_as_hub(&exchange);
    close(exchange.socket);
}

MockHub *mock_hub_start(void) {
    MockHub *hub = share_with_server(sizeof *hub);
    for (size_t i = 0; i < sizeof hub->weights; i++)
        hub->weights[i] = (char)random_mix(i);
    bind_loopback(hub->closed_url);
    struct pollfd listeners[] = {{.fd = listen_on_loopback(hub->url), .events = POLLIN},
                                 {.fd = listen_on_loopback(hub->store_url), .events = POLLIN}};
    if (!fork_server())
        return hub;
    while (poll(listeners, 2, -1) > 0)
        for (int i = 0; i < 2; i++)
            if (listeners[i].revents)
                serve_one(hub, listeners[i].fd, i == 1);
    _exit(1);
}
