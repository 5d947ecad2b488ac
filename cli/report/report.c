#include "cli/report/report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/flags/manual.h"
#include "cli/flags/parse.h"
#include "cli/report/page.h"

/* Flags may stand anywhere among the folders. `folders` has room for all the words. */
static Status parse(CommandLine *line, Words words, const char **folders, int *count) {
    for (*count = 0;; words = (Words){words.items + 1, words.count - 1}) {
        TRY(line_parse_leading(line, &words));
        if (words.count == 0)
            return *count > 0 ? OK : FAIL(ERR_USAGE, "name the --output_dir of a run, or several");
        folders[(*count)++] = words.items[0];
    }
}

static Status print_page(const Runs *runs) {
    Text html = {0};
    Status status = page_draw(&html, runs);
    if (status == OK)
        fwrite(html.bytes, 1, html.length, stdout);
    text_free(&html);
    return status;
}

/* Saving renames, which would put a file in the place of a device or a link to one. */
static Status save_page(const Runs *runs, const char *path) {
    struct stat info;
    if (lstat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return FAIL(ERR_USAGE, "%s is not a plain file; pass --output with one, or - for stdout",
                    path);
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    if (!strcmp(name, METRICS_FILE) || !strcmp(name, SAMPLES_FILE) || !strcmp(name, GROUPS_FILE) ||
        !strcmp(name, MANIFEST_FILE))
        return FAIL(ERR_USAGE, "%s is the name of a run's own file; pass another --output", path);
    TRY(page_save(runs, path));
    log_result("%s", path);
    return OK;
}

static Status report(const char *const *folders, int count, const char *output) {
    Runs runs = {0};
    Path beside;
    Status status;
    TRY(path_join(&beside, folders[0], PAGE_FILE));
    for (int i = 0; i < count; i++)
        TRY_GOTO(runs_add(&runs, folders[i]));
    if (!output)
        TRY_GOTO(run_files_check_own(folders[0], PAGE_FILE, PAGE_START));
    output = output ? output : beside.text;
    status = strcmp(output, "-") == 0 ? print_page(&runs) : save_page(&runs, output);
done:
    runs_free(&runs);
    return status;
}

Status report_run(Words words) {
    if (manual_find_help(words) < words.count) {
        manual_print_help(command_info(REPORT));
        return OK;
    }
    const char **folders;
    int count;
    TRY(ALLOC(folders, (size_t)words.count));
    CommandLine line = line_start(REPORT);
    Status status = parse(&line, words, folders, &count);
    if (status == OK)
        status = report(folders, count, line.settings.report_path);
    line_free(&line);
    free(folders);
    return status;
}
