/*
 * batch.h
 *		One run's files: written out of the readers' sight, and then published exactly once.
 */
#ifndef RIVET_FILES_BATCH_H
#define RIVET_FILES_BATCH_H

#include "nodes/pg_list.h"

typedef struct Batch
{
	const char *directory;
	const char *owner;
	const char *token;
	const char *key; /* of the Hive folders, in UTF-8; or NULL */
	bool replaces;	 /* the owner's other files */
	int64 files;
	int64 bytes;
	int64 next_number;

	/* The file that is being written. */
	int file;
	char file_path[MAXPGPATH];
	int64 file_bytes;

	/* The staging directory, from its creation until batch_prepare(). */
	char unprepared[MAXPGPATH];
	MemoryContextCallback on_reset;
} Batch;

/*
 * Clears what a killed run left.  The batch's own files go with the current memory context, or once
 * prepared, if that transaction fails.
 */
extern Batch *batch_begin(const char *directory, const char *owner, const char *key, bool replaces);

/* For a read that workers share.  A part has files of its own, which join the leader's batch. */
extern void batch_split(Batch *batch);
extern Batch *batch_begin_part(const char *directory, const char *owner, int part);

/* `label` is the folder's, or "" for the top. */
extern void batch_open_file(Batch *batch, const char *label);
extern void batch_write(void *argument, const void *data, size_t size); /* a ParquetOutput */
extern void batch_close_file(Batch *batch);

/* Makes the files durable, and returns the intent. */
extern char *batch_prepare(Batch *batch);

/*
 * Shows the intent's files, which is durable once `directory` is synced.  Safe to repeat.  Returns
 * false if some are lost; batch_give_up() then clears away the rest, and says so.
 */
extern bool batch_publish(const char *directory, const char *intent);
extern ErrorData *batch_give_up(const char *directory, const char *intent);

#endif
