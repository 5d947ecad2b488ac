/* Step 3, in three files: ppo_setup.c builds a run, ppo.c drives it, ppo_log.c reports on it. The
 * algorithm is in quartet.c. */
#pragma once

#include "orchestrator/course.h"
#include "orchestrator/dataset.h"
#include "orchestrator/quartet.h"
#include "orchestrator/run.h"
#include "orchestrator/source.h"
#include "orchestrator/watch.h"
#include "reward/judge.h"

typedef struct {
    Run run;
    Dataset data;
    Source actor, critic, ref, reward;
    Course course;
    Judge judge;
    Quartet quartet;
    Rollout rollout;
    Watch watch;
    double smoothed_reward;
} Ppo;

/* Checks the input, plans, and loads the models unless the run is dry. Close on failure too. */
MUST_USE Status ppo_open(Ppo *ppo, const Settings *settings);
void ppo_close(Ppo *ppo);

/* As saving_check_folder(), for both folders that step 3 writes. */
MUST_USE Status ppo_check_folders(const char *output_dir, const Source *source);

MUST_USE Status ppo_print_answers(const Ppo *ppo, Lesson lesson);
MUST_USE Status ppo_log_step(Ppo *ppo, Lesson lesson, const PpoReport *report, double seconds);
