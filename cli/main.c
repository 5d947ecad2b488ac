#include <stdio.h>

#include "base/log.h"
#include "cli/cli.h"

int main(int argc, char **argv) {
    setvbuf(stderr, NULL, _IOLBF, 0); /* so that a line stays whole in a log that stdout shares */
    Status status = cli_run((Words){argv + 1, argc - 1});
    if (status == OK && (fflush(stdout) != 0 || ferror(stdout)))
        status = FAIL(ERR_SYSTEM, "cannot write to standard output");
    if (status == OK)
        return 0;
    log_note("quartet: error: %s", status_message());
    return status == ERR_USAGE ? 2 : 1;
}
