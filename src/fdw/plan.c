/*
 * plan.c
 *		Planning the scan of a Spanner table.
 *
 * What can be pushed down depends on the dialect and on the remote columns' types, so planning asks
 * Spanner, unless it has just done so.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"

#include "fdw/condition.h"
#include "fdw/plan.h"

/* Spanner does not say how large a table is. */
#define DEFAULT_ROWS 20000

#define QUERY_COST 25.0
#define ROW_COST 0.1
#define SORT_FACTOR 1.02

typedef struct TablePlan
{
	MappedTable *table;
	Bitmapset *used;
	List *outputs; /* the planner later replaces the relation's own list */
	List *local;   /* of its own RestrictInfos */
} TablePlan;

/* What a ForeignPath's fdw_private holds. */
typedef enum PathField
{
	PATH_ORDER,
	PATH_LIMIT, /* two expressions, or NIL */
} PathField;

static Bitmapset *
columns_in(const RelOptInfo *rel, TupleDesc description, List *expressions)
{
	Bitmapset *named = NULL;
	Bitmapset *columns = NULL;

	pull_varattnos((Node *) expressions, rel->relid, &named);
	for (int attnum = 1; attnum <= description->natts; attnum++)
	{
		if (!TupleDescAttr(description, attnum - 1)->attisdropped &&
			(bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, named) ||
			 bms_is_member(0 - FirstLowInvalidHeapAttributeNumber, named)))
			columns = bms_add_member(columns, attnum);
	}
	return columns;
}

static MappedTable *
map_for_planning(const RelOptInfo *rel, Relation relation, const Bitmapset *used)
{
	Lease *lease =
		lease_begin(rel->serverid, OidIsValid(rel->userid) ? rel->userid : GetUserId(), NULL);
	MappedTable *table = table_map(lease, relation, used);

	table_detach(table);
	lease_end(lease);
	return table;
}

/* Whether the clauses give each column of the primary key one value. */
static bool
finds_one_row(const MappedTable *table, const List *conditions)
{
	Bitmapset *fixed = NULL;
	ListCell *cell;

	foreach(cell, conditions)
	{
		const List *test = lfirst(cell);

		if (IsA(test, IntList) && list_nth_int(test, TEST_KIND) == TEST_VALUE &&
			list_nth_int(test, TEST_OPERATOR) == COMPARE_EQUAL &&
			table->columns[list_nth_int(test, TEST_COLUMN)].is_key)
			fixed = bms_add_member(fixed, list_nth_int(test, TEST_COLUMN));
	}
	return table->nkeys > 0 && bms_num_members(fixed) == table->nkeys;
}

/* Returns the RestrictInfos that Spanner takes, and adds the others to *local. */
static List *
split_clauses(Pushdown *pushdown, List *clauses, List **local)
{
	List *pushed = NIL;
	ListCell *cell;

	foreach(cell, clauses)
	{
		RestrictInfo *clause = lfirst_node(RestrictInfo, cell);

		if (clause->pseudoconstant)
			continue;
		if (pushdown_add(pushdown, clause->clause))
			pushed = lappend(pushed, clause);
		else
			*local = lappend(*local, clause);
	}
	return pushed;
}

static void
estimate_size(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	TablePlan *plan = palloc0(sizeof(TablePlan));
	Relation relation = table_open(relid, NoLock);
	Pushdown pushdown = {.rel = rel};

	plan->outputs = list_copy(rel->reltarget->exprs);
	plan->used = columns_in(
		rel, RelationGetDescr(relation),
		list_concat(extract_actual_clauses(rel->baserestrictinfo, false), plan->outputs));
	pushdown.table = plan->table = map_for_planning(rel, relation, plan->used);
	split_clauses(&pushdown, rel->baserestrictinfo, &plan->local);
	table_close(relation, NoLock);

	rel->fdw_private = plan;
	rel->tuples = DEFAULT_ROWS;
	set_baserel_size_estimates(root, rel);
	if (finds_one_row(plan->table, pushdown.conditions))
		rel->rows = 1;
}

static void
add_scan_path(PlannerInfo *root, RelOptInfo *rel, List *pathkeys, Relids outer)
{
	TablePlan *plan = rel->fdw_private;
	ParamPathInfo *join = get_baserel_parampathinfo(root, rel, outer);
	List *order = pushdown_order(plan->table, rel, pathkeys);
	Pushdown pushdown = {plan->table, rel};
	List *local = NIL;
	List *pushed = split_clauses(
		&pushdown, list_concat_copy(rel->baserestrictinfo, join ? join->ppi_clauses : NIL), &local);
	double rows = join != NULL ? join->ppi_rows : rel->rows;
	double sent =
		rel->tuples * clauselist_selectivity(root, pushed, (int) rel->relid, JOIN_INNER, NULL);
	Cost cost;

	if (pathkeys != NIL && order == NIL)
		return;
	if (finds_one_row(plan->table, pushdown.conditions))
		rows = sent = 1;
	cost = QUERY_COST + sent * ROW_COST * (order != NIL ? SORT_FACTOR : 1);
	add_path(rel, (Path *) compat_foreign_path(root, rel, NULL, rows, QUERY_COST, cost, pathkeys,
											   outer, list_make2(order, NIL)));
}

static bool
is_given_column(PlannerInfo *root, RelOptInfo *rel, EquivalenceClass *class,
				EquivalenceMember *member, void *attnum)
{
	Var *var = pushdown_column(rel, (Node *) member->em_expr);

	return var != NULL && var->varattno == *(int *) attnum;
}

