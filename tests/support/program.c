#include "tests/support/program.h"

#include <stdio.h>
#include <sys/wait.h>

static const char *contents(const char *name, Text *text) {
    text_clear(text);
    assert_ok(file_read(scratch_path("%s", name), text));
    return text_str(text).bytes;
}

__attribute__((format(printf, 2, 0))) static Outcome run(const char *options, const char *format,
                                                         va_list args) {
    static Text out, err;
    char line[2048];
    assert_in_range(vsnprintf(line, sizeof line, format, args), 0, sizeof line - 1);
    setenv("QUARTET", PROGRAM, true);
    setenv("SCRATCH", scratch_path("."), true);
    setenv("HF_HOME", scratch_path("hub"), true);
    setenv("HF_HUB_CACHE", scratch_path("hub/hub"), true);
    setenv("HF_HUB_OFFLINE", "1", true);
    setenv("QUARTET_VERBOSE", "1", true);
    setenv("OMP_NUM_THREADS", "1", true);
    setenv("CUDA_VISIBLE_DEVICES", "", true);
    setenv("LINE", line, true);
    int status = system(lasting_text("cd \"$SCRATCH\" && bash --posix %s -c '. \"$0\"; quartet() { "
                                     "\"$QUARTET\" \"$@\"; }; eval \"$LINE\"' '" SOURCE_DIR
                                     "/tests/support/checks.sh' >.out 2>.err </dev/null",
                                     options));
    assert_true(WIFEXITED(status));
    return (Outcome){WEXITSTATUS(status), contents(".out", &out), contents(".err", &err)};
}

Outcome shell(const char *format, ...) {
    va_list args;
    va_start(args, format);
    Outcome outcome = run("-o pipefail", format, args);
    va_end(args);
    return outcome;
}

Outcome succeed(const char *format, ...) {
    va_list args;
    va_start(args, format);
    Outcome outcome = run("-eo pipefail", format, args);
    va_end(args);
    if (outcome.exit != 0) {
        fputs(outcome.err, stderr); /* cmocka would cut off its end, where the cause is */
        FAIL_TEST("`%s` gave exit %d", format, outcome.exit);
    }
    return outcome;
}

void assert_failed(Outcome outcome, int exit, const char *cause) {
    const char *error = strstr(outcome.err, "error: ");
    assert_contains(error ? error : outcome.err, cause);
    assert_int_equal(outcome.exit, exit);
    assert_null(strstr(outcome.err, "Sanitizer"));
}

void assert_refused(Outcome outcome, int exit, const char *cause) {
    assert_failed(outcome, exit, cause);
    assert_null(strstr(outcome.out, "Running training"));
}

void need_mpi(void) {
#ifdef MPI_MODULE
    if (shell("command -v mpirun").exit != 0)
#endif
        skip();
    setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", true);
    setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", true);
    setenv("ASAN_OPTIONS", "detect_leaks=0", true); /* Open MPI leaks by design */
}

void write_model(const char *name, const char *family, int context) {
    scratch_file(
        lasting_text("%s/config.json", name),
        lasting_text("{\"model_type\": \"%s\", \"vocab_size\": 257, \"hidden_size\": 32, "
                     "\"intermediate_size\": 64, \"ffn_dim\": 64, \"num_hidden_layers\": 2, "
                     "\"num_attention_heads\": 2, \"max_position_embeddings\": %d}",
                     family, context));
    succeed("cp '" EXAMPLES "'/tiny-model/tokenizer*.json %s", name);
}

static cJSON *lasting_array(void) {
    static cJSON *arrays;
    cJSON *array = cJSON_CreateArray();
    arrays = arrays ? arrays : cJSON_CreateArray();
    assert_true(cJSON_AddItemToArray(arrays, array));
    return array;
}

static const cJSON *parse_lines(const char *text, const char *event) {
    cJSON *lines = lasting_array(), *line;
    for (size_t length; *text; text += length + 1) {
        length = strcspn(text, "\n");
        assert_int_equal(text[length], '\n');
        assert_ok(json_parse((Str){text, length}, "a line", 1, &line));
        if (!event || strcmp(cJSON_GetStringValue(json_member(line, "event")), event) == 0)
            cJSON_AddItemToArray(lines, line);
        else
            cJSON_Delete(line);
    }
    return lines;
}

const cJSON *json_lines(const char *text) {
    return parse_lines(text, NULL);
}

const cJSON *events(const char *folder, const char *event) {
    static Text text;
    return parse_lines(contents(lasting_text("%s/metrics.jsonl", folder), &text), event);
}

const cJSON *member_at(const cJSON *lines, int index, const char *key) {
    const cJSON *line =
        cJSON_GetArrayItem(lines, index < 0 ? cJSON_GetArraySize(lines) + index : index);
    const cJSON *member = json_member(line, key);
    if (!member)
        FAIL_TEST("line %d of %d has no \"%s\"", index, cJSON_GetArraySize(lines), key);
    return member;
}

double number_at(const cJSON *lines, int index, const char *key) {
    assert_true(cJSON_IsNumber(member_at(lines, index, key)));
    return member_at(lines, index, key)->valuedouble;
}
