/*
 * sink_internal.h
 *		What the three stages of a PostgreSQL sink share: opening, writing and preparing.
 */
#ifndef RIVET_POSTGRES_SINK_INTERNAL_H
#define RIVET_POSTGRES_SINK_INTERNAL_H

#include "postgres/heap_writer.h"
#include "postgres/stage.h"

typedef struct ColumnPlan ColumnPlan;

typedef struct PostgresSink
{
	Sink base;
	RangeVar *name;

	MemoryContext context;
	RowSchema *source;
	Outline *outline;
	Target *target;
	bool is_new;   /* this run created the table */
	bool is_empty; /* it was found without rows, so that there are none to update or delete */
	bool is_keyed; /* rows are matched by key, or a new table gets one */
	ColumnPlan *plan;
	Row row; /* in the target's types */

	/* Rows go to the writer while there is one, and else to the stage. */
	HeapWriter *writer;
	Stage *stage;
	bool has_rows;

	KeyOrder *order; /* NULL if it is of no use, or once a key has failed to rise */
	List *key_shapes;
	bool has_null_keys;

	Stage *spared; /* in MODE_REPLACE, the dead letters whose older versions are to stay */

	/* From a cdc source.  A staged row's number is doubled, and odd if it is a delete. */
	bool has_deleted;
	bool was_truncated;
} PostgresSink;

/* Called again once the table has been altered.  The columns and their types stay the same. */
extern void postgres_sink_open_target(PostgresSink *self);

extern void postgres_sink_plan_columns(PostgresSink *self);
extern void postgres_sink_write(Sink *sink, const Row *row);
extern void postgres_sink_end_writer(PostgresSink *self);

extern char *postgres_sink_prepare(Sink *sink);

#endif
