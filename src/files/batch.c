/*
 * batch.c
 *		One run's files: written out of the readers' sight, and then published exactly once.
 *
 * They wait in <directory>/.rivet-<owner>/ as <number>.<label>, which no glob for Parquet files
 * matches, and each is published by one rename.  So a file is in one of the two places at every
 * instant, and a commit that was cut short is finished by moving those that still wait.  The intent
 * has their number and size, to tell files that are published from files that are lost.
 *
 * Nothing swaps several files at once, so a batch that replaces removes all old files before it
 * shows a new one.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/memutils.h"

#include "base/text.h"
#include "files/batch.h"
#include "files/dataset.h"
#include "files/disk.h"
#include "row/run.h"
#include "row/state.h"

/* The numbers that each process has for its files. */
#define PART_NUMBERS INT64CONST(1000000000)

/* Files found, of those that a batch should have. */
typedef struct Tally
{
	const Batch *batch;
	int64 files;
	int64 bytes;
} Tally;

/* Staging directories whose intents this transaction is to store. */
static List *unclaimed;

static char *
staging_path(const Batch *batch)
{
	return psprintf("%s/.rivet-%s", batch->directory, batch->owner);
}

static char *
staged_path(const Batch *batch, const char *name)
{
	return psprintf("%s/%s", staging_path(batch), name);
}

static void
remove_staged(void *batch, const char *name)
{
	disk_remove_file(staged_path(batch, name));
}

static void
remove_staging(Batch *batch)
{
	disk_list(staging_path(batch), remove_staged, batch);
	if (rmdir(staging_path(batch)) != 0 && errno != ENOENT && errno != ENOTDIR)
		disk_fail("remove directory", staging_path(batch));
}

/* Writing */

static void
end_transaction(XactEvent event, void *argument)
{
	ListCell *cell;

	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT)
		return;
	foreach(cell, unclaimed)
	{
		if (event == XACT_EVENT_ABORT)
			rmtree(lfirst(cell), true);
	}
	unclaimed = NIL;
}

static void
remove_unless_committed(const Batch *batch)
{
	static bool is_registered;
	MemoryContext caller;

	if (!is_registered)
		RegisterXactCallback(end_transaction, NULL);
	is_registered = true;

	caller = MemoryContextSwitchTo(TopTransactionContext);
	unclaimed = lappend(unclaimed, staging_path(batch));
	MemoryContextSwitchTo(caller);
}

static void
remove_unprepared(void *argument)
{
	const Batch *batch = argument;

	if (batch->unprepared[0] != '\0')
		rmtree(batch->unprepared, true);
}

static void
create_staging(Batch *batch)
{
	disk_make_directory(staging_path(batch));
	strlcpy(batch->unprepared, staging_path(batch), sizeof(batch->unprepared));
}

Batch *
batch_begin(const char *directory, const char *owner, const char *key, bool replaces)
{
	Batch *batch = palloc(sizeof(Batch));
	uint64 bits;

	if (!pg_strong_random(&bits, sizeof(bits)))
		ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR), errmsg("could not generate a file name"));
	*batch = (Batch){directory, owner, dataset_token(bits), key, replaces, .file = -1};
	batch->on_reset = (MemoryContextCallback){remove_unprepared, batch};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &batch->on_reset);
	remove_staging(batch);
	return batch;
}

void
batch_split(Batch *batch)
{
	create_staging(batch);
}

Batch *
batch_begin_part(const char *directory, const char *owner, int part)
{
	Batch *batch = palloc(sizeof(Batch));

	*batch = (Batch){directory, owner, .next_number = part * PART_NUMBERS, .file = -1};
	return batch;
}

void
batch_open_file(Batch *batch, const char *label)
{
	if (batch->files == 0)
		create_staging(batch);
	strlcpy(batch->file_path,
			staged_path(batch, psprintf(INT64_FORMAT ".%s", batch->next_number++, label)),
			sizeof(batch->file_path));
	batch->file = disk_create_file(batch->file_path);
	batch->file_bytes = 0;
	batch->files++;
}

void
batch_write(void *argument, const void *data, size_t size)
{
	Batch *batch = argument;

	disk_write(batch->file, batch->file_path, data, size);
	batch->file_bytes += (int64) size;
	batch->bytes += (int64) size;
	run_totals.bytes += (int64) size;
}

void
batch_close_file(Batch *batch)
{
	/* A head start for the fsync. */
	pg_flush_data(batch->file, 0, 0);
	if (CloseTransientFile(batch->file) != 0)
		disk_fail("write file", batch->file_path);
	batch->file = -1;
}

static void
sync_staged(void *batch, const char *name)
{
	disk_sync_file(staged_path(batch, name));
}

char *
batch_prepare(Batch *batch)
{
	char *intent;

	remove_unless_committed(batch);
	batch->unprepared[0] = '\0';
	disk_list(staging_path(batch), sync_staged, batch);

	/* If a crash loses a lone file before its rename, the rows are simply read again. */
	if (batch->files > 1)
	{
		disk_sync_directory(staging_path(batch));
		disk_sync_directory(batch->directory);
	}

	intent = state_put(NULL, "owner", batch->owner);
	intent = state_put(intent, "batch", batch->token);
	intent = state_put(intent, "key", batch->key != NULL ? text_from_utf8(batch->key) : NULL);
	intent = state_put(intent, "replaces", batch->replaces ? "true" : NULL);
	intent = state_put(intent, "files", psprintf(INT64_FORMAT, batch->files));
	return state_put(intent, "bytes", psprintf(INT64_FORMAT, batch->bytes));
}

