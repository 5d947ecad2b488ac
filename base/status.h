/* How failure travels. The message is written once, where the cause is known; callers pass the
 * status up, and may put a location in front of the message. Only main prints it and exits. */
#pragma once

#define MUST_USE __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

typedef enum {
    OK = 0,
    ERR_USAGE,   /* the command line is wrong */
    ERR_INPUT,   /* a model, tokenizer or data file is missing, malformed or unsupported */
    ERR_SYSTEM,  /* the operating system refused: disk, permissions, memory */
    ERR_NETWORK, /* a server could not be reached, or kept failing */
    ERR_NUMERIC, /* arithmetic went wrong: non-finite values, or a kernel that fails its check */
    ERR_CHECKER, /* the user's scoring program or server failed; the run itself is sound */
    ERR_STOPPED, /* a signal or a time limit ended the work; nothing is wrong */
} Status;

/* Records this thread's message and yields `status`: return FAIL(ERR_INPUT, "%s: empty", path). */
#define FAIL(status, ...) (status_set_message(__VA_ARGS__), (status))

/* Returns from the calling function on failure. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        Status tried_ = (call);                                                                    \
        if (tried_ != OK)                                                                          \
            return tried_;                                                                         \
    } while (0)

/* Stores the result in the caller's `status`, and jumps to its label `done` on failure. */
#define TRY_GOTO(call)                                                                             \
    do {                                                                                           \
        status = (call);                                                                           \
        if (status != OK)                                                                          \
            goto done;                                                                             \
    } while (0)

PRINTF_LIKE(1) void status_set_message(const char *format, ...);

/* Puts "location: " in front of this thread's message, unless `status` is OK. Yields `status`. */
#define AT(status, ...) ((status) == OK ? OK : (status_prefix_message(__VA_ARGS__), (status)))

PRINTF_LIKE(1) void status_prefix_message(const char *format, ...);

/* The message of this thread's latest failure. */
const char *status_message(void);
