/*
 * write_append.c
 *		AppendRows, as the protocol of a window.
 *
 * Each request carries the offset of its first row, and gets one reply, in order.  BigQuery stores
 * a request whole, and only at the stream's end.  So after any failure all that is unacknowledged
 * goes again on a new call, and ALREADY_EXISTS means that only the reply was lost.
 */
#include "postgres.h"

#include "nodes/bitmapset.h"

#include "bigquery/write_api.pb-c.h"
#include "bigquery/write_append.h"
#include "format/proto_row.h"
#include "format/proto_wire.h"
#include "net/remote.h"
#include "stream/window.h"

/* BigQuery's limit, with "10 MB" read as the smaller number. */
#define MAX_REQUEST_BYTES 10000000

/* For a request's tags, its offset and its stream's name; the descriptor comes on top. */
#define ENVELOPE_BYTES 4000

/* Google advises requests of 1 MB or more, and its clients keep at most 1,000 in flight. */
#define BATCH_BYTES (1024 * 1024)
#define MAX_IN_FLIGHT 1000

/*
 * With acknowledgements after 150 ms this allows 100 MB/s, ten times what Google expects of one
 * connection.  More would only cost page faults.
 */
#define WINDOW_BYTES 16000000

/* For ending the call in good order, once all is acknowledged. */
#define CLOSING_MS 500

/* The fields of AppendRowsRequest, of ProtoData, and of the messages that have only one. */
#define REQUEST_WRITE_STREAM 1
#define REQUEST_OFFSET 2
#define REQUEST_PROTO_ROWS 4
#define DATA_WRITER_SCHEMA 1
#define DATA_ROWS 2
#define ONLY_FIELD 1

static const ProtoDialect dialect = {.packs_civil_times = true, .has_column_name_option = true};

struct Appender
{
	const WriteStream *stream;
	void (*create_stream)(void *);
	void *argument;

	MemoryContext context;
	Span descriptor;
	ProtoEncoder *encoder;
	WindowPool *pool;
	StringInfo buffer;

	Letters *letters;	/* or NULL; a row's ticket is one more than its ordinal */
	Bitmapset *refused; /* rows of the oldest batch, until the call has ended */
};

static GrpcCall *
start_call(Window *window)
{
	const Appender *self = window->arg;

	if (self->stream->name == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(self->context);

		self->create_stream(self->argument);
		MemoryContextSwitchTo(caller);
	}
	return write_stream_start_appending(self->stream);
}

/* Only a call's first request names the stream and describes the rows. */
static void
wrap_batch(Window *window, const WindowBatch *batch, int size, StringInfo envelope)
{
	const Appender *self = window->arg;
	int schema_size = proto_field_size(ONLY_FIELD, self->descriptor.length);
	int data_size = proto_field_size(DATA_ROWS, size);
	char offset[PROTO_HEADER_ROOM];

	if (window->sent == 0)
	{
		proto_append_string(envelope, REQUEST_WRITE_STREAM, self->stream->name);
		data_size += proto_field_size(DATA_WRITER_SCHEMA, schema_size);
	}
	proto_append_bytes(envelope, REQUEST_OFFSET, offset,
					   (int) (proto_put_integer(offset, ONLY_FIELD, batch->first_row) - offset));
	proto_append_header(envelope, REQUEST_PROTO_ROWS, data_size);
	if (window->sent == 0)
	{
		proto_append_header(envelope, DATA_WRITER_SCHEMA, schema_size);
		proto_append_bytes(envelope, ONLY_FIELD, self->descriptor.data, self->descriptor.length);
	}
	proto_append_header(envelope, DATA_ROWS, size);
}

static bool
mentions_field(const char *message, const char *name)
{
	for (const char *at = message; (at = strcasestr(at, "field ")) != NULL; at++)
	{
		const char *word = at + strlen("field ");

		word += strspn(word, "'\"`");
		if (pg_strncasecmp(word, name, strlen(name)) == 0 &&
			strchr(" .,:'\"`", word[strlen(name)]) != NULL)
			return true;
	}
	return false;
}

