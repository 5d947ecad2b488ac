#include "orchestrator/scorer.h"

Status scorer_find_position(Source *source, const Settings *settings __attribute__((unused))) {
    source->encoder.scores_as_upstream =
        source->config.from_upstream && weights_hold_score(source->folder.text);
    return OK;
}

void scorer_train_position(Source *source, const Settings *settings __attribute__((unused))) {
    source->encoder.scores_as_upstream = false;
}

const char *scorer_position_name(const Source *source __attribute__((unused))) {
    return score_position_names[SCORE_AT_END_OF_TURN];
}

int32_t scorer_pad(const Source *source) {
    return tokenizer_spare_pad(source->encoder.tokenizer, source->encoder.chat.terminator);
}
