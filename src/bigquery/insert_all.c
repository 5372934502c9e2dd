/*
 * insert_all.c
 *		The "insert_all" method: streaming inserts over REST, at least once.
 *
 * Rows are encoded straight into a request's body.  While one batch fills, others are in flight or
 * wait for a retry; when there are too many, or they hold too much memory, write() waits.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "bigquery/check.h"
#include "bigquery/insert_all.h"
#include "bigquery/insert_batch.h"
#include "bigquery/schema.h"
#include "format/json_row.h"
#include "net/loop.h"
#include "row/changes.h"
#include "row/json_text.h"
#include "bigquery/side.h"

/* BigQuery's limits, with "10 MB" read as the smaller number. */
#define MAX_REQUEST_BYTES 10000000
#define MAX_REQUEST_ROWS 50000
#define MAX_INSERT_ID 128

/* Leaves room for the request's own syntax, and an insertId that is all escapes. */
#define MAX_ROW_BYTES (MAX_REQUEST_BYTES - 1000)

#define DEFAULT_BATCH_SIZE 1000
#define MAX_BATCH_SIZE 1000000
#define MAX_BATCHES 9

/* What all batches may hold, besides the one that is filling. */
#define MEMORY_BUDGET (2 * MAX_REQUEST_BYTES + MAX_REQUEST_BYTES / 10)

/* The network is served after this much encoding: reading the clock for each row is too dear. */
#define TURN_BYTES (64 * 1024)
#define LONGEST_WAIT_MS 1000

typedef struct InsertAll
{
	Sink sink;
	BigQueryTable *table;
	int batch_size; /* 0 follows the source's pages */
	const char *id_column;

	MemoryContext context;
	HttpRequest request;
	JsonEncoder *encoder;
	const ValuePlan *id_plan; /* or NULL */
	int max_rows;
	int unturned_bytes;
	Batch *filling; /* or NULL */
	Batch batches[MAX_BATCHES];
} InsertAll;

/*
 * The table is known to exist, but streaming learns of a new one late.  This quota is per second,
 * unlike BigQuery's others.
 */
static bool
is_transient(const HttpReply *reply)
{
	return bigquery_is_transient(reply) || bigquery_failed_with(reply, "notFound") ||
		   bigquery_failed_with(reply, "quotaExceeded");
}

static void
start_call(InsertAll *self, Batch *batch)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->context);

	self->request.body = batch->body.data;
	self->request.body_size = batch->body.len;
	batch->call = http_start(&self->request);
	run_totals.bytes += batch->body.len;
	MemoryContextSwitchTo(caller);
}

static void
finish_call(InsertAll *self, Batch *batch, const HttpReply *reply)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->context);

	if (!bigquery_succeeded(reply))
		bigquery_raise(reply, "insert rows into BigQuery table", self->table->name,
					   "bigquery.tables.updateData");
	batch_settle(batch, reply, self->table, self->sink.letters);
	batch->busy = batch_row_count(batch) > 0;
	http_end(batch->call);
	batch->call = NULL;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(batch->context);
}

/* Takes the replies that have come, and resends what is due.  Returns when to look again. */
static int64
tend_batches(InsertAll *self)
{
	int64 now = loop_now();
	int64 next = now + LONGEST_WAIT_MS;

	for (Batch *batch = self->batches; batch < self->batches + MAX_BATCHES; batch++)
	{
		const HttpReply *reply = batch->call != NULL ? http_poll(batch->call) : NULL;

		if (reply != NULL)
			finish_call(self, batch, reply);
		if (!batch->busy || batch->call != NULL)
			continue;
		if (batch->due <= now)
			start_call(self, batch);
		else
			next = Min(next, batch->due);
	}
	return next;
}

static void
shrink_batch(InsertAll *self, Batch *batch)
{
	MemoryContext caller = MemoryContextSwitchTo(self->context);

	pfree(batch->body.data);
	initStringInfo(&batch->body);
	batch->footprint = 0;
	MemoryContextSwitchTo(caller);
}

/* A batch that may grow to a full request without passing the budget, or NULL. */
static Batch *
find_idle_batch(InsertAll *self)
{
	Batch *chosen = NULL;
	int64 held = 0;

	for (Batch *batch = self->batches; batch < self->batches + MAX_BATCHES; batch++)
	{
		if (!batch->busy && chosen == NULL)
			chosen = batch;
		else
			held += batch->footprint;
	}
	for (Batch *batch = self->batches; batch < self->batches + MAX_BATCHES; batch++)
	{
		if (held > MEMORY_BUDGET && !batch->busy && batch != chosen)
		{
			held -= batch->footprint;
			shrink_batch(self, batch);
		}
	}
	return held <= MEMORY_BUDGET ? chosen : NULL;
}

