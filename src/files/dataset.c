/*
 * dataset.c
 *		The files that readers see in a sink's directory, and whose they are.
 */
#include "postgres.h"

#include <unistd.h>

#include "common/string.h"

#include "files/dataset.h"
#include "files/disk.h"
#include "files/partition.h"

#define EXTENSION ".parquet"
#define TOKEN_PATTERN "%" CppAsString2(DATASET_TOKEN_DIGITS) "[0123456789abcdef]"

typedef struct Walk
{
	const char *directory;
	const char *key;
	DatasetVisitor visit;
	void *argument;
} Walk;

typedef struct Removal
{
	const char *owner;
	const char *batch;
	bool of_batch;
	const char *bin;
	char unsynced[MAXPGPATH]; /* the folder of the last file removed */
} Removal;

char *
dataset_token(uint64 bits)
{
	return psprintf("%0*llx", DATASET_TOKEN_DIGITS, (unsigned long long) bits);
}

char *
dataset_file_name(const char *owner, const char *batch, int64 number)
{
	return psprintf("part-%s-%s-%05lld" EXTENSION, owner, batch, (long long) number);
}

/* Someone's copy, "...-00000 (1).parquet", is not ours. */
static void
read_name(DatasetFile *file, const char *name)
{
	int length = 0;

	if (sscanf(name, "part-" TOKEN_PATTERN "-" TOKEN_PATTERN "-%n", file->owner, file->batch,
			   &length) != 2 ||
		strcmp(name,
			   dataset_file_name(file->owner, file->batch, strtoi64(name + length, NULL, 10))) != 0)
		file->owner[0] = file->batch[0] = '\0';
}

static void
visit_entry(void *argument, const char *name)
{
	const Walk *walk = argument;
	const char *path = psprintf("%s/%s", walk->directory, name);
	const char *sign = strchr(name, '=');

	if (pg_str_endswith(name, EXTENSION))
	{
		DatasetFile file = {path, walk->key};

		read_name(&file, name);
		walk->visit(walk->argument, &file);
	}
	else if (walk->key == NULL && sign != NULL && partition_is_label(sign + 1))
	{
		Walk folder = {path, pnstrdup(name, sign - name), walk->visit, walk->argument};

		disk_list(path, visit_entry, &folder);
	}
}

void
dataset_walk(const char *directory, DatasetVisitor visit, void *argument)
{
	Walk walk = {directory, NULL, visit, argument};

	disk_list(directory, visit_entry, &walk);
}

static void
leave_folder(Removal *removal, const char *next)
{
	if (removal->unsynced[0] != '\0' && strcmp(removal->unsynced, next) != 0)
		disk_sync_directory(removal->unsynced);
	strlcpy(removal->unsynced, next, sizeof(removal->unsynced));
}

static void
remove_file(void *argument, const DatasetFile *file)
{
	Removal *removal = argument;
	char *folder;
	const char *name;

	if (strcmp(file->owner, removal->owner) != 0 ||
		(strcmp(file->batch, removal->batch) == 0) != removal->of_batch)
		return;
	folder = pstrdup(file->path);
	get_parent_directory(folder);
	leave_folder(removal, folder);
	name = last_dir_separator(file->path) + 1;
	if (rename(file->path, psprintf("%s/%s.old", removal->bin, name)) != 0)
		disk_fail("remove file", file->path);
}

void
dataset_withdraw(const char *directory, const char *owner, const char *batch, bool of_batch,
				 const char *bin)
{
	Removal removal = {owner, batch, of_batch, bin};

	dataset_walk(directory, remove_file, &removal);
	leave_folder(&removal, "");
}

/* rmdir() leaves a folder that holds anything. */
static void
prune_folder(void *directory, const char *name)
{
	const char *sign = strchr(name, '=');

	if (sign != NULL && partition_is_label(sign + 1))
		(void) rmdir(psprintf("%s/%s", (char *) directory, name));
}

void
dataset_prune(const char *directory)
{
	disk_list(directory, prune_folder, unconstify(char *, directory));
}
