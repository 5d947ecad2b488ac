#include "orchestrator/infer/policy_evaluation.h"

#include <math.h>
#include <stdio.h>

#include "base/log.h"
#include "orchestrator/infer/turns.h"
#include "orchestrator/setup/placement.h"
#include "reward/scorer.h"

Status policy_evaluation_open(PolicyEvaluation *evaluation, PolicyEvaluationOptions options,
                              int samples) {
    *evaluation = (PolicyEvaluation){options, .samples = samples};
    return run_open(&evaluation->run, options.run, options.output_dir);
}

void policy_evaluation_close(PolicyEvaluation *evaluation) {
    engine_destroy(evaluation->engine);
    run_close(&evaluation->run);
    for (int i = 0; i < evaluation->count; i++)
        rollout_free(&evaluation->policies[i].rollout);
}

Status policy_evaluation_add(PolicyEvaluation *evaluation, Policy policy, const Examples *prompts,
                             RolloutLimits limits) {
    Rollout *rollout = &evaluation->policies[evaluation->count].rollout;
    policy.prompts = prompts;
    policy.usual_prompt = examples_usual_prompt(prompts);
    policy.common_prompt = examples_common_prompt(prompts);
    evaluation->policies[evaluation->count++] = policy;
    TRY(rollout_create(rollout, limits));
    for (int i = 0; i < prompts->count && rollout->count < limits.episodes; i++) {
        uint64_t key = episode_key(evaluation->options.run->seed, i);
        for (int n = 0; n < evaluation->samples; n++)
            episodes_add(rollout, prompts, i, n == 0 ? key : random_derive(key, n));
    }
    return OK;
}

/* `checker` is zeroed, and the caller closes it. */
static Status generate(PolicyEvaluation *evaluation, Policy *policy, Role role, Checker *checker) {
    CheckerOptions checking = evaluation->options.checker;
    bool checked = checker_is_given(&checking);
    GenerationOptions generation = evaluation->options.generation;
    const Rollout *all = &policy->rollout;
    EngineOptions options = model_folder_engine(policy->model, &evaluation->run, "model",
                                                HEAD_TOKENS, generation.temperature);
    generation_configure(&options, &generation, policy->prompter);
    options.generation = all->limits;
    options.usual_prompt = policy->usual_prompt;
    options.common_prompt = policy->common_prompt;
    options.generation.episodes = MIN(all->count, evaluation->options.batch_size);
    turns_plan(&options, checking.max_turns);
    int at_once = (int)MIN(all->count, BATCHES_PER_CALL *
                                           run_rows(&evaluation->run, options.generation.episodes));
    if (checked) {
        TRY(checker_open(checker, checking, &policy->prompter->encoder, evaluation->run.world,
                         at_once));
        TRY(checker_check_rows(checker, policy->prompts));
        TRY(checker_start(checker));
    }
    TRY(run_load_frozen(&evaluation->run, &options, role, &evaluation->engine));

    progress_begin("generate", 0, all->count);
    for (int first = 0; first < all->count; first += at_once) {
        Rollout batch = rollout_slice(all, first, at_once);
        TRY(turns_play(evaluation->engine, &batch,
                       model_folder_stop_tokens(policy->prompter, generation.ignore_eos),
                       checked ? checker : NULL, NULL));
        progress_update(first + batch.count);
    }
    progress_end();
    evaluation->scored = checked;
    return checked ? checker_finish(checker) : OK;
}

Status policy_evaluation_generate(PolicyEvaluation *evaluation, Role role) {
    for (int i = 0; i < evaluation->count; i++) {
        Checker checker = {0};
        Status status = generate(evaluation, &evaluation->policies[i], role, &checker);
        checker_close(&checker);
        TRY(status);
    }
    return OK;
}

/* Of the answers that are there, and of the prompts in the reward model's tokens. */
static Status measure(ModelFolder *reward, const Rollout *rollout, RolloutLimits *limits) {
    *limits = (RolloutLimits){.episodes = rollout->count};
    for (const Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++) {
        int length;
        TRY(scorer_prompt_length(&reward->encoder, e->prompt, &length));
        limits->prompt_length = MAX(limits->prompt_length, length);
        limits->answer_length = MAX(limits->answer_length, episode_answer(e).count);
    }
    return OK;
}

