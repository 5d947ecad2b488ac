/* Ways of cutting up the same work give the same gradient; and dropout's gradient is right. */
#include "actor/actor.h"
#include "base/random.h"
#include "critic/advantage.h"
#include "critic/critic.h"
#include "engine/internal.h"
#include "reward/pairwise_loss.h"
#include "tests/support/models.h"

enum { ROWS = 5, PROMPT = 6, LONGEST = 100 };

/* Answers of very different lengths, so that a mean of means would show. */
static Rollout uneven_rollout(void) {
    static const int lengths[ROWS] = {1, 3, 20, LONGEST, 2};
    Rollout rollout;
    assert_ok(rollout_create(&rollout, (RolloutLimits){ROWS, PROMPT, LONGEST}));
    for (int i = 0; i < ROWS; i++) {
        int32_t prompt[PROMPT];
        Episode *episode = &rollout.episodes[i];
        random_ids(prompt, PROMPT, 0);
        rollout_add(&rollout, (Tokens){prompt, PROMPT}, (Str){0}, i);
        episode->answer_length = lengths[i];
        random_ids(episode->ids + PROMPT, lengths[i], i + 1);
        for (int k = 0; k < lengths[i]; k++) {
            episode->logprobs[k] = -3.6f;
            episode->advantages[k] = episode->returns[k] = random_normal(random_derive(i, k));
        }
    }
    return rollout;
}

typedef enum { SFT, ACTOR, PAIRS, CRITIC, LOSS_COUNT } Loss;

static double learn(Engine *engine, Loss loss, Rollout *rollout) {
    Sequences texts = rollout_sequences(rollout);
    PairwiseLoss pair;
    PolicyLoss policy;
    double value;
    if (loss == SFT) {
        assert_ok(actor_train_sft(engine, texts, 1, &value));
    } else if (loss == ACTOR) {
        assert_ok(actor_train_ppo(engine, rollout, (PolicyUpdate){0.2, .weight = 1}, &policy));
        value = policy.loss;
    } else if (loss == CRITIC) {
        assert_ok(critic_train(&(Critic){.engine = engine}, rollout, 0.2, &value));
    } else {
        Sequence pairs[2 * ROWS];
        for (int i = 0; i < 2 * ROWS; i++) {
            pairs[i] = texts.items[(i + 1) / 2 % ROWS];
            pairs[i].joins_previous = i % 2;
        }
        assert_ok(pairwise_loss_train(engine, (Sequences){pairs, 2 * ROWS}, &pair));
        value = pair.loss;
    }
    return value;
}

static Engine *open_for(Runtime *runtime, const char *family, Loss loss, Training training) {
    bool language = loss == SFT || loss == ACTOR;
    return open_engine(
        runtime, (EngineOptions){.folder = fixture_path(family, language ? "policy" : "scorer"),
                                 .head = language ? HEAD_TOKENS : HEAD_SCALAR,
                                 .training = &training});
}

static void check_splits(Loss loss, double dropout) {
    static const int token_limits[] = {1024, 110, 30, 1}; /* from all rows at once to one each */
    Rollout rollout = uneven_rollout();
    float *whole = NULL;
    for (size_t i = 0; i < COUNT_OF(token_limits); i++) {
        Runtime *runtime =
            open_lazy_runtime((RuntimeOptions){.micro_batch_tokens = token_limits[i]});
        Engine *engine = open_for(runtime, "llama3-tied", loss, (Training){.dropout = dropout});
        learn(engine, loss, &rollout);
        float *gradients = export_all(engine, VIEW_GRADIENTS);
        if (whole) {
            assert_same_tensors(engine_model(engine), gradients, whole, "a split");
            free(gradients);
        } else {
            whole = gradients;
        }
        engine_destroy(engine);
        close_runtime(runtime);
    }
    free(whole);
    rollout_free(&rollout);
}

