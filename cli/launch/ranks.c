#include "cli/launch/ranks.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/interrupt.h"
#include "cli/launch/supervisor.h"
#include "orchestrator/output/run_state.h"

/* The variables that mpirun exports to other nodes, which otherwise get a bare login's. */
static const char *const exported[] = {
    "HF_*",     "HUGGING*FACE_*",  "TRANSFORMERS_*", "QUARTET_*",  "CUDA_*",
    "CUBLAS_*", "NCCL_*",          "UCX_*",          "FI_*",       "OMP_*",
    "GOMP_*",   "ONEDNN_*",        "DNNL_*",         "SSL_CERT_*", "*_CA_BUNDLE",
    "*_PROXY",  "LD_LIBRARY_PATH", "XDG_CACHE_HOME", "*_proxy",    "MLFLOW_*"};

/* By name, which keeps tokens out of the process list. */
static void add_environment(Argv *argv) {
    for (char **variable = environ; *variable; variable++) {
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*variable, "="), *variable);
        for (size_t i = 0; i < COUNT_OF(exported); i++)
            if (fnmatch(exported[i], name, 0) == 0) {
                argv_add(argv, "-x");
                argv_add(argv, "%s", name);
                break;
            }
    }
}

/* What runs on `host`. A rank takes the visible GPU of its own number on the node. */
static void add_trainer(Argv *argv, const Launch *launch, const Host *host, const char *program) {
    char gpus[256] = "", *end = gpus;
    for (uint64_t rest = host->gpus; rest; rest &= rest - 1)
        end += sprintf(end, ",%d", __builtin_ctzll(rest));
    if (host->gpus) {
        argv_add(argv, "env");
        argv_add(argv, "CUDA_VISIBLE_DEVICES=%s", gpus + 1);
    }
    argv_add(argv, "%s", program);
    argv_add(argv, "%s", launch->trainer);
    argv_add_words(argv, argv_words(&launch->defaults));
    argv_add_words(argv, launch->flags);
}

static Status add_mpirun(Argv *argv, const Launch *launch, const char *program) {
    const Hosts *hosts = &launch->hosts;
    for (int i = 0; i < launch->flags.count; i++)
        if (strcmp(launch->flags.items[i], ":") == 0)
            return FAIL(ERR_USAGE, "mpirun would end the flags at a lone colon; write --flag=:");
    if (setenv(SIGNALS_RELAYED, "1", true) != 0)
        return FAIL(ERR_SYSTEM, "cannot set " SIGNALS_RELAYED ": %s", strerror(errno));
    /* The program divides a node's cores among its ranks itself. */
    argv_add_split(argv, "mpirun --bind-to none --stdin none");
    if (geteuid() == 0)
        argv_add(argv, "--allow-run-as-root");
    if (!hosts->remote)
        argv_add(argv, "--oversubscribe"); /* Open MPI counts cores, and not their threads */
    for (const Host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        if (host > hosts->items)
            argv_add(argv, ":");
        if (hosts->remote) {
            add_environment(argv);
            argv_add(argv, "--host");
            argv_add(argv, "%s:%d", host->name, host->ranks);
        }
        argv_add(argv, "-np");
        argv_add(argv, "%d", host->ranks);
        add_trainer(argv, launch, host, program);
    }
    return OK;
}

static Status add_plan_flags(Argv *defaults, const Hosts *hosts) {
    for (size_t i = 0; i < hosts->count; i++)
        if (hosts->items[i].ranks != hosts->items[0].ranks)
            return FAIL(ERR_USAGE, "a plan is for equal nodes, and these differ; pass --num_gpus");
    argv_add(defaults, "--num_gpus=%d", hosts->items[0].ranks);
    argv_add(defaults, "--num_nodes=%zu", hosts->count);
    return OK;
}

bool launch_is_single(const Launch *launch) {
    return !launch->hosts.remote && launch->hosts.items[0].ranks == 1;
}

Status launch_run(Launch *launch, const char *log_path, int *exit_code) {
    bool mpirun = !launch->plan_only && !launch_is_single(launch);
    Path program = {0};
    Argv argv = {0};
    Status status;
    if (readlink("/proc/self/exe", program.text, sizeof program.text - 1) < 0)
        return FAIL(ERR_SYSTEM, "cannot find the program's own file: %s", strerror(errno));
    if (launch->plan_only)
        TRY(add_plan_flags(&launch->defaults, &launch->hosts));
    TRY(launch->defaults.status);
    if (mpirun)
        TRY(add_mpirun(&argv, launch, program.text));
    else
        add_trainer(&argv, launch, launch->hosts.items, program.text);
    TRY_GOTO(argv.status);
    fflush(NULL);
    if (mpirun || log_path) {
        status = supervise(argv.items, mpirun, log_path, exit_code);
    } else {
        execvp(argv.items[0], argv.items);
        status = FAIL(ERR_SYSTEM, "cannot start %s: %s", argv.items[0], strerror(errno));
    }
done:
    argv_free(&argv);
    return status;
}

void launch_free(Launch *launch) {
    argv_free(&launch->defaults);
    hosts_free(&launch->hosts);
}

Status launch_finds_record(const CommandLine *line, const char *trainer, const char *output_dir,
                           bool *found) {
    cJSON *job = NULL;
    if (line->settings.output.resume && output_dir)
        TRY(run_state_peek_job(output_dir, !line->settings.output.overwrite, &job));
    const char *recorded = cJSON_GetStringValue(json_member(job, "trainer"));
    *found = json_member(job, "flags") && recorded && strcmp(recorded, trainer) == 0;
    cJSON_Delete(job);
    return OK;
}
