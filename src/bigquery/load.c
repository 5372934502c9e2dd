/*
 * load.c
 *		The "load" method: rows become files, which are uploaded while the source is read.
 *
 * An unfinished upload leaves nothing behind, so the last one is finished only in commit().
 * Workers only encode, and the leader uploads for all: a run takes as many jobs as it would alone.
 */
#include "postgres.h"

#include "base/finding.h"
#include "bigquery/check.h"
#include "bigquery/landing.h"
#include "bigquery/load.h"
#include "bigquery/load_commit.h"
#include "bigquery/load_uris.h"
#include "bigquery/merge.h"
#include "bigquery/schema.h"
#include "bigquery/storage.h"
#include "bigquery/swap.h"
#include "format/json_row.h"
#include "format/parquet.h"
#include "row/json_text.h"
#include "bigquery/side.h"

/* A table takes 1,500 load jobs a day. */
#define ROUND_SECONDS 90

#define MB (1024 * 1024)

/* BigQuery's limits.  Its 15 TB for a job hold, too, since that reads at most 10,000 files. */
#define MAX_PARQUET_ROW_BYTES 50000000
#define MAX_JSON_ROW_BYTES 100000000
#define MAX_FILE_MB 1024
#define MAX_DIRECT_BYTES (INT64CONST(1024) * 1024 * MB)

/* A run that ends within so many bytes starts its upload with all its partitions known. */
#define HEAD_BYTES (4 * MB)

#define LINES_BYTES (64 * 1024)

typedef struct LoadSink
{
	Sink sink;
	BigQueryTable *table;
	int max_partitions;
	int64 max_file_bytes;

	/* The rest is of one run. */
	MemoryContext context;
	Load *load;
	Load *prepared;

	ParquetWriter *parquet;
	JsonEncoder *json;
	StringInfoData lines;

	Storage *storage;	/* NULL for a direct upload */
	const char *prefix; /* of the URI of each file */
	Upload *upload;		/* NULL while the file's bytes are in `head` */
	StringInfoData head;
	int64 file_bytes;
} LoadSink;

static void
start_upload(LoadSink *self, bool has_all_rows)
{
	MemoryContext caller = MemoryContextSwitchTo(self->context);
	Load *load = self->load;

	if (self->storage == NULL)
		self->upload = load_start_direct_upload(load, has_all_rows);
	else
	{
		load->uris = lappend(load->uris, psprintf("%s%s.%s", self->prefix, bigquery_job_new_id(),
												  self->json != NULL ? "json" : "parquet"));
		self->upload = storage_start_upload(self->storage, llast(load->uris));
	}
	upload_append(self->upload, self->head.data, self->head.len);
	pfree(self->head.data);
	initStringInfo(&self->head);
	MemoryContextSwitchTo(caller);
}

static void
take_bytes(void *argument, const void *data, size_t size)
{
	LoadSink *self = argument;

	self->file_bytes += (int64) size;
	if (self->storage == NULL && self->file_bytes > MAX_DIRECT_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("the rows for \"%s\" pass 1 TB, the limit of a direct upload",
					   self->table->name),
				errhint("Give the server a \"staging_uri\"."));

	if (self->upload == NULL && self->file_bytes > HEAD_BYTES)
		start_upload(self, false);
	if (self->upload != NULL)
		upload_append(self->upload, data, size);
	else
		appendBinaryStringInfo(&self->head, data, (int) size);
}

static void
flush_lines(LoadSink *self)
{
	if (self->sink.part != NULL)
		outbox_send(self->sink.part->outbox, &self->lines);
	else
		take_bytes(self, self->lines.data, self->lines.len);
	resetStringInfo(&self->lines);
}

/* Gives the upload all of the file's bytes. */
static void
end_file(LoadSink *self)
{
	if (self->json != NULL)
		flush_lines(self);
	else
		parquet_finish_file(self->parquet);
	if (self->upload == NULL)
		start_upload(self, true);
}

static inline void
end_file_if_full(LoadSink *self)
{
	if (likely(self->file_bytes < self->max_file_bytes) || self->storage == NULL)
		return;
	end_file(self);
	storage_finish_upload(self->upload);
	self->upload = NULL;
	self->file_bytes = 0;
}

static bool
write_line(LoadSink *self, const Row *row)
{
	if (!json_encode_row(self->json, row, &self->lines))
		return false;
	json_append_char(&self->lines, '\n');
	if (self->lines.len >= LINES_BYTES)
		flush_lines(self);
	return true;
}

static void
load_write(Sink *sink, const Row *row)
{
	LoadSink *self = (LoadSink *) sink;

	if (self->table->merge != NULL && (row = merge_stage_row(self->table->merge, row)) == NULL)
		return;
	end_file_if_full(self);
	if (!(self->json != NULL ? write_line(self, row) : parquet_write_row(self->parquet, row)))
		return;
	if (self->load->partitions != NULL)
		partitions_note(self->load->partitions, row);
	self->load->rows++;
	if (self->upload != NULL)
		upload_turn(self->upload);
}

static void
load_split(Sink *sink, StringInfo note)
{
	bigquery_table_split(((LoadSink *) sink)->table, note);
}

static void
load_take(Sink *sink, Parcel *parcel)
{
	LoadSink *self = (LoadSink *) sink;

	end_file_if_full(self);
	if (self->json != NULL)
		take_bytes(self, parcel->head->data, parcel->head->len);
	else
		parquet_take_group(self->parquet, parcel);
	if (self->upload != NULL)
		upload_turn(self->upload);
}

