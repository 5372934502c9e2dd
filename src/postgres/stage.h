/*
 * stage.h
 *		Rows that wait to be applied to the target.
 *
 * A stage is a tuplestore, which SQL reads as a named relation.  Unlike a temporary table it needs
 * no privilege, and leaves nothing in the catalogs or the WAL.
 */
#ifndef RIVET_POSTGRES_STAGE_H
#define RIVET_POSTGRES_STAGE_H

#include "utils/queryenvironment.h"

#include "row/row.h"

/* Its name in SQL.  The columns are c0, c1 and so on. */
#define STAGE_NAME "staged"

typedef struct Stage Stage;

extern Stage *stage_create(const RowSchema *schema);
extern void stage_free(Stage *stage);
extern void stage_clear(Stage *stage);
extern void stage_put(Stage *stage, const Row *row);
extern int64 stage_count(const Stage *stage);
extern EphemeralNamedRelation stage_relation(Stage *stage);

/* For a target that has `letters`, a row's number is twice its ticket, and one more for a delete.
 */
static inline int64
stage_ticket(const Row *row)
{
	return row->number / 2;
}

/* A row lasts until the next is read.  stage_next() returns NULL at the end. */
extern void stage_rewind(Stage *stage);
extern const Row *stage_next(Stage *stage);

/* Copies the next rows, at most `count`, to a new stage. */
extern Stage *stage_take(Stage *stage, int64 count);

/*
 * Returns a new stage in key order, with only the last row of each key.  If that left any out,
 * *repeated describes one of them; else it is NULL.
 */
extern Stage *stage_last_by_key(Stage *stage, char **repeated);

/* Follows the keys of a series of rows. */
typedef struct KeyOrder KeyOrder;

extern KeyOrder *key_order_create(const RowSchema *schema);

/* Compares the row's key with the one before it.  The first is greater. */
extern int key_order_advance(KeyOrder *order, const Row *row);

#endif
