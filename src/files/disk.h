/*
 * disk.h
 *		The server's file system, with errors that say what to do.
 *
 * What is created here can be read by all, as the files of COPY TO can.
 */
#ifndef RIVET_FILES_DISK_H
#define RIVET_FILES_DISK_H

#include <sys/stat.h>

#include "base/compat.h"

/* Raises 'could not <action> "<path>"', for errno. */
pg_noreturn extern void disk_fail(const char *action, const char *path);

/* Returns false if there is nothing at the path. */
extern bool disk_stat(const char *path, struct stat *status);
extern bool disk_exists(const char *path);

/* Raises an error unless the directory could be created, if need be, and written. */
extern void disk_check_writable(const char *path);

/* Whether the path, which need not exist yet, leads into the data directory. */
extern bool disk_is_in_data_directory(const char *path);

/* Returns false if it was there. */
extern bool disk_make_directory(const char *path);

/* With its parents.  Its own name is durable only after disk_sync_parent(). */
extern void disk_make_path(const char *path);
extern void disk_sync_parent(const char *path);

/* For CloseTransientFile(). */
extern int disk_create_file(const char *path);
extern void disk_write(int file, const char *path, const char *data, size_t size);

extern void disk_sync_file(const char *path);
extern void disk_sync_directory(const char *path);
extern void disk_remove_file(const char *path);

/* Visits each name in a directory, if there is one.  What `visit` allocates is freed after it. */
typedef void (*DiskVisitor)(void *argument, const char *name);
extern void disk_list(const char *directory, DiskVisitor visit, void *argument);

#endif
