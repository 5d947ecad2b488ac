/* What a row says not to learn is not learned, and nothing that it says is lost without a word.
 * JSON has ' for " here. */
#include "data/chat/conversation.h"
#include "tests/data/rows/reading.h"

#define Q ASKS("q")
#define B ANSWERS("b")
#define MARKED(role, mark) "{'role': '" role "', 'content': 'r', " mark "}"
#define FIRST_ANSWER(mark) "{'messages': [" Q "," MARKED("assistant", mark) "," Q "," B "]}"
#define COMPLETION(more) "{'prompt': 'a', 'completion': 'b', " more "}"

TEST(a_marked_turn_is_context) {
    static const char *const unlearned[] = {
        FIRST_ANSWER("'weight': 0"),        FIRST_ANSWER("'loss': false"),
        FIRST_ANSWER("'train': false"),     FIRST_ANSWER("'training': 'False'"),
        FIRST_ANSWER("'loss_weight': 0.0"), FIRST_ANSWER("'loss': true, 'loss_scale': 0"),
        FIRST_ANSWER("'masked': true"),     FIRST_ANSWER("'step_loss_mask': 0"),
        FIRST_ANSWER("'label': false")};
    static const char *const learned[] = {
        FIRST_ANSWER("'weight': 1.0"), FIRST_ANSWER("'loss': null"),
        FIRST_ANSWER("'masked': false"), FIRST_ANSWER("'label': 'greeting'")};
    for (size_t i = 0; i < COUNT_OF(unlearned); i++)
        assert_rows(unlearned[i], NEEDING(ANSWERED), "[user]q[context]r[user]q|b|-");
    for (size_t i = 0; i < COUNT_OF(learned); i++)
        assert_rows(learned[i], NEEDING(ANSWERED), "[user]q[assistant]r[user]q|b|-");
    assert_rows("{'messages': [" MARKED("user", "'weight': 0") "," B "," Q "," MARKED(
                    "assistant", "'weight': 0") "]}",
                NEEDING(ANSWERED), "[user]r|b|-");
}

TEST(a_mark_that_cannot_be_obeyed_is_refused_where_it_matters) {
    static const char *const cases[][2] = {
        {FIRST_ANSWER("'weight': 0.5"), "message 2: \"weight\" is neither 0 nor 1"},
        {FIRST_ANSWER("'loss_mask': [0, 1]"), "\"loss_mask\" is neither"},
        {FIRST_ANSWER("'mask': true"), "\"mask\" could mean"},
        {FIRST_ANSWER("'train_detail': [{'train': false}]"), "\"train_detail\" is neither"},
        {"{'messages': [" MARKED("user", "'train': true") "," B "]}", "--train_on all"},
        {"{'messages': [" Q ", {'role': 'assistant', 'content': [{'text': 'b', 'train': false}]}]}",
         "a part of \"content\" is marked"},
        {"{'prompt': [" Q "], 'completion': [" MARKED("assistant", "'loss': false") "]}",
         "\"completion\" ends with a turn that is marked"},
        {COMPLETION("'completion_mask': [0, 1]"), "\"completion_mask\" picks what to learn"},
        {COMPLETION("'labels': [-100, 7]"), "--data_columns ignore=labels"},
        {COMPLETION("'thumbs_up': 'no'"), "\"thumbs_up\" is neither true nor false"},
        {COMPLETION("'weight': 2"), "\"weight\" is neither 0 nor 1"},
        {"prompt,completion\na, \n", "\"completion\" is empty"},
    };
    assert_each_is_refused(cases, NEEDING(ANSWERED));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(read_contents(cases[i][0], NEEDING(FIELD_PROMPT)));
        assert_ok(read_contents(cases[i][0],
                                (ReadOptions){.fields = {.required = ANSWERED, .wanted = PAIR}}));
    }
    assert_fails(read_contents("prompt,chosen,rejected\na,,c\n", NEEDING(PAIR)), ERR_INPUT,
                 "\"chosen\" is empty");
}

