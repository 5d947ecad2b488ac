/* sft, reward, generate and score, from the command line. A token is a byte here. */
#include "tests/support/program.h"

#define EOS 256
#define SFT "quartet sft --random_init --model model --num_warmup_steps 0 --overwrite "
#define REWARD "quartet reward --random_init --model model --num_warmup_steps 0 --overwrite "

static int set_up(void **state) {
    (void)state;
    write_model("model", "gpt2", 512);
    scratch_file("eight",
                 "{\"prompt\": \"1:\", \"chosen\": \"one\", \"rejected\": \"no\"}\n"
                 "{\"prompt\": \"2:\", \"chosen\": \"two\", \"rejected\": \"nah\"}\n"
                 "{\"prompt\": \"3:\", \"chosen\": \"three\", \"rejected\": \"nope\"}\n"
                 "{\"prompt\": \"4:\", \"chosen\": \"four\", \"rejected\": \"nay\"}\n"
                 "{\"prompt\": \"5:\", \"chosen\": \"five\", \"rejected\": \"never\"}\n"
                 "{\"prompt\": \"6:\", \"chosen\": \"six\", \"rejected\": \"not\"}\n"
                 "{\"prompt\": \"7<|endoftext|>\", \"chosen\": \"seven\", \"rejected\": \"n\"}\n"
                 "{\"prompt\": \"7\", \"chosen\": \"ate\", \"rejected\": \"null\"}\n");
    return 0;
}

/* The last two rows differ only by an EOS within the prompt, so it must stay visible. */
TEST(without_a_pad_token_overfitted_answers_end_with_eos) {
    static const char *const answers[] = {"one",  "two", "three", "four",
                                          "five", "six", "seven", "ate"};
    succeed(SFT "--data_path eight --max_steps 250 --learning_rate 1e-2 --output_dir fitted");
    succeed("mv fitted moved");
    const cJSON *lines =
        json_lines(succeed("quartet generate --model moved --data_path eight --temperature 0").out);
    assert_int_equal(cJSON_GetArraySize(lines), 8);
    for (int i = 0; i < 8; i++) {
        const cJSON *ids = member_at(lines, i, "token_ids");
        assert_string_equal(member_at(lines, i, "answer")->valuestring, answers[i]);
        assert_int_equal(cJSON_GetArraySize(ids), strlen(answers[i]) + 1);
        assert_int_equal(cJSON_GetArrayItem(ids, (int)strlen(answers[i]))->valueint, EOS);
        assert_int_equal(cJSON_GetArraySize(member_at(lines, i, "logprobs")),
                         cJSON_GetArraySize(ids));
    }
}

TEST(the_maximum_length_does_not_change_the_loss) {
    succeed(SFT "--data_path eight --max_seq_len 64 --output_dir a");
    succeed(SFT "--data_path eight --max_seq_len 512 --output_dir b");
    assert_near(number_at(events("a", "train"), 0, "loss"),
                number_at(events("b", "train"), 0, "loss"), 0);
    succeed("cmp a/model.safetensors b/model.safetensors");
}

/* The summed loss of a row, as a mean over `count` tokens. */
static double summed_loss(const char *prompt, const char *answer, const char *flags, int count) {
    scratch_file("row", lasting_text("{\"prompt\": \"%s\", \"chosen\": \"%s\"}", prompt, answer));
    succeed(SFT "--data_path row --output_dir a %s", flags);
    return count * number_at(events("a", "train"), 0, "loss");
}

TEST(an_answer_of_three_tokens_supervises_four_and_the_whole_text_is_an_option) {
    double answer = summed_loss("twenty bytes of text", "yes", "", 4);
    double whole = summed_loss("twenty bytes of text", "yes", "--train_on all", 23);
    double prompt =
        summed_loss("twenty bytes of text", "yes", "--train_on all --max_seq_len 20", 19);
    assert_near(whole, prompt + answer, 1e-4);
    assert_below(1e-2, fabs(whole / 23 - answer / 4));
    assert_near(summed_loss("twenty bytes of text", "yes<|endoftext|>", "", 4), answer, 0);
}

TEST(a_long_prompt_and_an_equal_pair_are_skipped_and_counted) {
    scratch_file("awkward",
                 lasting_text("{\"prompt\": \"%600s\", \"chosen\": \"a\", \"rejected\": \"b\"}\n"
                              "{\"prompt\": \"p\", \"chosen\": \"same\", \"rejected\": \"same\"}\n",
                              ""));
    Outcome run =
        succeed(REWARD "--data_path eight awkward --eval_data_path awkward eight --output_dir a");
    assert_contains(run.err,
                    "training rows: 8 of 10 used (0 cut to 512 tokens); skipped: 1 with too "
                    "long a prompt, 1 with equal answers");
    assert_contains(run.err, "evaluation rows: 8 of 10 used");
    assert_near(number_at(events("a", "eval"), -1, "pairs"), 8, 0);
    assert_contains(succeed(SFT "--data_path awkward").err, "1 of 2 used");
}