static void
begin_batch(InsertAll *self)
{
	int64 next = tend_batches(self);

	while ((self->filling = find_idle_batch(self)) == NULL)
	{
		loop_wait(next);
		next = tend_batches(self);
	}
	resetStringInfo(&self->filling->body);
	appendStringInfoString(&self->filling->body, BATCH_OPENING);
}

static void
send_batch(InsertAll *self)
{
	Batch *batch = self->filling;

	if (batch == NULL || batch_row_count(batch) == 0)
		return;
	bigquery_table_ensure(self->table);
	batch_close(batch);
	batch->footprint = Max(batch->footprint, batch->body.len);
	batch->busy = true;
	batch->retry = (Retry){0};
	self->filling = NULL;
	start_call(self, batch);
	loop_turn();
}

/* A digest stands in for a value that is too long, since a cut one could match another row's. */
static void
append_insert_id(const ValuePlan *plan, const Row *row, StringInfo out)
{
	Value value;
	char digest[MAX_INSERT_ID];

	if (row->isnull[plan->index] || value_read(plan, row->values[plan->index], &value) != NULL ||
		value.bytes.length == 0)
		return;
	if (value.bytes.length > MAX_INSERT_ID)
	{
		text *whole = cstring_to_text_with_len(value.bytes.data, value.bytes.length);
		Span hash = datum_bytes(DirectFunctionCall1(sha256_bytea, PointerGetDatum(whole)));

		value.bytes = (Span){digest, (int) hex_encode(hash.data, hash.length, digest)};
	}
	json_append_literal(out, ",\"insertId\":");
	json_append_string(out, value.bytes);
}

/*
 * A column's value would let BigQuery take a newer version of a row for a repeat, and drop it.  So
 * would __pos and __seq alone, which two of Spanner's transactions can share.  The row's text
 * begins at `start`.
 */
static void
append_change_id(const Row *row, StringInfo out, int start)
{
	Span position = datum_bytes(row->values[CHANGES_POS]);
	uint64 hash = hash_bytes_extended((const uint8 *) out->data + start, out->len - start, 0);
	char number[MAXINT8LEN + 1];

	json_append_literal(out, ",\"insertId\":\"");
	appendBinaryStringInfo(out, position.data, position.length);
	json_append_char(out, '-');
	appendBinaryStringInfo(out, number, pg_lltoa(DatumGetInt64(row->values[CHANGES_SEQ]), number));
	json_append_char(out, '-');
	appendBinaryStringInfo(out, number, pg_ulltoa_n(hash, number));
	json_append_char(out, '"');
}

/* Sends the batch without its last entry, which does not fit, and begins the next with that. */
static pg_noinline void
carry_over(InsertAll *self, int start, int length)
{
	Batch *full = self->filling;
	char *text = memcpy(palloc(length), full->body.data + start, length);

	full->footprint = Max(full->footprint, full->body.len);
	full->body.len = start;
	send_batch(self);
	begin_batch(self);
	appendBinaryStringInfo(&self->filling->body, text, length);
}

static void
insert_all_write(Sink *sink, const Row *row)
{
	InsertAll *self = (InsertAll *) sink;
	StringInfo body;
	StringInfo rows;
	int start;
	int length;

	if (self->filling == NULL)
		begin_batch(self);
	body = &self->filling->body;
	start = body->len;
	json_append_literal(body, "{\"json\":");
	if (!json_encode_row(self->encoder, row, body))
	{
		body->len = start;
		return;
	}
	if (sink->mode == MODE_CHANGES)
		append_change_id(row, body, start);
	else if (self->id_plan != NULL)
		append_insert_id(self->id_plan, row, body);
	json_append_char(body, '}');
	length = body->len - start;

	if (unlikely(body->len + strlen(BATCH_CLOSING) >= MAX_REQUEST_BYTES))
		carry_over(self, start, length);
	body = &self->filling->body;
	rows = &self->filling->rows;
	*(BatchRow *) buffer_room(rows, sizeof(BatchRow)) =
		(BatchRow){sink->letters != NULL ? letters_take_ticket(sink->letters) : row->number,
				   body->len - length, length};
	rows->len += sizeof(BatchRow);
	json_append_char(body, ',');

	self->unturned_bytes += length;
	if (batch_row_count(self->filling) >= self->max_rows)
		send_batch(self);
	else if (self->unturned_bytes >= TURN_BYTES)
	{
		self->unturned_bytes = 0;
		loop_turn();
		tend_batches(self);
	}
}

