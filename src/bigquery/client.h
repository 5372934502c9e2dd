/*
 * client.h
 *		BigQuery's REST API.  Errors are decided by their reason, not by their status.
 */
#ifndef RIVET_BIGQUERY_CLIENT_H
#define RIVET_BIGQUERY_CLIENT_H

#include "base/compat.h"
#include "net/json.h"

typedef struct BigQueryClient
{
	const Endpoint *endpoint;
	TokenSource *tokens;
	const char *project;	  /* in UTF-8 */
	const char *project_path; /* the start of every path */
} BigQueryClient;

/* What a reason in one of BigQuery's errors means. */
typedef struct BigQueryReason
{
	const char *name;
	bool transient;
	int sqlstate;
	const char *hint; /* or NULL */
} BigQueryReason;

/* Uses no network. */
extern BigQueryClient *bigquery_client_create(Server *server, const char *project);

/* A request without a body.  `path` follows the project's: "/datasets". */
extern HttpRequest bigquery_request(const BigQueryClient *client, const char *method,
									const char *path);

/* Makes a call, with retries.  `body` may be NULL.  The reply may be an error. */
extern HttpReply *bigquery_call(const BigQueryClient *client, const char *method, const char *path,
								const json_t *body);

extern bool bigquery_succeeded(const HttpReply *reply);
extern bool bigquery_failed_with(const HttpReply *reply, const char *reason);
extern bool bigquery_is_transient(const HttpReply *reply);

/* Those of the `needed` permissions that a reply to testIamPermissions lacks, or NULL. */
extern const char *bigquery_missing_permissions(const HttpReply *reply, const json_t *needed);

/* For a reason that is not known here, the status decides. */
extern BigQueryReason bigquery_reason(const char *name, int status);

/* What a failed reply from any of Google's JSON APIs says.  The detail is for errdetail. */
extern const char *bigquery_reply_reason(const HttpReply *reply);
extern char *bigquery_reply_detail(const char *service, const HttpReply *reply);

/* Raises 'could not <action> "<object>"', with BigQuery's words.  `permission` is what it needs. */
pg_noreturn extern void bigquery_raise(const HttpReply *reply, const char *action,
									   const char *object, const char *permission);

#endif