TEST(a_bad_example_is_scored_but_never_learned) {
    static const char *const files[] = {
        COMPLETION("'label': true") "\n" COMPLETION("'label': false"),
        COMPLETION("'label': 'good'") "\n" COMPLETION("'label': 'Bad'"),
        COMPLETION("'label': 1") "\n" COMPLETION("'label': 0"),
        COMPLETION("'label': 'a class'") "\n" COMPLETION("'label': -1"),
        COMPLETION("'kto_tag': null") "\n" COMPLETION("'kto_tag': false"),
        COMPLETION("'weight': 1") "\n" COMPLETION("'weight': 0"),
        "prompt,completion,label\na,b,\na,b,FALSE\n"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        assert_rows(files[i], NEEDING(ANSWERED), "a|b|- ; gap");
        assert_rows(files[i], WHATEVER_THERE_IS, "a|b|- ; gap");
        assert_rows(files[i], ((ReadOptions){.fields = {.required = ANSWERED, .wanted = PAIR}}),
                    "a|b|- ; a|b|-");
        assert_rows(files[i], NEEDING(FIELD_PROMPT), "a|-|- ; a|-|-");
    }
    assert_fails(read_contents("{'messages': [" Q "," B "], 'label': false}", NEEDING(ANSWERED)),
                 ERR_INPUT, "all 1 rows are marked as bad examples");
    assert_rows(COMPLETION("'label': 0"), mapped("ignore=label"), "a|b|-");
    assert_rows("{'text': 'a review', 'label': 0}", NEEDING(ANSWERED), "|a review|-");
    assert_rows(COMPLETION("'rejected': 'c', 'label': 0"), NEEDING(ANSWERED), "a|b|-");
}

#define HISTORY Q "," ANSWERS("r") "," Q

TEST(only_what_follows_a_prompt_is_learned) {
    static const char *const cases[][2] = {
        {"{'prompt': [" HISTORY "], 'completion': [" B "]}", "[user]q[context]r[user]q|b|-"},
        {"{'prompt': [" HISTORY "], 'chosen': [" HISTORY "," B "]}",
         "[user]q[context]r[user]q|b|-"},
        {"{'system': 's', 'prompt': 'Human: q Assistant: r Human: q Assistant:', 'completion': "
         "'b'}",
         "[system]s[user]q[context]r[user]q|b|-"},
        {"{'messages': [" HISTORY "], 'response': 'b'}", "[user]q[context]r[user]q|b|-"},
        {"{'prompt': [" Q "], 'completion': [" ANSWERS("r") "," Q "," B "]}",
         "[user]q[assistant]r[user]q|b|-"},
        {"{'chosen': [" HISTORY "," B "]}", "[user]q[assistant]r[user]q|b|-"},
        {"{'prompt': [" Q "," ANSWERS("r") "], 'completion': 'b'}", "[user]q[started]r|b|-"},
        {"{'prompt': [" Q "," ANSWERS("r") "]}", "[user]q[started]r|-|-"},
        {"{'messages': [" Q "," MARKED("assistant", "'prefix': true") "]}",
         "[user]q[started]r|-|-"},
        {"{'system': 's', 'prompt': 'Human: q\\nAssistant: r'}", "[system]s[user]q[started]r|-|-"},
    };
    assert_each_is_read(cases, WHATEVER_THERE_IS);
}

TEST(a_transcript_gives_clean_turns) {
    static const char *const cases[][2] = {
        {"{'system': 's', 'text': '\\n\\nHuman: q\\n\\nAssistant: b'}", "[system]s[user]q|b|-"},
        {"{'system': 's', 'chosen': 'Human: q Assistant: b', 'rejected': 'Human: q Assistant: c'}",
         "[system]s[user]q|b|c"},
        {"{'system': 's', 'text': '### Human: q### Assistant: r Human: p\\n### Human: ### q\\n\\n"
         "### Assistant: b'}",
         "[system]s[user]q[assistant]r Human: p[user]### q|b|-"},
        {"{'text': '### Human: q### Assistant: b'}", "### Human: q### Assistant:| b|-"},
    };
    assert_each_is_read(cases, WHATEVER_THERE_IS);
}

TEST(a_column_with_content_is_used_or_refused) {
    static const char *const refused[][2] = {
        {COMPLETION("'context': 'c'"), "add it to the prompt with --data_columns input=context"},
        {COMPLETION("'input': 'c'"), "\"input\" would be left out"},
        {"{'instruction': 'a', 'question': 'q', 'output': 'b'}", "\"question\" would be left out"},
        {"{'instruction': 'do', 'text': 'it', 'output': 'b'}", "\"text\" would be left out"},
        {"{'question': 'q', 'context': {'texts': ['c']}, 'answer': 'b'}", "\"context\" would be"},
        {"{'messages': [" Q "," B "], 'history': [['p', 'r']]}", "\"history\" would be left out"},
        {"{'messages': [" SAYS("system", "s") "," Q "," B "], 'system': 'z'}",
         "\"system\" would be"},
        {"{'text': 'words', 'system': 'z'}", "\"system\" would be left out"},
        {"{'text': 'words', 'tools': [{'name': 'f'}]}", "\"tools\" would be left out"},
        {COMPLETION("'rejected': 'c', 'thinking': 't'"), "\"thinking\" would be left out"},
        {"{'messages': [" Q "," B "], 'images': ['i']}", "\"images\" is not text"},
        {COMPLETION("'tool_calls': [{'name': 'f'}]"), "put it in the assistant's message"},
        {COMPLETION("'audio': {'path': 'p'}"), "--data_columns ignore=audio"},
    };
    assert_each_is_refused(refused, NEEDING(ANSWERED));
    static const char *const harmless[][2] = {
        {COMPLETION("'id': 1, 'source': 's', 'score': 0, 'labels': [3], 'images': []"), "a|b|-"},
        {COMPLETION("'context': ' a', 'question': 'a', 'text': 'a b', 'image': null"), "a|b|-"},
        {COMPLETION("'chat': 'c', 'answer': 'c'"), "a|b|-"},
        {"{'messages': [" Q "," B "], 'prompt': 'p', 'text': 't'}", "[user]q|b|-"},
    };
    assert_each_is_read(harmless, NEEDING(ANSWERED));
    assert_rows(COMPLETION("'context': 'c'"), mapped("input=context"), "a\n\nc|b|-");
    assert_rows(COMPLETION("'context': 'c', 'image': 'i', 'tools': 1"),
                mapped("ignore=context,ignore=Image,ignore=tools"), "a|b|-");
    assert_rows(COMPLETION("'input': 'for the checker'"),
                ((ReadOptions){
                    .fields = {.required = FIELD_PROMPT, .wanted = FIELD_PROMPT | FIELD_COLUMNS}}),
                "a|-|-");
}