TEST(an_empty_prompt_a_nul_and_broken_utf8_give_valid_json) {
    scratch_file("odd",
                 "{\"prompt\": \"\", \"chosen\": \"a\\u0000b\", \"rejected\": \"a\\u0000c\"}\n"
                 "{\"prompt\": \"\\u0000\\\"\", \"chosen\": \"x\", \"rejected\": \"\"}\n");
    succeed(SFT "--data_path odd --output_dir a");
    assert_near(number_at(events("a", "train"), 0, "tokens"), (1 + 3 + 1) + (2 + 1 + 1), 0);
    assert_contains(succeed(REWARD "--data_path odd").err, "2 of 2 used");

    /* Random weights draw random bytes, and parsing insists on UTF-8. */
    Outcome run =
        succeed("quartet generate --model a --data_path odd --max_new_tokens 60 --ignore_eos");
    assert_int_equal(cJSON_GetArraySize(member_at(json_lines(run.out), 1, "token_ids")), 60);
    assert_contains(run.out, "\"prompt\": \"\\u0000\\\"\"");
    assert_contains(run.out, "\xEF\xBF\xBD");
    assert_string_equal(
        succeed("printf '%%s\\n' '{\"text\": \"a\\u0000\"}' | quartet tokenize --model a").out,
        "[97, 0]\n");
}

/* Eight rows in updates of six leave a short last one. */
TEST(accumulation_changes_neither_gradient_norms_nor_losses) {
    static const char *const commands[] = {SFT, REWARD};
    for (size_t c = 0; c < COUNT_OF(commands); c++) {
        const char *common =
            lasting_text("%s --data_path eight --max_steps 3 --learning_rate 1e-3", commands[c]);
        succeed("%s --per_device_train_batch_size 6 --output_dir a", common);
        succeed("%s --per_device_train_batch_size 2 --gradient_accumulation_steps 3 "
                "--micro_batch_tokens 9 --gradient_checkpointing --output_dir b",
                common);
        const cJSON *whole = events("a", "train"), *parts = events("b", "train");
        assert_int_equal(cJSON_GetArraySize(parts), 3);
        for (int step = 0; step < 3; step++) {
            double norm = number_at(whole, step, "grad_norm");
            assert_near(number_at(parts, step, "grad_norm"), norm, 1e-4 * norm);
            assert_near(number_at(parts, step, "loss"), number_at(whole, step, "loss"), 1e-5);
        }
    }
}

TEST(a_reward_model_learns_and_score_repeats_its_evaluation) {
    static const char *const losses[] = {"end", "tokens"};
    for (size_t i = 0; i < COUNT_OF(losses); i++) {
        Outcome run =
            succeed(REWARD "--data_path eight --eval_data_path eight --num_train_epochs 12 "
                           "--per_device_train_batch_size 4 --eval_interval 3 --pair_loss %s "
                           "--dtype bf16 --output_dir judge",
                    losses[i]);
        assert_contains(run.out, "Beginning of Epoch 2/12, Total Micro Batches 2\n");
        assert_contains(run.out, "Iter 3: c_scores: ");
        assert_contains(run.out, "acc (higher is better) : 1.0\nsaving model ...\n");
        const cJSON *scores =
            json_lines(succeed("quartet score --model judge --data_path eight").out);
        double mean = 0;
        for (int row = 0; row < 8; row++) {
            assert_below(number_at(scores, row, "rejected_score"),
                         number_at(scores, row, "chosen_score"));
            mean += number_at(scores, row, "chosen_score") / 8;
        }
        assert_near(mean, number_at(events("judge", "eval"), -1, "chosen_score"), 1e-5);

        scratch_file("single", "{\"prompt\": \"1:\", \"answer\": \"one\"}");
        assert_near(
            number_at(json_lines(succeed("quartet score --model judge --data_path single").out), 0,
                      "score"),
            number_at(scores, 0, "chosen_score"), 1e-5);
    }
    succeed(REWARD "--model judge --data_path eight --eval_data_path eight --output_dir again");
    assert_near(number_at(events("again", "eval"), 0, "accuracy"), 1, 0); /* it kept the head */
}

TEST(the_log_and_the_metrics_have_their_promised_form) {
    Outcome run = succeed(
        SFT "--data_path eight --eval_data_path eight --print_loss --output_dir a "
            "--per_device_train_batch_size 4 --learning_rate 1e-3 --lr_scheduler_type linear");
    static const char *const lines[] = {
        "***** Running training *****\n***** Evaluating perplexity, Epoch 0/1 *****\nppl: ",
        "Beginning of Epoch 1/1, Total Micro Batches 2\nEpoch: 0, Step: 0, Rank: 0, loss = ",
        "Model Parameters: 0.000 B, Latency: ", "saving the final model ...\n"};
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_contains(run.out, lines[i]);
    const cJSON *train = events("a", "train"), *eval = events("a", "eval"),
                *summary = events("a", "summary");
    assert_near(number_at(train, 1, "step"), 2, 0);
    assert_near(number_at(train, 1, "lr"), 5e-4, 0);
    assert_below(0, number_at(train, 1, "seconds"));
    assert_near(number_at(eval, 1, "perplexity"), exp(number_at(eval, 1, "loss")), 0);
    assert_below(0, number_at(summary, 0, "planned_host_bytes"));
    assert_below(0, number_at(summary, 0, "peak_host_bytes"));
    assert_near(number_at(summary, 0, "swap_read_bytes") +
                    number_at(summary, 0, "swap_written_bytes"),
                0, 0);
}