/* Publishing */

static Batch *
read_intent(const char *directory, const char *intent)
{
	Batch *batch = palloc(sizeof(Batch));
	const char *key = state_get(intent, "key");

	*batch = (Batch){
		.directory = directory,
		.owner = state_get(intent, "owner"),
		.token = state_get(intent, "batch"),
		.key = key != NULL ? text_to_utf8(key) : NULL,
		.replaces = state_get(intent, "replaces") != NULL,
		.files = strtoi64(state_get(intent, "files"), NULL, 10),
		.bytes = strtoi64(state_get(intent, "bytes"), NULL, 10),
	};
	return batch;
}

/* The staging directory also holds withdrawn files. */
static bool
is_waiting(const char *name)
{
	return isdigit((unsigned char) name[0]);
}

static void
count_file(Tally *tally, const char *path)
{
	struct stat status;

	if (!disk_stat(path, &status))
		return;
	tally->files++;
	tally->bytes += status.st_size;
}

static void
count_staged(void *argument, const char *name)
{
	Tally *tally = argument;

	if (is_waiting(name))
		count_file(tally, staged_path(tally->batch, name));
}

static void
count_published(void *argument, const DatasetFile *file)
{
	Tally *tally = argument;

	if (strcmp(file->batch, tally->batch->token) == 0)
		count_file(tally, file->path);
}

static bool
is_whole(const Batch *batch)
{
	Tally tally = {batch};

	disk_list(staging_path(batch), count_staged, &tally);
	if (tally.files < batch->files)
		dataset_walk(batch->directory, count_published, &tally);
	return tally.files == batch->files && tally.bytes == batch->bytes;
}

static const char *
folder_for(const Batch *batch, const char *name)
{
	const char *dot = strchr(name, '.');

	if (dot == NULL || dot[1] == '\0')
		return batch->directory;
	return psprintf("%s/%s=%s", batch->directory, batch->key, dot + 1);
}

static void
make_folder(void *batch, const char *name)
{
	const char *folder;

	if (!is_waiting(name))
		return;
	folder = folder_for(batch, name);
	if (!disk_make_directory(folder) && access(psprintf("%s/.", folder), W_OK) != 0)
		disk_fail("write to directory", folder);
}

static void
publish_file(void *argument, const char *name)
{
	const Batch *batch = argument;
	const char *path;

	if (!is_waiting(name))
		return;
	path = psprintf("%s/%s", folder_for(batch, name),
					dataset_file_name(batch->owner, batch->token, strtoi64(name, NULL, 10)));
	if (rename(staged_path(batch, name), path) != 0)
		disk_fail("publish file", path);
}

/* By a walk, since a commit that was cut short may have moved files and not synced them. */
static void
sync_folder(void *argument, const DatasetFile *file)
{
	const Batch *batch = argument;
	char *folder;

	if (file->key == NULL || strcmp(file->batch, batch->token) != 0)
		return;
	folder = pstrdup(file->path);
	get_parent_directory(folder);
	disk_sync_directory(folder);
}

static void
withdraw(const Batch *batch, bool its_own_files)
{
	disk_make_directory(staging_path(batch));
	dataset_withdraw(batch->directory, batch->owner, batch->token, its_own_files,
					 staging_path(batch));
}

ErrorData *
batch_give_up(const char *directory, const char *intent)
{
	Batch *batch = read_intent(directory, intent);
	ErrorData *failure = palloc0(sizeof(ErrorData));

	/* The next run sends these rows again.  If it replaces, they may stay until then. */
	if (!batch->replaces && disk_exists(batch->directory))
		withdraw(batch, true);
	remove_staging(batch);

	failure->elevel = ERROR;
	failure->sqlerrcode = ERRCODE_UNDEFINED_FILE;
	failure->message =
		psprintf("files for \"%s\" were lost before they could be published", batch->directory);
	failure->hint =
		pstrdup("Run the job again, and let nothing else touch its \".rivet-\" folder.");
	return failure;
}

bool
batch_publish(const char *directory, const char *intent)
{
	Batch *batch = read_intent(directory, intent);

	if (!is_whole(batch))
		return false;

	/* What can fail for want of space or rights comes before the old files go. */
	disk_list(staging_path(batch), make_folder, batch);
	if (batch->key != NULL)
		disk_sync_directory(directory);

	/* Readers see a part of the rows from here to the last rename, so finish in spite of a cancel.
	 */
	HOLD_CANCEL_INTERRUPTS();
	if (batch->replaces)
		withdraw(batch, false);
	disk_list(staging_path(batch), publish_file, batch);
	RESUME_CANCEL_INTERRUPTS();

	if (batch->key != NULL)
		dataset_walk(directory, sync_folder, batch);
	remove_staging(batch);
	if (batch->replaces)
		dataset_prune(directory);
	return true;
}
