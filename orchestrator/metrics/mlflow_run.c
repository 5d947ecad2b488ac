#include "orchestrator/metrics/mlflow_run.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/file.h"
#include "base/memory.h"

#define ID_TAG "quartet.id"
#define SERVED_FILES "mlflow-artifacts:"

/* What servers of all versions take. */
enum { SETTINGS_IN_A_BATCH = 100, LONGEST_VALUE = 500 };

int64_t mlflow_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static const char *text_in(const cJSON *object, const char *key) {
    const char *text = cJSON_GetStringValue(json_member(object, key));
    return text ? text : "";
}

const char *mlflow_run_info(const MlflowRun *run, const char *key) {
    return text_in(json_member(run->record, "info"), key);
}

static Status wish(MlflowRun *run, const char *key, const char *value) {
    return value && *value ? json_set(run->wishes, key, cJSON_CreateString(value)) : OK;
}

Status mlflow_run_open(MlflowRun *run, const char *name, bool is_step, const atomic_bool *abandon) {
    const char *tags = getenv("MLFLOW_TAGS");
    cJSON *parsed;
    *run = (MlflowRun){.wishes = cJSON_CreateObject()};
    if (!run->wishes)
        return FAIL(ERR_SYSTEM, "out of memory");
    TRY(mlflow_client_open(&run->client, abandon));
    TRY(wish(run, "name", name));
    TRY(wish(run, "experiment_name", getenv("MLFLOW_EXPERIMENT_NAME")));
    TRY(wish(run, "experiment_id", getenv("MLFLOW_EXPERIMENT_ID")));
    TRY(wish(run, is_step ? "parent" : "run_id", getenv("MLFLOW_RUN_ID")));
    if (!tags || !*tags)
        return OK;
    TRY(json_parse_object(str_from(tags), "MLFLOW_TAGS", &parsed));
    return json_set(run->wishes, "tags", parsed);
}

void mlflow_run_close(MlflowRun *run) {
    mlflow_client_close(run->client);
    cJSON_Delete(run->wishes);
    cJSON_Delete(run->manifest);
    cJSON_Delete(run->record);
    text_free(&run->request);
    *run = (MlflowRun){0};
}

/* ---- Requests ---- */

/* Starts an object with one member. */
static Text *begin(MlflowRun *run, const char *key, const char *value) {
    text_free(&run->request);
    text_printf(&run->request, "{\"%s\": ", key);
    json_write_string(&run->request, str_from(value));
    return &run->request;
}

static Status post(MlflowRun *run, const char *route, const cJSON **reply) {
    const cJSON *unread;
    text_printf(&run->request, "}");
    return mlflow_client_call(run->client, route, &run->request, reply ? reply : &unread);
}

static Status get(MlflowRun *run, const char *route, const char *value, const cJSON **reply) {
    Text *url = &run->request;
    text_free(url);
    text_printf(url, "%s=", route);
    for (const unsigned char *at = (const unsigned char *)value; *at; at++)
        text_printf(url, isalnum(*at) ? "%c" : "%%%02X", *at);
    TRY(text_status(url));
    return mlflow_client_call(run->client, url->bytes, NULL, reply);
}

static void separate(Text *list) {
    text_printf(list, "%s", list->failed || list->bytes[list->length - 1] == '[' ? "" : ", ");
}

static void add_pair(Text *list, const char *key, const char *value) {
    separate(list);
    text_printf(list, "{\"key\": ");
    json_write_string(list, str_from(key));
    text_printf(list, ", \"value\": ");
    json_write_string(list, str_from(value));
    text_printf(list, "}");
}

typedef struct {
    char text[LONGEST_VALUE + 1];
} Spelled;

static Spelled spell(const cJSON *value) {
    Spelled spelled;
    Text json = {0}, cut = {0};
    if (cJSON_IsString(value))
        text_append(&json, str_from(value->valuestring));
    else
        json_write_value(&json, value);
    text_append_repaired(&cut, str_slice(text_str(&json), 0, MIN(json.length, LONGEST_VALUE - 2)));
    snprintf(spelled.text, sizeof spelled.text, "%s", text_str(&cut).bytes);
    text_free(&json);
    text_free(&cut);
    return spelled;
}

/* ---- Finding the record ---- */