TEST(a_run_that_diverges_fails_and_saves_no_model) {
    Outcome run =
        shell(SFT "--data_path eight --max_steps 20 --learning_rate 1e30 --output_dir wreck");
    assert_int_equal(run.exit, 1);
    assert_contains(run.err, "this update is skipped (1 so far)");
    assert_contains(run.err, "lower the learning rate");
    run = shell(SFT "--data_path eight --max_steps 1 --learning_rate 1e30 --output_dir wreck");
    assert_int_equal(run.exit, 1);
    assert_contains(run.err, "has diverged");
    assert_string_equal(succeed("find wreck -type f -printf '%%f\\n' | sort -u").out,
                        "config.yaml\nmetrics.jsonl\nrun.json\n");
}

TEST(a_save_replaces_an_earlier_model_whole_or_not_at_all) {
    succeed(SFT "--data_path eight --max_shard_size 40K --output_dir kept && touch kept/merges.txt "
                "&& cp -r kept copy");
    Outcome run =
        shell("(trap '' XFSZ; ulimit -f 40; " SFT "--data_path eight --seed 1 --output_dir kept)");
    assert_int_equal(run.exit, 1);
    assert_contains(run.err, "File too large");
    succeed("diff -r -x .new-run kept copy");
    assert_string_equal(
        succeed(SFT "--data_path eight --output_dir kept >/dev/null && LC_ALL=C ls -A kept").out,
        "README.md\nconfig.json\nconfig.yaml\ngeneration_config.json\nmerges.txt.kept\nmetrics."
        "jsonl\nmodel."
        "safetensors\nreport.html\n"
        "run.json\ntokenizer.json\ntokenizer_config.json\n");
}

TEST(a_given_rate_reaches_lora_when_nothing_else_trains_and_that_needs_a_rank) {
#define LORA SFT "--data_path eight --max_steps 3 --lora_dim 2 --only_optimize_lora "
    succeed(LORA "--learning_rate 0.02 --output_dir by_rate && " LORA
                 "--lora_learning_rate 0.02 --output_dir by_own && " LORA
                 "--learning_rate 7 --lora_learning_rate 0.02 --output_dir by_both && "
                 "cmp by_rate/model.safetensors by_own/model.safetensors && "
                 "cmp by_both/model.safetensors by_own/model.safetensors");
    assert_near(number_at(events("by_rate", "train"), 0, "lr"), 0.02, 0);
    assert_contains(succeed(LORA "--no_save").err, "at a learning rate of 0.0005;");
    assert_refused(shell(SFT "--data_path eight --only_optimize_lora"), 2, "pass --lora_dim");
}

TEST(a_terminal_gets_a_progress_bar_with_the_time_left_and_a_file_does_not) {
    Outcome run = succeed("script -qec '\"$QUARTET\" sft --random_init --model model --data_path "
                          "eight --max_steps 2' /dev/null");
    assert_contains(run.out, "sft [############------------]  50%  0:00:0");
    assert_contains(run.out, ", 0:00:00 left");
    assert_null(strchr(succeed(SFT "--data_path eight --max_steps 2").err, '\r'));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_a_pad_token_overfitted_answers_end_with_eos),
        cmocka_unit_test(the_maximum_length_does_not_change_the_loss),
        cmocka_unit_test(an_answer_of_three_tokens_supervises_four_and_the_whole_text_is_an_option),
        cmocka_unit_test(a_long_prompt_and_an_equal_pair_are_skipped_and_counted),
        cmocka_unit_test(an_empty_prompt_a_nul_and_broken_utf8_give_valid_json),
        cmocka_unit_test(accumulation_changes_neither_gradient_norms_nor_losses),
        cmocka_unit_test(a_reward_model_learns_and_score_repeats_its_evaluation),
        cmocka_unit_test(the_log_and_the_metrics_have_their_promised_form),
        cmocka_unit_test(a_run_that_diverges_fails_and_saves_no_model),
        cmocka_unit_test(a_save_replaces_an_earlier_model_whole_or_not_at_all),
        cmocka_unit_test(a_given_rate_reaches_lora_when_nothing_else_trains_and_that_needs_a_rank),
        cmocka_unit_test(a_terminal_gets_a_progress_bar_with_the_time_left_and_a_file_does_not),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
