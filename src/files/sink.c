/*
 * sink.c
 *		Writing Parquet files to a directory on the server.
 */
#include "postgres.h"

#include <limits.h>

#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "commands/dbcommands.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/finding.h"
#include "files/batch.h"
#include "files/dataset.h"
#include "files/disk.h"
#include "files/partition.h"
#include "files/sink.h"
#include "files/types.h"
#include "format/parquet.h"
#include "row/evolve.h"
#include "row/grouper.h"
#include "row/state.h"
#include "files/side.h"
#include "row/explain.h"

/* Each round of a continuous job leaves a file. */
#define ROUND_SECONDS 60

#define MEGABYTE ((int64) 1024 * 1024)
#define DEFAULT_FILE_MB 512

/* Also the default where one file would hold all rows, since one file is replaced all at once. */
#define MAX_FILE_MB 16384

/* Leaves room for a folder and a file's name. */
#define MAX_PATH_BYTES (MAXPGPATH - 256)

/* What a run finds in the directory. */
typedef struct Survey
{
	int64 own_files;
	int64 other_files;

	/* Of any one of its own. */
	char own_batch[DATASET_TOKEN_DIGITS + 1];
	char own_key[NAME_MAX + 1];
} Survey;

typedef struct FilesSink
{
	Sink base;
	const char *partition_by;
	ParquetCompression compression;
	int64 file_mb; /* 0 until open() if the job names none */

	const char *owner;
	Survey found;
	const RowPlan *plan;
	MemoryContext writing; /* holds the writer; NULL once all files are closed */
	ParquetWriter *writer;
	Batch *batch; /* NULL if the writer relays */
	bool is_published;

	/* With "partition_by".  Rows go straight to files while their days ascend; the others wait. */
	Partition *partition;
	int64 day; /* of the open file */
	Grouper *stragglers;
} FilesSink;

static const char *const compression_names[] = {
	[PARQUET_ZSTD] = "zstd",
	[PARQUET_NONE] = "none",
	NULL,
};

/* Derived, so that a run finds what a killed first run left; and kept, to outlast pg_upgrade. */
static const char *
owner_token(const Sink *sink)
{
	const char *kept = state_get(sink->memo, "owner");
	char *name = psprintf("%s/%s", quote_identifier(get_database_name(MyDatabaseId)), sink->job);

	return kept != NULL ? kept
						: dataset_token(hash_bytes_extended(
							  (unsigned char *) name, (int) strlen(name), GetSystemIdentifier()));
}

static void
survey_file(void *argument, const DatasetFile *file)
{
	FilesSink *self = argument;
	Survey *found = &self->found;

	if (strcmp(file->owner, self->owner) == 0)
	{
		found->own_files++;
		strlcpy(found->own_batch, file->batch, sizeof(found->own_batch));
		strlcpy(found->own_key, file->key != NULL ? file->key : "", sizeof(found->own_key));
	}
	else if (self->base.mode == MODE_REPLACE && file->owner[0] != '\0')
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("directory \"%s\" holds the files of another job", self->base.target),
			errdetail("A job removes only its own files, so it cannot replace those rows."),
			errhint("Remove the files part-%s-*, or give this job another \"path\".", file->owner));
	else
		found->other_files++;
}

static void
open_directory(FilesSink *self)
{
	Sink *sink = &self->base;

	if (!disk_exists(sink->target))
		sink_check_may_create(sink);
	if (!sink->is_dry)
		disk_make_path(sink->target);

	self->owner = owner_token(sink);
	dataset_walk(sink->target, survey_file, self);
	sink->target_is_new = self->found.own_files + self->found.other_files == 0;

	/* Without a memo, they are those of a dropped job of the same name. */
	if (sink->mode == MODE_REPLACE && self->found.own_files > 0 && sink->memo == NULL)
		sink_check_may_empty(sink);
	if (sink->mode == MODE_REPLACE && self->found.other_files > 0)
		ereport(NOTICE,
				errmsg("Parquet files in \"%s\" that rivet did not write are kept", sink->target));
	sink->memo = state_put(sink->memo, "owner", self->owner);
}

static void
check_layout(const FilesSink *self, const char *key)
{
	if (strcmp(self->found.own_key, key != NULL ? key : "") != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the files in \"%s\" are partitioned in another way", self->base.target),
				errdetail("Readers cannot take both layouts as one table."),
				errhint("Restore \"partition_by\" and its column, or remove the files and copy "
						"everything again after: SELECT rivet_reset(%s);",
						quote_literal_cstr(self->base.job)));
}

static ParquetWriter *
create_writer(const FilesSink *self, const RowPlan *plan)
{
	MemoryContext caller = MemoryContextSwitchTo(self->writing);
	ParquetWriter *writer =
		parquet_writer_create(plan, self->compression, batch_write, self->batch);

	MemoryContextSwitchTo(caller);
	return writer;
}

