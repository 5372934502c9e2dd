/*
 * disk.c
 *		The server's file system, with errors that say what to do.
 */
#include "postgres.h"

#include <limits.h>

#include <fcntl.h>
#include <unistd.h>

#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/memutils.h"

#include "files/disk.h"

#define PUBLIC_UMASK (S_IWGRP | S_IWOTH)

void
disk_fail(const char *action, const char *path)
{
	bool is_full = errno == ENOSPC || errno == EDQUOT;

	ereport(ERROR, is_full ? errcode(ERRCODE_DISK_FULL) : errcode_for_file_access(),
			errmsg("could not %s \"%s\": %m", action, path),
			is_full ? errhint("Free some space there, and run the job again.  Mode \"replace\" "
							  "needs room for the old files and the new.")
					: errhint("The sink's \"path\" is a directory on the database server, which "
							  "the server's operating-system user must be able to write."));
}

bool
disk_stat(const char *path, struct stat *status)
{
	if (stat(path, status) == 0)
		return true;
	if (errno != ENOENT && errno != ENOTDIR)
		disk_fail("look up", path);
	return false;
}

bool
disk_exists(const char *path)
{
	struct stat status;

	return disk_stat(path, &status);
}

void
disk_check_writable(const char *path)
{
	char *existing = pstrdup(path);

	while (!disk_exists(existing))
		get_parent_directory(existing);

	/* With the dot, a file in the way is "not a directory". */
	if (access(psprintf("%s/.", existing), W_OK | X_OK) != 0)
		disk_fail("write to directory", existing);
}

/* Returns NULL for a path that cannot be resolved. */
static char *
resolve(const char *path)
{
	char resolved[PATH_MAX];

	return realpath(path, resolved) != NULL ? pstrdup(resolved) : NULL;
}

bool
disk_is_in_data_directory(const char *path)
{
	char *existing = pstrdup(path);
	char *data_directory = resolve(DataDir);
	char *resolved;

	if (data_directory == NULL)
		disk_fail("look up", DataDir);
	if (path_is_prefix_of_path(DataDir, path))
		return true;
	while ((resolved = resolve(existing)) == NULL && strlen(existing) > 1)
		get_parent_directory(existing);
	return resolved != NULL && path_is_prefix_of_path(data_directory, resolved);
}

bool
disk_make_directory(const char *path)
{
	mode_t usual = umask(PUBLIC_UMASK);
	int result = mkdir(path, S_IRWXU | S_IRWXG | S_IRWXO);

	umask(usual);
	if (result != 0 && errno != EEXIST)
		disk_fail("create directory", path);
	return result == 0;
}

void
disk_sync_parent(const char *path)
{
	char *parent = pstrdup(path);

	get_parent_directory(parent);
	fsync_fname_ext(parent, true, true, ERROR);
}

void
disk_make_path(const char *path)
{
	char *parent = pstrdup(path);

	get_parent_directory(parent);
	if (!disk_exists(parent))
	{
		disk_make_path(parent);
		disk_sync_parent(parent);
	}
	if (!disk_exists(path))
		disk_make_directory(path);
}

int
disk_create_file(const char *path)
{
	mode_t usual = umask(PUBLIC_UMASK);
	int file = OpenTransientFilePerm(path, O_WRONLY | O_CREAT | O_EXCL | PG_BINARY,
									 S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);

	umask(usual);
	if (file < 0)
		disk_fail("create file", path);
	return file;
}

void
disk_write(int file, const char *path, const char *data, size_t size)
{
	while (size > 0)
	{
		ssize_t written = write(file, data, size);

		if (written < 0 && errno != EINTR)
			disk_fail("write file", path);
		data += Max(written, 0);
		size -= Max(written, 0);
		CHECK_FOR_INTERRUPTS();
	}
}

/* Not fsync_fname(), which takes the server down if it fails. */
void
disk_sync_file(const char *path)
{
	fsync_fname_ext(path, false, false, ERROR);
}

void
disk_sync_directory(const char *path)
{
	fsync_fname_ext(path, true, false, ERROR);
}

void
disk_remove_file(const char *path)
{
	if (unlink(path) != 0 && errno != ENOENT)
		disk_fail("remove file", path);
}

void
disk_list(const char *directory, DiskVisitor visit, void *argument)
{
	DIR *listing = AllocateDir(directory);
	MemoryContext context;
	MemoryContext caller;
	struct dirent *entry;

	if (listing == NULL && (errno == ENOENT || errno == ENOTDIR))
		return;
	if (listing == NULL)
		disk_fail("open directory", directory);

	context = AllocSetContextCreate(CurrentMemoryContext, "rivet listing", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(context);
	while ((entry = ReadDir(listing, directory)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			visit(argument, entry->d_name);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	FreeDir(listing);
}
