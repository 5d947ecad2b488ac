#include "tests/e2e/checkpoint/runs.h"

int runs_set_up(void **state) {
    (void)state;
    succeed("cp -r '" FIXTURE "'/{policy,judge,rows.jsonl} . && mkfifo held heard");
    return 0;
}

Outcome ended_with(int exit, Outcome outcome) {
    if (outcome.exit != exit)
        FAIL_TEST("exit %d, not %d:\n%s", outcome.exit, exit, outcome.err);
    return outcome;
}

void start_from(const char *folder) {
    succeed("rm -rf out && cp -r %s out", folder);
}

const char *checkpoints_in(const char *folder) {
    return succeed("ls -A %s/checkpoints | sed 's/^step-0*//' | xargs | tr -d '\\n'", folder).out;
}

void assert_same_run(const char *actual, const char *expected) {
    succeed("timeless() { sed -E 's/, \"[a-z_]*(seconds|bytes)\": [^,}]*//g' $1/metrics.jsonl; }; "
            "timeless %s >.actual && timeless %s >.expected && grep -q summary .expected && "
            "diff .actual .expected >&2 && "
            "diff -r -x metrics.jsonl -x run.json -x config.yaml -x report.html -x checkpoints %s "
            "%s >&2",
            actual, expected, actual, expected);
}

static void assert_close(const char *key, const cJSON *actual, const cJSON *expected) {
    if (strstr(key, "seconds") || strstr(key, "bytes") || strcmp(key, "ranks") == 0)
        return;
    if (!actual || actual->type != expected->type)
        FAIL_TEST("\"%s\" is missing, or of another type", key);
    if (cJSON_IsString(expected))
        assert_string_equal(actual->valuestring, expected->valuestring);
    double a = actual->valuedouble, e = expected->valuedouble;
    if (!(fabs(a - e) <= 1e-4 * fabs(e) + 2e-5)) /* as for a change of the rank count alone */
        FAIL_TEST("\"%s\" is %.9g, not %.9g", key, a, e);

    if (cJSON_IsArray(expected))
        assert_int_equal(cJSON_GetArraySize(actual), cJSON_GetArraySize(expected));
    int index = 0;
    for (const cJSON *child = expected->child; child; child = child->next, index++)
        if (child->string)
            assert_close(child->string, cJSON_GetObjectItem(actual, child->string), child);
        else
            assert_close(key, cJSON_GetArrayItem(actual, index), child);
}

void assert_close_lines(const cJSON *actual, const cJSON *expected) {
    assert_below(0, cJSON_GetArraySize(expected));
    assert_close("lines", actual, expected);
}
