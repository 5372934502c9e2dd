/*
 * client.h
 *		A Databricks workspace: where its services are, and calls to its REST API.
 */
#ifndef RIVET_ZEROBUS_CLIENT_H
#define RIVET_ZEROBUS_CLIENT_H

#include "base/compat.h"
#include "net/json.h"

#define DATABRICKS "Databricks"

typedef struct ZerobusClient
{
	Server *server;
	const Endpoint *ingest;	   /* Zerobus itself */
	const Endpoint *workspace; /* OAuth, Unity Catalog and SQL */
	const char *workspace_id;  /* in UTF-8 */
	const char *warehouse_id;  /* in UTF-8, or NULL */
	TokenSource *tokens;	   /* for the workspace; Zerobus takes a table's own */
} ZerobusClient;

/* Uses no network. */
extern ZerobusClient *zerobus_client_create(Server *server);

/* Calls the workspace, with retries.  `body` may be NULL.  The reply may be an error. */
extern HttpReply *zerobus_call(const ZerobusClient *client, const char *method, const char *path,
							   const json_t *body);

/* The "error_code" of a failed reply, or "". */
extern const char *zerobus_error_code(const HttpReply *reply);

/* Raises 'could not <action> "<object>"' with Databricks' words, and a hint if it is a refusal. */
pg_noreturn extern void zerobus_raise(const HttpReply *reply, const char *action,
									  const char *object, const char *refusal_hint);

#endif