/* A row's error names its column only in words.  Returns the source's name for it, or NULL. */
static const char *
mentioned_column(const RowPlan *plan, const char *message)
{
	const ValuePlan *longest = NULL;
	ListCell *cell;

	foreach(cell, plan->columns)
	{
		const ValuePlan *column = lfirst(cell);

		if (mentions_field(message, column->type->name) &&
			(longest == NULL || strlen(column->type->name) > strlen(longest->type->name)))
			longest = column;
	}
	return longest != NULL ? plan->schema->columns[longest->index].name : NULL;
}

static const char *
remedy_for(const WriteApi__RowError *error)
{
	return strstr(error->message, "allowed bounds") != NULL
			   ? "Streaming reaches only the partitions from ten years back to one year ahead.  "
				 "Use \"method\": \"load\", which reaches all."
			   : BIGQUERY_ROW_REMEDY;
}

/* BigQuery's words may quote the value, so they stay out of the primary message. */
pg_noreturn static void
raise_row_error(const Appender *self, const WindowBatch *batch, const WriteApi__RowError *error)
{
	const char *column = mentioned_column(self->stream->table->plan, error->message);
	const char *target = self->stream->target;
	const char *row =
		proto_describe_row(self->encoder, window_batch_rows(batch, (int) error->index),
						   batch->first_row + error->index + 1);

	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			column != NULL ? errmsg("BigQuery refused a value in column \"%s\" of table \"%s\"",
									column, target)
						   : errmsg("BigQuery refused a row of table \"%s\"", target),
			errdetail("Row %s: %s", row, remote_cstring(error->message)),
			errhint("%s  " DEAD_LETTER_HINT, remedy_for(error)));
}

/* The first refused row, or NULL if the reply lists none that the batch has. */
static const WriteApi__RowError *
first_row_error(const WriteApi__AppendResponse *reply, const WindowBatch *batch)
{
	const WriteApi__RowError *first = NULL;

	for (size_t i = 0; i < reply->n_row_errors; i++)
	{
		const WriteApi__RowError *error = reply->row_errors[i];

		if (error->index >= 0 && error->index < (first != NULL ? first->index : batch->rows))
			first = error;
	}
	return first;
}

static bool
is_stored(const WriteApi__AppendResponse *reply, const WindowBatch *batch)
{
	const WriteApi__AppendResult *result = reply->append_result;

	if (reply->error != NULL)
		return reply->error->code == GRPC_ALREADY_EXISTS;
	return result != NULL && reply->n_row_errors == 0 &&
		   (result->offset == NULL || result->offset->value == batch->first_row);
}

static GrpcStatus
reply_status(const WriteApi__Status *error)
{
	if (error == NULL || error->code <= GRPC_OK || error->code > GRPC_UNAUTHENTICATED)
		return (GrpcStatus){.code = GRPC_UNKNOWN, .message = "The reply does not fit the request."};
	return (GrpcStatus){
		.code = (GrpcCode) error->code,
		.message = remote_cstring(error->message),
		.transient = error->code == GRPC_UNAVAILABLE || error->code == GRPC_RESOURCE_EXHAUSTED,
	};
}

/* A NULL is refused until streaming learns that this run has made its column nullable. */
static bool
may_be_relaxed(const Appender *self, const WriteApi__RowError *error)
{
	return bigquery_table_is_settling(self->stream->table) &&
		   (strcasestr(error->message, "required") != NULL ||
			strstr(error->message, "cannot be empty") != NULL);
}

static void
set_refused_aside(Appender *self, const WindowBatch *batch, const WriteApi__AppendResponse *reply)
{
	for (size_t i = 0; i < reply->n_row_errors; i++)
	{
		const WriteApi__RowError *error = reply->row_errors[i];
		int index = (int) error->index;
		const char *column;
		MemoryContext caller;

		if (error->index < 0 || error->index >= batch->rows || may_be_relaxed(self, error) ||
			bms_is_member(index, self->refused))
			continue;
		column = mentioned_column(self->stream->table->plan, error->message);
		letters_refuse(
			self->letters, batch->ordinal + index + 1, column,
			&(ValueFault){ERRCODE_DATA_EXCEPTION,
						  psprintf("BigQuery refused it: %s", remote_cstring(error->message)),
						  remedy_for(error)},
			proto_show_row(self->encoder, window_batch_rows(batch, index), column));
		caller = MemoryContextSwitchTo(self->context);
		self->refused = bms_add_member(self->refused, index);
		MemoryContextSwitchTo(caller);
	}
}