static void
load_drain(Sink *sink)
{
	LoadSink *self = (LoadSink *) sink;

	if (self->json == NULL)
		parquet_end_group(self->parquet);
	else if (self->lines.len > 0)
		flush_lines(self);
}

static void
load_end_part(Sink *sink, StringInfo report)
{
	const LoadSink *self = (LoadSink *) sink;

	pack_int(report, self->load->rows);
	partitions_end_part(self->load->partitions, report);
	merge_end_part(self->table->merge, report);
}

static void
load_join(Sink *sink, StringInfo report)
{
	const LoadSink *self = (LoadSink *) sink;

	self->load->rows += unpack_int(report);
	partitions_join(self->load->partitions, report);
	merge_join(self->table->merge, report);
}

static char *
load_sink_prepare(Sink *sink)
{
	LoadSink *self = (LoadSink *) sink;
	Load *load = self->load;

	if (sink->uris != NIL)
		load_uris_gather(load, sink->uris);
	else if (load->rows > 0)
		end_file(self);
	bigquery_table_ensure(self->table);
	bigquery_swap_remember_target(self->table, sink);
	if (self->table->merge != NULL)
		load->replaces = merge_truncates(self->table->merge);
	if (load->rows == 0 && !load->replaces)
		return NULL;

	if (self->storage != NULL)
	{
		load->last_file = self->upload;
		load->litter = psprintf("%s*", self->prefix);
	}
	self->prepared = load;
	return load_prepare(load);
}

static bool
load_sink_commit(Sink *sink, const char *intent, ErrorData **failure)
{
	LoadSink *self = (LoadSink *) sink;
	Load *load = self->prepared;

	self->prepared = NULL;
	return load_commit(load, self->table, sink, intent, failure);
}

static void
open_encoder(LoadSink *self)
{
	const RowPlan *plan = self->table->plan;
	if (self->load->format == LOAD_JSON_LINES)
	{
		self->json = json_encoder_create(plan, MAX_JSON_ROW_BYTES, JSON_DOCUMENTS_BARE);
		initStringInfo(&self->lines);
		return;
	}
	self->parquet = self->sink.part != NULL
						? parquet_relay(plan, PARQUET_ZSTD, self->sink.part->outbox)
						: parquet_writer_create(plan, PARQUET_ZSTD, take_bytes, self);
	parquet_limit_row_size(self->parquet, MAX_PARQUET_ROW_BYTES);
}

static void
load_open(Sink *sink, RowSchema *schema)
{
	LoadSink *self = (LoadSink *) sink;
	BigQueryTable *table = self->table;

	*self = (LoadSink){*sink, table, self->max_partitions, self->max_file_bytes,
					   .context = CurrentMemoryContext};
	run_pace(ROUND_SECONDS);
	bigquery_table_open(table, sink, schema);
	bigquery_swap_check_target(table, sink);

	if (sink->uris == NIL)
		self->prefix = storage_staging_uri(table->server, landing_litter_prefix(sink));
	if (self->prefix != NULL)
		self->storage = storage_create(table->server);
	self->load = palloc(sizeof(Load));
	*self->load = (Load){
		.table = table,
		.format = load_format_choose(table->plan, self->storage != NULL || sink->uris != NIL),
		.replaces = sink->mode == MODE_REPLACE && !table->is_new,
		.partitions = partitions_create(table, self->max_partitions),
	};
	initStringInfo(&self->head);
	if (sink->uris == NIL)
		open_encoder(self);
}

static Side *
inspect(Sink *sink)
{
	return bigquery_side(((LoadSink *) sink)->table, sink);
}

static bool
load_check_access(Sink *sink)
{
	BigQueryTable *table = ((LoadSink *) sink)->table;
	bool is_usable = bigquery_check_access(table);

	if (is_usable)
		bigquery_check_jobs(table);
	if (sink->uris == NIL)
		storage_check_staging(table->server, is_usable);
	return is_usable;
}

static void
load_explain(Sink *sink)
{
	LoadSink *self = (LoadSink *) sink;

	bigquery_explain(self->table, true, sink->mode == MODE_UPSERT);
	if (sink->uris == NIL)
		return;
	load_uris_gather(self->load, sink->uris);
	finding_ok("source", "Files to load: %d.", list_length(self->load->uris));
}

static const SinkQuota load_quota = {"BigQuery's quota of load jobs", 1500, 100000,
									 "use \"method\": \"write\""};

static const SinkOps load_ops = {
	.name = "BigQuery's \"load\" method",
	.modes = MODE_BIT(MODE_REPLACE) | MODE_BIT(MODE_UPSERT) | MODE_BIT(MODE_CHANGES) |
			 MODE_BIT(MODE_APPEND),
	.keyed_mode = MODE_CHANGES,
	.loads_uris = true,
	.check_type = bigquery_check_type,
	.open = load_open,
	.write = load_write,
	.prepare = load_sink_prepare,
	.commit = load_sink_commit,
	.split = load_split,
	.take = load_take,
	.drain = load_drain,
	.end_part = load_end_part,
	.join = load_join,
	.check_access = load_check_access,
	.explain = load_explain,
	.quota = &load_quota,
	.inspect = inspect,
};

Sink *
bigquery_load_define(BigQueryTable *table, Config *config)
{
	LoadSink *self = palloc0(sizeof(LoadSink));

	self->sink.ops = &load_ops;
	self->sink.target = table->name;
	self->table = table;
	self->max_partitions = partitions_define_limit(config);
	self->max_file_bytes = config_int(config, "max_file_mb", MAX_FILE_MB, 1, MAX_FILE_MB) * MB;
	return &self->sink;
}