TEST(every_split_into_micro_batches_gives_the_same_gradient) {
    for (Loss loss = 0; loss < LOSS_COUNT; loss++) {
        check_splits(loss, 0);
        check_splits(loss, 0.2);
    }
}

TEST(answers_that_share_a_parent_span_give_the_gradient_of_separate_rows) {
    Rollout rollout = uneven_rollout();
    rollout.episodes[3].answer_length = 40; /* within every fixture's context */
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    Runtime *singly = open_lazy_runtime((RuntimeOptions){.micro_batch_tokens = 1});
    for (int round = 0; round < 2 * FIXTURE_FAMILIES; round++) {
        int family = round / 2;
        bool joined = round % 2; /* otherwise only a short one joins the one before it */
        Engine *apart = open_for(singly, fixture_families[family], SFT, (Training){0});
        Engine *shared = open_for(runtime, fixture_families[family], SFT, (Training){0});
        double apart_loss = learn(apart, SFT, &rollout), shared_loss;
        Sequences group = rollout_sequences(&rollout);
        for (int i = 0; i < ROWS; i++)
            rollout.sequences[i].joins_previous = joined && i > 0;
        BatchSize size = batch_measure(group, (Packing){.share_prefixes = true});
        int spared = joined ? (ROWS - 1) * (PROMPT - 1) : PROMPT - 1 + PROMPT;
        assert_int_equal(size.tokens, sequences_tokens(group) - spared);
        assert_ok(actor_train_sft(shared, group, 1, &shared_loss));

        float *expected = export_all(apart, VIEW_GRADIENTS),
              *actual = export_all(shared, VIEW_GRADIENTS);
        assert_near(shared_loss, apart_loss, 1e-5);
        assert_same_tensors(engine_model(shared), actual, expected, fixture_families[family]);
        free(expected), free(actual);
        engine_destroy(apart), engine_destroy(shared);
    }
    close_runtime(runtime), close_runtime(singly);
    rollout_free(&rollout);
}

/* The loss with one segment's weights moved by `distance` times `direction`. */
static double loss_along(Engine *engine, Rollout *rollout, Extent segment, const float *weights,
                         const float *direction, double distance) {
    float *moved;
    assert_ok(ALLOC(moved, segment.count));
    for (size_t i = 0; i < segment.count; i++)
        moved[i] = weights[i] + distance * direction[i];
    assert_ok(store_write(engine->store, VIEW_MASTERS, segment, moved));
    free(moved);
    return learn(engine, SFT, rollout);
}

/* The masks depend on the number of updates, and there are none; so the loss is a fixed function.
 */
static void check_by_differences(Engine *engine, Rollout *rollout, Extent segment) {
    float *weights, *gradient;
    double norm = 0;
    assert_ok(ALLOC(weights, segment.count));
    assert_ok(ALLOC(gradient, segment.count));
    store_drop_gradients(engine->store);
    learn(engine, SFT, rollout);
    assert_ok(store_read(engine->store, VIEW_WEIGHTS, segment, weights));
    assert_ok(store_read(engine->store, VIEW_GRADIENTS, segment, gradient));
    for (size_t i = 0; i < segment.count; i++)
        norm = hypot(norm, gradient[i]);
    double step = 3e-3, up = loss_along(engine, rollout, segment, weights, gradient, step / norm);
    double down = loss_along(engine, rollout, segment, weights, gradient, -step / norm);
    loss_along(engine, rollout, segment, weights, gradient, 0);
    /* fp32 noise and ReLU's kinks allow no better; a mask that differed would be off by 20%. */
    assert_near((up - down) / (2 * step), norm, 1e-2 * norm);
    free(weights), free(gradient);
}