static Status find_experiment(MlflowRun *run) {
    const char *name = text_in(run->wishes, "experiment_name");
    const cJSON *reply;
    if (!*name)
        return json_member(run->wishes, "experiment_id") ? OK : wish(run, "experiment_id", "0");
    Status status = get(run, "mlflow/experiments/get-by-name?experiment_name", name, &reply);
    if (status == OK)
        return wish(run, "experiment_id",
                    text_in(json_member(reply, "experiment"), "experiment_id"));
    if (status != ERR_INPUT)
        return status;
    begin(run, "name", name);
    TRY(post(run, "mlflow/experiments/create", &reply));
    return wish(run, "experiment_id", text_in(reply, "experiment_id"));
}

static Status wish_for(MlflowRun *run, const cJSON *record) {
    return wish(run, "run_id", text_in(json_member(record, "info"), "run_id"));
}

/* In the run's own experiment, and in those of the list `others`. */
static Status search(MlflowRun *run, const cJSON *others) {
    const cJSON *experiment, *reply;
    char filter[96];
    snprintf(filter, sizeof filter, "tags.`" ID_TAG "` = '%.64s'",
             text_in(run->manifest, "tracking_id"));
    Text *request = begin(run, "filter", filter);
    text_printf(request, ", \"max_results\": 1, \"experiment_ids\": [");
    json_write_string(request, str_from(text_in(run->wishes, "experiment_id")));
    cJSON_ArrayForEach(experiment, others) {
        separate(request);
        json_write_string(request, str_from(text_in(experiment, "experiment_id")));
    }
    text_printf(request, "]");
    TRY(post(run, "mlflow/runs/search", &reply));
    return wish_for(run, cJSON_GetArrayItem(json_member(reply, "runs"), 0));
}

static Status create(MlflowRun *run) {
    const char *name = text_in(run->wishes, "name"), *parent = text_in(run->wishes, "parent");
    const cJSON *tag, *reply;
    Text *request = begin(run, "experiment_id", text_in(run->wishes, "experiment_id"));
    text_printf(request, ", \"start_time\": %" PRId64 ", \"tags\": [", mlflow_now());
    add_pair(request, ID_TAG, text_in(run->manifest, "tracking_id"));
    add_pair(request, "quartet.version", QUARTET_VERSION);
    add_pair(request, "mlflow.runName", name);
    add_pair(request, "mlflow.source.name", "quartet");
    if (*parent)
        add_pair(request, "mlflow.parentRunId", parent);
    cJSON_ArrayForEach(tag, json_member(run->wishes, "tags"))
        add_pair(request, tag->string, spell(tag).text);
    text_printf(request, "]");
    TRY(post(run, "mlflow/runs/create", &reply));
    return wish_for(run, json_member(reply, "run"));
}

static Status find_or_create(MlflowRun *run) {
    const cJSON *reply;
    TRY(find_experiment(run));
    TRY(search(run, NULL));
    if (run->may_exist && !json_member(run->wishes, "run_id")) {
        TRY(get(run, "mlflow/experiments/search?max_results", "1000", &reply));
        TRY(search(run, json_member(reply, "experiments")));
    }
    return json_member(run->wishes, "run_id") ? OK : create(run);
}

Status mlflow_run_attach(MlflowRun *run) {
    const cJSON *reply;
    if (!json_member(run->wishes, "run_id"))
        TRY(find_or_create(run));
    TRY(get(run, "mlflow/runs/get?run_id", text_in(run->wishes, "run_id"), &reply));
    cJSON_Delete(run->record);
    run->record = cJSON_Duplicate(json_member(reply, "run"), true);
    snprintf(run->state, sizeof run->state, "%s", mlflow_run_info(run, "status"));
    return *mlflow_run_info(run, "run_id") ? OK : FAIL(ERR_NETWORK, "its reply has no run");
}

/* ---- Filling it ---- */

/* `kind` is "params" or "metrics". Of a metric, the server gives the point of the highest step. */
static const cJSON *recorded(const MlflowRun *run, const char *kind, const char *key) {
    const cJSON *entry;
    cJSON_ArrayForEach(entry, json_member(json_member(run->record, "data"), kind)) {
        if (strcmp(text_in(entry, "key"), key) == 0)
            return entry;
    }
    return NULL;
}

static Text *begin_batch(MlflowRun *run, const char *kind) {
    Text *request = begin(run, "run_id", mlflow_run_info(run, "run_id"));
    text_printf(request, ", \"%s\": [", kind);
    return request;
}

static Status post_batch(MlflowRun *run, size_t count) {
    text_printf(&run->request, "]");
    return count > 0 ? post(run, "mlflow/runs/log-batch", NULL) : OK;
}

