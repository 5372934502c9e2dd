/*
 * change_sql.h
 *		The statements that apply a stage to the target.
 *
 * A NULL in a key matches a NULL, but IS NOT DISTINCT FROM can be neither hashed nor indexed.  So
 * rows are matched separately for each "shape" of key among them: the Bitmapset of the positions in
 * the key that are NULL.
 */
#ifndef RIVET_POSTGRES_CHANGE_SQL_H
#define RIVET_POSTGRES_CHANGE_SQL_H

#include "postgres/target.h"

/* Inserts the rows that match none of the target's in one of `shapes`; with NIL, all. */
extern char *change_sql_insert(const Target *target, List *shapes);

/* Deletes the target's rows that match none of the stage's in one of `shapes`; with NIL, all. */
extern char *change_sql_delete(const Target *target, List *shapes);

/* Deletes those that do match. */
extern char *change_sql_delete_matched(const Target *target, const Bitmapset *shape);

/* Updates the rows that differ.  Returns NULL if none can. */
extern char *change_sql_update(const Target *target, const Bitmapset *shape);

/* The same by deleting them all and inserting them again, with their other columns as they were. */
extern char *change_sql_reinsert(const Target *target, const Bitmapset *shape);

/* One statement that runs these in order, so that foreign keys are checked after the last. */
extern char *change_sql_combine(List *statements);

#endif
