/* Under which names, and in which shape, files hold one of the model's tensors.
 *
 * For all but a mixture's that is the tensor's own name and shape. transformers 5 stacks the
 * experts' matrices in one tensor, and may save them so. Most checkpoints were published with a
 * tensor for each expert, its gates and its values apart, and that is also what it saves by
 * default. */
#pragma once

#include "engine/weights/pieces.h"

typedef enum { AS_PUBLISHED, AS_IN_MEMORY } Naming;

enum { MOST_PARTS = 2 };

typedef struct {
    int parts; /* among which the tensor's rows are divided evenly */
    char names[MOST_PARTS][TENSOR_NAME_SIZE];
    bool stacked; /* with those of the other experts */
    Shape shape;  /* of each part */
} FileForm;

FileForm file_form(const Model *model, const Tensor *tensor, Naming naming);

Shape shape_stacked(Shape shape, int experts);

/* The name of a tensor, or of the stack that it is in, in transformers' model. */
typedef struct {
    char text[TENSOR_NAME_SIZE];
} ParameterName;
ParameterName parameter_name(const Tensor *tensor);

/* A tensor that has been looked for in files. */
typedef struct {
    const TensorFiles *files;
    FileForm form;
    const StoredTensor *parts[MOST_PARTS]; /* NULL where one is missing */
} Found;

/* Reads `count` of the tensor's elements from `first` on. Its parts must have the form's shape. */
MUST_USE Status found_read(const Found *found, const Tensor *tensor, size_t first, size_t count,
                           float *values);

/* What coded_type() gives for all its parts, or else TYPE_F32. */
DataType found_coded_type(const Found *found);
/* Likewise for a tensor whose parts were saved quantized. */
MUST_USE Status found_read_codes(const Found *found, const Tensor *tensor, size_t first,
                                 size_t count, Codes codes);
