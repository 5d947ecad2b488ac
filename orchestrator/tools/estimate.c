/* DeepSpeed's memory tables for ZeRO-2 and ZeRO-3, from a model's config or from its sizes. */
#include <math.h>
#include <string.h>

#include "base/counted.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/model/model.h"
#include "orchestrator/commands.h"

/* Bytes for each parameter. */
enum {
    HALF = 2,
    SINGLE = 4,
    OPTIMIZER = 4 * SINGLE, /* master, gradient and two moments */
    ALL_STATES = OPTIMIZER + HALF,
};

/* In parameters. */
typedef struct {
    double total, largest_layer;
} Sizes;

/* In bytes: on one node's host, before the buffer factor, and on one GPU. */
typedef struct {
    double host, gpu;
    const char *options;
} TableRow;

static Status check_count(const char *flag, double count) {
    if (count == floor(count))
        return OK;
    return FAIL(ERR_USAGE, "--%s takes a whole number of parameters, such as 2851e6, not %s", flag,
                decimal(count).text);
}

static Status check_sizes(const EstimateOptions *options) {
    double total = options->total_params, largest = options->largest_layer_params;
    TRY(check_count("total_params", total));
    TRY(check_count("largest_layer_params", largest));
    if (options->model && (total > 0 || largest > 0))
        return FAIL(ERR_USAGE, "--%s cannot go with --model_name_or_path, which sets it",
                    total > 0 ? "total_params" : "largest_layer_params");
    if (options->model)
        return OK;
    if (total == 0)
        return FAIL(ERR_USAGE, "give --model_name_or_path, or a --total_params above 0");
    if (largest > total)
        return FAIL(ERR_USAGE, "--largest_layer_params is %.0f, more than --total_params, %.0f",
                    largest, total);
    if (largest == 0 && options->zero_stage == 3)
        return FAIL(ERR_USAGE, "--zero_stage 3 needs a --largest_layer_params above 0");
    return OK;
}

/* A tensor's name is its module's, a dot, and "weight" or "bias". */
static Str module_of(const Tensor *tensor) {
    return (Str){tensor->name, strrchr(tensor->name, '.') - tensor->name};
}

/* A model lists the tensors of one module side by side. */
static size_t largest_module(const Model *model) {
    const Tensor *end = model->tensors + model->tensor_count;
    size_t largest = 0;
    for (const Tensor *first = model->tensors; first < end; first++) {
        size_t size = 0;
        for (const Tensor *t = first; t < end && t->extent.segment == first->extent.segment; t++)
            size += str_equal(module_of(t), module_of(first)) ? t->extent.count : 0;
        largest = MAX(largest, size);
    }
    return largest;
}

static Status measure_model(const char *name_or_path, Sizes *sizes) {
    Path folder;
    ModelConfig config;
    Model model;
    TRY(model_folder_find(name_or_path, &folder));
    TRY(config_load(folder.text, &config));
    Status status = model_create(&model, &config, HEAD_TOKENS, (Lora){0});
    if (status == OK)
        *sizes = (Sizes){(double)model.parameters, (double)largest_module(&model)};
    model_free(&model);
    return status;
}

static double millions(double count) {
    return floor(count / 1e6);
}

static void print_heading(const EstimateOptions *options, int stage, Sizes sizes) {
    log_result("ZeRO-%d: estimated memory for weights, gradients and optimizer state", stage);
    log_result("Hardware: %s, %s per node", counted(options->num_nodes, "node").text,
               counted(options->num_gpus_per_node, "GPU").text);
    if (stage == 2)
        log_result("Model: %.0fM parameters", millions(sizes.total));
    else
        log_result("Model: %.0fM parameters, %.0fM in the largest layer", millions(sizes.total),
                   millions(sizes.largest_layer));
}

/* The unit is the GiB, which DeepSpeed writes as GB. */
static void print_rows(const TableRow *rows, size_t count, double buffer_factor) {
    log_result("%10s | %8s | Options", "per CPU", "per GPU");
    for (const TableRow *row = rows; row < rows + count; row++)
        log_result(" %7.2fGB | %6.2fGB | %s", floor(row->host * buffer_factor) / 0x1p30,
                   floor(row->gpu) / 0x1p30, row->options);
}

static void print_zero2(const EstimateOptions *options, Sizes sizes) {
    double total = sizes.total, node_gpus = options->num_gpus_per_node;
    double gpus = node_gpus * options->num_nodes;
    const TableRow rows[] = {
        /* DeepSpeed counts the GPUs of all nodes here, although the figure is for one node. */
        {total * fmax(SINGLE * gpus, OPTIMIZER), total * HALF, "offload_optimizer=cpu "},
        {total * SINGLE * node_gpus, total * HALF + total * ALL_STATES / gpus,
         "offload_optimizer=none"},
    };
    print_heading(options, 2, sizes);
    print_rows(rows, COUNT_OF(rows), options->additional_buffer_factor);
}

static void print_zero3(const EstimateOptions *options, Sizes sizes) {
    double total = sizes.total, nodes = options->num_nodes;
    double node_gpus = options->num_gpus_per_node, gpus = node_gpus * nodes;

    /* Each process builds the whole model in fp32, or with zero_init one layer at a time. */
    double host_model = total * SINGLE * node_gpus;
    double host_layer = sizes.largest_layer * SINGLE * node_gpus;
    double host_all = total * ALL_STATES / nodes, host_optimizer = total * OPTIMIZER / nodes;

    /* A GPU holds one gathered layer with its gradient, and its share of what is not offloaded. */
    double gpu_layer = sizes.largest_layer * (HALF + HALF);
    double gpu_weights = gpu_layer + total * HALF / gpus;
    double gpu_all = gpu_layer + total * ALL_STATES / gpus;

    const TableRow rows[] = {
        {host_all, gpu_layer, "offload_param=cpu , offload_optimizer=cpu , zero_init=1"},
        {fmax(host_all, host_model), gpu_layer,
         "offload_param=cpu , offload_optimizer=cpu , zero_init=0"},
        {host_optimizer, gpu_weights, "offload_param=none, offload_optimizer=cpu , zero_init=1"},
        {fmax(host_optimizer, host_model), gpu_weights,
         "offload_param=none, offload_optimizer=cpu , zero_init=0"},
        {host_layer, gpu_all, "offload_param=none, offload_optimizer=none, zero_init=1"},
        {host_model, gpu_all, "offload_param=none, offload_optimizer=none, zero_init=0"},
    };
    print_heading(options, 3, sizes);
    print_rows(rows, COUNT_OF(rows), options->additional_buffer_factor);
}

Status estimate_run(const Settings *settings) {
    const EstimateOptions *options = &settings->estimate;
    Sizes sizes = {options->total_params, options->largest_layer_params};
    if (options->zero_stage == 1)
        return FAIL(ERR_USAGE, "--zero_stage must be 2 or 3, not 1");
    if (!(options->additional_buffer_factor > 0))
        return FAIL(ERR_USAGE, "--additional_buffer_factor must be above 0");
    TRY(check_sizes(options));
    if (options->model)
        TRY(measure_model(options->model, &sizes));

    if (options->zero_stage != 3)
        print_zero2(options, sizes);
    if (options->zero_stage == 2)
        return OK;
    if (sizes.largest_layer == 0) {
        log_note("For the table of ZeRO-3, add --largest_layer_params.");
        return OK;
    }
    if (options->zero_stage == 0)
        log_result("%s", "");
    print_zero3(options, sizes);
    return OK;
}
