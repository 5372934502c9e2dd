/*
 * scan.c
 *		Running the scan of a Spanner table.
 */
#include "postgres.h"

#include "commands/explain.h"
#include "executor/executor.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "fdw/fetch.h"
#include "fdw/plan.h"
#include "fdw/scan.h"

typedef struct TableScan
{
	Lease *lease;
	bool shows_keys;
	ScanQuery query;
	List *expressions; /* of ExprState */

	/* All that belongs to one query, of which a rescan starts another. */
	MemoryContext context;
	WrittenQuery written;
	Fetch *fetch; /* NULL before the first row */
	int64 to_skip;
	int64 to_return;
} TableScan;

static List *
plan_field(const ForeignScanState *node, PlanField field)
{
	return list_nth(((ForeignScan *) node->ss.ps.plan)->fdw_private, field);
}

static Bitmapset *
set_of(const List *members)
{
	Bitmapset *set = NULL;
	ListCell *cell;

	foreach(cell, members)
		set = bms_add_member(set, lfirst_int(cell));
	return set;
}

static void
begin_scan(ForeignScanState *node, int flags)
{
	ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	EState *estate = node->ss.ps.state;
	Oid owner = compat_scan_role(plan, estate);
	Oid role = OidIsValid(owner) ? owner : GetUserId();
	TableScan *scan = palloc0(sizeof(TableScan));

	scan->lease = lease_begin(plan->fs_server, role, estate);

	/* A view may be there to hide the row. */
	scan->shows_keys = role == GetUserId();
	scan->query = (ScanQuery){
		.conditions = plan_field(node, PLAN_CONDITIONS),
		.order = plan_field(node, PLAN_ORDER),
		.wanted = set_of(plan_field(node, PLAN_WANTED)),
		.checked = set_of(plan_field(node, PLAN_CHECKED)),
	};
	scan->expressions = ExecInitExprList(plan->fdw_exprs, &node->ss.ps);
	scan->context =
		AllocSetContextCreate(CurrentMemoryContext, "Spanner scan", ALLOCSET_DEFAULT_SIZES);
	node->fdw_state = scan;
}

/* Not when the scan begins: describing reads from Spanner, and so fixes the statement's time. */
static void
map_table(ForeignScanState *node, TableScan *scan)
{
	Relation relation = node->ss.ss_currentRelation;
	MemoryContext caller = MemoryContextSwitchTo(node->ss.ps.state->es_query_cxt);

	scan->query.table = table_map(scan->lease, relation, set_of(plan_field(node, PLAN_USED)));
	if (!equal(table_fingerprint(scan->query.table), plan_field(node, PLAN_FINGERPRINT)))
		fetch_raise_altered(relation);
	MemoryContextSwitchTo(caller);
}

/* A copy, since a resumed query sends its parameters again. */
static QueryValue
evaluate(ExprState *expression, ExprContext *context, bool only_constants)
{
	QueryValue value = {getBaseType(exprType((Node *) expression->expr))};
	int16 length;
	bool by_value;

	value.is_unknown = only_constants && !IsA(expression->expr, Const);
	if (value.is_unknown)
		return value;
	get_typlenbyval(value.typid, &length, &by_value);
	value.datum = ExecEvalExpr(expression, context, &value.isnull);
	if (!value.isnull)
		value.datum = datumCopy(value.datum, by_value, length);
	return value;
}

static const QueryValue *
checked_count(QueryValue *count, int64 if_null, int sqlstate, const char *clause)
{
	if (count->isnull)
		count->datum = Int64GetDatum(if_null);
	if (DatumGetInt64(count->datum) < 0)
		ereport(ERROR, errcode(sqlstate), errmsg("%s must not be negative", clause));
	return count;
}

static WrittenQuery
write_query(ForeignScanState *node, bool only_constants)
{
	TableScan *scan = node->fdw_state;
	int count = list_length(scan->expressions);
	QueryValue *values = palloc(sizeof(QueryValue) * count);

	if (scan->query.table == NULL)
		map_table(node, scan);
	for (int i = 0; i < count; i++)
		values[i] =
			evaluate(list_nth(scan->expressions, i), node->ss.ps.ps_ExprContext, only_constants);
	scan->query.values = values;
	if (boolVal(plan_field(node, PLAN_HAS_LIMIT)))
	{
		scan->query.offset = checked_count(
			&values[count - 1], 0, ERRCODE_INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE, "OFFSET");
		scan->query.limit = checked_count(&values[count - 2], PG_INT64_MAX,
										  ERRCODE_INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, "LIMIT");
	}
	return query_write(&scan->query);
}

static void
start_query(ForeignScanState *node, TableScan *scan)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->context);
	bool has_limit;

	scan->written = write_query(node, false);
	has_limit = scan->query.limit != NULL;
	scan->to_skip = has_limit ? DatumGetInt64(scan->query.offset->datum) : 0;
	scan->to_return = has_limit ? DatumGetInt64(scan->query.limit->datum) : PG_INT64_MAX;
	scan->fetch = fetch_open(scan->lease, node->ss.ss_currentRelation, scan->query.table,
							 &scan->written, scan->shows_keys);
	MemoryContextSwitchTo(caller);
}

/* Does what a loose query has left undone. */
static TupleTableSlot *
next_checked_row(ForeignScanState *node, TableScan *scan)
{
	TupleTableSlot *slot = node->ss.ss_ScanTupleSlot;
	ExprContext *context = node->ss.ps.ps_ExprContext;

	while (scan->to_return > 0 && fetch_next(scan->fetch, slot))
	{
		context->ecxt_scantuple = slot;
		if (ExecQual(node->fdw_recheck_quals, context) && scan->to_skip-- <= 0)
		{
			scan->to_return--;
			return slot;
		}
		ResetExprContext(context);
	}
	return ExecClearTuple(slot);
}

static TupleTableSlot *
next_row(ForeignScanState *node)
{
	TableScan *scan = node->fdw_state;

	if (unlikely(scan->fetch == NULL))
		start_query(node, scan);
	if (unlikely(scan->written.is_loose))
		return next_checked_row(node, scan);
	fetch_next(scan->fetch, node->ss.ss_ScanTupleSlot);
	return node->ss.ss_ScanTupleSlot;
}

static void
end_query(ForeignScanState *node)
{
	TableScan *scan = node->fdw_state;

	if (scan->fetch != NULL)
		fetch_close(scan->fetch);
	scan->fetch = NULL;
	MemoryContextReset(scan->context);
}

static void
end_scan(ForeignScanState *node)
{
	end_query(node);
	lease_end(((TableScan *) node->fdw_state)->lease);
}

/* After ANALYZE, the last query that was sent. */
static void
explain_scan(ForeignScanState *node, ExplainState *state)
{
	TableScan *scan = node->fdw_state;
	WrittenQuery written;

	if (!state->verbose)
		return;
	written = scan->fetch != NULL ? scan->written : write_query(node, true);
	ExplainPropertyText("Remote SQL", written.statement.sql, state);
	if (written.is_loose)
		ExplainPropertyBool("Rechecked Locally", true, state);
}

void
scan_set_routines(FdwRoutine *routine)
{
	routine->BeginForeignScan = begin_scan;
	routine->IterateForeignScan = next_row;
	routine->ReScanForeignScan = end_query;
	routine->EndForeignScan = end_scan;
	routine->ExplainForeignScan = explain_scan;
}
