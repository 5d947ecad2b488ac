/* A row of the table is all that a flag needs: none can be left out of run.json, or out of the
 * comparison on --resume. */
#include <stdio.h>

#include "base/log.h"
#include "cli/flags/commands.h"
#include "cli/flags/resume.h"
#include "tests/support/program.h"

static const Command trainers[] = {SFT, REWARD, DPO, PPO, GRPO, KTO, DISTILL};

static bool is_compared(const Flag *flag) {
    return flag->on_resume == MUST_MATCH || flag->on_resume == WARN_IF_CHANGED;
}

static const char *key_of(const Flag *flag) {
    static char key[64];
    snprintf(key, sizeof key, "--%s", flag->name);
    return key;
}

TEST(every_row_says_whether_it_changes_results) {
    for (const Flag *flag = flags; flag < flags + flag_count; flag++)
        if (flag->name && (flag->on_resume < MUST_MATCH || flag->on_resume > PER_ATTEMPT ||
                           (flag->term && !is_compared(flag))))
            FAIL_TEST("the row of --%s is incomplete", flag->name);
}

/* A pipeline's steps start from the pipeline's defaults. */
TEST(the_rows_of_one_setting_give_the_trainers_one_default) {
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!(flag->commands & TRAINING) || !flag_is_setting(flag))
            continue;
        for (const Flag *first = flags; first < flag; first++)
            if (first->name && flag_is_setting(first) && first->offset == flag->offset &&
                first->initial != flag->initial)
                FAIL_TEST("--%s and --%s differ in their default", first->name, flag->name);
    }
}

/* Within the flag's range, and not its default. */
static void set_other_value(CommandLine *line, const Flag *flag) {
    static char word[32], *words[] = {word};
    double low = fmax(flag->least, 0);
    if (flag->kind == FLAG_CHOICE)
        snprintf(word, sizeof word, "%s", flag->choices[flag->initial == 0]);
    else if (flag->kind == FLAG_INTEGER || flag->kind == FLAG_NUMBER)
        snprintf(word, sizeof word, "%g", flag->initial == low ? fmin(low + 1, flag->most) : low);
    else
        snprintf(word, sizeof word, "7");
    assert_ok(line_set(line, flag, (Words){words, 1}, FROM_USER));
}

static Fingerprint fingerprint_of(CommandLine *line) {
    Fingerprint fingerprint = {0};
    assert_ok(resume_record(line, NULL));
    fingerprint_add_flags(&fingerprint, &line->settings.flag_record);
    assert_ok(fingerprint.status);
    return fingerprint;
}

static cJSON *as_saved(const Fingerprint *fingerprint) {
    Text json = {0};
    cJSON *saved;
    text_add(&json, "{");
    fingerprint_write(fingerprint, &json);
    text_add(&json, "}");
    assert_ok(json_parse(text_str(&json), "fingerprint", 1, &saved));
    text_free(&json);
    return saved;
}

static void check_row(Command trainer, const Flag *flag, const cJSON *defaults) {
    CommandLine line = line_start(trainer);
    set_other_value(&line, flag);
    Fingerprint fingerprint = fingerprint_of(&line);
    cJSON *changed = as_saved(&fingerprint);
    char quoted[80];
    snprintf(quoted, sizeof quoted, "\"--%s\":", flag->name);

    bool recorded = strstr(line.settings.flag_record.json, quoted) != NULL;
    bool noticed = !cJSON_Compare(json_member(defaults, key_of(flag)),
                                  json_member(changed, key_of(flag)), true) &&
                   json_member(changed, key_of(flag));
    log_mute(true);
    bool refused = fingerprint_compare(&fingerprint, defaults, false) != OK;
    log_mute(false);
    if (recorded != (flag->on_resume != PER_ATTEMPT) ||
        noticed != (is_compared(flag) && !flag->term) ||
        refused != (flag->on_resume == MUST_MATCH && !flag->term))
        FAIL_TEST("--%s: recorded %d, noticed %d, refused %d", flag->name, recorded, noticed,
                  refused);
    cJSON_Delete(changed);
    fingerprint_free(&fingerprint);
    line_free(&line);
}

TEST(a_changed_flag_is_recorded_and_compared_as_its_row_says) {
    for (size_t i = 0; i < COUNT_OF(trainers); i++) {
        CommandLine line = line_start(trainers[i]);
        Fingerprint fingerprint = fingerprint_of(&line);
        cJSON *defaults = as_saved(&fingerprint);
        for (const Flag *flag = flags; flag < flags + flag_count; flag++)
            if ((flag->commands & trainers[i]) && flag_is_setting(flag))
                check_row(trainers[i], flag, defaults);
        cJSON_Delete(defaults);
        fingerprint_free(&fingerprint);
        line_free(&line);
    }
}

/* A row that names a term relies on the trainer to supply it. */
TEST(each_trainer_stores_an_entry_for_every_compared_row) {
    write_model("tiny", "llama", 256);
    succeed("head -n 2 " EXAMPLES "/train.jsonl >rows.jsonl");
    succeed("sed 's/\"rejected\":/\"label\": true, \"note\":/' rows.jsonl >labelled.jsonl");
    for (size_t i = 0; i < COUNT_OF(trainers); i++) {
        const char *name = command_info(trainers[i])->name;
        cJSON *run;
        succeed("quartet %s --random_init --data_path rows.jsonl --threads 1 --output_dir %s %s",
                name, name,
                trainers[i] == PPO ? "--actor_model_name_or_path sft --critic_model_name_or_path "
                                     "reward --max_answer_seq_len 2"
                : trainers[i] == GRPO ? "--model_name_or_path sft --reward_model_name_or_path "
                                        "reward --max_answer_seq_len 2"
                : trainers[i] == DISTILL
                    ? "--model_name_or_path tiny --teacher_model_name_or_path sft "
                      "--max_answer_seq_len 2"
                : trainers[i] == KTO ? "--model_name_or_path tiny --data_path labelled.jsonl"
                                     : "--model_name_or_path tiny");
        assert_ok(json_load(scratch_path("%s", name), "run.json", &run));
        for (const Flag *flag = flags; flag < flags + flag_count; flag++)
            if ((flag->commands & trainers[i]) && is_compared(flag) &&
                !json_member(json_member(run, "terms"), flag->term ? flag->term : key_of(flag)))
                FAIL_TEST("%s stores nothing for --%s", name, flag->name);
        cJSON_Delete(run);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_says_whether_it_changes_results),
        cmocka_unit_test(the_rows_of_one_setting_give_the_trainers_one_default),
        cmocka_unit_test(a_changed_flag_is_recorded_and_compared_as_its_row_says),
        cmocka_unit_test(each_trainer_stores_an_entry_for_every_compared_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
