/*
 * dataset.h
 *		The files that readers see in a sink's directory, and whose they are.
 *
 * A file is part-<owner>-<batch>-<number>.parquet, at the top or in a Hive folder.  The owner
 * stands for the job and the batch for a run; each is a token.
 */
#ifndef RIVET_FILES_DATASET_H
#define RIVET_FILES_DATASET_H

#define DATASET_TOKEN_DIGITS 16

typedef struct DatasetFile
{
	const char *path;
	const char *key; /* of its folder; NULL at the top */

	/* Both are empty unless rivet wrote it. */
	char owner[DATASET_TOKEN_DIGITS + 1];
	char batch[DATASET_TOKEN_DIGITS + 1];
} DatasetFile;

typedef void (*DatasetVisitor)(void *argument, const DatasetFile *file);

extern char *dataset_token(uint64 bits);
extern char *dataset_file_name(const char *owner, const char *batch, int64 number);

/* Visits each Parquet file.  What `visit` allocates is freed after it. */
extern void dataset_walk(const char *directory, DatasetVisitor visit, void *argument);

/*
 * Durably takes an owner's files out of sight: those of `batch`, or else all the others.  They move
 * to the directory `bin`, since deleting them can take seconds.
 */
extern void dataset_withdraw(const char *directory, const char *owner, const char *batch,
							 bool of_batch, const char *bin);

/* Removes the folders of days that have no file left. */
extern void dataset_prune(const char *directory);

#endif
