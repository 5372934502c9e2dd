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

	/* The file that is being written. */
	int file;
	char file_path[MAXPGPATH];
	int64 file_bytes;
} Batch;

/* Clears what a killed run left.  If this transaction fails, the batch's files are removed too. */
extern Batch *batch_begin(const char *directory, const char *owner, const char *key, bool replaces);

/* `label` is the folder's, or "" for the top. */
extern void batch_open_file(Batch *batch, const char *label);
extern void batch_write(void *argument, const void *data, size_t size); /* a ParquetOutput */
extern void batch_close_file(Batch *batch);

/* Makes the files durable, and returns the intent. */
extern char *batch_prepare(const Batch *batch);

/* As SinkOps.commit. */
extern bool batch_commit(const char *directory, const char *intent, ErrorData **failure);

#endif