TEST(the_gradient_under_dropout_matches_finite_differences) {
    Rollout rollout = uneven_rollout();
    rollout.episodes[3].answer_length = 40;
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    for (int family = 0; family < FIXTURE_FAMILIES; family++) {
        Engine *engine =
            open_for(runtime, fixture_families[family], SFT, (Training){.dropout = 0.3});
        engine->options.memory.recompute = family % 2 == 0; /* it takes less room */
        const Model *model = engine_model(engine);
        for (int segment = 0; segment < model->segment_count; segment++)
            if (model->segments[segment].size > 0)
                check_by_differences(engine, &rollout,
                                     (Extent){segment, 0, model->segments[segment].size});
        engine_destroy(engine);
    }
    close_runtime(runtime);
    rollout_free(&rollout);
}

TEST(dropout_changes_with_each_update_and_is_off_in_evaluation) {
    Rollout rollout = uneven_rollout();
    rollout.episodes[3].answer_length = 40;
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    Engine *plain = open_for(runtime, "gpt2", SFT, (Training){0});
    Engine *dropping = open_for(runtime, "gpt2", SFT, (Training){.dropout = 0.3});
    double without = learn(plain, SFT, &rollout), first = learn(dropping, SFT, &rollout), evaluated;
    apply_update(dropping); /* at rate 0 */
    assert_below(1e-3, fabs(first - without));
    assert_below(1e-3, fabs(first - learn(dropping, SFT, &rollout)));
    assert_ok(actor_text_loss(dropping, rollout_sequences(&rollout), &evaluated));
    assert_near(evaluated, without, 0);
    engine_destroy(plain), engine_destroy(dropping);
    close_runtime(runtime);
    rollout_free(&rollout);
}

TEST(dropout_drops_its_share_and_keeps_the_mean) {
    enum { TOKENS = 100, WIDTH = 1000 };
    static float values[TOKENS * WIDTH];
    uint32_t seeds[TOKENS];
    Runtime *runtime;
    double dropped = 0, sum = 0;
    assert_ok(runtime_create((RuntimeOptions){0}, &runtime));
    for (int i = 0; i < TOKENS * WIDTH; i++) {
        values[i] = 1;
        seeds[i / WIDTH] = i / WIDTH;
    }
    op_dropout(runtime->streams.compute,
               (DropoutOp){
                   TOKENS, WIDTH, {0.1f, 0, seeds}, .in = buf_f32(values), .out = buf_f32(values)});
    for (int i = 0; i < TOKENS * WIDTH; i++) {
        dropped += values[i] == 0;
        sum += values[i];
    }
    assert_near(dropped / (TOKENS * WIDTH), 0.1, 0.004); /* four standard errors */
    assert_near(sum / (TOKENS * WIDTH), 1, 0.005);
    runtime_destroy(runtime);
}

/* Only the outputs from position WANTED on count. */
enum { WANTED = 7 };

static void weigh_late_outputs(void *sequences, GroupOutputs reading) {
    Sequence sequence = ((const Sequence *)sequences)[reading.first];
    for (int at = WANTED; at < sequence.length; at++)
        reading.derivatives[at - sequence.first_output] =
            reading.outputs[at - sequence.first_output];
}

/* With an output at every token, the last block has nothing to leave out. */
TEST(the_last_block_at_the_picks_alone_gives_the_gradient_of_the_whole_block) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    int32_t ids[2][13];
    random_ids(ids[0], 13, 1), random_ids(ids[1], 13, 2);
    for (int i = 0; i < 2 * FIXTURE_FAMILIES; i++) {
        Engine *engine =
            open_for(runtime, fixture_families[i / 2], i % 2 ? CRITIC : SFT, training_at(0));
        float *gradients[2];
        for (int whole = 0; whole < 2; whole++) {
            Sequence rows[] = {{ids[0], 12, .first_output = whole ? 0 : WANTED},
                               {ids[1], 8, .first_output = whole ? 0 : WANTED}};
            assert_ok(engine_train(engine, (Sequences){rows, 2},
                                   (Objective){weigh_late_outputs, rows, 0}, 1));
            gradients[whole] = export_all(engine, VIEW_GRADIENTS);
            apply_update(engine);
        }
        assert_same_tensors(engine_model(engine), gradients[0], gradients[1],
                            fixture_families[i / 2]);
        free(gradients[0]), free(gradients[1]);
        engine_destroy(engine);
    }
    close_runtime(runtime);
}

