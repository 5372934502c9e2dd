/*
 * check.c
 *		What rivet_check() finds about a Zerobus sink.
 */
#include "postgres.h"

#include "base/finding.h"
#include "net/probe.h"
#include "row/explain.h"
#include "zerobus/check.h"
#include "zerobus/ddl.h"
#include "zerobus/statement.h"
#include "zerobus/stream.h"

/* The workspace has answered if it gives a token. */
bool
zerobus_check_access(Server *server)
{
	ZerobusClient *client = zerobus_client_create(server);

	probe_grpc(server, "Zerobus", client->ingest, ZEROBUS_STREAM_METHOD);
	return probe_credentials(server, client->tokens, client->workspace);
}

/* Databricks gives it only to a principal that has the grants. */
static void
get_ingest_token(void *argument)
{
	const ZerobusTable *table = argument;
	uint64 serial;

	token_headers(table->tokens, table->client->ingest, &serial);
}

static void
find_warehouse(void *client)
{
	zerobus_check_warehouse(client);
}

void
zerobus_explain(ZerobusTable *table)
{
	ListCell *cell;

	explain_plan(table->plan);
	foreach(cell, table->is_ensured ? NIL : zerobus_ddl_statements(table))
		explain_remote_ddl(lfirst(cell));
	if (!table->is_ensured)
		finding_try_once(table->server->name, "rights", find_warehouse, table->client,
						 "The service principal can see the SQL warehouse.");
	if (!table->is_new)
		finding_try("rights", get_ingest_token, table,
					"The service principal may write to the table.");
}
