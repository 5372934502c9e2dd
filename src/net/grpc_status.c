/* How a call ended: from its trailers to a status, and from a status to a retry or an error. */
#include "postgres.h"

#include "common/base64.h"

#include "net/grpc_internal.h"
#include "net/http.h"
#include "net/remote.h"
#include "net/rpc_status.pb-c.h"

static const char *const field_names[FIELD_COUNT] = {
	[FIELD_HTTP_STATUS] = ":status",
	[FIELD_CONTENT_TYPE] = "content-type",
	[FIELD_STATUS] = "grpc-status",
	[FIELD_MESSAGE] = "grpc-message",
	[FIELD_DETAILS] = "grpc-status-details-bin",
	[FIELD_RETRY_INFO] = "google.rpc.retryinfo-bin",
	[FIELD_RESOURCE_INFO] = "google.rpc.resourceinfo-bin",
};

/* None is query_canceled: that is for a cancel of our own, and would pass WHEN OTHERS. */
static const struct
{
	const char *name;
	int sqlstate;
} codes[] = {
	[GRPC_OK] = {"OK", ERRCODE_PROTOCOL_VIOLATION},
	[GRPC_CANCELLED] = {"CANCELLED", ERRCODE_FDW_ERROR},
	[GRPC_UNKNOWN] = {"UNKNOWN", ERRCODE_FDW_ERROR},
	[GRPC_INVALID_ARGUMENT] = {"INVALID_ARGUMENT", ERRCODE_INVALID_PARAMETER_VALUE},
	[GRPC_DEADLINE_EXCEEDED] = {"DEADLINE_EXCEEDED", ERRCODE_CONNECTION_FAILURE},
	[GRPC_NOT_FOUND] = {"NOT_FOUND", ERRCODE_UNDEFINED_OBJECT},
	[GRPC_ALREADY_EXISTS] = {"ALREADY_EXISTS", ERRCODE_DUPLICATE_OBJECT},
	[GRPC_PERMISSION_DENIED] = {"PERMISSION_DENIED", ERRCODE_INSUFFICIENT_PRIVILEGE},
	[GRPC_RESOURCE_EXHAUSTED] = {"RESOURCE_EXHAUSTED", ERRCODE_INSUFFICIENT_RESOURCES},
	[GRPC_FAILED_PRECONDITION] = {"FAILED_PRECONDITION", ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE},
	[GRPC_ABORTED] = {"ABORTED", ERRCODE_TRANSACTION_ROLLBACK},
	[GRPC_OUT_OF_RANGE] = {"OUT_OF_RANGE", ERRCODE_DATA_EXCEPTION},
	[GRPC_UNIMPLEMENTED] = {"UNIMPLEMENTED", ERRCODE_FEATURE_NOT_SUPPORTED},
	[GRPC_INTERNAL] = {"INTERNAL", ERRCODE_FDW_ERROR},
	[GRPC_UNAVAILABLE] = {"UNAVAILABLE", ERRCODE_CONNECTION_FAILURE},
	[GRPC_DATA_LOSS] = {"DATA_LOSS", ERRCODE_FDW_ERROR},
	[GRPC_UNAUTHENTICATED] = {"UNAUTHENTICATED", ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION},
};

void
grpc_call_note_field(GrpcCall *call, const char *name, const char *value)
{
	for (int i = 0; i < FIELD_COUNT; i++)
	{
		size_t size = strlen(value) + 1;

		if (strcmp(name, field_names[i]) != 0)
			continue;
		if (call->fields[i] != NULL)
			pfree(call->fields[i]);
		call->fields[i] = MemoryContextAllocExtended(call->context, size, MCXT_ALLOC_NO_OOM);
		if (call->fields[i] != NULL)
			memcpy(call->fields[i], value, size);
	}
}

/* False for a proxy's error page, say. */
bool
grpc_call_is_grpc(const GrpcCall *call)
{
	const char *type = call->fields[FIELD_CONTENT_TYPE];

	return type != NULL && strncmp(type, "application/grpc", strlen("application/grpc")) == 0;
}

void
grpc_call_fail(GrpcCall *call, GrpcCode code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(call->failure.detail, sizeof(call->failure.detail), format, arguments);
	va_end(arguments);
	call->failure_code = code;
	grpc_stream_close(call);
}

static char *
decode_message(const char *encoded)
{
	char *text = palloc(strlen(encoded) + 1);
	size_t size = 0;

	for (const char *c = encoded; *c != '\0'; c++)
	{
		if (c[0] == '%' && isxdigit((unsigned char) c[1]) && isxdigit((unsigned char) c[2]))
		{
			char digits[] = {c[1], c[2], '\0'};

			text[size++] = (char) strtol(digits, NULL, 16);
			c += 2;
		}
		else
			text[size++] = *c;
	}
	return remote_text(text, size);
}

/* A binary field is base64, with or without padding. An absent or malformed one is empty. */
static ProtobufCBinaryData
decode_binary(const char *field)
{
	const char *encoded = field != NULL ? field : "";
	int length = (int) TYPEALIGN(4, strlen(encoded));
	void *data = palloc(length);
	int size = pg_b64_decode(psprintf("%s===", encoded), length, data, length);

	return (ProtobufCBinaryData){.data = data, .len = Max(size, 0)};
}