/* With folders, one file is open in each process.  Without, a part's rows go to the leader's. */
static void
begin_writing(FilesSink *self, const char *key)
{
	const Sink *sink = &self->base;
	bool replaces = sink->mode == MODE_REPLACE;

	if (self->file_mb == 0)
		self->file_mb = replaces && key == NULL ? MAX_FILE_MB : DEFAULT_FILE_MB;
	if (sink->part == NULL)
		self->batch = batch_begin(sink->target, self->owner, key, replaces);
	else if (key != NULL)
		self->batch = batch_begin_part(sink->target, self->owner, sink->part->number);
	self->writing =
		AllocSetContextCreate(CurrentMemoryContext, "rivet Parquet", ALLOCSET_DEFAULT_SIZES);
	self->writer = sink->part == NULL || key != NULL
					   ? create_writer(self, key != NULL ? self->partition->file_plan : self->plan)
					   : parquet_relay(self->plan, self->compression, sink->part->outbox);
}

static void
files_sink_open(Sink *sink, RowSchema *schema)
{
	FilesSink *self = (FilesSink *) sink;
	bool replaces = sink->mode == MODE_REPLACE;
	bool files_stay;
	const char *key = NULL;

	run_pace(ROUND_SECONDS);
	if (sink->part == NULL)
		open_directory(self);
	else
		self->owner = owner_token(sink);
	files_stay = !replaces && self->found.own_files > 0;
	self->plan = evolve_plan_files(sink, schema, &files_types, files_stay || sink->resuming);
	if (self->partition_by != NULL)
	{
		self->partition = partition_plan(self->plan, self->partition_by);
		self->stragglers = grouper_create(schema);
		self->day = PARTITION_NO_DAY;
		key = self->partition->key;
	}
	if (files_stay)
		check_layout(self, key);
	if (!sink->is_dry)
		begin_writing(self, key);
}

static void
finish_file(FilesSink *self)
{
	if (self->batch->file < 0)
		return;
	parquet_finish_file(self->writer);
	batch_close_file(self->batch);
}

static inline void
have_file(FilesSink *self)
{
	if (unlikely(self->batch->file < 0))
		batch_open_file(self->batch, self->partition != NULL ? partition_label(self->day) : "");
}

static inline void
finish_file_if_full(FilesSink *self)
{
	if (unlikely(self->batch->file_bytes >= self->file_mb * MEGABYTE))
		finish_file(self);
}

static void
write_row(FilesSink *self, const Row *row)
{
	have_file(self);
	parquet_write_row(self->writer, row);
	finish_file_if_full(self);
}

static void
write_row_of_day(FilesSink *self, int64 day, const Row *row)
{
	if (day != self->day)
		finish_file(self);
	self->day = day;
	write_row(self, row);
}

static void
files_sink_write(Sink *sink, const Row *row)
{
	FilesSink *self = (FilesSink *) sink;
	int64 day = self->partition != NULL ? partition_day(self->partition, row) : self->day;

	if (self->batch == NULL)
	{
		parquet_write_row(self->writer, row);
		return;
	}

	/* A dead letter must neither begin a file nor wait among the stragglers. */
	if (sink->letters != NULL && (day != self->day || self->batch->file < 0) &&
		!parquet_try_row(self->writer, row))
		return;
	if (day >= self->day)
		write_row_of_day(self, day, row);
	else
		grouper_put(self->stragglers, day, row);
}

static void
write_stragglers(FilesSink *self)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "rivet row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	const Row *row;
	int64 day;

	while ((row = grouper_next(self->stragglers, &day)) != NULL)
	{
		write_row_of_day(self, day, row);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	grouper_end(self->stragglers);
}

static void
files_sink_split(Sink *sink, StringInfo note)
{
	batch_split(((FilesSink *) sink)->batch);
}

static void
files_sink_take(Sink *sink, Parcel *parcel)
{
	FilesSink *self = (FilesSink *) sink;

	have_file(self);
	parquet_take_group(self->writer, parcel);
	finish_file_if_full(self);
}

static void
files_sink_drain(Sink *sink)
{
	FilesSink *self = (FilesSink *) sink;

	if (self->partition == NULL)
	{
		parquet_end_group(self->writer);
		return;
	}
	write_stragglers(self);
	finish_file(self);
	self->stragglers = sink->part == NULL ? grouper_create(self->plan->schema) : NULL;
}

static void
files_sink_end_part(Sink *sink, StringInfo report)
{
	const Batch *batch = ((FilesSink *) sink)->batch;

	pack_int(report, batch != NULL ? batch->files : 0);
	pack_int(report, batch != NULL ? batch->bytes : 0);
}

static void
files_sink_join(Sink *sink, StringInfo report)
{
	Batch *batch = ((FilesSink *) sink)->batch;

	batch->files += unpack_int(report);
	batch->bytes += unpack_int(report);
}

/* Readers need a file to learn the columns from.  In no folder, it has them all. */
static void
write_empty_file(FilesSink *self)
{
	if (self->partition != NULL)
		self->writer = create_writer(self, self->plan);
	self->batch->key = NULL;
	batch_open_file(self->batch, "");
	finish_file(self);
}

