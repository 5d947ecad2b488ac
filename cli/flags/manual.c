#include "cli/flags/manual.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cli/flags/values.h"

#define ALL_COMMANDS (~0u)
#define RULES                                                                                      \
    "Flags follow Python's argparse. A value follows its flag after a space or an equals sign, "   \
    "any\nunambiguous prefix selects a flag, a list ends at the next flag, and the last of a "     \
    "repeated flag\nholds.\n"

/* A few words, which are cut rather than overflow. */
typedef struct {
    char text[512];
} Phrase;

static PRINTF_LIKE(2) void say(Phrase *phrase, const char *format, ...) {
    size_t used = strlen(phrase->text);
    va_list args;
    va_start(args, format);
    vsnprintf(phrase->text + used, sizeof phrase->text - used, format, args);
    va_end(args);
}

static const char *dashes(const char *name) {
    return name[1] ? "--" : "-";
}

static Phrase synopsis(const Flag *flag) {
    static const char *const placeholders[] = {
        [FLAG_SWITCH] = "",        [FLAG_INTEGER] = " N",   [FLAG_NUMBER] = " X",
        [FLAG_SIZE] = " SIZE",     [FLAG_CHOICE] = " ",     [FLAG_TEXT] = " TEXT",
        [FLAG_FLAGS] = " 'FLAGS'", [FLAG_LIST] = " WORD..."};
    Phrase phrase = {""};
    say(&phrase, "--%s%s%s", flag->name, placeholders[flag->kind], value_choices(flag).text);
    return phrase;
}

static void say_default(Phrase *phrase, const Flag *flag) {
    if (flag->use == REQUIRED)
        say(phrase, " (required)");
    else if (flag->initial == AUTO)
        return;
    else if (flag->kind == FLAG_INTEGER || flag->kind == FLAG_NUMBER)
        say(phrase, " (default: %g)", flag->initial);
    else if (flag->kind == FLAG_SIZE && flag->initial > 0)
        say(phrase, " (default: %gM)", flag->initial / 0x1p20);
    else if (flag->kind == FLAG_CHOICE && *flag->choices[(int)flag->initial])
        say(phrase, " (default: %s)", flag->choices[(int)flag->initial]);
}

static Phrase command_names(unsigned commands) {
    Phrase phrase = {""};
    for (const CommandInfo *entry = command_table; entry < command_table + command_count; entry++)
        if (commands & entry->command)
            say(&phrase, "%s%s", *phrase.text ? ", " : "", entry->name);
    return phrase;
}

/* As the flag is in `commands`. */
static Phrase description(const Flag *flag, unsigned commands) {
    Phrase phrase = {""};
    commands &= flag->commands;
    say(&phrase, "%s", flag->help);
    if (flag_is_setting(flag))
        say_default(&phrase, flag);
    for (const Alias *alias = aliases; alias < aliases + alias_count; alias++) {
        if (!(alias->commands & commands) || strcmp(alias->flag, flag->name) != 0)
            continue;
        say(&phrase, alias->value ? "; %s%s" : "; also %s%s", dashes(alias->name), alias->name);
        if (alias->value)
            say(&phrase, " makes it %s", alias->value);
        if (commands & ~alias->commands)
            say(&phrase, " in %s", command_names(alias->commands).text);
    }
    return phrase;
}

void manual_print_commands(FILE *stream) {
    fprintf(stream, "usage: quartet COMMAND [flags]\n\n");
    for (const CommandInfo *entry = command_table; entry < command_table + command_count; entry++)
        fprintf(stream, "  %-9s %s\n", entry->name, entry->summary);
    fprintf(stream, "\n`quartet COMMAND --help` lists a command's flags.\n");
}

void manual_print_help(const CommandInfo *entry) {
    const char *heading = NULL;
    printf("usage: quartet %s %s\n\n%s\n", entry->name, entry->arguments, entry->summary);
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!flag->name)
            heading = flag->help;
        if (!(flag->commands & entry->command))
            continue;
        if (heading)
            printf("\n%s:\n", heading);
        heading = NULL;
        printf("  %s\n      %s\n", synopsis(flag).text, description(flag, entry->command).text);
    }
}

bool manual_is_wanted(const char *word) {
    return strcmp(word, "-h") == 0 ||
           (strlen(word) > strlen("--") && strncmp(word, "--help", strlen(word)) == 0);
}

int manual_find_help(Words words) {
    int at = 0;
    while (at < words.count && !manual_is_wanted(words.items[at]))
        at++;
    return at;
}

/* With a backslash before each of `special`. */
static void print_escaped(const char *before, const char *text, const char *special) {
    fputs(before, stdout);
    for (; *text; text++)
        printf(strchr(special, *text) ? "\\%c" : "%c", *text);
}