/* MLflow lets no parameter change. */
static Status send_settings(MlflowRun *run, bool changed) {
    const cJSON *settings = json_member(run->manifest, "settings");
    for (const cJSON *setting = settings ? settings->child : NULL; setting;) {
        Text *request = begin_batch(run, changed ? "tags" : "params");
        size_t count = 0;
        for (; setting && count < SETTINGS_IN_A_BATCH; setting = setting->next) {
            const cJSON *was = recorded(run, "params", setting->string);
            Spelled value = spell(setting);
            char key[96];
            if (cJSON_IsNull(setting) ||
                (changed ? !was || strcmp(text_in(was, "value"), value.text) == 0 : was != NULL))
                continue;
            snprintf(key, sizeof key, "%s%s", changed ? "resumed_with." : "", setting->string);
            add_pair(request, key, value.text);
            count++;
        }
        TRY(post_batch(run, count));
    }
    return OK;
}

Status mlflow_run_send_settings(MlflowRun *run) {
    TRY(send_settings(run, false));
    return send_settings(run, true);
}

typedef struct {
    char text[3 * sizeof((MlflowPoint *)0)->key];
} MetricName;

/* MLflow takes few characters, and only names that are normal as paths. Other bytes become _XX. */
static MetricName metric_name(const char *key) {
    MetricName name;
    char *end = name.text;
    for (const unsigned char *at = (const unsigned char *)key; *at; at++) {
        bool inner = end > name.text && isalnum(at[-1]) && isalnum(at[1]);
        end +=
            sprintf(end, isalnum(*at) || strchr(inner ? "_-./ " : "_-", *at) ? "%c" : "_%02X", *at);
    }
    *end = '\0';
    return name;
}

/* Protocol buffers may write a 64-bit number as a string, and leave out a zero. */
static int64_t last_step(const cJSON *metric) {
    const cJSON *step = json_member(metric, "step");
    return !metric                ? -1
           : cJSON_IsString(step) ? strtoll(step->valuestring, NULL, 10)
           : step                 ? step->valueint
                                  : 0;
}

Status mlflow_run_send_points(MlflowRun *run, const MlflowPoint *points, size_t count) {
    Text *request = begin_batch(run, "metrics");
    size_t lacking = 0;
    for (const MlflowPoint *point = points; point < points + count; point++) {
        MetricName name = metric_name(point->key);
        double value = point->value;
        if (point->step <= last_step(recorded(run, "metrics", name.text)))
            continue;
        separate(request);
        text_printf(request,
                    "{\"key\": \"%s\", \"step\": %" PRId64 ", \"timestamp\": %" PRId64
                    ", \"value\": %s}",
                    name.text, point->step, point->milliseconds,
                    isfinite(value) ? decimal(value).text : "\"NaN\"");
        lacking++;
    }
    return post_batch(run, lacking);
}

Status mlflow_run_send_state(MlflowRun *run, const char *state) {
    if (strcmp(state, run->state) == 0)
        return OK;
    Text *request = begin(run, "run_id", mlflow_run_info(run, "run_id"));
    text_printf(request, ", \"status\": \"%s\"", state);
    if (strcmp(state, "RUNNING") != 0)
        text_printf(request, ", \"end_time\": %" PRId64, mlflow_now());
    TRY(post(run, "mlflow/runs/update", NULL));
    snprintf(run->state, sizeof run->state, "%s", state);
    return OK;
}

Status mlflow_run_send_file(MlflowRun *run, const char *folder, const char *name) {
    const char *place = mlflow_run_info(run, "artifact_uri");
    Text contents = {0};
    Path path, route;
    if (strncmp(place, SERVED_FILES, strlen(SERVED_FILES)) != 0)
        return FAIL(ERR_INPUT,
                    "it does not serve this experiment's artifacts, so it has no report; "
                    "use an experiment of a server with --serve-artifacts");
    place += strlen(SERVED_FILES);
    if (strncmp(place, "//", 2) == 0) /* the host is the server's own, under whatever name */
        place += 2 + strcspn(place + 2, "/");
    TRY(path_format(&route, "mlflow-artifacts/artifacts%s/%s", place, name));
    TRY(path_join(&path, folder, name));
    Status status = file_read(path.text, &contents);
    if (status == OK)
        status = mlflow_client_put(run->client, route.text, text_str(&contents));
    text_free(&contents);
    return status;
}
