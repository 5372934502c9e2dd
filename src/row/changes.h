/*
 * changes.h
 *		The three columns that lead each row of a sink in mode "changes".
 *
 * The runner adds them, so such a sink sees plain rows to append.  ORDER BY __pos, __seq is the
 * order of changes, and a "truncate" row, whose other columns are NULL, ends all rows before it.
 */
#ifndef RIVET_CHANGES_H
#define RIVET_CHANGES_H

#include "row/row.h"

#define CHANGES_SUFFIX "__changes"
#define CHANGES_OP_NAME "__op"
#define CHANGES_POS_NAME "__pos"
#define CHANGES_SEQ_NAME "__seq"

typedef enum ChangesColumn
{
	CHANGES_OP,
	CHANGES_POS,
	CHANGES_SEQ,
	CHANGES_COLUMNS,
} ChangesColumn;

extern const char *const row_op_names[];

/* The three columns and then those of `schema`, which may now all be NULL.  The key stays. */
extern RowSchema *changes_schema(const RowSchema *schema);

/* Text that sorts as the pair of numbers does. */
extern Datum changes_position(int64 epoch, uint64 position);

/* Overwrites what changes_position() returned. */
extern void changes_set_position(Datum text, int64 epoch, uint64 position);

#endif
