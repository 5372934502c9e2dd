/*
 * scan.c
 *		Running a SELECT through the planner, and handing on its rows without copying them.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "parser/parser.h"
#include "tcop/tcopprot.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "postgres/blocks.h"
#include "postgres/scan.h"
#include "postgres/share.h"
#include "row/run.h"

/* The planner's can be more than an int64 holds. */
#define MAX_ESTIMATE 1e18

/* What the planner charges for a scan of some 100,000 rows. */
#define CHEAP_COST 5000

typedef struct ScanReceiver
{
	DestReceiver base;
	ScanCallback callback;
	void *argument;
} ScanReceiver;

/* Makes an error's position refer to our statement instead of the caller's. */
static void
statement_context(void *sql)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(sql);
	}
	errcontext("the job's source");
}

RawStmt *
scan_parse(const char *sql)
{
	ErrorContextCallback context = {error_context_stack, statement_context,
									unconstify(char *, sql)};
	List *statements;
	Node *statement;

	error_context_stack = &context;
	statements = raw_parser(sql, RAW_PARSE_DEFAULT);
	error_context_stack = context.previous;

	statement = list_length(statements) == 1 ? linitial_node(RawStmt, statements)->stmt : NULL;
	if (statement == NULL || !IsA(statement, SelectStmt))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("the source is not a single SELECT"),
				errhint("\"query\" holds one SELECT, and \"where\" one condition."));
	return linitial(statements);
}

Query *
scan_analyze(const char *sql)
{
	RawStmt *statement = scan_parse(sql);
	ErrorContextCallback context = {error_context_stack, statement_context,
									unconstify(char *, sql)};
	List *queries;

	error_context_stack = &context;
	queries = pg_analyze_and_rewrite_fixedparams(statement, sql, NULL, 0, NULL);
	error_context_stack = context.previous;
	return linitial_node(Query, queries);
}

RowSchema *
scan_describe(const char *sql)
{
	Query *query = scan_analyze(sql);
	TupleDesc desc = ExecCleanTypeFromTL(query->targetList);
	RowSchema *schema = row_schema_create(desc->natts);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		RowColumn *column = row_schema_set(schema, i, NameStr(attribute->attname),
										   attribute->atttypid, attribute->atttypmod);

		column->collation = attribute->attcollation;
	}
	return schema;
}

static bool
receive_slot(TupleTableSlot *slot, DestReceiver *self)
{
	ScanReceiver *receiver = (ScanReceiver *) self;

	slot_getallattrs(slot);
	receiver->callback(slot->tts_values, slot->tts_isnull, receiver->argument);
	return true;
}

/* Not in parallel: a sink may write, which parallel mode forbids. */
static PlannedStmt *
plan(const char *sql, Snapshot snapshot)
{
	PlannedStmt *statement;

	PushActiveSnapshot(snapshot);
	statement = pg_plan_query(scan_analyze(sql), sql, 0, NULL);
	PopActiveSnapshot();
	return statement;
}

static QueryDesc *
start(PlannedStmt *statement, const char *sql, Snapshot snapshot)
{
	QueryDesc *query;

	PushActiveSnapshot(snapshot);
	query = CreateQueryDesc(statement, sql, GetActiveSnapshot(), InvalidSnapshot, None_Receiver,
							NULL, NULL, 0);
	ExecutorStart(query, 0);
	return query;
}

static void
end(QueryDesc *query)
{
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
	PopActiveSnapshot();
}

static void
run_executor(QueryDesc *query, ScanCallback callback, void *argument)
{
	ScanReceiver receiver = {*None_Receiver, callback, argument};

	receiver.base.receiveSlot = receive_slot;
	query->dest = &receiver.base;
	compat_executor_run(query);
	query->dest = None_Receiver;
}

static void
execute(PlannedStmt *statement, const char *sql, Snapshot snapshot, ScanCallback callback,
		void *argument)
{
	QueryDesc *query = start(statement, sql, snapshot);
	BlockScan *blocks = blocks_begin(query->planstate);
	ListCell *cell;

	if (blocks == NULL)
		run_executor(query, callback, argument);
	foreach(cell, blocks != NULL ? blocks_all(blocks) : NIL)
		blocks_read(blocks, lfirst(cell), callback, argument);
	end(query);
}

int
scan_ranges(const char *sql, List *ranges, Snapshot snapshot, Sieve *sieve)
{
	QueryDesc *query = start(plan(sql, snapshot), sql, snapshot);
	BlockScan *blocks = blocks_begin(query->planstate);
	int done = blocks != NULL ? share_lead(query, blocks, ranges, true, sieve) : -1;

	if (blocks == NULL && ranges != NIL)
		share_decline(sieve);
	end(query);
	return done;
}

void
scan_part(ReadRequest *request, StringInfo task, StringInfo report)
{
	QueryDesc *query = start(share_unpack_plan(task), "the job's source", GetActiveSnapshot());

	share_help(blocks_begin(query->planstate), request, task, report);
	end(query);
}

void
scan_execute(const char *sql, Snapshot snapshot, ScanCallback callback, void *argument)
{
	execute(plan(sql, snapshot), sql, snapshot, callback, argument);
}

static ScanEstimate
estimate_of(const PlannedStmt *statement)
{
	return (ScanEstimate){(int64) Min(statement->planTree->plan_rows, MAX_ESTIMATE),
						  statement->planTree->total_cost};
}

ScanEstimate
scan_estimate(const char *sql, Snapshot snapshot)
{
	return estimate_of(plan(sql, snapshot));
}

void
scan_for_run(const char *sql, Snapshot snapshot, ScanCallback callback, void *argument)
{
	PlannedStmt *statement = plan(sql, snapshot);

	run_totals.rows_expected = estimate_of(statement).rows;
	execute(statement, sql, snapshot, callback, argument);
}

void
scan_sift(const char *sql, Snapshot snapshot, Sieve *sieve)
{
	QueryDesc *query = start(plan(sql, snapshot), sql, snapshot);
	BlockScan *blocks = blocks_begin(query->planstate);

	if (sieve->since == NULL)
		run_totals.rows_expected = estimate_of(query->plannedstmt).rows;
	if (blocks != NULL)
		share_lead(query, blocks, blocks_all(blocks), false, sieve);
	else
	{
		share_decline(sieve);
		run_executor(query, sieve_pass, sieve);
	}
	end(query);
}

bool
scan_if_cheap(const char *sql, Snapshot snapshot, ScanCallback callback, void *argument)
{
	PlannedStmt *statement = plan(sql, snapshot);

	if (statement->planTree->total_cost > CHEAP_COST)
		return false;
	execute(statement, sql, snapshot, callback, argument);
	return true;
}

static void
note_row(Datum *values, bool *isnull, void *found)
{
	*(bool *) found = true;
}

bool
scan_finds_row(const char *sql, Snapshot snapshot)
{
	bool found = false;

	scan_execute(psprintf("%s LIMIT 1", sql), snapshot, note_row, &found);
	return found;
}
