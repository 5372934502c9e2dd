/*
 * leaves.h
 *		The heaps that hold a table's rows, and whether their xmins still mean what they did.
 */
#ifndef RIVET_POSTGRES_LEAVES_H
#define RIVET_POSTGRES_LEAVES_H

#include "postgres/visibility.h"

typedef enum LeafChange
{
	LEAF_SAME,
	LEAF_ADDED,		/* its rows may be older than the saved snapshot, yet were never sent */
	LEAF_REWRITTEN, /* by ALTER TABLE, which gave every row a new xmin and perhaps new values */
} LeafChange;

typedef struct Leaf
{
	Oid relid;
	Oid filenode;
	uint32 definition; /* a hash of all that changes when ALTER TABLE rewrites a heap */
	LeafChange change;
} Leaf;

typedef struct Leaves
{
	int count;
	Leaf *items; /* in order of relid */
} Leaves;

/* Locks them.  NULL if some rows are not in local heaps, and so have no xmin of ours. */
extern Leaves *leaves_of(Oid relid);

extern const Leaf *leaves_find(const Leaves *leaves, Oid relid);
extern char *leaves_save(const Leaves *leaves);
extern Leaves *leaves_load(const char *saved);

/* Those of `leaves` that `others` has too; and whether that is all of `others`. */
extern Leaves *leaves_among(const Leaves *leaves, const Leaves *others);
extern bool leaves_include(const Leaves *leaves, const Leaves *others);

extern bool leaves_has_old_row(const Leaf *leaf, const Visibility *visibility, Snapshot snapshot);

/* Sets each leaf's `change`, from what an earlier run saved and what its snapshot saw. */
extern void leaves_compare(Leaves *leaves, const char *saved, const Visibility *visibility,
						   Snapshot snapshot);

#endif