Status policy_evaluation_score(PolicyEvaluation *evaluation, ModelFolder *reward, Role role) {
    Policy *policies = evaluation->policies;
    int count = evaluation->count;
    Scorer scorers[MAX_POLICIES] = {0};
    EngineOptions options =
        model_folder_engine(reward, &evaluation->run, "reward model", HEAD_SCALAR,
                            evaluation->options.generation.temperature);
    CallSizes *calls = &options.calls;
    Status status;
    for (int i = 0; i < count; i++) {
        const Rollout *rollout = &policies[i].rollout;
        RolloutLimits limits;
        TRY_GOTO(measure(reward, rollout, &limits));
        TRY_GOTO(scorer_create(&scorers[i], &reward->encoder, reward->config.context,
                               &policies[i].prompter->encoder, limits));
        calls->longest_group = MAX(calls->longest_group, scorers[i].limit);
        calls->most_tokens = MAX(calls->most_tokens, (int64_t)scorers[i].limit * rollout->count);
    }
    TRY_GOTO(run_load_frozen(&evaluation->run, &options, role, &evaluation->engine));
    for (int i = 0; i < count; i++) {
        scorers[i].engine = evaluation->engine;
        scorers[i].warned = i > 0 && scorers[i - 1].warned;
        TRY_GOTO(reward_score(scorer_source(&scorers[i]), &policies[i].rollout));
    }
    evaluation->scored = true;
done:
    for (int i = 0; i < count; i++)
        scorer_free(&scorers[i]);
    return status;
}

/* The prompt and the answer as one text. Where a template stood between them, white space does. */
static Status print_episode(const ModelFolder *model, const Episode *episode, bool scored) {
    Text words = {0}, line = {0};
    Status status;
    prompt_write_text(&words, episode->prompt);
    if (model->encoder.chat.present || is_conversation(episode->prompt))
        text_add(&words, "\n");
    TRY_GOTO(episode_decode_turns(&words, model, episode));
    text_append_printable(&line, str_trim(text_str(&words)));
    if (episode_is_cut(episode))
        text_printf(&line, "\n\n(cut off at %d tokens)", episode_answer(episode).count);
    if (scored)
        text_printf(&line, "\n\nscore: %s", decimal(episode->score).text);
    text_add(&line, "\n");
    status = print_line(&line);
done:
    text_free(&words);
    text_free(&line);
    return status;
}

/* Beside a checker's pass rates, figures have four decimals as those do, and models their names.
 * Otherwise the lines match DeepSpeed-Chat's, with its labels and every digit. */
static Decimal figure(const PolicyEvaluation *evaluation, double value) {
    Decimal shown = decimal(value);
    if (checker_is_given(&evaluation->options.checker))
        snprintf(shown.text, sizeof shown.text, "%.4f", value);
    return shown;
}

static const char *name_of(const PolicyEvaluation *evaluation, const Policy *policy) {
    return checker_is_given(&evaluation->options.checker) ? policy->model->name : policy->label;
}

/* A tie is half a win. Answers to one prompt are not independent, so the error is over prompts. */
static void print_win_rate(const PolicyEvaluation *evaluation) {
    const Rollout *baseline = &evaluation->policies[0].rollout;
    const Rollout *policy = &evaluation->policies[1].rollout;
    int samples = evaluation->samples;
    int wins = 0, ties = 0, prompts = policy->count / samples;
    double squares = 0;
    for (int first = 0; first < policy->count; first += samples) {
        double share = 0;
        for (int n = first; n < first + samples; n++) {
            double ours = policy->episodes[n].score, theirs = baseline->episodes[n].score;
            wins += ours > theirs;
            ties += ours == theirs;
            share += (ours > theirs ? 1 : ours == theirs ? 0.5 : 0) / samples;
        }
        squares += share * share;
    }
    double rate = (wins + 0.5 * ties) / policy->count;
    double variance = fmax(0, squares / prompts - rate * rate);
    log_result("win rate: %s, standard error: %s, wins: %d, ties: %d, losses: %d",
               figure(evaluation, rate).text, figure(evaluation, sqrt(variance / prompts)).text,
               wins, ties, policy->count - wins - ties);
}

Status policy_evaluation_print_answers(const PolicyEvaluation *evaluation) {
    const Policy *policies = evaluation->policies, *end = policies + evaluation->count;
    bool greedy = evaluation->options.generation.temperature == 0;
    for (int first = 0; first < policies->rollout.count; first += evaluation->samples) {
        for (const Policy *p = policies; p < end; p++) {
            log_result("==========%s: %s=========\n", p->label, greedy ? "Greedy" : "Sampled");
            for (int n = first; n < first + evaluation->samples; n++)
                TRY(print_episode(p->model, &p->rollout.episodes[n], evaluation->scored));
        }
        log_result("====================prompt end=============================\n");
    }
    return OK;
}

void policy_evaluation_print_summary(const PolicyEvaluation *evaluation) {
    const Policy *policies = evaluation->policies, *end = policies + evaluation->count;
    for (const Policy *p = policies; p < end; p++) {
        int cut = 0;
        for (int i = 0; i < p->rollout.count; i++)
            cut += episode_is_cut(&p->rollout.episodes[i]);
        log_result("%s answers cut off: %d of %d", name_of(evaluation, p), cut, p->rollout.count);
    }
    for (const Policy *p = policies; p < end && evaluation->scored; p++)
        log_result("%s mean score: %s", name_of(evaluation, p),
                   figure(evaluation, reward_mean_score(&p->rollout)).text);
    if (evaluation->scored && evaluation->count == 2)
        print_win_rate(evaluation);
}
