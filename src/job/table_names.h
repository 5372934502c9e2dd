/*
 * table_names.h
 *		Which table a name in a job's "tables" means, and which names a pattern matches.
 */
#ifndef RIVET_TABLE_NAMES_H
#define RIVET_TABLE_NAMES_H

#include "utils/hsearch.h"

#include "job/job.h"

/* Sets the job's `schemas`.  The other functions need them, and the job's model. */
extern void table_names_prepare(Job *job);

/* The name with its schema, whether or not the spelling has one. */
extern TableName table_name_resolve(const Job *job, const char *spelling);

/* A text that is the same for all spellings of one table. */
extern char *table_name_key(const Job *job, const char *spelling);

extern bool table_name_matches(const Job *job, TableName pattern, TableName name);

/* A map from tables, however they are spelt, to pointers.  An absent table gives NULL. */
extern HTAB *table_map_create(void);
extern void table_map_put(HTAB *map, const Job *job, const char *spelling, const void *value);
extern const void *table_map_get(HTAB *map, const Job *job, const char *spelling);

#endif
