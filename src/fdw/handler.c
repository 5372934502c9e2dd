/*
 * handler.c
 *		Spanner's tables as foreign tables, which can only be read.
 */
#include "postgres.h"

#include "fmgr.h"
#include "nodes/pathnodes.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "fdw/import.h"
#include "fdw/plan.h"
#include "fdw/scan.h"

static List *
refuse_write(PlannerInfo *root, ModifyTable *plan, Index result, int subplan)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot change foreign table \"%s\"",
				   get_rel_name(planner_rt_fetch(result, root)->relid)),
			errdetail("rivet only reads from Spanner."),
			errhint("Change the rows with a client of Spanner's."));
}

PG_FUNCTION_INFO_V1(rivet_spanner_handler);

Datum
rivet_spanner_handler(PG_FUNCTION_ARGS)
{
	FdwRoutine *routine = makeNode(FdwRoutine);

	plan_set_routines(routine);
	scan_set_routines(routine);
	routine->ImportForeignSchema = import_schema;
	routine->PlanForeignModify = refuse_write;
	PG_RETURN_POINTER(routine);
}
