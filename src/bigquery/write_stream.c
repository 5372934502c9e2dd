/*
 * write_stream.c
 *		The calls of the Storage Write API, and what their failures mean.
 */
#include "postgres.h"

#include "base/text.h"
#include "bigquery/swap.h"
#include "bigquery/write_api.pb-c.h"
#include "bigquery/write_stream.h"
#include "net/loop.h"
#include "net/probe.h"
#include "net/remote.h"

#define DEFAULT_ENDPOINT "https://bigquerystorage.googleapis.com"
#define SERVICE_PATH "/google.cloud.bigquery.storage.v1.BigQueryWrite/"
#define MAX_REPLY_BYTES (16 * 1024 * 1024)
#define STREAM_PENDING 2

/* Codes of a StorageError. */
#define TABLE_NOT_FOUND 1
#define STREAM_ALREADY_COMMITTED 2
#define STREAM_NOT_FOUND 3
#define KMS_SERVICE_ERROR 13

/* With the default rivet.retry_delay, so many tries take five minutes. */
#define LAG_TRIES 55

WriteStream *
write_stream_define(const BigQueryTable *table, const char *table_id, const char *target)
{
	WriteStream *stream = palloc(sizeof(WriteStream));
	const Endpoint *endpoint =
		endpoint_of_server(table->server, "write_endpoint", DEFAULT_ENDPOINT);

	*stream = (WriteStream){
		.table = table,
		.table_id = table_id,
		.target = target,
		.channel = grpc_channel_create("BigQuery", endpoint, table->client->tokens),
		.parent = psprintf("projects/%s/datasets/%s/tables/%s", table->client->project,
						   table->dataset, text_to_utf8(table_id)),
	};
	return stream;
}

void
write_stream_probe(Server *server)
{
	probe_grpc(server, "BigQuery's Storage Write API",
			   endpoint_of_server(server, "write_endpoint", DEFAULT_ENDPOINT),
			   SERVICE_PATH "GetWriteStream");
}

/* Without the header, a call reaches only the US.  Google's clients leave the slashes bare. */
static GrpcMethod
routed_method(const char *name, const char *key, const char *resource)
{
	char *rest = pstrdup(resource);
	StringInfoData value;

	initStringInfo(&value);
	appendStringInfo(&value, "%s=", key);
	while (rest != NULL)
	{
		appendStringInfoString(&value, endpoint_escape(strsep(&rest, "/")));
		if (rest != NULL)
			appendStringInfoChar(&value, '/');
	}
	return (GrpcMethod){
		.path = psprintf(SERVICE_PATH "%s", name),
		.headers = list_make1(endpoint_header("x-goog-request-params", value.data)),
		.max_message = MAX_REPLY_BYTES,
	};
}

static bool
is_transient(const WriteStream *stream, const GrpcStatus *status)
{
	switch (status->code)
	{
		case GRPC_CANCELLED:
		case GRPC_UNKNOWN:
		case GRPC_DEADLINE_EXCEEDED:
		case GRPC_ABORTED:
		case GRPC_INTERNAL:
			return true;
		case GRPC_NOT_FOUND:
			return bigquery_table_fetch(stream->table, stream->table_id) != NULL;
		default:
			return status->transient;
	}
}

int64
write_stream_retry_delay(const WriteStream *stream, const GrpcStatus *status, bool may_lag,
						 Retry *retry)
{
	if (!is_transient(stream, status))
		return -1;
	if (may_lag && retry->failures < LAG_TRIES)
		retry->spent = 0;
	return retry_next_delay(retry, status->retry_after, status->timed_out);
}

static bool
sleep_before_retry(const WriteStream *stream, const GrpcStatus *status, Retry *retry)
{
	bool may_lag = status->code == GRPC_NOT_FOUND && stream->name == NULL;
	int64 delay = write_stream_retry_delay(stream, status, may_lag, retry);

	if (delay >= 0)
		loop_sleep(delay);
	return delay >= 0;
}

/* grpc_unary() has used up the retries of what it calls transient; this service retries more. */
static void *
call(const WriteStream *stream, GrpcMethod method, const ProtobufCMessage *request,
	 const ProtobufCMessageDescriptor *reply_type, GrpcStatus *status)
{
	Retry retry = {0};
	void *reply;

	do
		reply = grpc_unary(stream->channel, &method, request, reply_type, status);
	while (reply == NULL && !status->transient && sleep_before_retry(stream, status, &retry));
	return reply;
}

static const char *
hint_for(const WriteStream *stream, GrpcCode code)
{
	switch (code)
	{
		case GRPC_UNAUTHENTICATED:
			return NULL;
		case GRPC_PERMISSION_DENIED:
			return "The account in the user mapping needs the permission "
				   "bigquery.tables.updateData, which the role roles/bigquery.dataEditor includes.";
		case GRPC_RESOURCE_EXHAUSTED:
			return stream->name == NULL
					   ? "A project may create 10,000 write streams an hour, and each run that has "
						 "rows takes one.  Run its jobs less often, or have the quota raised."
					   : "Run fewer jobs at once, have the project's Storage Write API quota "
						 "raised, or use \"method\": \"load\".";
		case GRPC_NOT_FOUND:
			return "The table was dropped, or is so new that streaming does not know it yet.  Run "
				   "the job again in a few minutes.";
		case GRPC_INVALID_ARGUMENT:
			return "Compare the table's columns with the source's.  If they changed lately, run "
				   "the job again in a few minutes.";
		case GRPC_UNIMPLEMENTED:
			return "Check the server's \"write_endpoint\".";
		default:
			return "Run the job again later.";
	}
}

