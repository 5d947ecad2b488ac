/* Replays the committed inputs through each target, without libFuzzer. */
#include <unistd.h>
#include <zlib.h>

#include "data/formats/data_files.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/support.h"

/* A file named refused-* must be refused, and any other must be read. */
static void replay_seeds(const char *name, FuzzTarget *target) {
    const char *folder = lasting_text(SOURCE_DIR "/tests/fuzz/corpus/%s", name);
    FileList files = {0};
    Text input = {0};
    assert_ok(folder_list_files(folder, &files));
    assert_true(files.count > 0);
    for (size_t i = 0; i < files.count; i++) {
        text_clear(&input);
        assert_ok(file_read(lasting_text("%s/%s", folder, files.paths[i]), &input));
        Status status = fuzz_run(target, text_str(&input));
        if (status != (strstr(files.paths[i], "refused-") ? ERR_INPUT : OK))
            FAIL_TEST("%s/%s: %s", name, files.paths[i], status ? status_message() : "it was read");
    }
    text_free(&input);
    file_list_free(&files);
}

/* As distill.sh packs them. Either verdict will do. */
static void replay_found(const char *name, FuzzTarget *target) {
    static char input[1 << 16];
    char line[32];
    gzFile file = gzopen(lasting_text(SOURCE_DIR "/tests/fuzz/found/%s.gz", name), "rb");
    assert_non_null(file);
    while (gzgets(file, line, sizeof line)) {
        size_t length = strtoul(line, NULL, 10);
        assert_true(length <= sizeof input);
        assert_int_equal(gzread(file, input, length), length);
        fuzz_run(target, (Str){input, length});
    }
    assert_int_equal(gzclose(file), Z_OK);
}

#define REPLAY(target)                                                                             \
    TEST(target##_corpus) {                                                                        \
        replay_seeds(#target, fuzz_##target);                                                      \
        replay_found(#target, fuzz_##target);                                                      \
    }
REPLAY(arrow)
REPLAY(checker)
REPLAY(checkpoint)
REPLAY(config)
REPLAY(jinja)
REPLAY(parquet)
REPLAY(pickle)
REPLAY(rows)
REPLAY(safetensors)
REPLAY(tokenizer)
REPLAY(xlsx)
REPLAY(yaml)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arrow_corpus),       cmocka_unit_test(checker_corpus),
        cmocka_unit_test(checkpoint_corpus),  cmocka_unit_test(config_corpus),
        cmocka_unit_test(jinja_corpus),       cmocka_unit_test(parquet_corpus),
        cmocka_unit_test(pickle_corpus),      cmocka_unit_test(rows_corpus),
        cmocka_unit_test(safetensors_corpus), cmocka_unit_test(tokenizer_corpus),
        cmocka_unit_test(xlsx_corpus),        cmocka_unit_test(yaml_corpus),
    };
    if (access("/dev/shm", W_OK) == 0) /* where the many syncs cost nothing */
        setenv("TMPDIR", "/dev/shm", true);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
