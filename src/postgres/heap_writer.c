/*
 * heap_writer.c
 *		Inserting rows straight into a plain table or its partitions, many at a time.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/tupconvert.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"

#include "postgres/heap_writer.h"
#include "postgres/router.h"
#include "postgres/statement.h"

#define MAX_BATCH_ROWS 1000
#define MAX_BATCH_BYTES (256 * 1024)
#define MAX_WAITING_BYTES (4 * 1024 * 1024) /* in the batches of all partitions */

/* A batch of this size need not wait for more once the rows have turned to another partition. */
#define FAIR_BATCH_ROWS 100

typedef struct ColumnDefault
{
	int index;
	ExprState *value;
} ColumnDefault;

typedef struct WaitingRow
{
	HeapTuple tuple;
	int64 number;
} WaitingRow;

typedef struct Batch
{
	Heap heap;
	BulkInsertState bulk;
	StringInfoData rows; /* of WaitingRow */
	int count;
	Size bytes;
} Batch;

struct HeapWriter
{
	Router *router;
	List *defaults;
	int options;

	Batch *last;
	Size bytes;

	TupleTableSlot *carriers[MAX_BATCH_ROWS]; /* take a batch to the access method */
	const WaitingRow *indexing; /* the row whose index entries are being made, or NULL */
};

static List *
plan_defaults(const Router *router)
{
	List *defaults = NIL;
	ListCell *cell;

	foreach(cell, router->target->other_columns)
	{
		AttrNumber attnum = get_attnum(router->target->relid, lfirst(cell));
		Expr *value = (Expr *) build_column_default(router->root.table, attnum);
		ColumnDefault *column;

		if (value == NULL)
			continue;
		column = palloc(sizeof(ColumnDefault));
		*column = (ColumnDefault){attnum - 1, ExecPrepareExpr(value, router->estate)};
		defaults = lappend(defaults, column);
	}
	return defaults;
}

HeapWriter *
heap_writer_begin(const Target *target, bool is_new)
{
	Router *router = router_begin(target, ACL_INSERT, sizeof(Batch));
	MemoryContext caller = MemoryContextSwitchTo(router->estate->es_query_cxt);
	HeapWriter *writer = palloc0(sizeof(HeapWriter));

	writer->router = router;
	writer->defaults = plan_defaults(router);

	/* Nobody else can see a new table, and frozen rows spare it a rewrite by its first vacuum. */
	writer->options = is_new ? TABLE_INSERT_SKIP_FSM | TABLE_INSERT_FROZEN : 0;

	MemoryContextSwitchTo(caller);
	return writer;
}

static void
insert_batch(HeapWriter *writer, Batch *batch)
{
	EState *estate = writer->router->estate;
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	const WaitingRow *rows = (WaitingRow *) batch->rows.data;
	Heap *heap = &batch->heap;

	for (int i = 0; i < batch->count; i++)
	{
		if (writer->carriers[i] == NULL)
			writer->carriers[i] = MakeSingleTupleTableSlot(NULL, &TTSOpsHeapTuple);
		if (writer->carriers[i]->tts_tupleDescriptor != heap->formed->tts_tupleDescriptor)
			ExecSetSlotDescriptor(writer->carriers[i], heap->formed->tts_tupleDescriptor);
		ExecStoreHeapTuple(rows[i].tuple, writer->carriers[i], true);
	}
	MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	table_multi_insert(heap->table, writer->carriers, batch->count, estate->es_output_cid,
					   writer->options, batch->bulk);

	MemoryContextSwitchTo(estate->es_query_cxt);
	for (int i = 0; i < batch->count; i++)
	{
		if (heap->result->ri_NumIndices > 0)
		{
			writer->indexing = &rows[i];
			ExecStoreHeapTuple(rows[i].tuple, heap->formed, false);
			heap->formed->tts_tid = writer->carriers[i]->tts_tid;
			heap->formed->tts_tableOid = heap->relid;
			compat_insert_index_tuples(heap->result, heap->formed, estate);
			ResetPerTupleExprContext(estate);
		}
		ExecClearTuple(writer->carriers[i]);
	}
	writer->indexing = NULL;
	MemoryContextSwitchTo(caller);
}

