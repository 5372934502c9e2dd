/*
 * statement.c
 *		Running statements on a SQL warehouse, through the Statement Execution API.
 *
 * No request waits at the service, so the statement's ID is known at once and a stopped warehouse
 * is never taken for a silent one.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "base/text.h"
#include "net/loop.h"
#include "net/remote.h"
#include "zerobus/statement.h"

#define STATEMENTS "/api/2.0/sql/statements"
#define FIRST_POLL 20
#define LONGEST_POLL 2000

/* In multiples of rivet.network_timeout.  A classic warehouse takes minutes to start. */
#define PATIENCE 15

static const json_t *
call(const ZerobusClient *client, const char *method, const char *path, const json_t *body)
{
	HttpReply *reply = zerobus_call(client, method, path, body);

	if (reply->status != 200)
		zerobus_raise(reply, "run a statement on Databricks warehouse",
					  text_from_utf8(client->warehouse_id),
					  "Check the server's warehouse_id, and that the service principal has CAN USE "
					  "on that warehouse.");
	return net_json_reply(DATABRICKS, reply);
}

void
zerobus_check_warehouse(const ZerobusClient *client)
{
	call(client, "GET",
		 psprintf("/api/2.0/sql/warehouses/%s", endpoint_escape(client->warehouse_id)), NULL);
}

static const char *
state_of(const json_t *statement)
{
	return remote_cstring(net_json_string(json_object_get(statement, "status"), "state"));
}

static bool
is_under_way(const json_t *statement)
{
	return strcmp(state_of(statement), "PENDING") == 0 ||
		   strcmp(state_of(statement), "RUNNING") == 0;
}

static const json_t *
await(const ZerobusClient *client, const json_t *statement)
{
	const char *id = net_json_string(statement, "statement_id");
	int64 patience = (int64) net_timeout * PATIENCE;
	int64 deadline = loop_now() + patience;
	const char *path;

	if (id == NULL)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg(DATABRICKS " accepted a statement without giving its ID"));
	path = psprintf(STATEMENTS "/%s", endpoint_escape(id));

	for (int64 pause = FIRST_POLL; is_under_way(statement); pause = Min(2 * pause, LONGEST_POLL))
	{
		if (loop_now() > deadline)
		{
			zerobus_call(client, "POST", psprintf("%s/cancel", path),
						 net_json_own(json_pack("{}")));
			ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("Databricks warehouse \"%s\" did not finish a statement in time",
						   text_from_utf8(client->warehouse_id)),
					errdetail("It was still %s after %.0f seconds, and has been cancelled.",
							  state_of(statement), patience / 1000.0),
					errhint("Check that the warehouse can start, and run the job again."));
		}
		loop_sleep(pause);
		statement = call(client, "GET", path, NULL);
	}
	return statement;
}

static const json_t *
run(const ZerobusClient *client, const char *sql)
{
	json_t *request =
		net_json_own(json_pack("{s:s, s:s, s:s}", "warehouse_id", client->warehouse_id, "statement",
							   sql, "wait_timeout", "0s"));

	return await(client, call(client, "POST", STATEMENTS, request));
}

static const StatementFailure *
failure_of(const json_t *statement)
{
	const json_t *error = json_object_get(json_object_get(statement, "status"), "error");
	const char *code = remote_cstring(net_json_string(error, "error_code"));
	const char *message = remote_cstring(net_json_string(error, "message"));
	StatementFailure *failure;

	/* One that is CLOSED has succeeded, and its result is gone. */
	if (strcmp(state_of(statement), "SUCCEEDED") == 0 || strcmp(state_of(statement), "CLOSED") == 0)
		return NULL;
	failure = palloc(sizeof(StatementFailure));
	failure->sqlstate =
		strcmp(code, "PERMISSION_DENIED") == 0 || strstr(message, "PERMISSION_DENIED") != NULL
			? ERRCODE_INSUFFICIENT_PRIVILEGE
			: ERRCODE_FDW_ERROR;
	failure->detail = psprintf("The warehouse's statement ended as %s%s", state_of(statement),
							   error != NULL ? psprintf(" (%s): %s", code, message) : ".");
	return failure;
}

const StatementFailure *
zerobus_execute(const ZerobusClient *client, const char *sql)
{
	return failure_of(run(client, sql));
}

static List *
append_rows(List *rows, const json_t *data)
{
	for (size_t i = 0; i < json_array_size(data); i++)
	{
		const json_t *values = json_array_get(data, i);
		List *row = NIL;

		for (size_t j = 0; j < json_array_size(values); j++)
			row = lappend(row, unconstify(char *, json_string_value(json_array_get(values, j))));
		rows = lappend(rows, row);
	}
	return rows;
}

List *
zerobus_query(const ZerobusClient *client, const char *sql)
{
	const json_t *statement = run(client, sql);
	const StatementFailure *failure = failure_of(statement);
	const json_t *chunk = json_object_get(statement, "result");
	List *rows;

	if (failure != NULL || strcmp(state_of(statement), "CLOSED") == 0)
		ereport(ERROR, errcode(failure != NULL ? failure->sqlstate : ERRCODE_FDW_ERROR),
				errmsg("could not query Databricks warehouse \"%s\"",
					   text_from_utf8(client->warehouse_id)),
				errdetail("%s", failure != NULL ? failure->detail : "The result has expired."));

	rows = append_rows(NIL, json_object_get(chunk, "data_array"));
	for (int index = 1; json_object_get(chunk, "next_chunk_index") != NULL; index++)
	{
		chunk = call(
			client, "GET",
			psprintf(STATEMENTS "/%s/result/chunks/%d",
					 endpoint_escape(remote_cstring(net_json_string(statement, "statement_id"))),
					 index),
			NULL);
		rows = append_rows(rows, json_object_get(chunk, "data_array"));
	}
	return rows;
}

const char *
zerobus_script(List *statements)
{
	StringInfo script = makeStringInfo();
	ListCell *cell;

	foreach(cell, statements)
		appendStringInfo(script, "%s%s;", script->len > 0 ? "\n" : "", (char *) lfirst(cell));
	return text_from_utf8(script->data);
}
