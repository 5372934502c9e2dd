/*
 * oauth.c
 *		A service principal's tokens.
 */
#include "postgres.h"

#include "base/text.h"
#include "format/change_view.h"
#include "net/oauth.h"
#include "net/remote.h"
#include "zerobus/names.h"
#include "zerobus/oauth.h"
#include "zerobus/statement.h"

#define PLAIN_FORM "grant_type=client_credentials&scope=all-apis"
#define PRIVILEGES "unity_catalog_privileges"

typedef struct Audience
{
	const ZerobusClient *client;
	const char *table;
} Audience;

/* Neither has white space of its own, and a pasted one often ends in some. */
static const char *
credential(List *options, const char *name)
{
	return text_to_utf8(text_trim(option_value(options, name)));
}

List *
zerobus_grants(const ZerobusClient *client, const char *table, const char *privileges)
{
	const char *id = credential(server_mapping_options(client->server), "client_id");
	const char *grantee = sql_quote_name(&sql_dialect_databricks, id);
	const char *schema = zerobus_parent_name(table);
	const char *catalog = zerobus_parent_name(schema);

	return list_make3(
		psprintf("GRANT USE CATALOG ON CATALOG %s TO %s", zerobus_quote(catalog), grantee),
		psprintf("GRANT USE SCHEMA ON SCHEMA %s TO %s", zerobus_quote(schema), grantee),
		psprintf("GRANT %s ON TABLE %s TO %s", privileges, zerobus_quote(table), grantee));
}

static char *
ingest_form(const Audience *audience)
{
	const char *schema = zerobus_parent_name(audience->table);
	const char *resource = psprintf("api://databricks/workspaces/%s/zerobusDirectWriteApi",
									audience->client->workspace_id);
	json_t *details = net_json_own(json_pack(
		"[{s:s, s:s, s:s, s:[s]}, {s:s, s:s, s:s, s:[s]}, {s:s, s:s, s:s, s:[s, s], s:[s]}]",
		"type", PRIVILEGES, "object_type", "CATALOG", "object_full_path",
		zerobus_parent_name(schema), "privileges", "USE CATALOG", "type", PRIVILEGES, "object_type",
		"SCHEMA", "object_full_path", schema, "privileges", "USE SCHEMA", "type", PRIVILEGES,
		"object_type", "TABLE", "object_full_path", audience->table, "privileges", "SELECT",
		"MODIFY", "operations", "zerobuswrite"));

	return psprintf(PLAIN_FORM "&resource=%s&authorization_details=%s", endpoint_escape(resource),
					endpoint_escape(net_json_dump(details)));
}

static char *
basic_authorization(const Server *server)
{
	List *options = server_mapping_options(server);

	return oauth_basic_header(credential(options, "client_id"),
							  credential(options, "client_secret"));
}

/* The client's ID is shown only once it has proved to be one, and not a secret in its place. */
pg_noreturn static void
report_refusal(const Audience *audience, const HttpReply *reply)
{
	const ZerobusClient *client = audience->client;
	OAuthRefusal refusal = oauth_refusal("token service", reply);
	const char *hint = "Check client_id and client_secret in the user mapping: they are a service "
					   "principal's application ID and OAuth secret, which expires.";

	if (oauth_is_transient(reply))
		hint = "Run the job again later.";
	else if (reply->status != 400 && reply->status != 401)
		hint = "Check the server's workspace_url, and that the workspace admits this machine.";
	else if (audience->table != NULL && strcmp(refusal.code, "invalid_authorization_details") == 0)
	{
		refusal.sqlstate = ERRCODE_INSUFFICIENT_PRIVILEGE;
		hint = psprintf(
			"The service principal itself needs these, and not through a group:\n%s",
			zerobus_script(zerobus_grants(client, audience->table, ZEROBUS_WRITE_PRIVILEGES)));
	}
	else if (audience->table != NULL && strcmp(refusal.code, "invalid_client") != 0)
		hint = psprintf("Check that the workspace's ID is \"%s\".  If not, set the server's option "
						"workspace_id.",
						text_from_utf8(client->workspace_id));

	ereport(
		ERROR, errcode(refusal.sqlstate),
		audience->table != NULL
			? errmsg("could not get a Databricks token to write to \"%s\"", audience->table)
			: errmsg("could not get a Databricks token for server \"%s\"", client->server->name),
		errdetail_internal("%s", refusal.detail), errhint("%s", hint));
}

static bool
fetch_token(void *arg, bool early, Token *token)
{
	const Audience *audience = arg;
	const ZerobusClient *client = audience->client;
	HttpRequest request =
		oauth_request("Databricks' token service",
					  audience->table != NULL ? ingest_form(audience) : PLAIN_FORM, early);
	const HttpReply *reply;

	endpoint_require_private(client->workspace);
	request.endpoint = client->workspace;
	request.path = "/oidc/v1/token";
	request.headers = list_make1(basic_authorization(client->server));
	reply = http_perform(&request);

	if (reply->status == 200 && oauth_read_token(reply, token))
		return true;
	if (early)
		return false;
	report_refusal(audience, reply);
}

TokenSource *
zerobus_oauth_tokens(const ZerobusClient *client, const char *table)
{
	Audience *audience = palloc(sizeof(Audience));

	*audience = (Audience){client, table};
	return token_source_create(client->server, table != NULL ? table : "", fetch_token, audience);
}
