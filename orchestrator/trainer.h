/* What the two stages that train one model have in common: all but the loss and the log lines. */
#pragma once

#include "orchestrator/course.h"
#include "orchestrator/dataset.h"
#include "orchestrator/run.h"
#include "orchestrator/source.h"

typedef struct {
    Run run;
    Dataset data;
    Source source;
    Course course;
    Engine *engine;
    Sequence *batch; /* room for one step's */
} Trainer;

/* Checks the input, plans, and loads the model unless the run is dry. Close on failure too. */
MUST_USE Status trainer_open(Trainer *trainer, const Settings *settings, Stage stage,
                             ExampleKind kind);
void trainer_close(Trainer *trainer);

/* Adds the gradient of one update's loss to the engine. */
typedef Status Learn(Engine *engine, Sequences sequences, double *loss);

typedef struct {
    double loss, seconds;
    int64_t tokens; /* of the texts, prompts and terminators included */
} StepReport;

/* Learns, updates and records. */
MUST_USE Status trainer_step(Trainer *trainer, Lesson lesson, Learn *learn, StepReport *report);

/* Saves the model, after printing `announcement`, and ends the metrics. */
MUST_USE Status trainer_finish(Trainer *trainer, const char *announcement);