static void print_markdown(void) {
    printf("# Commands and flags\n\n`quartet manual markdown` writes this page, and "
           "`quartet COMMAND --help` prints one command's part.\n\n" RULES
           "\n| Command | Job |\n|---|---|\n");
    for (const CommandInfo *entry = command_table; entry < command_table + command_count; entry++)
        printf("| `%s` | %s |\n", entry->name, entry->summary);
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!flag->name) {
            printf("\n## %s\n\n| Flag | Commands | Meaning |\n|---|---|---|\n", flag->help);
            continue;
        }
        print_escaped("| `", synopsis(flag).text, "|");
        printf("` | %s", command_names(flag->commands).text);
        print_escaped(" | ", description(flag, ALL_COMMANDS).text, "|<$~");
        printf(" |\n");
    }
}

static void print_man(void) {
    printf(".TH QUARTET 1 \"\" \"quartet " QUARTET_VERSION "\" \"User Commands\"\n"
           ".SH NAME\nquartet \\- fine-tune a language model with RLHF\n"
           ".SH SYNOPSIS\n.B quartet\n.I command\n.RI [ flags ]\n"
           ".SH DESCRIPTION\nQuartet takes a Hugging Face model through supervised fine-tuning, "
           "a reward model and PPO.\nResults go to standard output, and progress and warnings to "
           "standard error.\n.PP\n" RULES ".SH COMMANDS\n");
    for (const CommandInfo *entry = command_table; entry < command_table + command_count; entry++) {
        print_escaped(".TP\n\\fB", entry->name, "-");
        printf("\\fR %s\n", entry->arguments);
        print_escaped("", entry->summary, "-");
        putchar('\n');
    }
    printf(".SH OPTIONS\n");
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!flag->name) {
            printf(".SS %s\n", flag->help);
            continue;
        }
        print_escaped(".TP\n\\fB", synopsis(flag).text, "-");
        print_escaped("\\fR\n\\&", description(flag, ALL_COMMANDS).text, "-");
        print_escaped("\n.br\nIn: ", command_names(flag->commands).text, "-");
        putchar('\n');
    }
    printf(".SH EXIT STATUS\n.TP\n0\nSuccess.\n.TP\n2\nThe command line is wrong.\n.TP\n75\n"
           "The run saved a checkpoint and stopped; \\fB\\-\\-resume\\fR goes on from it.\n"
           ".TP\n1\nAny other failure.\n");
}

/* Where it offers nothing, bash completes a file name. */
static void print_bash(void) {
    printf("# Completion of quartet's commands and flags, written by `quartet manual bash`.\n"
           "_quartet() {\n"
           "    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} offers=\n"
           "    [[ $before != = ]] || before=${COMP_WORDS[COMP_CWORD - 2]}\n"
           "    [[ $word != = ]] || word=\n"
           "    if ((COMP_CWORD == 1)); then\n        offers='--help --version");
    for (const CommandInfo *entry = command_table; entry < command_table + command_count; entry++)
        printf(" %s", entry->name);
    printf("'\n    elif [[ $word == -* ]]; then\n        case ${COMP_WORDS[1]} in\n");
    for (const CommandInfo *entry = command_table; entry < command_table + command_count; entry++) {
        printf("        %s) offers='--help", entry->name);
        for (const Flag *flag = flags; flag < flags + flag_count; flag++)
            if ((flag->commands & entry->command) && flag_is_setting(flag))
                printf(" --%s", flag->name);
        printf("' ;;\n");
    }
    printf("        esac\n    else\n        case $before in\n        manual) offers='%s' ;;\n",
           command_named("manual")->arguments);
    for (const Flag *flag = flags; flag < flags + flag_count; flag++)
        if (flag->choices)
            printf("        --%s) offers='%s' ;;\n", flag->name, value_choices(flag).text);
    printf("        esac\n    fi\n"
           "    mapfile -t COMPREPLY < <(compgen -W \"${offers//|/ }\" -- \"$word\")\n"
           "}\ncomplete -o default -F _quartet quartet\n");
}

Status manual_run(Words words) {
    const char *form = words.count == 1 ? words.items[0] : "";
    if (strcmp(form, "markdown") == 0)
        print_markdown();
    else if (strcmp(form, "man") == 0)
        print_man();
    else if (strcmp(form, "bash") == 0)
        print_bash();
    else if (manual_is_wanted(form))
        manual_print_help(command_named("manual"));
    else
        return FAIL(ERR_USAGE, "name one of markdown, man and bash");
    return OK;
}