static void
read_reply(Window *window, const GrpcMessage *message)
{
	Appender *self = window->arg;
	const WriteApi__AppendResponse *reply = proto_unpack(
		"BigQuery", &write_api__append_response__descriptor, message->data, message->size);
	const WindowBatch *batch = window_oldest(window);
	const WriteApi__RowError *refused;
	GrpcStatus status;

	if (batch == NULL || is_stored(reply, batch))
	{
		window_ack(window, window->acked + 1);
		return;
	}
	status = reply_status(reply->error);
	refused = first_row_error(reply, batch);
	if (self->letters != NULL)
		set_refused_aside(self, batch, reply);
	else if (refused != NULL && !may_be_relaxed(self, refused))
		raise_row_error(self, batch, refused);
	if (refused != NULL)
		status.message = remote_cstring(refused->message);
	window_break(window, &status);
}

/* The table and its columns are known to exist, but streaming learns of new ones late. */
static bool
may_lag(const Appender *self, const GrpcStatus *status)
{
	if (status->code == GRPC_NOT_FOUND)
		return window_pool_totals(self->pool)->rows == 0;
	return status->code == GRPC_INVALID_ARGUMENT &&
		   (bigquery_table_is_settling(self->stream->table) ||
			strstr(status->message, "more fields than") != NULL);
}

static int64
recover(Window *window, const GrpcStatus *status)
{
	Appender *self = window->arg;
	bool lags = may_lag(self, status);
	GrpcStatus judged = *status;

	if (self->refused != NULL)
	{
		for (int index = -1; (index = bms_prev_member(self->refused, index)) >= 0;)
			window_drop_row(window, index);
		bms_free(self->refused);
		self->refused = NULL;
		return 0;
	}
	if (status->code == GRPC_UNAUTHENTICATED)
		return grpc_retry(window->channel, status, &window->retry) ? 0 : WINDOW_GIVE_UP;
	if (status->code == GRPC_ALREADY_EXISTS && window->acked < window->sent)
	{
		window_ack(window, window->acked + 1);
		return 0;
	}
	judged.transient |= lags || status->code == GRPC_OUT_OF_RANGE;
	return write_stream_retry_delay(self->stream, &judged, lags, &window->retry);
}

static void
raise_failure(Window *window, const GrpcStatus *status)
{
	write_stream_raise(((Appender *) window->arg)->stream, status, "stream rows into");
}

static const WindowProtocol protocol = {
	.start = start_call,
	.wrap = wrap_batch,
	.reply = read_reply,
	.recover = recover,
	.raise = raise_failure,
};

Appender *
appender_create(const WriteStream *stream, void (*create_stream)(void *), void *argument)
{
	Appender *self = palloc(sizeof(Appender));
	Span descriptor = proto_descriptor(stream->table->plan, &dialect);
	WindowLimits limits = {
		.batch_rows = PG_INT32_MAX,
		.batch_bytes = BATCH_BYTES,
		.request_bytes = MAX_REQUEST_BYTES - ENVELOPE_BYTES - descriptor.length,
		.window_batches = MAX_IN_FLIGHT,
		.window_rows = PG_INT64_MAX,
		.pool_bytes = WINDOW_BYTES,
		.ack_timeout = net_timeout,
		.drain_budget = CLOSING_MS,
	};

	*self = (Appender){stream, create_stream, argument, CurrentMemoryContext, descriptor};
	self->encoder =
		proto_encoder_create(stream->table->plan, &dialect, ONLY_FIELD, limits.request_bytes);
	self->pool = window_pool_create(&protocol, &limits);
	self->buffer = window_pool_buffer(self->pool);
	window_pool_add(self->pool, stream->channel, self);
	return self;
}

bool
appender_write(Appender *self, const Row *row, Letters *letters)
{
	if (!proto_encode_row(self->encoder, row, self->buffer))
		return false;
	self->letters = letters;
	if (letters != NULL)
		letters_take_ticket(letters);
	window_pool_add_row(self->pool);
	return true;
}

int64
appender_finish(Appender *self)
{
	window_pool_close(self->pool);
	return window_pool_totals(self->pool)->rows;
}
