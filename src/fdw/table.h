/*
 * table.h
 *		A foreign table's columns, matched with those in Spanner.
 */
#ifndef RIVET_FDW_TABLE_H
#define RIVET_FDW_TABLE_H

#include "nodes/bitmapset.h"
#include "utils/rel.h"

#include "fdw/link.h"

typedef struct MappedColumn
{
	const SpannerType *type; /* NULL if the statement does not use the column */
	const char *name;
	const char *sql_name;
	bool not_null; /* on both sides */
	bool is_key;

	/* Its Spanner type if its local values compare as that does, and else SPANNER_UNTYPED. */
	SpannerCode compares_as;
} MappedColumn;

typedef struct MappedTable
{
	RemoteTable *remote;
	SpannerDialect dialect;
	int nkeys;
	int ncolumns;
	MappedColumn *columns; /* by attribute number; the first is not used */
} MappedTable;

/* `used` holds attribute numbers.  Raises an error if Spanner lacks one of those columns. */
extern MappedTable *table_map(Lease *lease, Relation relation, const Bitmapset *used);

/* Lets it outlast its lease, for planning: it keeps no names, and only the codes of the types. */
extern void table_detach(MappedTable *table);

/* All that a plan may take for granted, as a list of integers. */
extern List *table_fingerprint(const MappedTable *table);

#endif
