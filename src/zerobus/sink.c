/*
 * sink.c
 *		Writing to Databricks through Zerobus.
 *
 * An acknowledged row is durable and cannot be taken back, so there is no intent: prepare() returns
 * once all rows are acknowledged, and only then does the bookmark move.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "zerobus/check.h"
#include "zerobus/pool.h"
#include "zerobus/sink.h"
#include "zerobus/stream.h"
#include "zerobus/side.h"

/* ProtoEncodedRecordBatch.records */
#define RECORDS_FIELD 1

/* A range is at most this part of a window, so that the scan moves on before it has to wait. */
#define RANGES_PER_WINDOW 8

typedef struct ZerobusSink
{
	Sink sink;
	ZerobusSettings settings;
	ZerobusStreams streams;
	WindowPool *pool;
	StringInfo buffer;
	TimestampTz first_row_at;
	TimestampTz sent_off_at; /* or 0 */
} ZerobusSink;

static const ProtoDialect dialect = {.labels_required = true};

/* A run's changes are one partition, the table; a snapshot has one for each range of rows. */
static bool
is_one_partition(const ZerobusSink *self)
{
	return self->settings.preserve_order_by_partition && self->sink.resuming && !self->sink.is_full;
}

static int
batches_per_range(const WindowLimits *limits)
{
	int64 batches = Min(limits->window_batches, limits->window_rows / limits->batch_rows);

	return (int) Min(Max(batches / RANGES_PER_WINDOW, 1), RANGES_PER_WINDOW);
}

static void
zerobus_open(Sink *sink, RowSchema *schema)
{
	ZerobusSink *self = (ZerobusSink *) sink;
	ZerobusStreams *streams = &self->streams;
	ZerobusTable *table = streams->table;
	WindowLimits limits = zerobus_pool_limits(&self->settings);
	int size = is_one_partition(self) ? 1 : zerobus_pool_size(&self->settings, sink->memo);

	if (sink->part != NULL)
		sink->memo = unpack_text(sink->part->note);
	zerobus_table_open(table, sink, schema);
	*streams = (ZerobusStreams){
		.settings = &self->settings,
		.table = table,
		.descriptor = proto_descriptor(table->plan, &dialect),
		.encoder = proto_encoder_create(table->plan, &dialect, RECORDS_FIELD, ZEROBUS_MAX_REQUEST),
		.batches_per_turn =
			self->settings.preserve_order_by_partition ? batches_per_range(&limits) : 1,
	};

	self->pool = window_pool_create(&zerobus_protocol, &limits);
	self->buffer = window_pool_buffer(self->pool);
	self->first_row_at = 0;
	for (int i = 0; i < size; i++)
		window_pool_add(self->pool,
						grpc_channel_create("Zerobus", table->client->ingest, table->tokens),
						streams);
}

static void
zerobus_write(Sink *sink, const Row *row)
{
	ZerobusSink *self = (ZerobusSink *) sink;

	if (unlikely(self->first_row_at == 0))
		self->first_row_at = GetCurrentTimestamp();
	if (!proto_encode_row(self->streams.encoder, row, self->buffer))
		return;
	self->streams.letters = sink->letters;
	if (sink->letters != NULL)
		letters_take_ticket(sink->letters);
	window_pool_add_row(self->pool);
}

static void
zerobus_flush(Sink *sink)
{
	window_pool_flush(((ZerobusSink *) sink)->pool);
}

static void
zerobus_send_off(Sink *sink)
{
	ZerobusSink *self = (ZerobusSink *) sink;

	window_pool_send(self->pool);
	self->sent_off_at = GetCurrentTimestamp();
}

/* Only if the user asked for more streams, and there were more rows than one holds. */
static void
mention_unused_streams(const ZerobusSink *self)
{
	int size = zerobus_pool_size(&self->settings, NULL);

	if (is_one_partition(self) && size > 1 &&
		window_pool_totals(self->pool)->rows > self->settings.max_in_flight_records)
		ereport(NOTICE,
				errmsg("the changes for \"%s\" took one of its %d streams, to stay in order",
					   self->sink.target, size),
				errhint("To use them all, set \"preserve_order_by_partition\" to false."));
}

static char *
zerobus_prepare(Sink *sink)
{
	ZerobusSink *self = (ZerobusSink *) sink;
	int64 elapsed;

	/* Time spent on other tables says nothing about this one's rate. */
	if (self->sent_off_at != 0 && self->first_row_at != 0)
		self->first_row_at += GetCurrentTimestamp() - self->sent_off_at;
	window_pool_flush(self->pool);
	elapsed = self->first_row_at != 0 ? GetCurrentTimestamp() - self->first_row_at : 0;
	window_pool_close(self->pool);
	zerobus_table_ensure(self->streams.table);

	sink->memo = zerobus_pool_remember(sink->memo, window_pool_totals(self->pool), elapsed);
	mention_unused_streams(self);
	return NULL;
}

/* A part looks the table up as a later run would, so it needs the memo as it is now. */
static void
zerobus_split(Sink *sink, StringInfo note)
{
	zerobus_table_ensure(((ZerobusSink *) sink)->streams.table);
	pack_text(note, sink->memo);
}

static void
zerobus_end_part(Sink *sink, StringInfo report)
{
	zerobus_flush(sink);
	window_pool_close(((ZerobusSink *) sink)->pool);
}

static Side *
inspect(Sink *sink)
{
	return zerobus_side(((ZerobusSink *) sink)->streams.table, sink);
}

static bool
check_access(Sink *sink)
{
	return zerobus_check_access(((ZerobusSink *) sink)->streams.table->server);
}

static void
explain(Sink *sink)
{
	zerobus_explain(((ZerobusSink *) sink)->streams.table);
}

static const SinkOps zerobus_ops = {
	.name = "a Zerobus sink",
	.modes = MODE_BIT(MODE_APPEND) | MODE_BIT(MODE_CHANGES),
	.keyed_mode = MODE_APPEND,
	.check_type = zerobus_check_type,
	.open = zerobus_open,
	.write = zerobus_write,
	.flush = zerobus_flush,
	.send_off = zerobus_send_off,
	.prepare = zerobus_prepare,
	.split = zerobus_split,
	.end_part = zerobus_end_part,
	.check_access = check_access,
	.explain = explain,
	.inspect = inspect,
};

Sink *
zerobus_sink_define(Server *server, Config *config)
{
	ZerobusSink *self = palloc0(sizeof(ZerobusSink));
	double size;

	self->streams.table = zerobus_table_define(server, config);
	self->sink.ops = &zerobus_ops;
	self->sink.target = self->streams.table->given_name;
	self->settings = zerobus_settings_read(config);

	size = zerobus_derive_pool_size(&self->settings, self->settings.peak_mb_per_s);
	if (size > ZEROBUS_MAX_STREAMS)
		config_reject(config, "peak_mb_per_s",
					  psprintf("It calls for %.0f streams, and a pool has at most %d.", size,
							   ZEROBUS_MAX_STREAMS),
					  "Lower it, or raise \"per_stream_mb_ceiling\".");
	return &self->sink;
}
