#include "cli/launch/run_step.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "cli/config/read.h"
#include "cli/flags/manual.h"
#include "cli/launch/ranks.h"

#define EXAMPLE_MODEL "distilbert/distilgpt2"
#define RANKS_HELP                                                                                 \
    "  --num_gpus N     start N ranks on each node, with a GPU each\n"                             \
    "  --num_procs N    start N ranks on each node, on the CPU\n"                                  \
    "  --hostfile FILE  the nodes, as lines of \"host slots=N\"; without a count, a rank for "     \
    "each slot\n"

typedef enum { ACTOR, CRITIC, ACTOR_STAGE, CRITIC_STAGE, OUTPUT, POSITIONAL_COUNT } Positional;

static const char *const positional_names[] = {"ACTOR", "CRITIC", "ACTOR_STAGE", "CRITIC_STAGE",
                                               "OUTPUT"};

struct StepScript {
    const char *name, *usage, *output_dir;
    Command trainer;
    int positional_count;
    Positional positionals[POSITIONAL_COUNT];
};

static const StepScript scripts[] = {
    {"run_step1.sh", "[OUTPUT [ZERO_STAGE]]", "output/step1", SFT, 2, {OUTPUT, ACTOR_STAGE}},
    {"run_step2.sh", "[OUTPUT [ZERO_STAGE]]", "output/step2", REWARD, 2, {OUTPUT, ACTOR_STAGE}},
    {"run_step3.sh", "[ACTOR [CRITIC [ACTOR_STAGE [CRITIC_STAGE [OUTPUT]]]]]", "output/step3", PPO,
     5, .positionals = {ACTOR, CRITIC, ACTOR_STAGE, CRITIC_STAGE, OUTPUT}},
};

typedef struct {
    const char *positional[POSITIONAL_COUNT]; /* NULL if left out or empty */
    const char *count_flag;                   /* --num_gpus, --num_procs or NULL */
    int ranks_per_node;
    const char *hostfile;
    Argv flags; /* the rest, for the trainer */
} Arguments;

const StepScript *step_script_named(const char *name) {
    for (const StepScript *script = scripts; script < scripts + COUNT_OF(scripts); script++)
        if (strcmp(script->name, name) == 0)
            return script;
    return NULL;
}

/* If the word at *at is `flag`, gives its value and moves to the last word that it used. */
static const char *take_value(Words words, int *at, const char *flag) {
    const char *word = words.items[*at];
    size_t length = strcspn(word, "=");
    if (!str_equal((Str){word, length}, str_from(flag)))
        return NULL;
    return word[length] ? word + length + 1 : *at + 1 < words.count ? words.items[++*at] : "";
}

static Status read_ranks(Arguments *arguments, const char *flag, const char *value) {
    const char *rest = value;
    arguments->ranks_per_node = read_count(&rest);
    if (arguments->ranks_per_node < 1 || *rest)
        return FAIL(ERR_USAGE, "%s needs a whole number from 1 up, not \"%s\"", flag, value);
    if (arguments->count_flag && strcmp(arguments->count_flag, flag) != 0)
        return FAIL(ERR_USAGE, "--num_gpus and --num_procs exclude each other");
    arguments->count_flag = flag;
    return OK;
}

/* Positional arguments end at the first flag. */
static Status read_arguments(Arguments *arguments, const StepScript *script, Words words) {
    int at = 0;
    for (; at < words.count && words.items[at][0] != '-'; at++) {
        if (at == script->positional_count)
            return FAIL(ERR_USAGE, "\"%s\" is one argument too many", words.items[at]);
        arguments->positional[script->positionals[at]] = *words.items[at] ? words.items[at] : NULL;
    }
    for (const char *value; at < words.count; at++) {
        if ((value = take_value(words, &at, "--num_gpus"))) {
            TRY(read_ranks(arguments, "--num_gpus", value));
        } else if ((value = take_value(words, &at, "--num_procs"))) {
            TRY(read_ranks(arguments, "--num_procs", value));
        } else if ((value = take_value(words, &at, "--hostfile"))) {
            if (!*value)
                return FAIL(ERR_USAGE, "--hostfile needs a value");
            arguments->hostfile = value;
        } else { /* mpirun would take a lone colon for the start of another program */
            const char *word = words.items[at];
            bool colon = strncmp(word, "--", 2) == 0 && at + 1 < words.count &&
                         strcmp(words.items[at + 1], ":") == 0;
            argv_add(&arguments->flags, "%s%s", word, colon ? "=:" : "");
            at += colon;
        }
    }
    return arguments->flags.status;
}

