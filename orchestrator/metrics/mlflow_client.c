#include "orchestrator/metrics/mlflow_client.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "reward/redact.h"

enum { CONNECT_SECONDS = 10, REQUEST_SECONDS = 120, LARGEST_REPLY = 16 << 20 };

struct MlflowClient {
    CURL *curl;
    struct curl_slist *json_headers, *file_headers;
    char *uri;
    RedactedName name;
    Text body;
    cJSON *reply;
};

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static size_t receive(const char *bytes, size_t size, size_t count, void *context) {
    Text *body = context;
    text_append(body, (Str){bytes, size * count});
    return body->failed || body->length > LARGEST_REPLY ? 0 : size * count;
}

#define UNUSED __attribute__((unused))
static int is_abandoned(void *abandon, curl_off_t to_get UNUSED, curl_off_t got UNUSED,
                        curl_off_t to_send UNUSED, curl_off_t sent UNUSED) {
    return atomic_load((const atomic_bool *)abandon);
}

static Status add_header(struct curl_slist **headers, const char *start, const char *value) {
    Text line = {0};
    if (strpbrk(value, "\r\n"))
        return FAIL(ERR_USAGE, "a variable of MLflow's has a line break; remove it");
    text_printf(&line, "%s%s", start, value);
    struct curl_slist *longer = line.failed ? NULL : curl_slist_append(*headers, line.bytes);
    text_free(&line);
    if (!longer)
        return FAIL(ERR_SYSTEM, "out of memory");
    *headers = longer;
    return OK;
}

/* As in MLflow's own client, a name with its password comes before a token. */
static bool has_password(void) {
    return variable("MLFLOW_TRACKING_USERNAME") && variable("MLFLOW_TRACKING_PASSWORD");
}

static Status make_headers(struct curl_slist **headers, const char *type) {
    const char *token = variable("MLFLOW_TRACKING_TOKEN"),
               *workspace = variable("MLFLOW_WORKSPACE");
    TRY(add_header(headers, "Content-Type: ", type));
    TRY(add_header(headers, "Expect:", ""));
    if (token && !has_password())
        TRY(add_header(headers, "Authorization: Bearer ", token));
    return workspace ? add_header(headers, "X-MLFLOW-WORKSPACE: ", workspace) : OK;
}

static void set_security(CURL *curl) {
    static const char *const bundles[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE",
                                          "MLFLOW_TRACKING_SERVER_CERT_PATH"}; /* the last wins */
    const char *insecure = variable("MLFLOW_TRACKING_INSECURE_TLS");
    if (has_password()) {
        curl_easy_setopt(curl, CURLOPT_USERNAME, variable("MLFLOW_TRACKING_USERNAME"));
        curl_easy_setopt(curl, CURLOPT_PASSWORD, variable("MLFLOW_TRACKING_PASSWORD"));
    }
    if (insecure && (strcasecmp(insecure, "true") == 0 || strcmp(insecure, "1") == 0)) {
        curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
        curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
    }
    for (size_t i = 0; i < COUNT_OF(bundles); i++)
        if (variable(bundles[i]))
            curl_easy_setopt(curl, CURLOPT_CAINFO, variable(bundles[i]));
    curl_easy_setopt(curl, CURLOPT_SSLCERT, variable("MLFLOW_TRACKING_CLIENT_CERT_PATH"));
}

static void set_transfer(MlflowClient *client, const atomic_bool *abandon) {
    const char *timeout = variable("MLFLOW_HTTP_REQUEST_TIMEOUT");
    long seconds = timeout ? strtol(timeout, NULL, 10) : 0;
    CURL *curl = client->curl;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "quartet/" QUARTET_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, seconds > 0 ? seconds : REQUEST_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &client->body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_abandoned);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, abandon);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
#if LIBCURL_VERSION_NUM >= 0x075700
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* does not wait for a name server */
#endif
}