static void
read_retry_info(GrpcStatus *status, ProtobufCBinaryData bytes)
{
	const Rpc__RetryInfo *info =
		proto_try_unpack(&rpc__retry_info__descriptor, bytes.data, bytes.len);

	if (info != NULL && info->retry_delay != NULL && info->retry_delay->seconds >= 0)
		status->retry_after = Min(info->retry_delay->seconds, PG_INT32_MAX) * 1000 +
							  info->retry_delay->nanos / 1000000;
}

static void
read_resource_info(GrpcStatus *status, ProtobufCBinaryData bytes)
{
	const Rpc__ResourceInfo *info =
		proto_try_unpack(&rpc__resource_info__descriptor, bytes.data, bytes.len);

	if (info != NULL && info->resource_type[0] != '\0')
		status->resource_type = info->resource_type;
}

/* Google sends each detail in a trailer of its own, or all of them in one. */
static void
read_details(GrpcStatus *status, const GrpcCall *call)
{
	ProtobufCBinaryData bytes = decode_binary(call->fields[FIELD_DETAILS]);
	const Rpc__Status *all = proto_try_unpack(&rpc__status__descriptor, bytes.data, bytes.len);

	read_retry_info(status, decode_binary(call->fields[FIELD_RETRY_INFO]));
	read_resource_info(status, decode_binary(call->fields[FIELD_RESOURCE_INFO]));
	for (size_t i = 0; all != NULL && i < all->n_details; i++)
	{
		const Rpc__Detail *detail = all->details[i];

		if (strcmp(detail->type_url, "type.googleapis.com/google.rpc.RetryInfo") == 0)
			read_retry_info(status, detail->value);
		else if (strcmp(detail->type_url, "type.googleapis.com/google.rpc.ResourceInfo") == 0)
			read_resource_info(status, detail->value);
	}
}

static GrpcStatus
status_from_trailers(const GrpcCall *call)
{
	const char *message = call->fields[FIELD_MESSAGE];
	const char *number = call->fields[FIELD_STATUS];
	char *end;
	unsigned long code = strtoul(number, &end, 10);
	GrpcStatus status = {.code = GRPC_UNKNOWN};

	if (end != number && *end == '\0' && code < lengthof(codes))
		status.code = (GrpcCode) code;
	if (status.code == GRPC_OK && call->inbox.filled > 0)
		return (GrpcStatus){
			.code = GRPC_INTERNAL, .message = "The reply ended inside a message", .local = true};
	status.message = decode_message(message != NULL ? message : "");
	status.transient = status.code == GRPC_UNAVAILABLE || status.code == GRPC_RESOURCE_EXHAUSTED;
	read_details(&status, call);
	return status;
}

/* The reply ended without a status: it was cut short, or came from a proxy or web server. */
static GrpcStatus
status_from_http(const GrpcCall *call)
{
	const char *field = call->fields[FIELD_HTTP_STATUS];
	HttpReply reply = {.status = field != NULL ? (int) strtol(field, NULL, 10) : 0};
	GrpcStatus status = {.code = GRPC_UNKNOWN, .local = true};

	if (reply.status == 401)
		status.code = GRPC_UNAUTHENTICATED;
	else if (reply.status == 403)
		status.code = GRPC_PERMISSION_DENIED;
	else if (http_status_is_transient(&reply) || (reply.status == 200 && grpc_call_is_grpc(call)))
		status.code = GRPC_UNAVAILABLE;
	status.transient = status.code == GRPC_UNAVAILABLE;
	status.message = psprintf("The reply has HTTP status %d and no gRPC status", reply.status);
	status.hint = "Check the server's endpoint, and any proxy on the way to it.";
	return status;
}

GrpcStatus
grpc_call_status(const GrpcCall *call)
{
	GrpcStatus status;

	if (call->failure_code != GRPC_OK)
		status = (GrpcStatus){
			.code = call->failure_code,
			.message = remote_cstring(call->failure.detail),
			.transient = call->failure_code == GRPC_UNAVAILABLE && !call->failure.permanent,
			.local = true,
			.timed_out = call->failure.timed_out,
			.hint = call->failure.hint,
		};
	else if (call->fields[FIELD_STATUS] != NULL)
		status = status_from_trailers(call);
	else
		status = status_from_http(call);
	status.token_serial = call->token_serial;
	return status;
}

bool
grpc_retry(GrpcChannel *channel, const GrpcStatus *status, Retry *retry)
{
	int64 delay;

	if (status->code == GRPC_UNAUTHENTICATED)
		return token_refused(channel->tokens, status->token_serial, retry);
	if (!status->transient)
		return false;
	delay = retry_next_delay(retry, status->retry_after, status->timed_out);
	if (delay >= 0)
		loop_sleep(delay);
	return delay >= 0;
}

void
grpc_raise(const GrpcChannel *channel, const GrpcStatus *status, const char *message,
		   const char *hint)
{
	int sqlstate = codes[status->code].sqlstate;

	if (status->local && (status->code == GRPC_INTERNAL || status->code == GRPC_UNKNOWN))
		sqlstate = ERRCODE_PROTOCOL_VIOLATION;
	if (status->hint != NULL)
		hint = status->hint;
	else if (hint == NULL && status->code == GRPC_UNAUTHENTICATED)
		hint = "Check the credentials in the user mapping.";

	ereport(ERROR, errcode(sqlstate), errmsg_internal("%s", message),
			status->local ? errdetail("The call to %s at %s failed: %s.", channel->service,
									  channel->endpoint->url, status->message)
						  : errdetail("%s answered %s: %s", channel->service,
									  codes[status->code].name, status->message),
			hint != NULL ? errhint("%s", hint) : 0);
}