/* Refuses a stage that is none, and names an argument that a flag overrides. */
static Status check_positionals(const CommandLine *line, const Arguments *arguments) {
    const Settings *given = &line->settings;
    const void *settings[] = {&given->model.name_or_path, &given->critic.name_or_path,
                              &given->model.zero_stage, &given->critic.zero_stage,
                              &given->output.dir};
    for (Positional i = 0; i < POSITIONAL_COUNT; i++) {
        const char *word = arguments->positional[i], *name = positional_names[i];
        bool is_stage = i == ACTOR_STAGE || i == CRITIC_STAGE;
        name = is_stage && line->command != PPO ? "ZERO_STAGE" : name;
        if (word && is_stage && (word[1] || !strchr("0123", word[0])))
            return FAIL(ERR_USAGE, "%s takes 0, 1, 2 or 3, not \"%s\"", name, word);
        if (!word || line_origin(line, settings[i]) != FROM_USER)
            continue;
        const char *text = is_stage ? NULL : *(const char *const *)settings[i];
        if (is_stage ? *(const int *)settings[i] != word[0] - '0'
                     : !text || strcmp(text, word) != 0)
            log_warning("%s is \"%s\", but --%s overrides it", name, word,
                        line_flag_of(line, settings[i])->name);
    }
    return OK;
}

static Status choose_hosts(Hosts *hosts, const Arguments *arguments) {
    const char *hostfile = arguments->hostfile, *flag = arguments->count_flag;
    if (!hostfile)
        return hosts_add(hosts, str_from("localhost"), flag ? arguments->ranks_per_node : 1);
    if (access(hostfile, R_OK) != 0 || path_is_folder(hostfile))
        return FAIL(ERR_USAGE, "cannot read the hostfile %s", hostfile);
    hosts->remote = true;
    TRY(hosts_read(hosts, hostfile));
    return flag ? hosts_limit_ranks(hosts, arguments->ranks_per_node, flag) : OK;
}

/* The positional argument, or else if it is `needed` the default output of an `earlier` script. */
static Status add_model(Argv *defaults, const char *flag, const char *model, bool needed,
                        const StepScript *earlier) {
    if (!model && needed) {
        model = earlier->output_dir;
        if (!folder_has(model, "config.json"))
            return FAIL(ERR_INPUT, "there is no model in %s; run %s first, or pass %s", model,
                        earlier->name, flag);
        log_note("No %s given: using %s.", flag, model);
    }
    if (model)
        argv_add(defaults, "%s=%s", flag, model);
    return OK;
}

static Status add_models(Argv *defaults, const CommandLine *line, const Arguments *arguments,
                         bool resumed) {
    const Settings *given = &line->settings;
    bool needs_model = !given->model.name_or_path && !resumed;
    if (line->command == PPO) {
        bool needs_critic = !given->critic.name_or_path && !resumed &&
                            !ppo_has_checker(&given->ppo) &&
                            (!given->reward.name_or_path || given->ppo.estimator == ADVANTAGE_GAE);
        TRY(add_model(defaults, "--actor_model_name_or_path", arguments->positional[ACTOR],
                      needs_model, &scripts[0]));
        return add_model(defaults, "--critic_model_name_or_path", arguments->positional[CRITIC],
                         needs_critic, &scripts[1]);
    }
    if (!needs_model || given->recipe)
        return OK;
    if (line->command == REWARD)
        return add_model(defaults, "--model_name_or_path", NULL, true, &scripts[0]);
    log_note("No --model_name_or_path given: using " EXAMPLE_MODEL ".");
    argv_add(defaults, "--model_name_or_path=" EXAMPLE_MODEL);
    return OK;
}

/* A stage that is left out is 0, unless a recipe or a config may name it, as a resumed run's may,
 * or there are several ranks, for which the planner chooses. */
