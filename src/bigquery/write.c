/*
 * write.c
 *		The "write" method: a run's rows go into one pending stream, which is then committed.
 *
 * Each worker has a stream of its own, and one request commits them all or none.
 *
 * In MODE_REPLACE the stream is a staging table's, and the swap is what the intent names.  That
 * holds for a new table too: streamed rows could outlive its next overwrite, and would reach only
 * the partitions of recent years.  In MODE_UPSERT the swap is a merge.
 */
#include "postgres.h"

#include "base/attempt.h"
#include "bigquery/check.h"
#include "bigquery/landing.h"
#include "bigquery/merge.h"
#include "bigquery/schema.h"
#include "bigquery/swap.h"
#include "bigquery/write.h"
#include "bigquery/write_append.h"
#include "bigquery/write_commit.h"
#include "bigquery/side.h"

/* A project may create 10,000 streams an hour, and each MERGE is billed for the table it scans. */
#define STREAM_SECONDS 2
#define MERGE_SECONDS 90

typedef struct WriteSink
{
	Sink sink;
	BigQueryTable *table;
	int max_partitions;

	/* The rest is of one run. */
	WriteStream *stream;
	Appender *appender;
	int64 rows;
	List *joined; /* the names of workers' streams */
	bool is_prepared;

	/* In MODE_REPLACE and MODE_UPSERT. */
	const char *staging;
	bool is_staged;
	Partitions *partitions; /* or NULL */
	BigQueryJob swap;
	json_t *swap_configuration;
} WriteSink;

static char *
staging_prefix(const Sink *sink)
{
	return psprintf("_%s", landing_litter_prefix(sink));
}

/* No intent names the staging table while the source is read, so a failed run leaves it behind. */
static void
create_staging_table(WriteSink *self)
{
	if (self->is_staged)
		return;
	self->is_staged = true;
	bigquery_table_ensure(self->table);
	landing_clean_up(bigquery_staging_sweep, self->table, staging_prefix(&self->sink));
	bigquery_staging_create(self->table, self->staging);
}

static void
ensure_stream_table(WriteSink *self)
{
	if (self->staging != NULL)
		create_staging_table(self);
	else
		bigquery_table_ensure(self->table);
}

static void
create_stream(void *self)
{
	ensure_stream_table(self);
	write_stream_create(((WriteSink *) self)->stream);
}

static void
write_open(Sink *sink, RowSchema *schema)
{
	WriteSink *self = (WriteSink *) sink;
	BigQueryTable *table = self->table;

	*self = (WriteSink){*sink, table, self->max_partitions};
	run_pace_shared(STREAM_SECONDS);
	if (sink->mode == MODE_UPSERT)
		run_pace(MERGE_SECONDS);
	bigquery_table_open(table, sink, schema);
	bigquery_swap_check_target(table, sink);
	if (sink->mode == MODE_REPLACE || sink->mode == MODE_UPSERT)
	{
		self->is_staged = sink->part != NULL;
		self->staging = sink->part != NULL
							? unpack_text(sink->part->note)
							: psprintf("%s%s", staging_prefix(sink), bigquery_job_new_id());
		self->partitions = partitions_create(table, self->max_partitions);
	}
	self->stream =
		write_stream_define(table, self->staging != NULL ? self->staging : table->id, table->name);
	self->appender = appender_create(self->stream, create_stream, self);
}

static void
write_row(Sink *sink, const Row *row)
{
	WriteSink *self = (WriteSink *) sink;

	if (self->table->merge != NULL && (row = merge_stage_row(self->table->merge, row)) == NULL)
		return;
	if (appender_write(self->appender, row, sink->letters) && self->partitions != NULL)
		partitions_note(self->partitions, row);
}

static void
finish_stream(WriteSink *self)
{
	int64 rows = appender_finish(self->appender);

	if (rows > 0)
		write_stream_finalize(self->stream, rows);
	else
		self->stream->name = NULL;
	self->rows += rows;
}

static void
write_split(Sink *sink, StringInfo note)
{
	WriteSink *self = (WriteSink *) sink;

	ensure_stream_table(self);
	bigquery_table_split(self->table, note);
	pack_text(note, self->staging);
}

static void
write_end_part(Sink *sink, StringInfo report)
{
	WriteSink *self = (WriteSink *) sink;

	finish_stream(self);
	pack_int(report, self->rows);
	pack_text(report, self->stream->name);
	partitions_end_part(self->partitions, report);
	merge_end_part(self->table->merge, report);
}

