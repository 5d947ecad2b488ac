#include "data/hub/remote.h"

#include <ctype.h>
#include <string.h>

#include "base/log.h"
#include "data/hub/name.h"

#define ANNOUNCED_BYTES 1e6 /* smaller files come and go without a note */

static Status refusal(const Remote *remote, const HttpReply *reply) {
    const char *hub = http_origin(remote->http), *source = remote->settings->token_source.text;
    bool has_token = remote->settings->token.length > 0;
    if (!reply->from_endpoint)
        return FAIL(ERR_NETWORK, "the host that %s redirects to cannot be reached: HTTP %ld", hub,
                    reply->code);
    if (strcmp(reply->error_code, "GatedRepo") == 0)
        return FAIL(ERR_INPUT, "the model is gated; ask for access at %s/%s, %s%s", hub,
                    remote->name,
                    has_token ? "with the account whose token is in "
                              : "then set HF_TOKEN to a token of that account",
                    source);
    if (strcmp(reply->error_code, "RevisionNotFound") == 0)
        return FAIL(ERR_INPUT, "the repository has no main branch; download the branch you want, "
                               "and name its folder");
    /* To a stranger, the Hub answers 401 for a missing repository as for a private one. */
    if (!remote->commit && (reply->code == 404 || (reply->code == 401 && !has_token)))
        return FAIL(ERR_INPUT,
                    "no such folder, and no such model at %s; check the spelling, or for a "
                    "private model set HF_TOKEN to a token that may read it",
                    hub);
    if (reply->code == 401 && has_token)
        return FAIL(ERR_INPUT,
                    "%s does not accept the token in %s; make a new one at %s/settings/tokens", hub,
                    source, hub);
    if (reply->code == 401 || reply->code == 403)
        return FAIL(ERR_INPUT,
                    "%s denies access (HTTP %ld); set HF_TOKEN to a token that may "
                    "read the model, or name a local folder",
                    hub, reply->code);
    return FAIL(ERR_INPUT, "%s answers HTTP %ld; check the model's page, and HF_ENDPOINT", hub,
                reply->code);
}

static Status not_the_hub(const Remote *remote) {
    return FAIL(ERR_NETWORK,
                "the Hugging Face Hub at %s cannot be reached: something else answers there, such "
                "as a proxy or a login page",
                http_origin(remote->http));
}

static Status read_description(Remote *remote, Str json) {
    const char *commit = "";
    if (json_parse(json, remote->name, 1, &remote->description) != OK ||
        json_get_string(remote->description, "sha", &commit) != OK || !name_is_hash(commit) ||
        !cJSON_IsArray(json_member(remote->description, "siblings")))
        return not_the_hub(remote);
    remote->commit = commit;
    return OK;
}

Status remote_open(Remote *remote, const HubSettings *settings, const char *name) {
    *remote = (Remote){.settings = settings, .name = name};
    Path route;
    TRY(http_open(&remote->http, settings));
    TRY(path_format(&route, "/api/models/%s/revision/main", name));
    Text body = {0};
    HttpReply reply;
    Status status = http_get(remote->http, route.text, &body, &reply);
    if (status == OK && reply.code != 200)
        status = refusal(remote, &reply);
    else if (status == OK)
        status = read_description(remote, text_str(&body));
    text_free(&body);
    return status;
}

void remote_close(Remote *remote) {
    cJSON_Delete(remote->description);
    http_close(remote->http);
    *remote = (Remote){0};
}

bool remote_has(const Remote *remote, const char *file) {
    const cJSON *siblings = json_member(remote->description, "siblings"), *sibling;
    cJSON_ArrayForEach(sibling, siblings) {
        const char *name = cJSON_GetStringValue(json_member(sibling, "rfilename"));
        if (name && strcmp(name, file) == 0)
            return true;
    }
    return false;
}

/* The route names the commit, so that a push in the middle of a download cannot mix two versions.
 */
static Status file_route(Text *route, const Remote *remote, const char *file) {
    text_printf(route, "/%s/resolve/%s/", remote->name, remote->commit);
    for (const unsigned char *byte = (const unsigned char *)file; *byte; byte++)
        text_printf(route, isalnum(*byte) || strchr("-._~", *byte) ? "%c" : "%%%02X", *byte);
    return text_status(route);
}

static Status ask_about(const Remote *remote, const char *route, HttpReply *facts) {
    TRY(http_head(remote->http, route, facts));
    if (facts->code != 200)
        return refusal(remote, facts);
    return name_is_hash(facts->etag) && facts->size != HTTP_UNKNOWN_SIZE ? OK : not_the_hub(remote);
}

static Status append_with_progress(void *context, Str bytes) {
    Blob *blob = context;
    TRY(blob_append(blob, bytes));
    progress_update((double)blob->held);
    return OK;
}

static Status download(const Remote *remote, const char *route, const char *file, Blob *blob) {
    double held = (double)blob->held, size = (double)blob->size;
    if (held > 0)
        log_note("Resuming %s of %s at %.1f of %.1f MB", file, remote->name, held / 1e6,
                 size / 1e6);
    else if (size >= ANNOUNCED_BYTES)
        log_note("Downloading %s of %s, %.1f MB", file, remote->name, size / 1e6);
    HttpDownload transfer = {
        .append = append_with_progress, .context = blob, .held = blob->held, .size = blob->size};
    HttpReply reply;
    progress_begin(file, held, size);
    Status status = http_download(remote->http, route, &transfer, &reply);
    progress_end();
    if (transfer.overran)
        blob_discard(blob);
    return status == OK && blob->held < blob->size ? refusal(remote, &reply) : status;
}

static Status fetch_blob(const Remote *remote, const Cache *cache, const char *file,
                         const char *route) {
    HttpReply facts;
    TRY(ask_about(remote, route, &facts));
    Blob blob;
    Status status = blob_open(&blob, cache, facts.etag, facts.size);
    if (status == OK && blob.held < blob.size)
        status = download(remote, route, file, &blob);
    if (status == OK)
        status = blob_publish(&blob, cache, file);
    blob_close(&blob);
    return status;
}

Status remote_fetch(const Remote *remote, const Cache *cache, const char *file) {
    if (folder_has(cache->snapshot.text, file))
        return OK;
    Text route = {0};
    Status status = file_route(&route, remote, file);
    if (status == OK)
        status = fetch_blob(remote, cache, file, route.bytes);
    text_free(&route);
    return AT(status, "%s", file);
}
