/* Code that judges answers: the user's program or server, or a grader of ours. It hears of each
 * turn as that ends, while others are still decoded, and answers with a score or an observation.
 *
 * Only the first rank asks, and the others receive its result. So all fail together, with
 * ERR_CHECKER, and can still save the run. */
#pragma once

#include "data/examples/examples.h"
#include "engine/comm/world.h"
#include "engine/decode/stop_strings.h"
#include "reward/checker_pool.h"
#include "reward/replies.h"

/* Zeroed, it is closed. */
typedef struct {
    CheckerOptions options;
    const Encoder *policy;
    World *world;
    PartNames names;

    CheckerPool *program, *server;                                    /* each may be NULL */
    enum { BATCHES_UNTRIED, BATCHES_TAKEN, BATCHES_REFUSED } batches; /* by the server */
    ReplyReader reader;
    const Rollout *rollout;   /* of the round that is under way */
    StopStrings stop_strings; /* likewise */
    int capacity;
    Verdict *verdicts;  /* [capacity] */
    Text *observations; /* [capacity] */

    /* Scratch. */
    Encoder encoder; /* a fork of the policy's, for observations */
    Text words, between, answer;
    TokenList ids;
} Checker;

/* Refuses flags that would have no effect. */
MUST_USE Status checker_check_options(const CheckerOptions *options);

/* For rollouts of up to `episodes`. Borrows the encoder and the world. Close on failure too. */
MUST_USE Status checker_open(Checker *checker, CheckerOptions options, const Encoder *policy,
                             World *world, int episodes);
/* Refuses a row that lacks a label, or has one that the grader cannot use. */
MUST_USE Status checker_check_rows(const Checker *checker, const Examples *prompts);
/* Starts the program, which a dry run leaves out. */
MUST_USE Status checker_start(Checker *checker);
/* On all ranks, after the last step and before the models are saved: ends the program, and fails if
 * it still had a score to give. */
MUST_USE Status checker_finish(Checker *checker);
void checker_close(Checker *checker);

/* A round is one turn of each of a rollout's open episodes. All ranks begin it, submit each episode
 * once its turn has ended, in any order, and end it. That adds to the scores, and either closes an
 * episode or appends an observation to it. */
void checker_begin_round(Checker *checker, const Rollout *rollout, StopStrings stop_strings);
MUST_USE Status checker_submit(Checker *checker, const Episode *episode);
MUST_USE Status checker_end_round(Checker *checker, Rollout *rollout);
