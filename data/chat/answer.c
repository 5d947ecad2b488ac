#include "data/chat/answer.h"

#include "data/chat/render.h"

DecodeOptions chat_answer_decoding(const Chat *chat) {
    DecodeOptions options = AS_ANSWER;
    options.skip_special =
        !chat->standard.writes_special_tokens && !chat->tool_use.writes_special_tokens;
    return options;
}

static Str without_first_lines(Str text) {
    while (str_starts_with(text, str_from("\n")))
        text = str_after(text, 1);
    return text;
}

static bool is_started(Str prompt) {
    Turn last;
    return is_conversation(prompt) && conversation_pop(&prompt, &last) && last.started;
}

void chat_read_answer(const Chat *chat, Str prompt, Str written, bool keep_thought, Text *answer) {
    const ChatTemplate *template = &chat->standard;
    const Text *divider = &template->thought_end;
    if (!chat_frames(chat, prompt)) {
        text_append(answer, written);
        return;
    }
    written = str_without_end(written, text_str(&template->trail));
    if (is_started(prompt)) {
        text_append(answer, written);
        return;
    }
    const char *divided = divider->length > 0 ? str_find_last(written, divider->bytes) : NULL;
    Turn turn = {SPEAKER_ASSISTANT, .words = str_without_start(written, text_str(&template->lead))};
    if (divided) {
        turn.words = without_first_lines(str_onward(written, divided + divider->length));
        turn.thought = str_without_start(str_trim(str_before(written, divided)), str_from(THINK));
        turn.thought = without_first_lines(turn.thought);
    }
    if (keep_thought && turn.thought.length > 0) {
        conversation_add(answer, turn);
    } else {
        text_append(answer, answer_spacing(prompt));
        text_append(answer, turn.words);
    }
}

void chat_read_turns(const Chat *chat, Str prompt, Str earlier, Str written, Text *answer) {
    bool observing = false;
    for (Turn turn; conversation_next(&earlier, &turn);
         observing = turn.speaker != SPEAKER_ASSISTANT) {
        if (turn.speaker == SPEAKER_ASSISTANT) {
            conversation_open_turn(answer, SPEAKER_ASSISTANT);
            chat_read_answer(chat, prompt, turn.words, false, answer);
            continue;
        }
        if (observing)
            text_add(answer, "\n");
        else
            conversation_open_turn(answer, SPEAKER_USER);
        text_append(answer, turn.words);
    }
    conversation_open_turn(answer, SPEAKER_ASSISTANT);
    chat_read_answer(chat, prompt, written, false, answer);
}