/* A scan for each outer row, with that row's values as parameters. */
static void
add_lookup_paths(PlannerInfo *root, RelOptInfo *rel)
{
	TablePlan *plan = rel->fdw_private;
	List *clauses = list_copy(rel->joininfo);
	ListCell *cell;

	for (int attnum = -1;
		 rel->has_eclass_joins && (attnum = bms_next_member(plan->used, attnum)) >= 0;)
		clauses = list_concat(
			clauses, generate_implied_equalities_for_column(root, rel, is_given_column, &attnum,
															rel->lateral_referencers));
	foreach(cell, clauses)
	{
		RestrictInfo *clause = lfirst_node(RestrictInfo, cell);
		Pushdown pushdown = {plan->table, rel};

		if (join_clause_is_movable_to(clause, rel) && pushdown_add(&pushdown, clause->clause))
			add_scan_path(root, rel, NIL,
						  bms_del_member(bms_union(clause->clause_relids, rel->lateral_relids),
										 (int) rel->relid));
	}
}

static void
add_paths(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	add_scan_path(root, rel, NIL, rel->lateral_relids);
	if (root->query_pathkeys != NIL)
		add_scan_path(root, rel, root->query_pathkeys, rel->lateral_relids);
	add_lookup_paths(root, rel);
}

/* The relation, if the query only filters, sorts and limits the rows of one of our tables. */
static RelOptInfo *
only_table(PlannerInfo *root)
{
	const Query *query = root->parse;
	RelOptInfo *rel;
	int index;

	if (query->commandType != CMD_SELECT || query->rowMarks != NIL || query->hasAggs ||
		query->hasWindowFuncs || query->hasTargetSRFs || query->groupClause != NIL ||
		query->groupingSets != NIL || query->distinctClause != NIL || root->hasHavingQual ||
		query->setOperations != NULL || query->limitOption == LIMIT_OPTION_WITH_TIES ||
		contain_volatile_functions((Node *) root->processed_tlist) ||
		!bms_get_singleton_member(root->all_baserels, &index))
		return NULL;
	rel = find_base_rel(root, index);
	return rel->fdwroutine != NULL && rel->fdwroutine->GetForeignRelSize == estimate_size &&
				   rel->fdw_private != NULL && !IS_DUMMY_REL(rel)
			   ? rel
			   : NULL;
}

static Node *
count_or_null(Node *count)
{
	return count != NULL ? count : (Node *) makeNullConst(INT8OID, -1, InvalidOid);
}

static void
add_limit_path(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input, RelOptInfo *output,
			   void *argument)
{
	const FinalPathExtraData *extra = argument;
	List *limit =
		list_make2(count_or_null(root->parse->limitCount), count_or_null(root->parse->limitOffset));
	RelOptInfo *rel;
	TablePlan *plan;
	List *order;
	double rows;
	Cost startup = QUERY_COST;
	Cost total = QUERY_COST;

	if (stage != UPPERREL_FINAL || !extra->limit_needed || (rel = only_table(root)) == NULL)
		return;
	plan = rel->fdw_private;
	order = pushdown_order(plan->table, rel, root->sort_pathkeys);
	if (plan->local != NIL || (order == NIL && root->sort_pathkeys != NIL) ||
		!pushdown_is_value(rel, (Node *) limit))
		return;

	/* Spanner can only gain by knowing the limit, so the rows are made to cost nothing. */
	rows = rel->rows;
	adjust_limit_rows_costs(&rows, &startup, &total, extra->offset_est, extra->count_est);
	add_path(output, (Path *) compat_foreign_path(
						 root, rel, root->upper_targets[UPPERREL_FINAL], rows, QUERY_COST / 2,
						 QUERY_COST / 2, root->sort_pathkeys, NULL, list_make2(order, limit)));
}

static List *
members_of(const Bitmapset *set)
{
	List *members = NIL;

	for (int member = -1; (member = bms_next_member(set, member)) >= 0;)
		members = lappend_int(members, member);
	return members;
}

static ForeignScan *
make_plan(PlannerInfo *root, RelOptInfo *rel, Oid relid, ForeignPath *path, List *targets,
		  List *clauses, Plan *outer)
{
	TablePlan *plan = rel->fdw_private;
	Relation relation = table_open(relid, NoLock);
	List *limit = list_nth(path->fdw_private, PATH_LIMIT);
	Pushdown pushdown = {plan->table, rel};
	List *local = NIL;
	List *pushed = extract_actual_clauses(split_clauses(&pushdown, clauses, &local), false);
	List *needed;
	List *private;

	local = extract_actual_clauses(local, false);
	needed = list_concat_copy(plan->outputs, local);
	private = list_make5(
		members_of(columns_in(rel, RelationGetDescr(relation), needed)),
		members_of(columns_in(rel, RelationGetDescr(relation), list_concat_copy(needed, pushed))),
		members_of(plan->used), table_fingerprint(plan->table), pushdown.conditions);
	private = lappend(private, list_nth(path->fdw_private, PATH_ORDER));
	private = lappend(private, makeBoolean(limit != NIL));
	table_close(relation, NoLock);

	return make_foreignscan(targets, local, rel->relid, list_concat(pushdown.values, limit),
							private, NIL, pushed, outer);
}

void
plan_set_routines(FdwRoutine *routine)
{
	routine->GetForeignRelSize = estimate_size;
	routine->GetForeignPaths = add_paths;
	routine->GetForeignUpperPaths = add_limit_path;
	routine->GetForeignPlan = make_plan;
}
