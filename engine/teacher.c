/* How a teacher's distribution reaches its student. The logits of a call would be as large as the
 * vocabulary for each position. So the teacher stops before its table, and keeps the features that
 * the table would read; the student's head (model/head.c) makes logits of them, a chunk at a time.
 *
 * The teacher's blocks are thus read once for a call, and the two may divide it differently. */
#include "engine/internal.h"

/* The rows of Engine.features. The first takes the features of a rank without a part, which
 * computes a placeholder. The second is in the weights' type, which is no wider than theirs. */
enum { SPARE_ROW, END_ROW, FIRST_OUTPUT_ROW };

void engine_set_teacher(Engine *student, Engine *teacher, int64_t most_outputs) {
    assert(!student->reserved && !teacher->reserved && !teacher->options.training);
    assert(student->options.type == teacher->options.type);
    student->teacher = teacher;
    teacher->feature_rows = FIRST_OUTPUT_ROW + most_outputs;
}

static size_t row_bytes(const Engine *teacher) {
    return teacher->model.vocabulary.width * type_size(engine_pass(teacher, PASS_EVALUATE).type);
}

size_t teacher_feature_bytes(const Engine *engine) {
    return size_multiply(engine->feature_rows, row_bytes(engine));
}

static void *row_at(const Engine *teacher, size_t row) {
    return (char *)teacher->features + row * row_bytes(teacher);
}

static void *features_of(const Engine *teacher, Sequences call, Sequences part) {
    if (part.count == 0)
        return row_at(teacher, SPARE_ROW);
    size_t row = FIRST_OUTPUT_ROW +
                 sequences_outputs((Sequences){call.items, (int)(part.items - call.items)});
    assert(row + sequences_outputs(part) <= teacher->feature_rows);
    return row_at(teacher, row);
}

void teacher_join_pass(const Engine *engine, Pass *pass, Sequences call, Sequences own) {
    const Engine *teacher = engine->teacher;
    pass->output = engine->output;
    if (teacher)
        pass->teacher = (Teacher){&teacher->model, teacher->store, .beta = engine->beta,
                                  .logit_scale = engine_pass(teacher, PASS_EVALUATE).logit_scale};
    const Engine *keeper = engine->output == OUTPUT_FEATURES ? engine : teacher;
    if (!keeper || engine->output == OUTPUT_LOGPROB)
        return;
    pass->kept_features = features_of(keeper, call, own);
    pass->kept_end_row = row_at(keeper, END_ROW);
}

void teacher_carve_table(const Engine *engine, Pass *pass, Arena *arena) {
    const Engine *teacher = engine->teacher;
    if (teacher)
        pass->teacher.unsharded =
            store_carve_unsharded(teacher->store, engine_placement(teacher),
                                  teacher->model.vocabulary.segment, ACCESS_WEIGHTS, arena);
}

void teacher_share_features(const Engine *teacher, Sequences call, Sequences part, int rank) {
    if (part.count > 0)
        world_broadcast(engine_world(teacher), features_of(teacher, call, part),
                        sequences_outputs(part) * row_bytes(teacher), rank);
}

static void ignore(void *context, GroupOutputs group) {
    (void)context, (void)group;
}

Status engine_teach(Engine *teacher, Sequences sequences) {
    teacher->output = OUTPUT_FEATURES;
    Status status = engine_evaluate(teacher, sequences, (Objective){.read = ignore});
    teacher->output = OUTPUT_LOGPROB;
    return status;
}

static Status diverge(Engine *student, PassKind kind, Sequences sequences, double beta,
                      Objective objective) {
    assert(student->teacher);
    student->output = OUTPUT_DIVERGENCE;
    student->beta = (float)beta;
    Status status = kind == PASS_TRAIN ? engine_train(student, sequences, objective, 1)
                                       : engine_evaluate(student, sequences, objective);
    student->output = OUTPUT_LOGPROB;
    return status;
}

Status engine_evaluate_divergence(Engine *student, Sequences sequences, double beta,
                                  Objective objective) {
    return diverge(student, PASS_EVALUATE, sequences, beta, objective);
}

Status engine_train_divergence(Engine *student, Sequences sequences, double beta,
                               Objective objective) {
    return diverge(student, PASS_TRAIN, sequences, beta, objective);
}