static void
write_join(Sink *sink, StringInfo report)
{
	WriteSink *self = (WriteSink *) sink;
	char *name;

	self->rows += unpack_int(report);
	name = unpack_text(report);
	if (name != NULL)
		self->joined = lappend(self->joined, name);
	run_pace_shared(STREAM_SECONDS);
	partitions_join(self->partitions, report);
	merge_join(self->table->merge, report);
}

static char *
prepare_swap(WriteSink *self)
{
	const Merge *merge = self->table->merge;
	bool replaces = merge == NULL || merge_truncates(merge);

	bigquery_swap_remember_target(self->table, &self->sink);
	if (self->rows == 0 && (self->table->is_new || !replaces))
	{
		if (self->is_staged)
			bigquery_staging_drop(self->table, self->staging);
		return NULL;
	}
	if (self->rows == 0)
		create_staging_table(self);
	self->swap = landing_new_swap(self->table);
	self->swap_configuration =
		bigquery_swap_job(self->table, self->staging, replaces, self->partitions);
	return landing_intent(self->table, &self->swap, self->rows, self->staging);
}

static char *
write_prepare(Sink *sink)
{
	WriteSink *self = (WriteSink *) sink;
	char *intent = NULL;
	ListCell *cell;

	finish_stream(self);
	foreach(cell, self->joined)
		write_stream_join(self->stream, lfirst(cell));
	bigquery_table_ensure(self->table);

	if (self->staging != NULL)
		intent = prepare_swap(self);
	else if (self->rows > 0)
		intent = write_commit_intent(self->stream, self->rows);
	self->is_prepared = intent != NULL;
	return intent;
}

/* The count decides, even if the commit's reply was lost. */
static void
fill_staging_table(void *argument)
{
	const WriteSink *self = argument;
	GrpcStatus status;
	bool committed = write_stream_commit(self->stream, &status);
	int64 landed = landing_count_staged_rows(self->table, self->staging);

	if (!committed && landed != self->rows)
		write_stream_raise(self->stream, &status, "commit rows to");
	bigquery_swap_check_count(self->table, self->rows, landed);
}

static JobOutcome
submit_swap(WriteSink *self)
{
	ErrorData *failure = self->rows > 0 ? attempt_call(fill_staging_table, self) : NULL;

	if (failure != NULL)
		return (JobOutcome){.failure = failure};
	return bigquery_job_run(&self->swap, self->swap_configuration);
}

static bool
write_sink_commit(Sink *sink, const char *intent, ErrorData **failure)
{
	WriteSink *self = (WriteSink *) sink;
	BigQueryTable *table = self->table;
	bool is_prepared = self->is_prepared;

	self->is_prepared = false;
	if (write_commit_is_intended(intent))
		*failure = write_commit(is_prepared ? self->stream : NULL, table, sink, intent);
	else
		*failure =
			landing_conclude(table, sink, intent, landing_intended_rows(intent),
							 is_prepared ? submit_swap(self) : landing_settle(table, sink, intent));
	return *failure == NULL;
}

static Side *
inspect(Sink *sink)
{
	return bigquery_side(((WriteSink *) sink)->table, sink);
}

static bool
write_check_access(Sink *sink)
{
	BigQueryTable *table = ((WriteSink *) sink)->table;

	write_stream_probe(table->server);
	return bigquery_check_access(table);
}

static void
write_explain(Sink *sink)
{
	const WriteSink *self = (WriteSink *) sink;

	bigquery_explain(self->table, self->staging != NULL, self->staging != NULL);
}

static const SinkOps write_ops = {
	.name = "BigQuery's \"write\" method",
	.modes = MODE_BIT(MODE_REPLACE) | MODE_BIT(MODE_UPSERT) | MODE_BIT(MODE_CHANGES) |
			 MODE_BIT(MODE_APPEND),
	.keyed_mode = MODE_CHANGES,
	.check_type = bigquery_check_type,
	.open = write_open,
	.write = write_row,
	.prepare = write_prepare,
	.commit = write_sink_commit,
	.split = write_split,
	.end_part = write_end_part,
	.join = write_join,
	.check_access = write_check_access,
	.explain = write_explain,
	.inspect = inspect,
};

Sink *
bigquery_write_define(BigQueryTable *table, Config *config)
{
	WriteSink *self = palloc0(sizeof(WriteSink));

	self->sink.ops = &write_ops;
	self->sink.target = table->name;
	self->table = table;
	self->max_partitions = partitions_define_limit(config);
	return &self->sink;
}
