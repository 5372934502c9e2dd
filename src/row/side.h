/*
 * side.h
 *		A source or a target, as rivet_verify sees it: rows that can be counted and summed in place.
 *
 * Names and SQL are in the server's encoding for SIDE_LOCAL, and in UTF-8 for the services.
 */
#ifndef RIVET_SIDE_H
#define RIVET_SIDE_H

#include "row/logical.h"
#include "row/source.h"

typedef enum SideEngine
{
	SIDE_SPANNER,
	SIDE_SPANNER_POSTGRESQL,
	SIDE_BIGQUERY,
	SIDE_DATABRICKS,
	SIDE_LOCAL,

	/* These run no SQL. */
	SIDE_COUNTED,
	SIDE_CLOSED,
	SIDE_MISSING,
} SideEngine;

/* The first member of each system's own struct. */
struct Side
{
	SideEngine engine;
	const char *from; /* what stands between FROM and an alias */

	/* The expression for a column of that, or NULL if its values cannot be compared. */
	const char *(*column_sql)(const Side *side, const char *name);

	/* For a service: a query's few rows, each a List of texts.  It selects no float or boolean. */
	List *(*query)(const Side *side, const char *sql);

	/* A target's columns: the first in this database, the others at a service. */
	const RowSchema *schema;
	const LogicalType *fields;
	const TypeSystem *system;

	int64 rows;		   /* for SIDE_COUNTED */
	const char *limit; /* for that and SIDE_CLOSED: a sentence that says why no more is known */
};

#endif