/* One file that replaces one takes its name, so that a single rename does it all. */
static void
inherit_name(FilesSink *self)
{
	const char *name = dataset_file_name(self->owner, self->found.own_batch, 0);

	if (self->batch->files == 1 && self->batch->key == NULL && self->found.own_files == 1 &&
		disk_exists(psprintf("%s/%s", self->base.target, name)))
		self->batch->token = self->found.own_batch;
}

static void
close_files(Sink *sink)
{
	FilesSink *self = (FilesSink *) sink;

	if (self->partition != NULL)
		write_stragglers(self);
	finish_file(self);
	if (sink->mode == MODE_REPLACE)
	{
		if (self->batch->files == 0)
			write_empty_file(self);
		inherit_name(self);
	}
	MemoryContextDelete(self->writing);
	self->writing = NULL;
}

static char *
files_sink_prepare(Sink *sink)
{
	FilesSink *self = (FilesSink *) sink;

	if (self->writing != NULL)
		close_files(sink);
	if (sink->target_is_new)
		disk_sync_parent(sink->target);
	return self->batch->files > 0 ? batch_prepare(self->batch) : NULL;
}

static void
files_sink_start_commit(Sink *sink, const char *intent)
{
	((FilesSink *) sink)->is_published = batch_publish(sink->target, intent);
}

static bool
files_sink_commit(Sink *sink, const char *intent, ErrorData **failure)
{
	if (!((FilesSink *) sink)->is_published && !batch_publish(sink->target, intent))
	{
		*failure = batch_give_up(sink->target, intent);
		return false;
	}
	disk_sync_directory(sink->target);
	return true;
}

static void
check_type(const char *type, const char *column)
{
	files_types.parse_type(type, column);
}

static Side *
inspect(Sink *sink)
{
	return files_side(sink, owner_token(sink));
}

static void
check_directory(void *sink)
{
	disk_check_writable(((Sink *) sink)->target);
}

static bool
files_sink_check_access(Sink *sink)
{
	finding_try("rights", check_directory, sink, "The server may write to the directory.");
	return true;
}

static void
files_sink_explain(Sink *sink)
{
	explain_plan(((FilesSink *) sink)->plan);
	if (!disk_exists(sink->target))
		finding_ok("ddl", "The directory would be created.");
}

static const SinkOps files_sink_ops = {
	.name = "a Parquet sink",
	.modes = MODE_BIT(MODE_REPLACE) | MODE_BIT(MODE_CHANGES) | MODE_BIT(MODE_APPEND),
	.keyed_mode = MODE_CHANGES,
	.check_type = check_type,
	.open = files_sink_open,
	.write = files_sink_write,
	.send_off = close_files,
	.prepare = files_sink_prepare,
	.commit = files_sink_commit,
	.start_commit = files_sink_start_commit,
	.split = files_sink_split,
	.take = files_sink_take,
	.drain = files_sink_drain,
	.end_part = files_sink_end_part,
	.join = files_sink_join,
	.check_access = files_sink_check_access,
	.explain = files_sink_explain,
	.inspect = inspect,
};

/* Percent-encodes what would lead to another directory, hide this one, or pass for a partition. */
static char *
as_folder_name(const char *name)
{
	StringInfoData folder;

	initStringInfo(&folder);
	for (const char *at = name; *at != '\0'; at++)
		appendStringInfo(&folder,
						 strchr("/%=", *at) != NULL || (at == name && *at == '.') ? "%%%02X" : "%c",
						 *at);
	return folder.data;
}

static char *
read_path(Config *config)
{
	char *path = config_fill(config, config_required_string(config, "path"), as_folder_name);

	if (!has_privs_of_role(GetUserId(), ROLE_PG_WRITE_SERVER_FILES))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to write files on the server"),
				errhint("A superuser can do this, or allow it with: GRANT pg_write_server_files TO "
						"%s;",
						quote_identifier(GetUserNameFromId(GetUserId(), false))));
	if (!is_absolute_path(path))
		config_reject(config, "path", "It is not an absolute path.",
					  "Give a directory on the database server, such as \"/srv/export/orders\".");
	canonicalize_path(path);
	if (strlen(path) > MAX_PATH_BYTES)
		config_reject(config, "path", psprintf("It is longer than %d bytes.", MAX_PATH_BYTES),
					  "Give a shorter one.");
	if (disk_is_in_data_directory(path))
		config_reject(config, "path", "It leads into the server's data directory.",
					  "Give a directory outside it.");
	return path;
}

Sink *
files_sink_define(Server *server, Config *config)
{
	FilesSink *self = palloc0(sizeof(FilesSink));

	self->base.ops = &files_sink_ops;
	self->base.target = read_path(config);
	self->partition_by = config_string(config, "partition_by", NULL);
	self->compression = config_choice(config, "compression", compression_names, PARQUET_ZSTD);
	self->file_mb = config_int(config, "file_mb", 0, 1, MAX_FILE_MB);
	return &self->base;
}
