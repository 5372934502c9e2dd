/*
 * client.c
 *		BigQuery's REST API.
 */
#include "postgres.h"

#include "base/text.h"
#include "bigquery/client.h"
#include "net/google_auth.h"
#include "net/remote.h"

#define DEFAULT_ENDPOINT "https://bigquery.googleapis.com"

/* For any other reason, and for a proxy's reply that has none, the status decides. */
static const BigQueryReason reasons[] = {
	{"backendError", true, ERRCODE_CONNECTION_FAILURE, "Run the job again later."},
	{"internalError", true, ERRCODE_CONNECTION_FAILURE, "Run the job again later."},
	{"tableUnavailable", true, ERRCODE_OBJECT_IN_USE, "Run the job again later."},
	{"rateLimitExceeded", true, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, "Run the job again later."},
	{"quotaExceeded", false, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
	 "Run the job less often, or have the project's quota raised."},
	{"billingNotEnabled", false, ERRCODE_INSUFFICIENT_PRIVILEGE, "Enable billing for the project."},
	{"notFound", false, ERRCODE_UNDEFINED_OBJECT,
	 "Check \"project_id\", \"dataset_id\" and \"table_id\".  Letter case counts."},
};

BigQueryClient *
bigquery_client_create(Server *server, const char *project)
{
	BigQueryClient *client = palloc(sizeof(BigQueryClient));

	client->endpoint = endpoint_of_server(server, "endpoint", DEFAULT_ENDPOINT);
	client->tokens = google_auth_tokens(server);
	client->project = text_to_utf8(project);
	client->project_path = psprintf("/bigquery/v2/projects/%s", endpoint_escape(client->project));
	return client;
}

HttpRequest
bigquery_request(const BigQueryClient *client, const char *method, const char *path)
{
	return (HttpRequest){
		.service = "BigQuery",
		.endpoint = client->endpoint,
		.method = method,
		.path = psprintf("%s%s?prettyPrint=false", client->project_path, path),
		.tokens = client->tokens,
		.content_type = strcmp(method, "GET") != 0 ? "application/json" : NULL,
		.is_transient = bigquery_is_transient,
	};
}

HttpReply *
bigquery_call(const BigQueryClient *client, const char *method, const char *path,
			  const json_t *body)
{
	HttpRequest request = bigquery_request(client, method, path);

	if (body != NULL)
	{
		request.body = net_json_dump(body);
		request.body_size = strlen(request.body);
	}
	return http_perform(&request);
}

bool
bigquery_succeeded(const HttpReply *reply)
{
	return reply->status / 100 == 2;
}

static const json_t *
error_of(const HttpReply *reply)
{
	if (bigquery_succeeded(reply))
		return NULL;
	return json_object_get(net_json_parse(reply->body, reply->size), "error");
}

const char *
bigquery_reply_reason(const HttpReply *reply)
{
	const json_t *first = json_array_get(json_object_get(error_of(reply), "errors"), 0);
	const char *reason = net_json_string(first, "reason");

	return reason != NULL ? reason : "";
}

char *
bigquery_reply_detail(const char *service, const HttpReply *reply)
{
	const char *reason = bigquery_reply_reason(reply);
	const char *message = net_json_string(error_of(reply), "message");

	return psprintf("%s answered with status %d%s: %s", service, reply->status,
					*reason != '\0' ? psprintf(" (%s)", remote_cstring(reason)) : "",
					message != NULL ? remote_cstring(message)
									: remote_text(reply->body, reply->size));
}

BigQueryReason
bigquery_reason(const char *name, int status)
{
	for (size_t i = 0; i < lengthof(reasons); i++)
	{
		if (strcmp(reasons[i].name, name) == 0)
			return reasons[i];
	}
	return (BigQueryReason){name, http_status_is_transient(&(HttpReply){.status = status}),
							http_sqlstate(status)};
}

static BigQueryReason
classify(const HttpReply *reply)
{
	return bigquery_reason(bigquery_reply_reason(reply), reply->status);
}

bool
bigquery_failed_with(const HttpReply *reply, const char *reason)
{
	return strcmp(bigquery_reply_reason(reply), reason) == 0;
}

const char *
bigquery_missing_permissions(const HttpReply *reply, const json_t *needed)
{
	const json_t *held = json_object_get(net_json_reply("Google Cloud", reply), "permissions");
	const char *missing = NULL;

	for (size_t i = 0; i < json_array_size(needed); i++)
	{
		const char *name = json_string_value(json_array_get(needed, i));
		bool is_held = false;

		for (size_t j = 0; j < json_array_size(held); j++)
			is_held |= text_equal(json_string_value(json_array_get(held, j)), name);
		if (!is_held)
			missing = missing != NULL ? psprintf("%s, %s", missing, name) : name;
	}
	return missing;
}

bool
bigquery_is_transient(const HttpReply *reply)
{
	return classify(reply).transient;
}

void
bigquery_raise(const HttpReply *reply, const char *action, const char *object,
			   const char *permission)
{
	BigQueryReason reason = classify(reply);

	if (strcmp(reason.name, "accessDenied") == 0)
		reason.hint = psprintf("The account in the user mapping needs the permission %s, which the "
							   "role roles/bigquery.dataEditor includes.",
							   permission);
	else if (reply->status == 401)
		reason.hint = "Check the credentials in the user mapping.";

	ereport(ERROR, errcode(reason.sqlstate), errmsg("could not %s \"%s\"", action, object),
			errdetail_internal("%s", bigquery_reply_detail("BigQuery", reply)),
			reason.hint != NULL ? errhint("%s", reason.hint) : 0);
}
