/*
 * link.h
 *		A backend's connections to Spanner, kept from one statement to the next.
 */
#ifndef RIVET_FDW_LINK_H
#define RIVET_FDW_LINK_H

#include "spanner/catalog.h"

/* A table as Spanner described it a moment ago. */
typedef struct RemoteTable
{
	SpannerDialect dialect;
	const char *spelling; /* by which it was asked for */
	const SpannerTable *table;
	const SpannerType *row_type; /* of SELECT * */
	RowSchema *columns;			 /* their names, NOT NULL and the key, but no types */

	/* While true, the table is described anew when it is next asked for. */
	bool is_doubtful;
	int64 described_at;
} RemoteTable;

typedef struct Lease Lease;

/*
 * Checks the role's rights and mapping as they stand now.  Uses no network.  The lease, and all
 * that comes from it, lasts until lease_end() or until the current memory context is reset.
 * Leases with the same `statement`, unless that is NULL, read at one time.
 */
extern Lease *lease_begin(Oid server, Oid role, const void *statement);

/* All its streams must have been closed. */
extern void lease_end(Lease *lease);

/* A client for one query or several in turn, in the current memory context. */
extern SpannerClient *lease_client(Lease *lease);

extern SpannerDialect lease_dialect(Lease *lease);

/* `spelling` is as for spanner_find_table(). */
extern RemoteTable *lease_describe(Lease *lease, const char *spelling);

/* Has every table be described anew. */
extern void lease_doubt_tables(Lease *lease);

#endif
