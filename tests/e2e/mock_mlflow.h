/* As much of an MLflow server as a run uses, on a loopback port, in a child process that ends with
 * the test program. Unlike the real one, it keeps a point that comes twice. */
#pragma once

#include <stdbool.h>

enum { MOCK_STEPS = 64 };

/* Both sides see it. */
typedef struct {
    char url[32];
    char closed_url[32]; /* a port of ours on which nothing listens */
    char silent_url[32]; /* and one that takes connections and never answers */
    struct {
        int lost_replies; /* so many batches of metrics are stored, and answered with 503 */
        int runs;
        char id[64], status[16], authorization[128];
        int losses[MOCK_STEPS]; /* how many points each step has of train/loss */
        int length;
        char heard[1 << 18]; /* the routes and bodies of all requests */
    } state;
} MockMlflow;

MockMlflow *mock_mlflow_start(void);