TEST(a_critic_that_takes_the_old_values_from_its_training_pass_learns_the_same) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){.micro_batch_tokens = 30});
    Critic critic = {open_for(runtime, "opt", CRITIC, training_at(0)), .offset = 0.3};
    Rollout rollouts[2] = {uneven_rollout(), uneven_rollout()};
    float *gradients[2];
    double losses[2];
    for (int i = 0; i < 2 * ROWS; i++) {
        Episode *episode = &rollouts[i % 2].episodes[i / 2];
        memcpy(episode->rewards, episode->returns, episode->answer_length * sizeof(float));
    }
    assert_ok(critic_values(&critic, &rollouts[0]));
    advantage_gae(&rollouts[0], 0.9, 0.8);
    assert_ok(critic_train(&critic, &rollouts[0], 0.2, &losses[0]));
    gradients[0] = export_all(critic.engine, VIEW_GRADIENTS);
    apply_update(critic.engine);
    assert_ok(critic_values_and_train(&critic, &rollouts[1], 0.9, 0.8, &losses[1]));
    gradients[1] = export_all(critic.engine, VIEW_GRADIENTS);

    assert_same_tensors(engine_model(critic.engine), gradients[1], gradients[0], "critic");
    assert_near(losses[1], losses[0], 1e-6);
    for (int i = 0; i < ROWS; i++)
        for (int k = 0; k < rollouts[0].episodes[i].answer_length; k++)
            assert_near(rollouts[1].episodes[i].advantages[k],
                        rollouts[0].episodes[i].advantages[k], 1e-5);
    for (int i = 0; i < 2; i++)
        free(gradients[i]), rollout_free(&rollouts[i]);
    engine_destroy(critic.engine);
    close_runtime(runtime);
}

TEST(an_actor_that_takes_the_old_logprobs_from_its_training_pass_learns_the_same) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    Engine *actor = open_for(runtime, "qwen2", ACTOR, training_at(0));
    Rollout rollout = uneven_rollout();
    float logprobs[ROWS * LONGEST], *gradients[2];
    PolicyLoss loss;
    assert_ok(actor_train_ppo(actor, &rollout, (PolicyUpdate){0.2, 1, .unchanged = true}, &loss));
    assert_below(0.2, loss.largest_drift); /* of the numbers that it replaced */
    gradients[0] = export_all(actor, VIEW_GRADIENTS);
    apply_update(actor);

    evaluate_outputs(actor, rollout_sequences(&rollout), logprobs);
    for (int i = 0, at = 0; i < ROWS; i++)
        for (int k = 0; k < rollout.episodes[i].answer_length; k++)
            assert_near(rollout.episodes[i].logprobs[k], logprobs[at++], 1e-6);
    learn(actor, ACTOR, &rollout);
    gradients[1] = export_all(actor, VIEW_GRADIENTS);
    assert_same_tensors(engine_model(actor), gradients[0], gradients[1], "actor");
    free(gradients[0]), free(gradients[1]), rollout_free(&rollout);
    engine_destroy(actor);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_split_into_micro_batches_gives_the_same_gradient),
        cmocka_unit_test(answers_that_share_a_parent_span_give_the_gradient_of_separate_rows),
        cmocka_unit_test(the_gradient_under_dropout_matches_finite_differences),
        cmocka_unit_test(dropout_changes_with_each_update_and_is_off_in_evaluation),
        cmocka_unit_test(dropout_drops_its_share_and_keeps_the_mean),
        cmocka_unit_test(the_last_block_at_the_picks_alone_gives_the_gradient_of_the_whole_block),
        cmocka_unit_test(a_critic_that_takes_the_old_values_from_its_training_pass_learns_the_same),
        cmocka_unit_test(
            an_actor_that_takes_the_old_logprobs_from_its_training_pass_learns_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
