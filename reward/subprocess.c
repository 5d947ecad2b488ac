#include "reward/subprocess.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/memory.h"

enum { LONGEST_REPLY = 1 << 20, POLL_MILLISECONDS = 50 };
enum { HELD_BACK = 2 }; /* the brace too, since a parser of streams would answer at once */
#define GRACE_SECONDS 1.0

/* Gives an errno. A file's name stays one word, whatever it holds. */
static int spawn(pid_t *pid, const char *command, int input, int output) {
    const char *by_line[] = {"sh", "-c", command, NULL};
    const char *by_path[] = {"sh", "-c", strchr(command, '/') ? "exec \"$0\"" : "exec \"./$0\"",
                             command, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t pipe_signal;
    sigemptyset(&pipe_signal);
    sigaddset(&pipe_signal, SIGPIPE);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
    posix_spawnattr_setsigdefault(&attributes, &pipe_signal);
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (!error)
        error = posix_spawn(pid, "/bin/sh", &actions, &attributes,
                            (char *const *)(path_is_file(command) ? by_path : by_line), environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

static bool is_on_path(const char *name, int length) {
    const char *folders = getenv("PATH");
    for (const char *at = folders ? folders : ""; *at; at += *at == ':') {
        int size = (int)strcspn(at, ":");
        Path path;
        if (path_format(&path, "%.*s/%.*s", size, at, length, name) == OK &&
            path_is_file(path.text))
            return true;
        at += size;
    }
    return false;
}

static Status check_interpreter(const char *program) {
    char line[256] = "", interpreter[256];
    FILE *file = fopen(program, "r");
    bool is_script =
        file && fgets(line, sizeof line, file) && sscanf(line, "#! %255[^ \t\n]", interpreter) == 1;
    if (file)
        fclose(file);
    if (is_script && access(interpreter, X_OK) != 0)
        return FAIL(ERR_INPUT, "the first line of %s names an interpreter that cannot be run: %s",
                    program, interpreter);
    return OK;
}

/* Only a first word that looks like a file's name is checked. The rest is the shell's to know. */
Status subprocess_check(const char *command) {
    int length = (int)strcspn(command, " \t\n\"'`$~=;&|<>()*?[{\\");
    bool has_folder = memchr(command, '/', length),
         is_word = !command[length] || command[length] == ' ';
    Path first;
    if (path_is_file(command))
        return check_interpreter(command);
    if (!is_word || length < 2 || strcspn(command, "./") >= (size_t)length)
        return OK;
    TRY(path_format(&first, "%.*s", length, command));
    if (has_folder ? path_is_file(first.text) : is_on_path(command, length))
        return has_folder ? check_interpreter(first.text) : OK;
    return FAIL(ERR_INPUT, "there is no program %s; give its path%s", first.text,
                has_folder ? "" : ", which in this folder starts with ./");
}

Status subprocess_start(Subprocess *process, const char *command) {
    int input[2] = {-1, -1}, output[2] = {-1, -1};
    /* The smallest pipe has one buffer, so it polls as writable only when all has been read. */
    bool piped = pipe2(input, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC) == 0 &&
                 fcntl(input[1], F_SETFL, O_NONBLOCK) == 0 && fcntl(input[1], F_SETPIPE_SZ, 1) > 0;
    *process = (Subprocess){.input = input[1], .output = output[0]};
    int error = piped ? spawn(&process->pid, command, input[0], output[1]) : errno;
    close(input[0]);
    close(output[1]);
    if (!error)
        return OK;
    close(process->input);
    close(process->output);
    *process = (Subprocess){0};
    return FAIL(ERR_SYSTEM, "cannot start it: %s", strerror(error));
}

/* It is left to be reaped, so that its group's id stays its own until subprocess_stop(). */
static bool exits_within(const Subprocess *process, double seconds, siginfo_t *end) {
    for (double deadline = clock_seconds() + seconds;; poll(NULL, 0, 5)) {
        *end = (siginfo_t){0};
        if (waitid(P_PID, process->pid, end, WEXITED | WNOHANG | WNOWAIT) != 0 || end->si_pid)
            return true;
        if (clock_seconds() >= deadline)
            return false;
    }
}

static Status explain_end(const Subprocess *process) {
    siginfo_t end;
    if (!exits_within(process, GRACE_SECONDS, &end))
        return FAIL(ERR_CHECKER, "it closed its input or its output; it must keep both open");
    if (end.si_code == CLD_KILLED || end.si_code == CLD_DUMPED)
        return FAIL(ERR_CHECKER, "it was killed by signal %d (%s)", end.si_status,
                    strsignal(end.si_status));
    const char *meaning = end.si_status == 0     ? "; it must go on until its input ends"
                          : end.si_status == 126 ? ", which the shell gives if it is not executable"
                          : end.si_status == 127 ? ", which the shell gives if it is not found"
                                                 : "";
    return FAIL(ERR_CHECKER, "it exited with status %d%s", end.si_status, meaning);
}

/* A child that has gone must be an error, and not the end of this process by SIGPIPE. Gives the
 * bytes written, or -1 if it has gone. */
static ssize_t write_quietly(int pipe, Str bytes) {
    sigset_t pipe_signal, before;
    sigemptyset(&pipe_signal);
    sigaddset(&pipe_signal, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_signal, &before);
    ssize_t sent = write(pipe, bytes.bytes, bytes.length);
    bool gone = sent < 0 && errno != EAGAIN && errno != EINTR;
    if (gone)
        sigtimedwait(&pipe_signal, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return gone ? -1 : MAX(sent, 0);
}

static Status send_some(const Subprocess *process, Str *line) {
    size_t held = line->length > HELD_BACK ? HELD_BACK : 0;
    ssize_t sent = write_quietly(process->input, (Str){line->bytes, line->length - held});
    if (sent < 0)
        return explain_end(process);
    *line = str_after(*line, sent);
    return OK;
}

static Status receive_some(Subprocess *process) {
    char bytes[4096];
    ssize_t count = read(process->output, bytes, sizeof bytes);
    if (count <= 0)
        return count < 0 && errno == EINTR ? OK : explain_end(process);
    text_append(&process->reply, (Str){bytes, count});
    if (process->reply.length > LONGEST_REPLY)
        return FAIL(ERR_CHECKER, "it wrote more than a megabyte without ending the line");
    return text_status(&process->reply);
}

static Status refuse_surplus(Subprocess *process) {
    process->surplus = true;
    return FAIL(ERR_CHECKER, "it wrote more lines than it was given; it must write one for each, "
                             "and anything else to stderr");
}

/* Leaves in `line` what has not been sent. */
static Status exchange(Subprocess *process, Str *line, double timeout) {
    double deadline = clock_seconds() + timeout;
    while (!memchr(text_str(&process->reply).bytes, '\n', process->reply.length)) {
        /* In this order, what it wrote before it read is seen no later than that it has read. */
        struct pollfd ends[] = {{line->length > 0 ? process->input : -1, POLLOUT, 0},
                                {process->output, POLLIN, 0}};
        if (interrupt_wanted() || process->cancelled)
            return FAIL(ERR_STOPPED, "stopped while waiting for it");
        if (clock_seconds() >= deadline)
            return FAIL(ERR_CHECKER,
                        "it gave no line in %g s; have it flush its output after each, or raise "
                        "--reward_timeout",
                        timeout);
        bool gone = exits_within(process, 0, &(siginfo_t){0}); /* its children may hold the pipes */
        if (poll(ends, COUNT_OF(ends), POLL_MILLISECONDS) == 0 && gone)
            return explain_end(process);
        if (ends[1].revents)
            TRY(receive_some(process));
        else if (ends[0].revents)
            TRY(send_some(process, line));
    }
    return OK;
}

Status subprocess_ask(Subprocess *process, Str line, double timeout, Str *reply) {
    double began = clock_seconds();
    size_t length = line.length;
    text_clear(&process->reply);
    Status status = exchange(process, &line, timeout);
    bool whole = line.length == 0;
    if (!whole && line.length < length) /* half a line would make it fail too, and hide the cause */
        write_quietly(process->input, line);
    TRY(status);
    process->slowest = MAX(process->slowest, clock_seconds() - began);
    Str all = text_str(&process->reply);
    *reply = (Str){all.bytes, (const char *)memchr(all.bytes, '\n', all.length) - all.bytes};
    return !whole || reply->length + 1 < all.length ? refuse_surplus(process) : OK;
}

void subprocess_end_input(Subprocess *process) {
    if (process->pid == 0 || process->input < 0)
        return;
    close(process->input);
    process->input = -1;
    process->leave_by = clock_seconds() + GRACE_SECONDS;
}

Status subprocess_drain(Subprocess *process, Str *rest) {
    char bytes[4096];
    text_clear(&process->reply);
    process->leave_by += GRACE_SECONDS + 2 * process->slowest;
    ssize_t count = -1;
    do {
        struct pollfd output = {process->output, POLLIN, 0};
        if (poll(&output, 1, POLL_MILLISECONDS) > 0 &&
            (count = read(process->output, bytes, sizeof bytes)) > 0 &&
            process->reply.length < LONGEST_REPLY)
            text_append(&process->reply, (Str){bytes, count});
    } while (count && clock_seconds() < process->leave_by);
    *rest = text_str(&process->reply);
    return text_status(&process->reply);
}

void subprocess_stop(Subprocess *process) {
    if (process->pid > 0) {
        subprocess_end_input(process);
        exits_within(process, process->leave_by - clock_seconds(), &(siginfo_t){0});
        close(process->output);
        kill(-process->pid, SIGKILL);
        waitpid(process->pid, NULL, 0);
    }
    text_free(&process->reply);
    *process = (Subprocess){0};
}
