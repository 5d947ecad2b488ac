/* A policy and a checker take turns, in training and outside it. */
#pragma once

#include "engine/engine.h"
#include "reward/checker.h"

/* Makes room in an engine's generation for later turns, whose prompts hold all that came before. */
void turns_plan(EngineOptions *options, int max_turns);

/* Plays the rollout's new episodes to their ends, and sets their scores to the checker's. Without a
 * checker, each is one answer. Adds to *waited, unless NULL, the seconds in which only the checker
 * worked. */
MUST_USE Status turns_play(Engine *policy, Rollout *rollout, StopTokens stops, Checker *checker,
                           double *waited);