void
write_stream_raise(const WriteStream *stream, const GrpcStatus *status, const char *action)
{
	grpc_raise(stream->channel, status,
			   psprintf("could not %s BigQuery table \"%s\"", action, stream->target),
			   hint_for(stream, status->code));
}

void
write_stream_create(WriteStream *stream)
{
	WriteApi__CreateRequest request = WRITE_API__CREATE_REQUEST__INIT;
	WriteApi__Stream wanted = WRITE_API__STREAM__INIT;
	const WriteApi__Stream *created;
	GrpcStatus status;

	wanted.type = STREAM_PENDING;
	request.parent = stream->parent;
	request.write_stream = &wanted;
	created = call(stream, routed_method("CreateWriteStream", "parent", stream->parent),
				   &request.base, &write_api__stream__descriptor, &status);
	if (created == NULL)
		write_stream_raise(stream, &status, "create a write stream for");
	if (created->name[0] == '\0')
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("BigQuery gave the write stream for \"%s\" no name", stream->target),
				errhint("Check the server's \"write_endpoint\"."));
	stream->name = created->name;
}

GrpcCall *
write_stream_start_appending(const WriteStream *stream)
{
	GrpcMethod method = routed_method("AppendRows", "write_stream", stream->name);

	return grpc_start(stream->channel, &method);
}

static void *
call_by_name(const WriteStream *stream, const char *method,
			 const ProtobufCMessageDescriptor *reply_type, GrpcStatus *status)
{
	WriteApi__StreamRequest request = WRITE_API__STREAM_REQUEST__INIT;

	request.name = stream->name;
	return call(stream, routed_method(method, "name", stream->name), &request.base, reply_type,
				status);
}

void
write_stream_finalize(const WriteStream *stream, int64 rows)
{
	GrpcStatus status;
	const WriteApi__FinalizeResponse *reply = call_by_name(
		stream, "FinalizeWriteStream", &write_api__finalize_response__descriptor, &status);

	if (reply == NULL)
		write_stream_raise(stream, &status, "finalize the write stream for");
	bigquery_swap_check_count(stream->table, rows, reply->row_count);
}

void
write_stream_join(WriteStream *stream, char *name)
{
	if (stream->name == NULL)
		stream->name = name;
	else
		stream->others = lappend(stream->others, name);
}

bool
write_stream_is_committed(const WriteStream *stream, GrpcStatus *status)
{
	const WriteApi__Stream *found =
		call_by_name(stream, "GetWriteStream", &write_api__stream__descriptor, status);

	return found != NULL && found->commit_time != NULL;
}

/* A commit's own status is OK even if it committed nothing. */
static GrpcStatus
commit_status(const WriteApi__CommitResponse *reply)
{
	const WriteApi__StorageError *error;
	GrpcStatus status = {.code = GRPC_FAILED_PRECONDITION};

	if (reply->commit_time != NULL)
		return (GrpcStatus){.code = GRPC_OK, .message = ""};
	if (reply->n_stream_errors == 0)
		return (GrpcStatus){.code = GRPC_UNKNOWN, .message = "The reply has no commit time."};

	error = reply->stream_errors[0];
	status.message = remote_cstring(error->error_message);
	if (error->code == STREAM_ALREADY_COMMITTED)
		status.code = GRPC_OK;
	else if (error->code == TABLE_NOT_FOUND || error->code == STREAM_NOT_FOUND)
		status.code = GRPC_NOT_FOUND;
	else if (error->code == KMS_SERVICE_ERROR)
		status.code = GRPC_INTERNAL;
	return status;
}

bool
write_stream_commit(const WriteStream *stream, GrpcStatus *status)
{
	WriteApi__CommitRequest request = WRITE_API__COMMIT_REQUEST__INIT;
	Retry retry = {0};
	ListCell *cell;

	request.parent = stream->parent;
	request.write_streams = palloc(sizeof(char *) * (1 + list_length(stream->others)));
	request.write_streams[request.n_write_streams++] = stream->name;
	foreach(cell, stream->others)
		request.write_streams[request.n_write_streams++] = lfirst(cell);
	do
	{
		const WriteApi__CommitResponse *reply =
			call(stream, routed_method("BatchCommitWriteStreams", "parent", stream->parent),
				 &request.base, &write_api__commit_response__descriptor, status);

		if (reply == NULL)
			return false;
		*status = commit_status(reply);
	} while (status->code != GRPC_OK && sleep_before_retry(stream, status, &retry));
	return status->code == GRPC_OK;
}
