#include "reward/http_client.h"

#include <curl/curl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/memory.h"
#include "reward/redact.h"

/* Tries and redirects are as many as OpenRLHF's client makes. */
enum { TRIES = 5, REDIRECTS = 10, LONGEST_REPLY = 64 << 20, POLL_MILLISECONDS = 50 };
#define FIRST_PAUSE_SECONDS 0.25

struct HttpClient {
    CURL *curl;
    struct curl_slist *headers;
    RedactedName name;
    double timeout;
    WarningSink warnings;
    atomic_bool cancelled;
    Text reply;
    char curl_error[CURL_ERROR_SIZE];
};

static size_t on_body(const char *bytes, size_t size, size_t count, void *context) {
    Text *reply = context;
    text_append(reply, (Str){bytes, size * count});
    return reply->failed || reply->length > LONGEST_REPLY ? 0 : size * count;
}

static bool gives_up(const HttpClient *client) {
    return interrupt_wanted() || client->cancelled;
}

#define UNUSED __attribute__((unused))
static int on_progress(void *client, curl_off_t to_receive UNUSED, curl_off_t received UNUSED,
                       curl_off_t to_send UNUSED, curl_off_t sent UNUSED) {
    return gives_up(client);
}

Status http_client_open(HttpClient **opened, const char *url, double timeout,
                        WarningSink warnings) {
    TRY(ALLOC(*opened, 1));
    HttpClient *client = *opened;
    client->timeout = timeout;
    client->warnings = warnings;
    client->name = redact_url(url);
    if (strncmp(client->name.text, "http://", 7) != 0 &&
        strncmp(client->name.text, "https://", 8) != 0)
        return FAIL(ERR_USAGE,
                    "--reward_url must be an address such as http://localhost:5000/get_reward");
    CURL *curl = client->curl = curl_easy_init();
    client->headers = curl_slist_append(NULL, "Content-Type: application/json");
    /* Simple servers never say "100 Continue", and libcurl would wait a second for it. */
    if (!curl || !client->headers || !curl_slist_append(client->headers, "Expect:"))
        return FAIL(ERR_SYSTEM, "libcurl does not start");
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "quartet");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, client->headers);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)MAX(1, 1e3 * timeout));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->curl_error);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &client->reply);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, client);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    return OK;
}

void http_client_close(HttpClient *client) {
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->headers);
    text_free(&client->reply);
    free(client);
}

void http_client_cancel(HttpClient *client) {
    client->cancelled = true;
}

static Status post(HttpClient *client, bool *transient) {
    long code = 0;
    text_clear(&client->reply);
    CURLcode result = curl_easy_perform(client->curl);
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &code);
    *transient = false;
    TRY(text_status(&client->reply));
    if (result == CURLE_ABORTED_BY_CALLBACK)
        return FAIL(ERR_STOPPED, "stopped while waiting for it");
    if (result == CURLE_WRITE_ERROR)
        return FAIL(ERR_CHECKER, "its reply is over %d MiB", LONGEST_REPLY >> 20);
    if (result == CURLE_OPERATION_TIMEDOUT)
        return FAIL(ERR_CHECKER, "it gave no reply in %g s; raise --reward_timeout if it is slow",
                    client->timeout);

    bool absent = result == CURLE_COULDNT_CONNECT || result == CURLE_COULDNT_RESOLVE_HOST;
    bool busy = code == 429 || code == 503;
    Status failure = absent || busy ? ERR_NETWORK : ERR_CHECKER;
    *transient = result != CURLE_OK || busy || code == 408 || code >= 500;
    if (result != CURLE_OK)
        return FAIL(failure, "%s",
                    client->curl_error[0] ? client->curl_error : curl_easy_strerror(result));
    if (code / 100 != 2)
        return FAIL(failure, "it answers HTTP %ld%s", code,
                    code < 400 || code == 404 || code == 405
                        ? "; give the whole address to post to, which may end in /get_reward"
                        : "");
    return OK;
}

static Status pause_after(const HttpClient *client, int tries) {
    curl_off_t asked = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &asked);
    if ((double)asked > client->timeout)
        return FAIL(ERR_NETWORK,
                    "%s, and asks for a pause of %lld s; raise --reward_timeout to wait",
                    status_message(), (long long)asked);
    double seconds = MAX((double)asked, FIRST_PAUSE_SECONDS * (1 << (tries - 1)));
    char warning[1024];
    snprintf(warning, sizeof warning, "%s: %s; trying again in %g s", client->name.text,
             status_message(), seconds);
    client->warnings.warn(client->warnings.context, warning);
    for (double end = clock_seconds() + seconds; clock_seconds() < end;) {
        if (gives_up(client))
            return FAIL(ERR_STOPPED, "stopped while waiting for it");
        poll(NULL, 0, POLL_MILLISECONDS);
    }
    return OK;
}

Status http_client_post(HttpClient *client, Str json, Str *reply) {
    curl_easy_setopt(client->curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)json.length);
    curl_easy_setopt(client->curl, CURLOPT_POSTFIELDS, json.bytes);
    for (int tries = 1;; tries++) {
        bool transient;
        Status status = post(client, &transient);
        *reply = text_str(&client->reply);
        if (!transient || tries == TRIES)
            return status;
        TRY(pause_after(client, tries));
    }
}
