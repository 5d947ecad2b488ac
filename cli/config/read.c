#include "cli/config/read.h"

#include <math.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/config/credentials.h"
#include "cli/config/document.h"
#include "cli/flags/lookup.h"

#define TAKES_A_PATH                                                                               \
    "@(*_path?(_baseline)|output?([_-]dir)|*_config|*chat_template|reward_base|*-model|"           \
    "unsupervised_dataset_name)"

typedef struct {
    CommandLine *line;
    const char *path;
    const cJSON *givers[MAX_FLAGS]; /* by a flag's row, the member that has set it */
} Mapping;

/* STAGE_COUNT if the key names no section. */
static Stage section_of(const char *key) {
    static const char *const names[STAGE_COUNT] = {"@(sft|step1)", "@(reward|step2)",
                                                   "@(ppo|step3)"};
    Stage stage = 0;
    while (stage < STAGE_COUNT && !name_matches(names[stage], key))
        stage++;
    return stage;
}

static Status join(Text *word, const Flag *flag, const cJSON *node) {
    for (const cJSON *item = node->child; item; item = item->next) {
        if (!node_is_scalar(item))
            return FAIL(ERR_USAGE, "each entry of %s must be one word", flag->name);
        if (cJSON_IsObject(node))
            text_printf(word, "%s=", item->string);
        text_printf(word, "%s%s", item->valuestring, item->next ? "," : "");
    }
    return OK;
}

/* An integer may be written as 3.0 or 1e4, as Python's dumps of settings have it. */
static void spell_integer(Text *word, const char *text) {
    char *end;
    double number = strtod(text, &end);
    if (!*end && strpbrk(text, ".eE") && number == floor(number) && fabs(number) < 0x1p53)
        text_printf(word, "%.0f", number);
    else
        text_append(word, str_from(text));
}

/* As in a shell, a leading ~ or ~user is that home folder, if there is one. */
static void spell_path(Text *word, const char *text) {
    char user[64];
    size_t length = strcspn(text, "/");
    const char *home = *text == '~' && length == 1 ? getenv("HOME") : NULL;
    if (*text == '~' && !home && length <= sizeof user) {
        snprintf(user, sizeof user, "%.*s", (int)length - 1, text + 1);
        const struct passwd *account = *user ? getpwnam(user) : getpwuid(getuid());
        home = account ? account->pw_dir : NULL;
    }
    text_printf(word, "%s%s", home ? home : "", home ? text + length : text);
}

/* As a command line would have it. Some flags pack into one word what YAML can spell out. */
static Status spell(Text *word, const Flag *flag, const cJSON *node) {
    if (node_is_scalar(node) && flag->secret) {
        Status status = credentials_restore(word, node->valuestring);
        return AT(status, "%s", flag->name);
    }
    if (node_is_scalar(node) && flag->kind == FLAG_INTEGER)
        spell_integer(word, node->valuestring);
    else if (node_is_scalar(node) && name_matches(TAKES_A_PATH, flag->name))
        spell_path(word, node->valuestring);
    else if (node_is_scalar(node))
        text_append(word, str_from(node->valuestring));
    else if (cJSON_IsObject(node) && name_matches("*_kwargs", flag->name))
        node_write_json(word, node);
    else if (name_matches(cJSON_IsObject(node) ? "data_columns" : "@(data_split|*_module_name)",
                          flag->name))
        TRY(join(word, flag, node));
    else
        return FAIL(ERR_USAGE, "%s takes %s, not %s", flag->name,
                    flag->kind == FLAG_LIST ? "a list of words" : "one value",
                    cJSON_IsObject(node)  ? "a mapping"
                    : cJSON_IsArray(node) ? "a list"
                                          : "null");
    return text_status(word);
}

/* The words are the line's. */
static Status words_of(CommandLine *line, const Flag *flag, const cJSON *node, Words *words) {
    bool list = flag->kind == FLAG_LIST && cJSON_IsArray(node);
    int count = list ? cJSON_GetArraySize(node) : 1;
    const char **items = line_allocate(line, count + 1, sizeof *items);
    Text word = {0};
    Status status = items ? OK : ERR_SYSTEM;
    node = list ? node->child : node;
    for (int i = 0; node && i < count && status == OK; i++, node = node->next) {
        text_clear(&word);
        status = spell(&word, flag, node);
        if (status == OK)
            status = line_keep(line, text_str(&word).bytes, &items[i]);
    }
    text_free(&word);
    *words = (Words){(char *const *)items, count};
    return status;
}

