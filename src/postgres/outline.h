/*
 * outline.h
 *		A target's columns as they will be once they have followed the source's changes.
 *
 * Altering a table shuts out its readers until the run commits.  So a run plans for the outline,
 * stages its rows, and alters the table only when it has them all.
 */
#ifndef RIVET_POSTGRES_OUTLINE_H
#define RIVET_POSTGRES_OUTLINE_H

#include "row/sink.h"

typedef struct Outline
{
	Oid relid;		  /* locked until the transaction ends */
	const char *name; /* qualified and quoted */

	/* Each source_index is an index into the tuple descriptor, or -1 until the column is added. */
	RowSchema *columns;
	List *dropped; /* indexes into `columns` of those that the source had, and that now take NULL */
	char *pending; /* the ALTER TABLE that has yet to run, or NULL */
} Outline;

/* Raises an error if the table cannot follow, or the user may not alter it.  Updates the memo. */
extern Outline *outline_plan(Sink *sink, Oid relid, const RowSchema *source, bool is_new);

extern void outline_apply(Outline *outline, const Sink *sink);

#endif
