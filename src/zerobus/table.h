/*
 * table.h
 *		The Delta table that a Zerobus sink writes to.
 *
 * In MODE_CHANGES that is the log, "<table>__changes", and "<table>" is a view of it.
 */
#ifndef RIVET_ZEROBUS_TABLE_H
#define RIVET_ZEROBUS_TABLE_H

#include "row/plan.h"
#include "row/sink.h"
#include "zerobus/client.h"

typedef struct ZerobusTable
{
	/* From the definition.  Names are "catalog.schema.table", in lower-case ASCII. */
	Server *server;
	const char *given_name; /* for Sink.target */
	bool marks_deletes;

	/* From zerobus_table_open(). */
	Sink *sink;
	const char *name;	   /* of the table that takes the rows, for the header and create_stream */
	ZerobusClient *client; /* streams go to client->ingest */
	TokenSource *tokens;   /* for streams; it gives none before zerobus_table_ensure() */
	RowPlan *plan;		   /* final: rows may be encoded before zerobus_table_ensure() */

	/* What zerobus_table_ensure() has to do, and when anybody last changed the table. */
	MemoryContext context;
	const char *id; /* Unity Catalog's; NULL while the table is missing */
	bool is_new;
	bool is_ensured;
	List *alterations;
	const char *view; /* its query, or NULL if there is to be none */
	int64 altered_at; /* on loop_now() */
} ZerobusTable;

/* Reads the sink's "table" and "deletes".  Uses no network. */
extern ZerobusTable *zerobus_table_define(Server *server, Config *config);

/* The name of the table that takes the rows. */
extern const char *zerobus_table_for_rows(const ZerobusTable *table, SinkMode mode);

/* For SinkOps. */
extern void zerobus_check_type(const char *type, const char *column);

/*
 * Reads the catalog, and plans the columns for the table as it will be.  Changes nothing in
 * Databricks.  Sets the sink's target_is_new, and updates its memo.
 */
extern void zerobus_table_open(ZerobusTable *table, Sink *sink, RowSchema *schema);

/*
 * Creates or alters the table and its view, as far as needed.  Call it before the first stream is
 * opened, and in prepare() even if there were no rows, but as late as possible: a run that fails on
 * its first rows then leaves no table whose types stand in the way of the remedy.
 */
extern void zerobus_table_ensure(ZerobusTable *table);

/* Whether the table was created or altered so lately that Zerobus may not know of it yet. */
extern bool zerobus_table_is_settling(const ZerobusTable *table);

#endif
