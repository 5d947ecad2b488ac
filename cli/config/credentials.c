#include "cli/config/credentials.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

#define REFERENCE "${env:"
#define CREDENTIAL "key|token|secret|pass|auth|cred|cookie|bearer"
/* Options whose value is known to be a setting. After any other, even a short word may be a key. */
#define SETTING                                                                                    \
    "mode|format|metric|method|task|style|lang|language|device|level|limit|threshold|tolerance|"   \
    "timeout|weight|scale|penalty|len|length|size|words|workers|threads|retries"
#define WORD_ENDS " \t\n'\"=:;|&<>,"
#define URL_ENDS " \t\n'\""
/* It stands for a reference while a value is judged. */
#define MARK "\001"

enum { SHORTEST_CREDENTIAL = 8, LONGEST_WORD = 64 };

/* Longer words match nothing, which also bounds the matcher's time. */
static bool matches(const char *pattern, Str word, int options) {
    char text[LONGEST_WORD + 1];
    snprintf(text, sizeof text, "%.*s", (int)word.length, word.bytes);
    return word.length <= LONGEST_WORD && fnmatch(pattern, text, FNM_EXTMATCH | options) == 0;
}

static Str span_until(const char *text, const char *ends) {
    return (Str){text, strcspn(text, ends)};
}

static bool is_reference(Str word) {
    return matches("@(" MARK "|$+([A-Z0-9_])|${+([A-Z0-9_])})", word, 0);
}

static bool is_there(Str folder, Str name, int mode) {
    Path path;
    return path_format(&path, "%.*s%s%.*s", (int)folder.length, folder.bytes,
                       folder.length ? "/" : "", (int)name.length, name.bytes) == OK &&
           access(path.text, mode) == 0;
}

static bool is_program(Str word) {
    const char *folders = getenv("PATH");
    for (Str folder; folders && *folders; folders += folder.length + (folders[folder.length] != 0))
        if (is_there(folder = span_until(folders, ":"), word, X_OK))
            return true;
    return false;
}

/* `url` follows the scheme's slashes. Its host is no secret, and nor are the usual paths. */
static bool url_is_harmless(Str url) {
    Str authority = span_until(url.bytes, "/?#" URL_ENDS);
    const char *at_sign = memrchr(url.bytes, '@', authority.length);
    if (at_sign && !matches("?(+([!:@]):)" MARK, (Str){url.bytes, at_sign - url.bytes}, 0))
        return false;
    for (size_t at = authority.length + 1; at < url.length; at++) {
        Str part = span_until(url.bytes + at, "/?&#" URL_ENDS);
        if (!matches("?(api|v[0-9]|?(get_)@(reward|score)?(s)|check|judge|?(+([a-z_-])=)" MARK ")",
                     part, 0))
            return false;
        at += part.length;
    }
    return true;
}

static bool word_is_harmless(Str word, Str before) {
    const char *after = word.bytes + word.length;
    bool guarded =
        matches("*@(" CREDENTIAL "|user|login|pw|pin|sig|header)*", before, FNM_CASEFOLD);
    bool has_value = *after == '=' && after[1] && !strchr("=" URL_ENDS, after[1]);
    bool is_argument = !guarded && matches("@(--?(*[_-])@(" SETTING ")|-m)", before, 0);
    return is_reference(word) || is_there((Str){"", 0}, word, F_OK) ||
           matches("@(-[a-zA-Z]|--*([a-z_-])|Authorization|Bearer)", word, 0) ||
           (has_value && matches("+([A-Z_])", word, 0)) ||
           (is_argument && word.length <= 16 && matches("+([a-z_.-])", word, 0)) ||
           (is_argument && word.length <= 6 && matches("+([0-9.e-])", word, 0)) ||
           (!guarded && !matches("--+([a-z_-])", before, 0) && is_program(word));
}

static bool is_harmless(const char *value) {
    Str before = {"", 0};
    for (Str word; *(value += strspn(value, WORD_ENDS)); value += word.length, before = word) {
        word = span_until(value, WORD_ENDS);
        if (matches("http?(s)", word, 0) && strncmp(value + word.length, "://", 3) == 0) {
            word = span_until(value += word.length + 3, URL_ENDS);
            if (!url_is_harmless(word))
                return false;
        } else if (!word_is_harmless(word, before)) {
            return false;
        }
    }
    return true;
}

typedef struct {
    Str name, value;
} Variable;

/* The one with the longest value that `text` starts with, among those whose names match. */
static Variable variable_at(const char *text, const char *names) {
    Variable found = {0};
    for (char **entry = environ; *entry; entry++) {
        Str name = span_until(*entry, "=");
        Str value = str_from(*entry + name.length + (name.bytes[name.length] != '\0'));
        if (value.length >= SHORTEST_CREDENTIAL && value.length > found.value.length &&
            strncmp(text, value.bytes, value.length) == 0 && matches("+([A-Za-z0-9_])", name, 0) &&
            matches(names, name, FNM_CASEFOLD))
            found = (Variable){name, value};
    }
    return found;
}

static void write_reference(Text *shown, Str name) {
    text_printf(shown, REFERENCE "%.*s}", (int)name.length, name.bytes);
}

static void withhold_whole(Text *shown, const char *flag, const char *value) {
    Variable holder = variable_at(value, "*");
    if (holder.value.length == strlen(value)) {
        write_reference(shown, holder.name);
        return;
    }
    text_printf(shown, REFERENCE "QUARTET_");
    for (; *flag; flag++)
        text_printf(shown, "%c", toupper((unsigned char)*flag));
    text_printf(shown, "}");
}

void credentials_withhold(Text *shown, const char *flag, const char *value) {
    Text referring = {0}, marked = {0};
    for (const char *at = value; *at;) {
        Variable variable = variable_at(at, "*@(" CREDENTIAL ")*");
        if (variable.name.length > 0) {
            write_reference(&referring, variable.name);
            text_append(&marked, str_from(MARK));
            at += variable.value.length;
        } else {
            text_append(&referring, (Str){at, 1});
            text_append(&marked, (Str){at++, 1});
        }
    }
    shown->failed |= referring.failed || marked.failed;
    if (!strstr(value, REFERENCE) && is_harmless(text_str(&marked).bytes))
        text_append(shown, text_str(&referring));
    else
        withhold_whole(shown, flag, value);
    text_free(&referring);
    text_free(&marked);
}

Status credentials_restore(Text *value, const char *shown) {
    for (const char *start; (start = strstr(shown, REFERENCE));) {
        Str name = span_until(start + strlen(REFERENCE), "}");
        char variable[LONGEST_WORD + 1];
        if (!name.bytes[name.length] || !matches("+([A-Za-z0-9_])", name, 0))
            return FAIL(ERR_USAGE, "a variable is written as " REFERENCE "NAME}");
        snprintf(variable, sizeof variable, "%.*s", (int)name.length, name.bytes);
        const char *held = getenv(variable);
        if (!held || !*held)
            return FAIL(ERR_USAGE, "the environment has no %s; set it, or pass the flag", variable);
        text_append(value, (Str){shown, start - shown});
        text_append(value, str_from(held));
        shown = name.bytes + name.length + 1;
    }
    text_append(value, str_from(shown));
    return text_status(value);
}
