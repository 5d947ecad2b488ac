/* From what a model wrote back to an answer, as a row would hold it. */
#pragma once

#include "data/chat/chat.h"

/* Special tokens are skipped, unless the template sets thoughts or calls apart by them. */
DecodeOptions chat_answer_decoding(const Chat *chat);

/* Appends the answer without the template's markup. Without its thought too, unless `keep_thought`,
 * so that another model's template can render it. */
void chat_read_answer(const Chat *chat, Str prompt, Str written, bool keep_thought, Text *answer);

/* The same for several turns: a conversation of the earlier ones as they were written, and the
 * last. All that came between two of them becomes one turn of the user's, which any template shows.
 */
void chat_read_turns(const Chat *chat, Str prompt, Str earlier, Str written, Text *answer);
