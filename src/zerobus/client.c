/*
 * client.c
 *		A Databricks workspace.
 */
#include "postgres.h"

#include "base/text.h"
#include "net/remote.h"
#include "zerobus/client.h"
#include "zerobus/oauth.h"

static const char *
id_option(const Server *server, const char *name)
{
	const char *value = server_option(server, name);

	return value != NULL ? text_to_utf8(text_trim(value)) : NULL;
}

ZerobusClient *
zerobus_client_create(Server *server)
{
	ZerobusClient *client = palloc(sizeof(ZerobusClient));

	client->server = server;
	client->ingest = endpoint_of_server(server, "endpoint", NULL);
	client->workspace = endpoint_of_server(server, "workspace_url", NULL);
	client->workspace_id = id_option(server, "workspace_id");
	client->warehouse_id = id_option(server, "warehouse_id");
	client->tokens = zerobus_oauth_tokens(client, NULL);

	/* The endpoint is "<workspace ID>.zerobus.<region>.<cloud>". */
	if (client->workspace_id == NULL)
		client->workspace_id =
			pnstrdup(client->ingest->authority, strcspn(client->ingest->authority, "."));

	/* Databricks shows a warehouse's ID as the end of its "HTTP path", which users paste whole. */
	if (client->warehouse_id != NULL && strrchr(client->warehouse_id, '/') != NULL)
		client->warehouse_id = strrchr(client->warehouse_id, '/') + 1;
	return client;
}

HttpReply *
zerobus_call(const ZerobusClient *client, const char *method, const char *path, const json_t *body)
{
	const char *text = body != NULL ? net_json_dump(body) : NULL;

	return http_perform(&(HttpRequest){
		.service = DATABRICKS,
		.endpoint = client->workspace,
		.method = method,
		.path = path,
		.tokens = client->tokens,
		.content_type = body != NULL ? "application/json" : NULL,
		.body = text,
		.body_size = body != NULL ? strlen(text) : 0,
	});
}

const char *
zerobus_error_code(const HttpReply *reply)
{
	return remote_cstring(net_json_string(net_json_parse(reply->body, reply->size), "error_code"));
}

void
zerobus_raise(const HttpReply *reply, const char *action, const char *object,
			  const char *refusal_hint)
{
	const char *code = zerobus_error_code(reply);
	const char *message = net_json_string(net_json_parse(reply->body, reply->size), "message");
	const char *hint = refusal_hint;

	if (http_status_is_transient(reply))
		hint = "Run the job again later.";
	else if (reply->status == 401)
		hint = "Check the credentials in the user mapping.";
	else if (*code == '\0')
		hint = "Check the server's workspace_url.";

	ereport(ERROR, errcode(http_sqlstate(reply->status)),
			errmsg("could not %s \"%s\"", action, object),
			errdetail(DATABRICKS " answered with status %d%s: %s", reply->status,
					  *code != '\0' ? psprintf(" (%s)", code) : "",
					  message != NULL ? remote_cstring(message)
									  : remote_text(reply->body, reply->size)),
			errhint("%s", hint));
}
