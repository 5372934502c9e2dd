/*
 * target.h
 *		The table that a sink fills: which of its columns, and what it allows.
 */
#ifndef RIVET_POSTGRES_TARGET_H
#define RIVET_POSTGRES_TARGET_H

#include "access/attnum.h"
#include "nodes/parsenodes.h"
#include "utils/relcache.h"

#include "base/compat.h"
#include "postgres/outline.h"
#include "row/letters.h"

#define TARGET_ROW_REMEDY "Correct the row in the source, or let the target accept it."

typedef struct Target
{
	Oid relid;		  /* locked until the transaction ends */
	const char *name; /* qualified and quoted */

	/*
	 * The columns that the job writes, with the table's own names and types, and the key by which
	 * rows are matched.  Each source_index is a column of the sink's schema, or -1 for one that
	 * takes NULL.  A column that has yet to be added has no attnum.
	 */
	RowSchema *schema;
	AttrNumber *attnums;
	List *other_columns; /* names of the rest, except generated ones */

	bool is_partitioned;
	bool is_local_heap;	 /* reading its heaps shows the owner what SELECT would */
	bool is_plain;		 /* and writing to them does all that INSERT would */
	bool is_published;	 /* for logical replication */
	bool has_triggers;	 /* it, or possibly a table behind it */
	bool refers_to_self; /* by a foreign key */
	bool may_reinsert;	 /* nothing reacts if a row is deleted and inserted again */
	bool key_is_unique;	 /* by an index, for keys without a NULL */
	Oid key_index;		 /* a B-tree that starts with the key's columns, or InvalidOid */

	Letters *letters; /* for the rows that it refuses; NULL if those fail the run */
} Target;

/*
 * Matches the columns by name, and asks the source for their types.  With `adopt_key`, rows that
 * have no key take the table's primary key, if they have all of it.
 */
extern Target *target_open(const Outline *outline, RowSchema *source, bool adopt_key);

/* For target_open(): sets the flags, and the key's index. */
extern void target_inspect(Target *target, Relation table);
extern void target_find_key_index(Target *target, Relation table, bool has_heirs);

/* Raises an error if the flags no longer hold for this partition, which the caller has locked. */
extern void target_check_partition(const Target *target, Relation table);

/* The column of target->schema, or -1. */
extern int target_find_attribute(const Target *target, AttrNumber attnum);

/* Refuses a key by which rows cannot be updated. */
extern void target_check_key(const Target *target);
extern void target_check_key_column(const RowColumn *column);

/* Asks the source for the column in the form that suits a target column of this type. */
extern void target_request_exact_form(RowColumn *column, Oid type);

/* Whether the column can differ between rows with equal keys, as 1.0 does from 1.00. */
extern bool target_column_can_change(const Target *target, int index);

/* What the executor needs to know of them. */
typedef struct TargetRights
{
	RangeTblEntry *entry;
	RTEPermissionInfo *permissions;
} TargetRights;

/* Refuses the current user if it lacks `rights` on the written columns. */
extern TargetRights target_check_rights(const Target *target, AclMode rights);

extern bool target_has_more_rows(const Target *target, int64 count);

/* Keeps runs of different jobs from adding the same key.  Blocks neither readers nor writers. */
extern void target_wait_for_other_jobs(const Target *target);

/* Whether it has no rows, even after that wait. */
extern bool target_claim_if_empty(const Target *target);

/* The key's columns, quoted and separated by commas. */
extern char *target_key_list(const Target *target);
extern char *target_schema_key_list(const RowSchema *schema);

/* Raises the error again, naming the row that caused it. */
pg_noreturn extern void target_blame_row(const Target *target, const Row *row, ErrorData *error);

/* Raises the error for a key that two rows have.  `detail` names it. */
pg_noreturn extern void target_refuse_repeated_key(const Target *target, const char *detail);

#endif
