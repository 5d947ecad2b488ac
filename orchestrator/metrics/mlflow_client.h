/* Requests to the MLflow server that the environment names, with the credentials that it has. No
 * redirect is followed, so they reach no other host. One thread may use a client at a time. */
#pragma once

#include <stdatomic.h>

#include "base/json.h"

typedef struct MlflowClient MlflowClient;

/* Sends nothing. Once `*abandon` is set, a request gives up within a second. Close on failure too.
 */
MUST_USE Status mlflow_client_open(MlflowClient **client, const atomic_bool *abandon);
void mlflow_client_close(MlflowClient *client);

/* Its address, without credentials. */
const char *mlflow_client_name(const MlflowClient *client);

/* These give ERR_INPUT if the server has understood and refused, and ERR_NETWORK if another try
 * may help. `route` follows /api/2.0/. */

/* POSTs `request`, or if that is NULL, GETs. *reply lasts until the next call. */
MUST_USE Status mlflow_client_call(MlflowClient *client, const char *route, const Text *request,
                                   const cJSON **reply);
MUST_USE Status mlflow_client_put(MlflowClient *client, const char *route, Str contents);
