/* Reads a file's contents as rows, and spells them out for comparing. */
#pragma once

#include "data/rows/read.h"
#include "tests/support/support.h"

enum { ANSWERED = FIELD_PROMPT | FIELD_CHOSEN, PAIR = ANSWERED | FIELD_REJECTED };

#define NEEDING(set) ((ReadOptions){.fields = {.required = (set), .wanted = (set)}})
#define WHATEVER_THERE_IS ((ReadOptions){.fields = {.required = FIELD_PROMPT, .wanted = PAIR}})
/* The same, with a value of --data_columns. */
ReadOptions mapped(const char *columns);

#define SAYS(role, words) "{'role': '" role "', 'content': '" words "'}"
#define ASKS(words) SAYS("user", words)
#define ANSWERS(words) SAYS("assistant", words)

/* The file is called "data". */
MUST_USE Status read_contents(const char *contents, ReadOptions options);

/* What that read: "prompt|chosen|rejected" for each row, with " ; " between rows. A turn opens with
 * its role in brackets, or [context] or [started]; its thought is in parentheses, and its details
 * follow its words. An absent answer is "-", a gap "gap", NUL is "\0", and " is '. */
const char *rows_spelled(void);

#define assert_rows(contents, options, expected)                                                   \
    do {                                                                                           \
        assert_ok(read_contents((contents), (options)));                                           \
        assert_string_equal(rows_spelled(), (expected));                                           \
    } while (0)

/* `cases` is an array of pairs: the contents, and the rows or a part of the message. */
#define assert_each_is_read(cases, options)                                                        \
    for (size_t i_ = 0; i_ < COUNT_OF(cases); i_++)                                                \
    assert_rows((cases)[i_][0], (options), (cases)[i_][1])
#define assert_each_is_refused(cases, options)                                                     \
    for (size_t i_ = 0; i_ < COUNT_OF(cases); i_++)                                                \
    assert_fails(read_contents((cases)[i_][0], (options)), ERR_INPUT, (cases)[i_][1])

/* Row i has the prompt i % prompts, and the line number i. */
Rows numbered_rows(RowStore *into, size_t count, size_t prompts);