static void add_stages(Launch *launch, const CommandLine *line, const Arguments *arguments,
                       bool resumed) {
    const Settings *given = &line->settings;
    bool open = !launch_is_single(launch) || resumed || given->recipe || given->config ||
                given->deepspeed_config || given->model.deepspeed_config ||
                given->critic.deepspeed_config;
    const char *actor = arguments->positional[ACTOR_STAGE];
    const char *critic = arguments->positional[CRITIC_STAGE];
    if (actor || !open)
        argv_add(&launch->defaults, "--%szero_stage=%s", line->command == PPO ? "actor_" : "",
                 actor ? actor : "0");
    if (line->command == PPO && (critic || !open))
        argv_add(&launch->defaults, "--critic_zero_stage=%s", critic ? critic : "0");
}

static void add_example_data(Argv *defaults) {
    int length = (int)(program_invocation_short_name - program_invocation_name);
    const char *folder = program_invocation_name;
    log_note("No --data_path given: using the example data in %.*sexamples.", length, folder);
    argv_add(defaults, "--data_path");
    argv_add(defaults, "%.*sexamples/train.jsonl", length, folder);
    argv_add(defaults, "--eval_data_path");
    argv_add(defaults, "%.*sexamples/eval.jsonl", length, folder);
}

/* Adds a default only for what neither the flags, a recipe, a config nor a resumed run names. */
static Status run(Launch *launch, CommandLine *line, const Arguments *arguments,
                  const char *output_dir, int *exit_code) {
    const Settings *given = &line->settings;
    Path log_path = {"/dev/null"}; /* with --no_save */
    bool resumed = false;
    launch->flags = argv_words(&arguments->flags);
    TRY(choose_hosts(&launch->hosts, arguments));

    log_mute(true); /* the trainer prints the notes */
    Status status = line_parse(line, launch->flags, FROM_USER);
    if (status == OK)
        status = config_file_read(line);
    bool has_folder = arguments->positional[OUTPUT]
                          ? line_origin(line, &given->output.dir) == FROM_USER
                          : given->output.dir != NULL;
    output_dir = given->output.no_save ? NULL : has_folder ? given->output.dir : output_dir;
    if (status == OK)
        status = launch_finds_record(line, launch->trainer, output_dir, &resumed);
    log_mute(false);
    TRY(status);
    TRY(check_positionals(line, arguments));

    TRY(add_models(&launch->defaults, line, arguments, resumed));
    add_stages(launch, line, arguments, resumed);
    if (given->data.data_path.count == 0 && !given->recipe && !resumed)
        add_example_data(&launch->defaults);
    if (arguments->count_flag)
        argv_add(&launch->defaults, "--device=%s",
                 strcmp(arguments->count_flag, "--num_gpus") == 0 ? "cuda" : "cpu");
    if (output_dir && !has_folder)
        argv_add(&launch->defaults, "--output_dir=%s", output_dir);

    launch->plan_only = given->run.dry_run;
    if (output_dir && !given->run.dry_run && !given->print_settings) {
        TRY(folder_create(output_dir));
        TRY(path_join(&log_path, output_dir, "training.log"));
    }
    return launch_run(launch, launch->plan_only ? NULL : log_path.text, exit_code);
}

Status step_script_run(const StepScript *script, Words words, int *exit_code) {
    const CommandInfo *entry = command_info(script->trainer);
    if (manual_find_help(words) < words.count) {
        printf("usage: %s %s [flags]\n" RANKS_HELP "The other flags go to:\n\n", script->name,
               script->usage);
        manual_print_help(entry);
        return OK;
    }
    Arguments arguments = {0};
    Launch launch = {.trainer = entry->name};
    CommandLine line = line_start(script->trainer);
    Status status = read_arguments(&arguments, script, words);
    const char *output = arguments.positional[OUTPUT];
    if (status == OK)
        status = run(&launch, &line, &arguments, output ? output : script->output_dir, exit_code);
    if (status == ERR_USAGE)
        fprintf(stderr, "usage: %s %s [flags]   (--help lists them)\n", script->name,
                script->usage);
    line_free(&line);
    launch_free(&launch);
    argv_free(&arguments.flags);
    return status;
}
