#include "orchestrator/output/lineage.h"

#include <ctype.h>
#include <stdio.h>

#include "data/hub/name.h"
#include "orchestrator/output/output.h"

#define BASE_LINE "- **Base:** "

PublicName public_name(const char *name, bool local) {
    PublicName shown = {.on_hub = !local && name_is_repository(name)};
    size_t end = strcspn(name, "?#"), start;
    while (end > 1 && name[end - 1] == '/')
        end--;
    for (start = end; start > 0 && (shown.on_hub || !strchr("/@:", name[start - 1]));)
        start--;
    snprintf(shown.text, sizeof shown.text, "%.*s", (int)(end - start), name + start);
    for (char *c = shown.text; *c; c++)
        if (iscntrl((unsigned char)*c) || *c == '`' || *c == '|')
            *c = '_';
    return shown;
}

Status public_model_name(const char *name, PublicName *shown) {
    Path path;
    TRY(output_final_path(name, &path));
    bool local = *path.text == '/';
    if (local && strcmp(basename(path.text), ADAPTER_FOLDER) == 0)
        *strrchr(path.text, '/') = '\0';
    *shown = public_name(path.text, local);
    return OK;
}

/* What follows `start` in the next line of *card that has it, which is passed; or no bytes. */
static Str next_line(const char **card, const char *start) {
    for (const char *line = *card; (line = strchr(line, '\n'));)
        if (strncmp(++line, start, strlen(start)) == 0) {
            *card = line + strlen(start);
            return (Str){*card, strcspn(*card, "\r\n")};
        }
    return (Str){0};
}

static Str first_line(const char *card, const char *start) {
    return next_line(&card, start);
}

/* False unless the card is Quartet's, and still names a base. */
static bool inherit(Lineage *lineage, const char *card, PublicName start) {
    Str base = first_line(card, BASE_LINE), method = first_line(card, METHOD_LINE), earlier;
    const char *name = base.bytes ? memchr(base.bytes, '`', base.length) : NULL;
    if (!name || !first_line(card, "- quartet").bytes)
        return false;
    char text[NAME_MAX + 1];
    snprintf(text, sizeof text, "%.*s", (int)strcspn(name + 1, "`\r\n"), name + 1);
    bool has_its_weights = name == base.bytes;
    bool on_hub = strchr(text, '/') || first_line(card, "base_model:").bytes;
    lineage->base = public_name(text, !on_hub);
    lineage->base.on_hub &= has_its_weights;
    text_printf(&lineage->lines, BASE_LINE "%.*s\n", (int)base.length, base.bytes);
    while ((earlier = next_line(&card, EARLIER_LINE)).bytes)
        text_printf(&lineage->lines, EARLIER_LINE "%.*s\n", (int)earlier.length, earlier.bytes);
    if (method.bytes)
        text_printf(&lineage->lines, EARLIER_LINE "`%s`, by %.*s\n", start.text, (int)method.length,
                    method.bytes);
    return true;
}

Status lineage_trace(Lineage *lineage, const ModelFolder *start) {
    PublicName *base = &lineage->base;
    TRY(public_model_name(start->origin.text, base));
    if (!start->weights.present) {
        base->on_hub = false;
        text_printf(&lineage->lines,
                    BASE_LINE "random weights, with the config and tokenizer of `%s`.\n",
                    base->text);
    } else if (base->on_hub || !inherit(lineage, text_str(&start->card).bytes, *base)) {
        text_printf(&lineage->lines, BASE_LINE "`%s`, whose licence still applies.\n", base->text);
    }
    return text_status(&lineage->lines);
}