static void
blame_indexed_row(const HeapWriter *writer, const Heap *heap, ErrorData *error)
{
	const Target *target = writer->router->target;
	int ncolumns = target->schema->ncolumns;
	Row row = {
		.values = palloc(sizeof(Datum) * ncolumns),
		.isnull = palloc(sizeof(bool) * ncolumns),
		.number = writer->indexing->number,
	};

	for (int i = 0; i < ncolumns; i++)
		row.values[i] = slot_getattr(heap->formed, heap->attnums[i], &row.isnull[i]);
	target_blame_row(target, &row, error);
}

static void
flush(HeapWriter *writer, Batch *batch)
{
	MemoryContext context = CurrentMemoryContext;

	if (batch->count == 0)
		return;
	PG_TRY();
	{
		insert_batch(writer, batch);
	}
	PG_CATCH();
	{
		if (writer->indexing == NULL)
			PG_RE_THROW();
		blame_indexed_row(writer, &batch->heap, statement_catch(context));
	}
	PG_END_TRY();

	/* Thousands of partitions must not each keep a buffer pinned, or memory. */
	if (writer->router->routing != NULL)
		ReleaseBulkInsertStatePin(batch->bulk);
	pfree(batch->rows.data);
	writer->bytes -= batch->bytes;
	batch->count = 0;
	batch->bytes = 0;
}

static void
flush_all(HeapWriter *writer)
{
	ListCell *cell;

	foreach(cell, writer->router->heaps)
	{
		CHECK_FOR_INTERRUPTS();
		flush(writer, lfirst(cell));
	}
}

static void
fill_defaults(const HeapWriter *writer)
{
	TupleTableSlot *slot = writer->router->root.values;
	ListCell *cell;

	foreach(cell, writer->defaults)
	{
		ColumnDefault *column = lfirst(cell);

		slot->tts_values[column->index] =
			ExecEvalExprSwitchContext(column->value, GetPerTupleExprContext(writer->router->estate),
									  &slot->tts_isnull[column->index]);
	}
}

static void
add_row(HeapWriter *writer, const Row *row)
{
	Router *router = writer->router;
	MemoryContext caller = MemoryContextSwitchTo(router->estate->es_query_cxt);
	WaitingRow waiting = {.number = row->number};
	Batch *batch;

	router_fill(router, row);
	fill_defaults(writer);
	batch = writer->last = (Batch *) router_find(router);
	if (batch->heap.map != NULL)
		execute_attr_map_slot(batch->heap.map, router->root.values, batch->heap.values);
	waiting.tuple = router_form_tuple(router, &batch->heap);

	if (batch->bulk == NULL)
		batch->bulk = GetBulkInsertState();
	if (batch->count++ == 0)
		initStringInfo(&batch->rows);
	appendBinaryStringInfoNT(&batch->rows, (char *) &waiting, sizeof(waiting));
	batch->bytes += HEAPTUPLESIZE + waiting.tuple->t_len;
	writer->bytes += HEAPTUPLESIZE + waiting.tuple->t_len;
	MemoryContextSwitchTo(caller);
}

void
heap_writer_put(HeapWriter *writer, const Row *row)
{
	MemoryContext context = CurrentMemoryContext;
	Batch *previous = writer->last;

	PG_TRY();
	{
		add_row(writer, row);
	}
	PG_CATCH();
	{
		target_blame_row(writer->router->target, row, statement_catch(context));
	}
	PG_END_TRY();

	if (previous != writer->last && previous != NULL && previous->count >= FAIR_BATCH_ROWS)
		flush(writer, previous);
	if (writer->last->count == MAX_BATCH_ROWS || writer->last->bytes >= MAX_BATCH_BYTES)
		flush(writer, writer->last);
	if (writer->bytes >= MAX_WAITING_BYTES)
		flush_all(writer);
}

void
heap_writer_end(HeapWriter *writer)
{
	ListCell *cell;

	flush_all(writer);
	foreach(cell, writer->router->heaps)
	{
		Batch *batch = lfirst(cell);

		FreeBulkInsertState(batch->bulk);
		table_finish_bulk_insert(batch->heap.table, writer->options);
	}
	router_end(writer->router);
}
