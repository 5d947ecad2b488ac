#include "reward/server.h"

#include <curl/curl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/memory.h"

enum { TRIES = 3, FIRST_PAUSE_MILLISECONDS = 500, LONGEST_REPLY = 64 << 20 };

struct Server {
    CURL *curl;
    struct curl_slist *headers;
    Text name;
    double timeout;
    Text reply;
    char curl_error[CURL_ERROR_SIZE];
};

static size_t on_body(const char *bytes, size_t size, size_t count, void *context) {
    Text *reply = context;
    text_append(reply, (Str){bytes, size * count});
    return reply->failed || reply->length > LONGEST_REPLY ? 0 : size * count;
}

#define UNUSED __attribute__((unused))
static int on_progress(void *context UNUSED, curl_off_t to_receive UNUSED,
                       curl_off_t received UNUSED, curl_off_t to_send UNUSED,
                       curl_off_t sent UNUSED) {
    return interrupt_wanted();
}

Status server_write_name(Text *name, const char *url) {
    static const CURLUPart secrets[] = {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY};
    CURLU *parsed = curl_url();
    char *shown = NULL;
    bool valid = parsed && !curl_url_set(parsed, CURLUPART_URL, url, 0);
    for (size_t i = 0; i < COUNT_OF(secrets) && valid; i++)
        valid = !curl_url_set(parsed, secrets[i], NULL, 0);
    valid = valid && !curl_url_get(parsed, CURLUPART_URL, &shown, 0) &&
            (strncmp(shown, "http://", 7) == 0 || strncmp(shown, "https://", 8) == 0);
    if (valid)
        text_append(name, str_from(shown));
    curl_free(shown);
    curl_url_cleanup(parsed);
    return valid ? text_status(name)
                 : FAIL(ERR_USAGE, "--reward_url must be an address such as "
                                   "http://localhost:5000/get_reward");
}

Status server_open(Server **opened, const char *url, double timeout) {
    TRY(ALLOC(*opened, 1));
    Server *server = *opened;
    server->timeout = timeout;
    TRY(server_write_name(&server->name, url));
    CURL *curl = server->curl = curl_easy_init();
    server->headers = curl_slist_append(NULL, "Content-Type: application/json");
    /* Simple servers never say "100 Continue", and libcurl would wait a second for it. */
    if (!curl || !server->headers || !curl_slist_append(server->headers, "Expect:"))
        return FAIL(ERR_SYSTEM, "libcurl does not start");
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "quartet");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, server->headers);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)MAX(1, 1e3 * timeout));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, server->curl_error);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &server->reply);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    return OK;
}

void server_close(Server *server) {
    if (!server)
        return;
    curl_easy_cleanup(server->curl);
    curl_slist_free_all(server->headers);
    text_free(&server->name);
    text_free(&server->reply);
    free(server);
}

const char *server_name(const Server *server) {
    return server->name.bytes;
}

/* ERR_NETWORK if another try may help. */
static Status post(Server *server) {
    long code = 0;
    text_clear(&server->reply);
    CURLcode result = curl_easy_perform(server->curl);
    curl_easy_getinfo(server->curl, CURLINFO_RESPONSE_CODE, &code);
    TRY(text_status(&server->reply));
    if (result == CURLE_ABORTED_BY_CALLBACK)
        return FAIL(ERR_STOPPED, "stopped while waiting for it");
    if (result == CURLE_WRITE_ERROR)
        return FAIL(ERR_CHECKER, "its reply is over %d MiB", LONGEST_REPLY >> 20);
    if (result == CURLE_OPERATION_TIMEDOUT)
        return FAIL(ERR_CHECKER, "it gave no reply in %g s; raise --reward_timeout if it is slow",
                    server->timeout);
    if (result != CURLE_OK)
        return FAIL(ERR_NETWORK, "%s",
                    server->curl_error[0] ? server->curl_error : curl_easy_strerror(result));
    if (code / 100 != 2)
        return FAIL(code >= 500 || code == 429 ? ERR_NETWORK : ERR_CHECKER, "it answers HTTP %ld%s",
                    code,
                    code < 400 || code == 404 || code == 405
                        ? "; give the whole address to post to, which may end in /get_reward"
                        : "");
    return OK;
}

Status server_ask(Server *server, Str json, Str *reply) {
    curl_easy_setopt(server->curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)json.length);
    curl_easy_setopt(server->curl, CURLOPT_POSTFIELDS, json.bytes);
    Status status = post(server);
    for (int tries = 1; status == ERR_NETWORK && tries < TRIES; tries++) {
        log_warning("%s: %s; trying again", server_name(server), status_message());
        poll(NULL, 0, tries * FIRST_PAUSE_MILLISECONDS);
        status = post(server);
    }
    *reply = text_str(&server->reply);
    return status == ERR_NETWORK ? ERR_CHECKER : status;
}