static void
insert_all_end_page(Sink *sink)
{
	InsertAll *self = (InsertAll *) sink;

	if (self->batch_size == 0)
		send_batch(self);
}

static bool
any_busy(const InsertAll *self)
{
	for (int i = 0; i < MAX_BATCHES; i++)
	{
		if (self->batches[i].busy)
			return true;
	}
	return false;
}

static void
insert_all_flush(Sink *sink)
{
	InsertAll *self = (InsertAll *) sink;

	send_batch(self);
	bigquery_table_ensure(self->table);
	for (int64 next = tend_batches(self); any_busy(self); next = tend_batches(self))
		loop_wait(next);
}

static void
insert_all_send_off(Sink *sink)
{
	send_batch((InsertAll *) sink);
}

static char *
insert_all_prepare(Sink *sink)
{
	insert_all_flush(sink);
	return NULL;
}

static void
insert_all_split(Sink *sink, StringInfo note)
{
	BigQueryTable *table = ((InsertAll *) sink)->table;

	bigquery_table_ensure(table);
	bigquery_table_split(table, note);
}

static void
insert_all_end_part(Sink *sink, StringInfo report)
{
	insert_all_flush(sink);
}

static const ValuePlan *
plan_insert_id(const RowPlan *plan, const char *name)
{
	const ValuePlan *column =
		list_nth(plan->columns, row_require_column(plan->schema, name, "sink.insert_id_field"));
	ValuePlan *id = value_plan(column->source, logical_type(LOGICAL_STRING), column->system, false);

	id->index = column->index;
	return id;
}

static void
insert_all_open(Sink *sink, RowSchema *schema)
{
	InsertAll *self = (InsertAll *) sink;
	BigQueryTable *table = self->table;

	bigquery_table_open(table, sink, schema);
	self->context = CurrentMemoryContext;
	self->request = bigquery_request(table->client, "POST", psprintf("%s/insertAll", table->path));
	self->request.is_transient = is_transient;
	self->encoder = json_encoder_create(table->plan, MAX_ROW_BYTES, JSON_DOCUMENTS_QUOTED);
	if (self->id_column != NULL)
		self->id_plan = plan_insert_id(table->plan, self->id_column);
	self->max_rows =
		self->batch_size > 0 ? Min(self->batch_size, MAX_REQUEST_ROWS) : MAX_REQUEST_ROWS;

	for (Batch *batch = self->batches; batch < self->batches + MAX_BATCHES; batch++)
	{
		batch->context =
			AllocSetContextCreate(self->context, "rivet insertAll call", ALLOCSET_DEFAULT_SIZES);
		initStringInfo(&batch->body);
		initStringInfo(&batch->rows);
	}
}

static Side *
inspect(Sink *sink)
{
	return bigquery_side(((InsertAll *) sink)->table, sink);
}

static bool
insert_all_check_access(Sink *sink)
{
	return bigquery_check_access(((InsertAll *) sink)->table);
}

static void
insert_all_explain(Sink *sink)
{
	bigquery_explain(((InsertAll *) sink)->table, false, false);
}

static const SinkOps insert_all_ops = {
	.name = "BigQuery's \"insert_all\" method",
	.modes = MODE_BIT(MODE_APPEND) | MODE_BIT(MODE_CHANGES),
	.keyed_mode = MODE_APPEND,
	.check_type = bigquery_check_type,
	.open = insert_all_open,
	.write = insert_all_write,
	.end_page = insert_all_end_page,
	.flush = insert_all_flush,
	.send_off = insert_all_send_off,
	.prepare = insert_all_prepare,
	.split = insert_all_split,
	.end_part = insert_all_end_part,
	.check_access = insert_all_check_access,
	.explain = insert_all_explain,
	.inspect = inspect,
};

Sink *
bigquery_insert_all_define(BigQueryTable *table, Config *config)
{
	InsertAll *self = palloc0(sizeof(InsertAll));

	self->sink.ops = &insert_all_ops;
	self->sink.target = table->name;
	self->table = table;
	self->batch_size =
		(int) config_int(config, "batch_size", DEFAULT_BATCH_SIZE, 0, MAX_BATCH_SIZE);
	self->id_column = config_string(config, "insert_id_field", NULL);
	return &self->sink;
}
