/*
 * selection.h
 *		The rows and columns that a local source selects, as SQL.
 */
#ifndef RIVET_POSTGRES_SELECTION_H
#define RIVET_POSTGRES_SELECTION_H

#include "nodes/primnodes.h"

#include "postgres/scan.h"
#include "row/source.h"

typedef struct Selection
{
	const SourceSpec *spec;
	Oid relid;		/* InvalidOid for a query */
	bool sees_xmin; /* column grants do not cover it */
	const char *from;
	RowSchema *schema;
	const char *bookmark; /* what @bookmark stands for */
	bool is_dry;		  /* its statements find no rows */
} Selection;

/* Checks what can be checked of the definition without looking at any table. */
extern void selection_check(const SourceSpec *spec);

/* Locks the table, or what the query reads, and describes the rows. */
extern Selection *selection_open(const SourceSpec *spec, RangeVar *table);

/* The selected columns, separated by commas. */
extern char *selection_columns(const Selection *selection);

/* A statement for those of the rows that also meet `condition`, which may be NULL. */
extern char *selection_sql(const Selection *selection, const char *columns, const char *condition);

/* Runs that statement as scan_ranges() does, whatever its plan. */
extern int selection_scan_ranges(const Selection *selection, const char *columns,
								 const char *condition, List *ranges, Snapshot snapshot,
								 Sieve *sieve);

/* The condition that the column compares so with `value`, or is NULL; none if `value` is NULL. */
extern char *selection_bound(const RowColumn *column, const char *comparison, const char *value);

/* A condition that the rows with these keys meet, and perhaps others; or NULL.  See look_up(). */
extern const char *selection_among(const RowSchema *schema, List *keys);

/* Either may be NULL, for no condition. */
extern const char *selection_and(const char *a, const char *b);

#endif
