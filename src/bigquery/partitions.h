/*
 * partitions.h
 *		Which of a table's partitions a run's rows fall into, since one job may write only so many.
 */
#ifndef RIVET_BIGQUERY_PARTITIONS_H
#define RIVET_BIGQUERY_PARTITIONS_H

#include "bigquery/table.h"

typedef struct Partitions Partitions;

/* Reads "max_partitions_per_job". */
extern int partitions_define_limit(Config *config);

/* For an open table, by its real partitioning.  NULL if that is by no column of the rows. */
extern Partitions *partitions_create(const BigQueryTable *table, int limit);
extern bool partitions_may_pass_limit(const Partitions *self);

/* Raises an error if the row's partition is one more than a table can have. */
extern void partitions_note(Partitions *self, const Row *row);

/* The same for rows of which only the day, since 1970, is known; and for rows without a value. */
extern void partitions_note_day(Partitions *self, int days);
extern void partitions_note_null(Partitions *self);

/* For SinkOps.  `self` may be NULL. */
extern void partitions_end_part(const Partitions *self, StringInfo report);
extern void partitions_join(Partitions *self, StringInfo report);

/*
 * GoogleSQL conditions, in UTF-8, that cut the rows into groups within the limit; or NIL if they
 * are within it as a whole.  Any row meets exactly one, and no partition is in two groups.  They
 * call the table "s".
 */
extern List *partitions_split(const Partitions *self);

#endif
