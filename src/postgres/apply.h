/*
 * apply.h
 *		Applying staged rows to the target.  Readers see none of it until the commit.
 */
#ifndef RIVET_POSTGRES_APPLY_H
#define RIVET_POSTGRES_APPLY_H

#include "postgres/stage.h"
#include "postgres/target.h"

extern void apply_insert(const Target *target, Stage *rows);

/* Deletes all of the target's rows, and inserts these. */
extern void apply_rewrite(const Target *target, Stage *rows);

/*
 * Inserts and updates rows by key, and with `prune` deletes the target's other rows.  No key may be
 * staged twice.  `shapes` lists those of their keys: see change_sql.h.
 */
extern void apply_by_key(const Target *target, Stage *rows, List *shapes, bool prune);

/* Deletes the target's rows that have none of these rows' keys. */
extern void apply_prune(const Target *target, Stage *rows, List *shapes);

/* Deletes the target's rows that have these rows' keys. */
extern void apply_delete(const Target *target, Stage *rows, List *shapes);

#endif
