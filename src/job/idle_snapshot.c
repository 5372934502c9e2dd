/*
 * idle_snapshot.c
 *		Keeping a statement that only waits for a run from holding back vacuum.
 *
 * Every SELECT has a snapshot until it ends, and the executor's cannot be taken from it.  But a
 * statement that is nothing but a call of rivet_run() reads no table, and rivet's own queries take
 * new snapshots.  So the process may stop advertising its xmin; the next snapshot sets a new one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "fmgr.h"
#include "nodes/plannodes.h"
#include "storage/proc.h"
#include "tcop/pquery.h"
#include "utils/snapmgr.h"

#include "job/idle_snapshot.h"

extern Datum rivet_run(PG_FUNCTION_ARGS);
extern Datum rivet_retry(PG_FUNCTION_ARGS);
extern Datum rivet_wait(PG_FUNCTION_ARGS);

static bool
is_plain_value(const Node *node)
{
	return IsA(node, Const) || IsA(node, Param) || IsA(node, Var);
}

/* The one expression that the plan computes, or NULL. */
static const Node *
only_expression(const Plan *plan)
{
	const List *functions;
	ListCell *cell;

	if (plan->qual != NIL || plan->initPlan != NIL || plan->lefttree != NULL)
		return NULL;
	if (IsA(plan, Result) && ((const Result *) plan)->resconstantqual == NULL &&
		list_length(plan->targetlist) == 1)
		return (Node *) linitial_node(TargetEntry, plan->targetlist)->expr;
	if (!IsA(plan, FunctionScan))
		return NULL;

	foreach(cell, plan->targetlist)
	{
		if (!is_plain_value((Node *) lfirst_node(TargetEntry, cell)->expr))
			return NULL;
	}
	functions = ((const FunctionScan *) plan)->functions;
	return list_length(functions) == 1 ? linitial_node(RangeTblFunction, functions)->funcexpr
									   : NULL;
}

static bool
only_waits(const Node *expression)
{
	const FuncExpr *call = (const FuncExpr *) expression;
	FmgrInfo function;
	ListCell *cell;

	if (expression == NULL || !IsA(expression, FuncExpr))
		return false;
	foreach(cell, call->args)
	{
		if (!is_plain_value(lfirst(cell)))
			return false;
	}
	fmgr_info(call->funcid, &function);
	return function.fn_addr == rivet_run || function.fn_addr == rivet_retry ||
		   function.fn_addr == rivet_wait;
}

/* A portal that has a name may be a cursor, within some statement that will go on. */
void
idle_snapshot_withdraw(void)
{
	if (!TransactionIdIsValid(MyProc->xmin) || ActivePortal == NULL ||
		ActivePortal->name[0] != '\0' || ActivePortal->strategy != PORTAL_ONE_SELECT ||
		IsolationUsesXactSnapshot() ||
		!only_waits(only_expression(PortalGetPrimaryStmt(ActivePortal)->planTree)))
		return;

	InvalidateCatalogSnapshot();
	if (ThereAreNoPriorRegisteredSnapshots())
		MyProc->xmin = InvalidTransactionId;
}
