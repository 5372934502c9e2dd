/*
 * heap_writer.c
 *		Inserting rows straight into a plain table, many at a time.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "postgres/heap_writer.h"
#include "postgres/statement.h"

#define MAX_BUFFERED_ROWS 1000
#define MAX_BUFFERED_BYTES (256 * 1024)

typedef struct ColumnDefault
{
	int index;
	ExprState *value;
} ColumnDefault;

struct HeapWriter
{
	const Target *target;
	EState *estate; /* owns all memory */
	ResultRelInfo *result;
	Relation table;
	List *defaults;
	BulkInsertState bulk;
	int options;

	TupleDesc desc; /* a copy, which slots need not pin */
	TupleTableSlot *slots[MAX_BUFFERED_ROWS];
	int64 numbers[MAX_BUFFERED_ROWS];
	int count;
	Size bytes;
	int indexing; /* the slot whose index entries are being made, or -1 */
};

static List *
plan_defaults(const HeapWriter *writer)
{
	List *defaults = NIL;
	ListCell *cell;

	foreach(cell, writer->target->other_columns)
	{
		AttrNumber attnum = get_attnum(writer->target->relid, lfirst(cell));
		Expr *value = (Expr *) build_column_default(writer->table, attnum);
		ColumnDefault *column;

		if (value == NULL)
			continue;
		column = palloc(sizeof(ColumnDefault));
		*column = (ColumnDefault){attnum - 1, ExecPrepareExpr(value, writer->estate)};
		defaults = lappend(defaults, column);
	}
	return defaults;
}

HeapWriter *
heap_writer_begin(const Target *target, bool is_new)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	HeapWriter *writer = palloc0(sizeof(HeapWriter));
	TargetRights rights = target_check_rights(target, ACL_INSERT);

	writer->target = target;
	writer->estate = estate;
	writer->result = makeNode(ResultRelInfo);
	compat_init_range_table(estate, rights.entry, rights.permissions);
	ExecInitResultRelation(estate, writer->result, 1);
	ExecOpenIndices(writer->result, false);
	estate->es_output_cid = GetCurrentCommandId(true);

	writer->table = writer->result->ri_RelationDesc;
	writer->desc = CreateTupleDescCopy(RelationGetDescr(writer->table));
	writer->defaults = plan_defaults(writer);
	writer->bulk = GetBulkInsertState();
	writer->indexing = -1;

	/* Nobody else can see a new table, and frozen rows spare it a rewrite by its first vacuum. */
	writer->options = is_new ? TABLE_INSERT_SKIP_FSM | TABLE_INSERT_FROZEN : 0;

	MemoryContextSwitchTo(caller);
	return writer;
}

static void
flush(HeapWriter *writer)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));

	table_multi_insert(writer->table, writer->slots, writer->count, writer->estate->es_output_cid,
					   writer->options, writer->bulk);
	MemoryContextSwitchTo(writer->estate->es_query_cxt);
	for (int i = 0; i < writer->count; i++)
	{
		if (writer->result->ri_NumIndices > 0)
		{
			writer->indexing = i;
			compat_insert_index_tuples(writer->result, writer->slots[i], writer->estate);
			ResetPerTupleExprContext(writer->estate);
		}
		ExecClearTuple(writer->slots[i]);
	}
	writer->indexing = -1;
	writer->count = 0;
	writer->bytes = 0;
	MemoryContextSwitchTo(caller);
}

static TupleTableSlot *
next_slot(HeapWriter *writer)
{
	TupleTableSlot **slot = &writer->slots[writer->count];

	if (*slot == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);

		*slot = MakeSingleTupleTableSlot(writer->desc, &TTSOpsHeapTuple);
		MemoryContextSwitchTo(caller);
	}
	return *slot;
}

static void
buffer_row(HeapWriter *writer, const Row *row)
{
	const Target *target = writer->target;
	TupleConstr *constraints = RelationGetDescr(writer->table)->constr;
	TupleTableSlot *slot = next_slot(writer);
	ListCell *cell;

	ResetPerTupleExprContext(writer->estate);
	memset(slot->tts_isnull, true, writer->desc->natts);
	for (int i = 0; i < target->schema->ncolumns; i++)
	{
		slot->tts_values[target->attnums[i] - 1] = row->values[i];
		slot->tts_isnull[target->attnums[i] - 1] = row->isnull[i];
	}
	foreach(cell, writer->defaults)
	{
		ColumnDefault *column = lfirst(cell);

		slot->tts_values[column->index] =
			ExecEvalExprSwitchContext(column->value, GetPerTupleExprContext(writer->estate),
									  &slot->tts_isnull[column->index]);
	}
	ExecStoreVirtualTuple(slot);
	slot->tts_tableOid = target->relid;

	if (constraints != NULL && constraints->has_generated_stored)
		ExecComputeStoredGenerated(writer->result, writer->estate, slot, CMD_INSERT);
	if (constraints != NULL)
		ExecConstraints(writer->result, slot, writer->estate);
	if (writer->table->rd_rel->relispartition)
		ExecPartitionCheck(writer->result, slot, writer->estate, true);

	writer->bytes += ExecFetchSlotHeapTuple(slot, true, NULL)->t_len;
	writer->numbers[writer->count++] = row->number;
}

static void
blame_buffered_row(HeapWriter *writer, ErrorData *error)
{
	const Target *target = writer->target;
	int ncolumns = target->schema->ncolumns;
	Row row = {
		.values = palloc(sizeof(Datum) * ncolumns),
		.isnull = palloc(sizeof(bool) * ncolumns),
		.number = writer->numbers[writer->indexing],
	};

	for (int i = 0; i < ncolumns; i++)
		row.values[i] =
			slot_getattr(writer->slots[writer->indexing], target->attnums[i], &row.isnull[i]);
	target_blame_row(target, &row, error);
}

static void
flush_naming_row(HeapWriter *writer)
{
	MemoryContext context = CurrentMemoryContext;

	PG_TRY();
	{
		flush(writer);
	}
	PG_CATCH();
	{
		if (writer->indexing < 0)
			PG_RE_THROW();
		blame_buffered_row(writer, statement_catch(context));
	}
	PG_END_TRY();
}

void
heap_writer_put(HeapWriter *writer, const Row *row)
{
	MemoryContext context = CurrentMemoryContext;

	PG_TRY();
	{
		buffer_row(writer, row);
	}
	PG_CATCH();
	{
		target_blame_row(writer->target, row, statement_catch(context));
	}
	PG_END_TRY();

	if (writer->count == MAX_BUFFERED_ROWS || writer->bytes >= MAX_BUFFERED_BYTES)
		flush_naming_row(writer);
}

void
heap_writer_end(HeapWriter *writer)
{
	EState *estate = writer->estate;

	if (writer->count > 0)
		flush_naming_row(writer);
	FreeBulkInsertState(writer->bulk);
	table_finish_bulk_insert(writer->table, writer->options);
	ExecResetTupleTable(estate->es_tupleTable, false);
	ExecCloseResultRelations(estate);
	ExecCloseRangeTableRelations(estate);
	FreeExecutorState(estate);
	CommandCounterIncrement();
}
