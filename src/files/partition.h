/*
 * partition.h
 *		Hive folders, <key>=<day>: which one a row belongs in.
 */
#ifndef RIVET_FILES_PARTITION_H
#define RIVET_FILES_PARTITION_H

#include "row/plan.h"

/* Days count from PostgreSQL's epoch. */
#define PARTITION_NO_DAY PG_INT64_MIN

typedef struct Partition
{
	const char *key;		  /* in UTF-8, and safe in a path */
	const RowPlan *file_plan; /* the columns that the files hold */

	const ValuePlan *column;
	bool only_in_folder; /* the files leave the column out */
} Partition;

extern Partition *partition_plan(const RowPlan *plan, const char *column);
extern int64 partition_day(const Partition *partition, const Row *row);

/* What follows the "=". */
extern const char *partition_label(int64 day);
extern bool partition_is_label(const char *text);

#endif
