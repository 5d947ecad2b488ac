#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_SIZE = 2048 };

static _Thread_local char message[MESSAGE_SIZE];

void status_set_message(const char *format, ...) {
    char fresh[MESSAGE_SIZE]; /* the arguments may quote the current message */
    va_list args;
    va_start(args, format);
    vsnprintf(fresh, sizeof fresh, format, args);
    va_end(args);
    memcpy(message, fresh, strlen(fresh) + 1);
}

void status_prefix_message(const char *format, ...) {
    char location[MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(location, sizeof location, format, args);
    va_end(args);
    status_set_message("%s: %s", location, message);
}

const char *status_message(void) {
    return message;
}
