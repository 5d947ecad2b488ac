#include "tests/e2e/mock_reward_server.h"

#include "tests/support/loopback.h"

#include "base/json.h"

static void read_request(MockRewards *mock, FILE *client) {
    char line[256];
    size_t length = 0;
    while (fgets(line, sizeof line, client) && line[0] != '\r')
        if (strncmp(line, "Content-Length:", 15) == 0)
            length = strtoul(line + 15, NULL, 10);
    mock->body[fread(mock->body, 1, length % sizeof mock->body, client)] = '\0';
}

static void send_rewards(const MockRewards *mock, int client) {
    cJSON *request = cJSON_Parse(mock->body);
    const cJSON *prompt = json_member(request, "prompts")->child;
    if (mock->refusal && prompt->next) {
        dprintf(client, "HTTP/1.1 %s", mock->refusal);
    } else if (mock->refusal) {
        dprintf(client, "HTTP/1.1 200 OK\r\n\r\n{\"rewards\": %zu}", strlen(prompt->valuestring));
    } else {
        dprintf(client, "HTTP/1.1 200 OK\r\n\r\n{\"extra_logs\": [NaN], \"rewards\": [");
        for (; prompt; prompt = prompt->next)
            dprintf(client, "%zu%s", strlen(prompt->valuestring), prompt->next ? ", " : "]}");
    }
    cJSON_Delete(request);
}

static void serve_one(MockRewards *mock, int connection) {
    FILE *client = fdopen(connection, "r");
    read_request(mock, client);
    int since_fault = mock->requests++ - mock->faulty;
    if (since_fault < 0 || since_fault >= mock->faults)
        send_rewards(mock, connection);
    else if (*mock->fault)
        dprintf(connection, "HTTP/1.1 %s", mock->fault);
    else
        fgetc(client); /* until it gives up */
    fclose(client);
}

MockRewards *mock_rewards_start(void) {
    MockRewards *mock = share_with_server(sizeof *mock);
    bind_loopback(mock->closed_url);
    int listener = listen_on_loopback(mock->url);
    if (!fork_server())
        return mock;
    for (int connection; (connection = accept(listener, NULL, NULL)) >= 0;)
        serve_one(mock, connection);
    _exit(1);
}
