/*
 * query.h
 *		The SQL of a scan, written when the scan starts and its values are known.
 */
#ifndef RIVET_FDW_QUERY_H
#define RIVET_FDW_QUERY_H

#include "fdw/table.h"

typedef struct QueryValue
{
	Oid typid;
	Datum datum;
	bool isnull;
	bool is_unknown; /* EXPLAIN cannot evaluate it */
} QueryValue;

typedef struct ScanQuery
{
	const MappedTable *table;
	List *conditions; /* see condition.h */
	List *order;
	const QueryValue *values;
	const QueryValue *limit; /* or NULL */
	const QueryValue *offset;

	Bitmapset *wanted;	/* the columns that the plan needs */
	Bitmapset *checked; /* those, and the ones in the conditions */
} ScanQuery;

typedef struct WrittenQuery
{
	SpannerStatement statement;
	const Bitmapset *columns;

	/*
	 * Some value could not be sent, so there may be too many rows, and the caller must apply the
	 * conditions, the offset and the limit.
	 */
	bool is_loose;
} WrittenQuery;

extern WrittenQuery query_write(const ScanQuery *query);

#endif
