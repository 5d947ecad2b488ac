/* The table of flags, which drives parsing, defaults, --help, the manual, the shell's completion,
 * run.json and the comparison on --resume. */
#pragma once

#include <stddef.h>

#include "orchestrator/settings.h"

/* Bits, so that a flag can name a set of commands. */
typedef enum {
    SFT = 1 << 0,
    REWARD = 1 << 1,
    PPO = 1 << 2,
    PIPELINE = 1 << 3,
    GENERATE = 1 << 4,
    SCORE = 1 << 5,
    TOKENIZE = 1 << 6,
    ESTIMATE = 1 << 7,
    NVME_TUNE = 1 << 8,
    SELFTEST = 1 << 9,
    DATA = 1 << 10,
    DPO = 1 << 11,
    EVAL = 1 << 12,
    CHAT = 1 << 13,
    LAUNCHER = 1 << 14,
    REPORT = 1 << 15,
    GRPO = 1 << 16,
    KTO = 1 << 17,
    EXPORT = 1 << 18,
    DISTILL = 1 << 20,
} Command;

enum {
    ONE_MODEL = SFT | REWARD | DPO | KTO | DISTILL,
    RL = PPO | GRPO,
    STEPS = SFT | REWARD | DPO | PPO, /* DeepSpeed-Chat's */
    TRAINERS = STEPS | GRPO | KTO | DISTILL,
    TRAINING = TRAINERS | PIPELINE,
    INFERRING = GENERATE | SCORE | EVAL | CHAT,
    COMPUTING = TRAINING | INFERRING,
    CONFIGURABLE = INT32_MAX & ~(LAUNCHER | REPORT),
};

/* Commands, and above them those in which the name is DeepSpeed-Chat's too. Among a command's
 * names, a prefix is looked for in theirs first, so that ours never change what it means. */
typedef uint64_t Scope;
#define UPSTREAM(commands) ((Scope)((commands) & ~(GRPO | KTO | DISTILL)) << 32 | (commands))

/* With the type of the setting. */
typedef enum {
    FLAG_SWITCH,  /* bool */
    FLAG_INTEGER, /* int */
    FLAG_NUMBER,  /* double */
    FLAG_SIZE,    /* uint64_t bytes, written as 500M or 4G */
    FLAG_CHOICE,  /* int, an index into `choices` */
    FLAG_TEXT,    /* const char * */
    FLAG_FLAGS,   /* const char *: the next word, though it starts with a dash or is empty */
    FLAG_LIST,    /* Words */
} FlagKind;

typedef enum {
    OPTIONAL,
    REQUIRED,
    /* These two set nothing. */
    UNNEEDED,    /* tunes only DeepSpeed's machinery; accepted, with `help` as the reason */
    UNSUPPORTED, /* refused, with `help` as the way out */
} FlagUse;

/* Whether a flag changes results, and so what --resume does about it. Every row must say. All but
 * the last are recorded in checkpoints and run.json, and inherited when the flag is unset. */
typedef enum {
    MUST_MATCH = 1,  /* a checkpoint means nothing under another value, so a change is refused */
    WARN_IF_CHANGED, /* it changes results, so a change is named */
    INHERITED,       /* it changes no result, or only through flags that are compared */
    PER_ATTEMPT,     /* it belongs to the machine or to one command line */
} OnResume;

/* A row without a name is the heading of those below it. */
typedef struct {
    const char *name; /* without its dashes */
    Scope commands;
    OnResume on_resume;
    FlagKind kind;
    size_t offset; /* in Settings */
    double least, most;
    const char *const *choices;
    FlagUse use;
    double initial; /* the default of a number, a size or a choice; may be AUTO */
    const char *initial_text;
    const char *help;

    /* How the run fingerprint stores a flag that is compared. As a rule that is "--name" and the
     * value, unless the trainer has given the value in force under that name. */
    const char *term; /* the trainer's entry that stands for it, such as "step_rows"; or NULL */
    const char *stored_auto; /* the spelling of AUTO, unless it is "auto" */
    bool stored_as_repr;     /* a number as Python spells it, 0.0 and not 0 */
    bool secret;             /* it may hold a credential, so files say only whether it is set */
} Flag;

/* Another name for a flag. One of a single letter takes a single dash. */
typedef struct {
    const char *name;
    Scope commands;
    const char *flag;
    const char *value; /* if not NULL, the alias is a switch that gives the flag this */
} Alias;

enum { MAX_FLAGS = 320 };

extern const Flag flags[];
extern const Alias aliases[];
extern const size_t flag_count, alias_count;

/* The choices of --deployment-type. */
extern const char *const deployments[];

static inline bool flag_is_setting(const Flag *flag) {
    return flag->use == OPTIONAL || flag->use == REQUIRED;
}