static Status set_switch(CommandLine *line, FlagMatch match, const cJSON *node) {
    const Flag *flag = match.flag;
    bool on, *setting = (bool *)((char *)&line->settings + flag->offset);
    Words words = {0};
    if (!node_is_scalar(node) || !word_is_boolean(node->valuestring, &on))
        return FAIL(ERR_USAGE, "%s takes true or false", match.name);
    if (on && match.value)
        TRY(words_of(line, flag, &(cJSON){.type = cJSON_Raw, .valuestring = (char *)match.value},
                     &words));
    if (on)
        return line_set(line, flag, words, FROM_FILE);
    if (!match.value && flag_is_setting(flag) && line_origin(line, setting) <= FROM_FILE) {
        *setting = false;
        line_set_origin(line, setting, FROM_FILE);
    }
    return OK;
}

static bool leaves_unset(const Flag *flag, const cJSON *node) {
    return cJSON_IsNull(node) || (flag->initial == AUTO && node_is_scalar(node) &&
                                  strcmp(node->valuestring, "auto") == 0);
}

static Status set_flag(Mapping *mapping, FlagMatch match, const cJSON *member) {
    CommandLine *line = mapping->line;
    const Flag *flag = match.flag;
    const void *setting = (const char *)&line->settings + flag->offset;
    const cJSON **giver = &mapping->givers[flag - flags];
    Words words;
    if (setting == &line->settings.config)
        return FAIL(ERR_USAGE, "a config cannot name another; share keys with an anchor and <<");
    if (leaves_unset(flag, member))
        return OK;
    if (*giver)
        return FAIL(ERR_USAGE, "%s means the same as %s on line %d; keep one of them",
                    member->string, (*giver)->string, node_line(*giver));
    *giver = member;
    if (flag->kind == FLAG_SWITCH || match.value)
        return set_switch(line, match, member);
    if (flag->secret && line_origin(line, setting) == FROM_USER) /* its variables may be unset */
        return OK;
    TRY(words_of(line, flag, member, &words));
    if (flag->kind == FLAG_TEXT && !words.items[0][0])
        return FAIL(ERR_USAGE, "%s is empty; give it a value, or leave it out", member->string);
    return line_set(line, flag, words, FROM_FILE);
}

/* Keys that start with x- are places for anchors, as in Compose files. */
static bool is_for_a_flag(Command command, const char *key) {
    return strncmp(key, "x-", 2) != 0 && !(command == PIPELINE && section_of(key) < STAGE_COUNT);
}

static void describe_unknown(Text *message, Command command, const char *key) {
    Stage stage = section_of(key);
    text_printf(message, "unknown key %.60s", key);
    if (stage < STAGE_COUNT)
        text_printf(message,
                    "; a section belongs at the top of a config for `quartet pipeline`, "
                    "where --step %d runs it alone",
                    stage + 1);
    else
        flag_advise(message, command, str_from(key), AS_KEY);
}

/* All at once, since a config from another trainer has many. */
static Status check_keys(const Mapping *mapping, const cJSON *members) {
    enum { ROOM = 1800 }; /* of a status's message */
    Command command = mapping->line->command;
    Text message = {0};
    int unlisted = 0;
    for (const cJSON *member = members->child; member; member = member->next) {
        if (!is_for_a_flag(command, member->string) || flag_named(command, member->string).flag)
            continue;
        if (message.length + strlen(mapping->path) > ROOM - 200 && message.length > 0) {
            unlisted++;
            continue;
        }
        text_printf(&message, "%s%s:%d: ", message.length ? "\n" : "", mapping->path,
                    node_line(member));
        describe_unknown(&message, command, member->string);
    }
    if (unlisted > 0)
        text_printf(&message, "\nand %d more", unlisted);
    Status status = message.length ? FAIL(ERR_USAGE, "%s", message.bytes) : text_status(&message);
    text_free(&message);
    return status;
}

static Status apply(CommandLine *line, const char *path, const cJSON *members) {
    Mapping mapping = {.line = line, path};
    TRY(check_keys(&mapping, members));
    for (const cJSON *member = members->child; member; member = member->next) {
        if (!is_for_a_flag(line->command, member->string))
            continue;
        Status status = set_flag(&mapping, flag_named(line->command, member->string), member);
        TRY(AT(status, "%s:%d", path, node_line(member)));
    }
    return OK;
}

Status config_file_read(CommandLine *line) {
    const char *path = line->settings.config;
    if (!path)
        return OK;
    TRY(document_load(path, &line->config));
    return apply(line, path, line->config);
}

Status config_file_read_section(const CommandLine *pipeline, Stage stage, CommandLine *step) {
    const char *path = pipeline->settings.config;
    const cJSON *section = NULL, *member;
    cJSON_ArrayForEach(member, pipeline->config) {
        if (section_of(member->string) != stage || cJSON_IsNull(member))
            continue;
        if (section || !cJSON_IsObject(member))
            return FAIL(ERR_USAGE, "%s:%d: step %d has one section, with its flags as keys", path,
                        node_line(member), stage + 1);
        section = member;
    }
    return section ? apply(step, path, section) : OK;
}
