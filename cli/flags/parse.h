/* Command lines, by the rules of Python's argparse: `--flag value` or `--flag=value`, any
 * unambiguous prefix of a name, the last of a repeated flag, and lists that end at the next flag.
 */
#pragma once

#include "base/json.h"
#include "cli/flags/table.h"

/* Where a value came from, weakest first. None replaces that of a stronger origin. */
typedef enum {
    FROM_DEFAULT,
    FROM_UPSTREAM,
    FROM_RECIPE,
    FROM_FINGERPRINT, /* what a default came to in the run that is resumed */
    FROM_CHECKPOINT,  /* what that run was given */
    FROM_CONFIG,      /* a ds_config */
    FROM_FILE,        /* --config */
    FROM_USER
} Origin;

/* A command's settings while they are gathered. They borrow from the words that were parsed, and
 * from `blocks`. */
typedef struct {
    Command command;
    Settings settings;
    unsigned char origins[sizeof(Settings)]; /* by a setting's offset */
    const char *unneeded[MAX_FLAGS];         /* by its row, the word of such a flag, or "" */
    cJSON *config;                           /* the document of --config, or NULL */
    void **blocks;
    size_t block_count, block_capacity;
} CommandLine;

/* A setting that the command has no flag for takes the default of the first row that has it. */
Settings command_defaults(Command command);

CommandLine line_start(Command command);
/* Goes on from the settings of `parent`, which must outlive it. */
CommandLine line_derive(const CommandLine *parent, Command command);
void line_free(CommandLine *line);

/* A value that a stronger origin has set stays, but the words are checked all the same. */
MUST_USE Status line_set(CommandLine *line, const Flag *flag, Words values, Origin origin);
MUST_USE Status line_parse(CommandLine *line, Words words, Origin origin);
/* Splits `text` as a shell would with quotes and backslashes, but expands nothing. */
MUST_USE Status line_parse_text(CommandLine *line, const char *text, Origin origin);
/* Stops at the first word that belongs to no flag, and leaves `words` there. */
MUST_USE Status line_parse_leading(CommandLine *line, Words *words);

MUST_USE Status line_check_required(const CommandLine *line);

/* Zeroed, or NULL on failure. It lasts as long as the line, and so does the copy. */
void *line_allocate(CommandLine *line, size_t count, size_t size);
MUST_USE Status line_keep(CommandLine *line, const char *text, const char **copy);

static inline const void *line_setting(const CommandLine *line, const Flag *flag) {
    return (const char *)&line->settings + flag->offset;
}

/* In each of these, `setting` points into the line's own settings. */
Origin line_origin(const CommandLine *line, const void *setting);
void line_set_origin(CommandLine *line, const void *setting, Origin origin);
const Flag *line_flag_of(const CommandLine *line, const void *setting); /* NULL if none sets it */