/* Release 0.1.0 hashed these bytes to hold rows out, and its checkpoints resume on them. */
TEST(what_a_conversation_has_gained_leaves_its_bare_form_alone) {
    Text prompt = {0}, bare = {0};
    conversation_add_variables(&prompt, str_from("{}"));
    conversation_add(&prompt, (Turn){SPEAKER_USER, str_from("q"), .details = str_from("{}")});
    conversation_add(&prompt, (Turn){SPEAKER_ASSISTANT, str_from("r"), .unlearned = true});
    conversation_add(&prompt, (Turn){SPEAKER_ASSISTANT, str_from("s"), .thought = str_from("t")});
    conversation_make_context(&prompt, prompt.length);
    prompt_write_bare(&bare, text_str(&prompt));
    assert_string_equal(bare.bytes, "\xFEq\xFCr\xFF<think>\nt\n</think>\n\ns");
    text_free(&prompt);
    text_free(&bare);
}

TEST(what_a_prompt_is_about_is_not_dropped) {
    static const char *const named[][2] = {
        {"{'q': 'a', 'answer': 'b', 'context': 'c'}", "--data_columns input=context"},
        {"{'q': 'a', 'answer': 'b', 'input': 'c'}", "--data_columns input=input"},
        {"{'q': 'a', 'answer': 'b', 'history': [['p', 'r']]}", "--data_columns history=history"},
    };
    assert_each_is_refused(named, mapped("prompt=q"));
    assert_rows(named[0][0], mapped("prompt=q,input=context"), "a\n\nc|b|-");
    assert_rows(named[0][0], mapped("prompt=q,ignore=context"), "a|b|-");
    assert_rows(named[2][0], mapped("prompt=q,history=history"), "[user]p[assistant]r[user]a|b|-");
    static const char *const asked[][2] = {
        {"{'problem': 'q', 'solution': 'steps', 'answer': 'b'}",
         "reasoning=solution or chosen=solution"},
        {"{'Question': 'q', 'Complex_CoT': 's', 'Response': 'b'}", "reasoning=Complex_CoT"},
        {"{'prompt': 'q', 'completion': 'b', 'enable_thinking': false}",
         "put it in \"chat_template_kwargs"},
        {"{'question': 'q', 'passage': 'p', 'answer': 'b'}", "--data_columns input=passage"},
        {"{'question': 'q', 'choices': ['x', 'y'], 'answer': 1}", "\"choices\" would be left out"},
    };
    assert_each_is_refused(asked, NEEDING(ANSWERED));
    assert_rows("{'question': 'x or y', 'options': ['x', 'y'], 'answer': 'x'}", NEEDING(ANSWERED),
                "[user]x or y|x|-");
    assert_rows(COMPLETION("'options': {'device': 'cpu'}"), NEEDING(ANSWERED), "a|b|-");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_marked_turn_is_context),
        cmocka_unit_test(a_mark_that_cannot_be_obeyed_is_refused_where_it_matters),
        cmocka_unit_test(a_bad_example_is_scored_but_never_learned),
        cmocka_unit_test(only_what_follows_a_prompt_is_learned),
        cmocka_unit_test(a_transcript_gives_clean_turns),
        cmocka_unit_test(a_column_with_content_is_used_or_refused),
        cmocka_unit_test(what_a_conversation_has_gained_leaves_its_bare_form_alone),
        cmocka_unit_test(what_a_prompt_is_about_is_not_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
