#include "tests/e2e/mock_mlflow.h"

#include "tests/support/loopback.h"

#include "base/json.h"

#define INFO                                                                                       \
    "\"info\": {\"run_id\": \"r1\", \"experiment_id\": \"7\", "                                    \
    "\"artifact_uri\": \"mlflow-artifacts:/7/r1/artifacts\", \"status\": \"%s\"}"

static const char *text_in(const cJSON *object, const char *key) {
    const char *text = cJSON_GetStringValue(json_member(object, key));
    return text ? text : "";
}

static void store(MockMlflow *mock, const char *route, const cJSON *request) {
    const cJSON *item;
    if (strstr(route, "runs/create")) {
        mock->state.runs++;
        strcpy(mock->state.status, "RUNNING");
        snprintf(mock->state.id, sizeof mock->state.id, "%s",
                 text_in(json_member(request, "tags")->child, "value"));
    }
    if (strstr(route, "runs/update"))
        snprintf(mock->state.status, sizeof mock->state.status, "%s", text_in(request, "status"));
    cJSON_ArrayForEach(item, json_member(request, "metrics")) {
        if (strcmp(text_in(item, "key"), "train/loss") == 0)
            mock->state.losses[json_member(item, "step")->valueint % MOCK_STEPS]++;
    }
}

static void answer(MockMlflow *mock, int client, const char *route, const cJSON *request) {
    int last = MOCK_STEPS - 1;
    while (last > 0 && mock->state.losses[last] == 0)
        last--;
    bool lost = json_member(request, "metrics") && mock->state.lost_replies-- > 0;
    bool known = mock->state.runs > 0 && strstr(text_in(request, "filter"), mock->state.id);
    bool missing = strstr(route, "get-by-name");
    dprintf(client, "HTTP/1.1 %d -\r\nConnection: close\r\n\r\n", lost ? 503 : missing ? 404 : 200);
    if (known)
        dprintf(client, "{\"runs\": [{" INFO "}]}", mock->state.status);
    else if (strstr(route, "runs/create") || strstr(route, "runs/get"))
        dprintf(client,
                "{\"run\": {" INFO ", \"data\": {\"metrics\": [{\"key\": \"train/loss\", "
                "\"step\": %d}]}}}",
                mock->state.status, last);
    else
        dprintf(client, strstr(route, "experiments/create") ? "{\"experiment_id\": \"7\"}" : "{}");
}

static void serve_one(MockMlflow *mock, int connection) {
    static char body[1 << 18];
    char route[512] = "", line[128];
    size_t length = 0, room = sizeof mock->state.heard - mock->state.length;
    FILE *client = fdopen(connection, "r");
    for (bool more = fgets(route, sizeof route, client);
         more && fgets(line, sizeof line, client) && line[0] != '\r';) {
        if (strncmp(line, "Content-Length:", 15) == 0)
            length = strtoul(line + 15, NULL, 10);
        if (strncmp(line, "Authorization:", 14) == 0)
            memcpy(mock->state.authorization, line, sizeof line);
    }
    body[fread(body, 1, length % sizeof body, client)] = '\0';
    char *end = mock->state.heard + mock->state.length;
    if (strlen(route) + strlen(body) < room)
        mock->state.length += (int)(stpcpy(stpcpy(end, route), body) - end);
    cJSON *request = cJSON_Parse(body);
    store(mock, route, request);
    answer(mock, connection, route, request);
    cJSON_Delete(request);
    fclose(client);
}

MockMlflow *mock_mlflow_start(void) {
    MockMlflow *mock = share_with_server(sizeof *mock);
    bind_loopback(mock->closed_url);
    listen_on_loopback(mock->silent_url);
    int listener = listen_on_loopback(mock->url);
    if (!fork_server())
        return mock;
    for (int connection; (connection = accept(listener, NULL, NULL)) >= 0;)
        serve_one(mock, connection);
    _exit(1);
}