Status mlflow_client_open(MlflowClient **opened, const atomic_bool *abandon) {
    const char *uri = variable("MLFLOW_TRACKING_URI");
    TRY(ALLOC(*opened, 1));
    MlflowClient *client = *opened;
    client->name = redact_url(uri ? uri : "");
    if (!uri || strncmp(client->name.text, "http", strlen("http")) != 0 || strpbrk(uri, "?#"))
        return FAIL(ERR_USAGE,
                    "--report_to mlflow needs a server's address in MLFLOW_TRACKING_URI, "
                    "such as http://localhost:5000; set it, or pass --report_to none");
    TRY(memory_copy_string(&client->uri, uri));
    for (char *end = strchr(client->uri, '\0'); end[-1] == '/';)
        *--end = '\0';
    if (!(client->curl = curl_easy_init()))
        return FAIL(ERR_SYSTEM, "cannot start libcurl");
    set_security(client->curl);
    set_transfer(client, abandon);
    TRY(make_headers(&client->json_headers, "application/json"));
    return make_headers(&client->file_headers, "application/octet-stream");
}

void mlflow_client_close(MlflowClient *client) {
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->json_headers);
    curl_slist_free_all(client->file_headers);
    cJSON_Delete(client->reply);
    text_free(&client->body);
    free(client->uri);
    free(client);
}

const char *mlflow_client_name(const MlflowClient *client) {
    return client->name.text;
}

/* Only MLflow's own explanation is quoted, since a proxy's page may repeat the request. */
static Status judge_reply(MlflowClient *client, long code) {
    if (code == 401 || code == 403)
        return FAIL(ERR_NETWORK,
                    "status %ld; check MLFLOW_TRACKING_TOKEN, or _USERNAME and _PASSWORD, and that "
                    "the server allows this host name",
                    code);
    const char *message = NULL;
    if (json_parse(text_str(&client->body), "the reply", 1, &client->reply) == OK &&
        json_member(client->reply, "error_code"))
        message = cJSON_GetStringValue(json_member(client->reply, "message"));
    if (code / 100 == 2)
        return OK;
    bool refused = code / 100 == 4 && code != 408 && code != 429;
    return FAIL(refused ? ERR_INPUT : ERR_NETWORK, "status %ld%s%.200s", code, message ? ": " : "",
                message ? message : "");
}

/* With no `contents`, it is a GET. */
static Status perform(MlflowClient *client, const char *route, const Str *contents, bool is_file) {
    CURL *curl = client->curl;
    Text url = {0};
    long code = 0;
    text_printf(&url, "%s/api/2.0/%s", client->uri, route);
    curl_easy_setopt(curl, CURLOPT_URL, url.failed ? NULL : url.bytes);
    text_free(&url);
    curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, is_file ? "PUT" : NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER,
                     is_file ? client->file_headers : client->json_headers);
    if (contents) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)contents->length);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, contents->bytes);
    }
    text_free(&client->body);
    cJSON_Delete(client->reply);
    client->reply = NULL;
    CURLcode result = curl_easy_perform(curl);
    if (result != CURLE_OK)
        return FAIL(ERR_NETWORK, "%s",
                    result == CURLE_ABORTED_BY_CALLBACK ? "it is too slow"
                                                        : curl_easy_strerror(result));
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return judge_reply(client, code);
}

Status mlflow_client_call(MlflowClient *client, const char *route, const Text *request,
                          const cJSON **reply) {
    Str contents = request ? text_str(request) : (Str){0};
    if (request)
        TRY(text_status(request));
    TRY(perform(client, route, request ? &contents : NULL, false));
    *reply = client->reply;
    return cJSON_IsObject(*reply) ? OK : FAIL(ERR_NETWORK, "its reply is not MLflow's");
}

Status mlflow_client_put(MlflowClient *client, const char *route, Str contents) {
    return perform(client, route, &contents, true);
}
