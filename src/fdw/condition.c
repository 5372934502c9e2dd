/*
 * condition.c
 *		Which conditions and orders mean the same to Spanner, decided when a query is planned.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/pg_locale.h"
#include "utils/typcache.h"

#include "fdw/condition.h"
#include "fdw/operand.h"

/* Spanner allows 1,000 operators, nested 75 deep.  A test takes up to four. */
#define MAX_TESTS 200
#define MAX_DEPTH 25

Var *
pushdown_column(const RelOptInfo *rel, Node *node)
{
	while (IsA(node, RelabelType))
		node = (Node *) ((RelabelType *) node)->arg;
	if (IsA(node, Var) && (Index) ((Var *) node)->varno == rel->relid &&
		((Var *) node)->varlevelsup == 0 && ((Var *) node)->varattno > 0)
		return (Var *) node;
	return NULL;
}

static bool
depends_on_row(Node *node, void *rel)
{
	if (node == NULL)
		return false;
	if (IsA(node, Var))
		return (Index) ((Var *) node)->varno == ((RelOptInfo *) rel)->relid;
	return IsA(node, PlaceHolderVar) || expression_tree_walker(node, depends_on_row, rel);
}

bool
pushdown_is_value(const RelOptInfo *rel, Node *expression)
{
	return !depends_on_row(expression, unconstify(RelOptInfo *, rel)) &&
		   !contain_volatile_functions(expression) && !contain_subplans(expression);
}

/*
 * Spanner compares strings by code point.  Several of those may become one character of a multibyte
 * encoding, and few encodings keep their order.
 */
static bool
collation_agrees(const MappedColumn *column, Oid collation, bool needs_order)
{
	int encoding = GetDatabaseEncoding();

	if (column->compares_as != SPANNER_STRING)
		return true;
	if (!OidIsValid(collation))
		return false;
	if (needs_order)
		return (encoding == PG_UTF8 || encoding == PG_SQL_ASCII || encoding == PG_LATIN1) &&
			   compat_collation_is_c(collation);
	return (encoding == PG_UTF8 || pg_encoding_max_length(encoding) == 1) &&
		   get_collation_isdeterministic(collation);
}

static Oid
usual_order(const Var *var)
{
	return lookup_type_cache(getBaseType(var->vartype), TYPECACHE_BTREE_OPFAMILY)->btree_opf;
}

/* What the operator does with the column on its left, or 0. */
static int
comparison_of(const Pushdown *pushdown, const Var *var, Oid operator, Oid collation)
{
	const MappedColumn *column = &pushdown->table->columns[var->varattno];
	int comparison;

	if (!OidIsValid(operator) || operator>= FirstGenbkiObjectId ||
								 column->compares_as == SPANNER_UNTYPED)
		return 0;
	comparison = get_op_opfamily_strategy(operator, usual_order(var));
	if (get_op_opfamily_strategy(get_negator(operator), usual_order(var)) == COMPARE_EQUAL)
		comparison = COMPARE_UNEQUAL;
	return collation_agrees(column, collation,
							comparison != COMPARE_EQUAL && comparison != COMPARE_UNEQUAL)
			   ? comparison
			   : 0;
}

/* Whether values that are equal here may differ in Spanner: by nanoseconds, a sign, or as NaNs. */
static bool
has_near_equals(const MappedColumn *column)
{
	return column->compares_as == SPANNER_TIMESTAMP || column->compares_as == SPANNER_FLOAT32 ||
		   column->compares_as == SPANNER_FLOAT64;
}

/* Google's emulator refuses lists of the PostgreSQL dialect's numeric; its order is untested. */
static bool
can_list_and_sort(const MappedTable *table, const MappedColumn *column)
{
	return column->compares_as != SPANNER_UNTYPED &&
		   (column->compares_as != SPANNER_NUMERIC || table->dialect == DIALECT_GOOGLESQL);
}

static List *
value_test(Pushdown *pushdown, TestKind kind, const Var *var, int comparison, Node *value)
{
	Oid typid = getBaseType(exprType(value));

	if (kind == TEST_LIST)
		typid = getBaseType(get_element_type(typid));
	if (comparison == 0 || !operand_type_suits(&pushdown->table->columns[var->varattno], typid) ||
		!pushdown_is_value(pushdown->rel, value))
		return NIL;
	pushdown->values = lappend(pushdown->values, value);
	return list_make4_int(kind, var->varattno, comparison, list_length(pushdown->values) - 1);
}

static List *
pattern_test(Pushdown *pushdown, Oid function, List *arguments, Oid collation)
{
	Var *var;

	if (function != F_TEXTLIKE && function != F_TEXTNLIKE && function != F_STARTS_WITH)
		return NIL;
	var = pushdown_column(pushdown->rel, linitial(arguments));
	if (var == NULL ||
		!collation_agrees(&pushdown->table->columns[var->varattno], collation, false))
		return NIL;
	return value_test(pushdown, function == F_STARTS_WITH ? TEST_PREFIX : TEST_LIKE, var,
					  function == F_TEXTNLIKE ? COMPARE_UNEQUAL : COMPARE_EQUAL,
					  lsecond(arguments));
}

static List *
comparison_test(Pushdown *pushdown, const OpExpr *clause)
{
	const MappedColumn *columns = pushdown->table->columns;
	Var *left = pushdown_column(pushdown->rel, linitial(clause->args));
	Var *right = pushdown_column(pushdown->rel, lsecond(clause->args));
	Var *var = left != NULL ? left : right;
	int comparison;

	if (var == NULL)
		return NIL;
	comparison = comparison_of(pushdown, var, left ? clause->opno : get_commutator(clause->opno),
							   clause->inputcollid);
	if (left == NULL || right == NULL)
		return value_test(pushdown, TEST_VALUE, var, comparison,
						  left != NULL ? lsecond(clause->args) : linitial(clause->args));
	if (comparison == 0 || has_near_equals(&columns[left->varattno]) ||
		columns[left->varattno].compares_as != columns[right->varattno].compares_as)
		return NIL;
	return list_make4_int(TEST_OTHER_COLUMN, left->varattno, comparison, right->varattno);
}

static List *
operator_test(Pushdown *pushdown, const OpExpr *clause)
{
	List *test;

	if (list_length(clause->args) != 2)
		return NIL;
	test = pattern_test(pushdown, get_opcode(clause->opno), clause->args, clause->inputcollid);
	return test != NIL ? test : comparison_test(pushdown, clause);
}

static List *
list_test(Pushdown *pushdown, const ScalarArrayOpExpr *clause)
{
	Var *var = pushdown_column(pushdown->rel, linitial(clause->args));
	int comparison = clause->useOr ? COMPARE_EQUAL : COMPARE_UNEQUAL;

	if (var == NULL ||
		!can_list_and_sort(pushdown->table, &pushdown->table->columns[var->varattno]) ||
		has_near_equals(&pushdown->table->columns[var->varattno]) ||
		comparison_of(pushdown, var, clause->opno, clause->inputcollid) != comparison)
		return NIL;
	return value_test(pushdown, TEST_LIST, var, comparison, lsecond(clause->args));
}

static List *
boolean_test(const Pushdown *pushdown, Node *argument, BoolTestType type)
{
	Var *var = pushdown_column(pushdown->rel, argument);

	if (var == NULL || pushdown->table->columns[var->varattno].compares_as != SPANNER_BOOL)
		return NIL;
	if (type == IS_UNKNOWN || type == IS_NOT_UNKNOWN)
		return list_make3_int(TEST_NULL, var->varattno, type == IS_UNKNOWN ? IS_NULL : IS_NOT_NULL);
	return list_make3_int(TEST_BOOLEAN, var->varattno, type);
}

/* A conversion may make NULL of JSON's null. */
static List *
null_test(const Pushdown *pushdown, const NullTest *clause)
{
	Var *var = pushdown_column(pushdown->rel, (Node *) clause->arg);

	if (var == NULL || clause->argisrow ||
		(pushdown->table->columns[var->varattno].type->code == SPANNER_JSON &&
		 var->vartype != JSONBOID))
		return NIL;
	return list_make3_int(TEST_NULL, var->varattno, clause->nulltesttype);
}

/* The planner has already moved each NOT down to a test, and into its operator if it could. */
static List *
test_of(Pushdown *pushdown, Node *clause)
{
	if (++pushdown->ntests > MAX_TESTS)
		return NIL;
	if (IsA(clause, OpExpr))
		return operator_test(pushdown, (OpExpr *) clause);
	if (IsA(clause, ScalarArrayOpExpr))
		return list_test(pushdown, (ScalarArrayOpExpr *) clause);
	if (IsA(clause, NullTest))
		return null_test(pushdown, (NullTest *) clause);
	if (IsA(clause, FuncExpr))
		return pattern_test(pushdown, ((FuncExpr *) clause)->funcid, ((FuncExpr *) clause)->args,
							((FuncExpr *) clause)->inputcollid);
	if (IsA(clause, BooleanTest))
		return boolean_test(pushdown, (Node *) ((BooleanTest *) clause)->arg,
							((BooleanTest *) clause)->booltesttype);
	if (is_notclause(clause))
		return boolean_test(pushdown, (Node *) get_notclausearg(clause), IS_FALSE);
	return boolean_test(pushdown, clause, IS_TRUE);
}

static List *
condition_of(Pushdown *pushdown, Node *clause, int depth)
{
	List *condition;
	ListCell *cell;

	if (!is_andclause(clause) && !is_orclause(clause))
		return test_of(pushdown, clause);
	if (depth == MAX_DEPTH)
		return NIL;
	condition = list_make1(makeInteger(((BoolExpr *) clause)->boolop));
	foreach(cell, ((BoolExpr *) clause)->args)
	{
		List *argument = condition_of(pushdown, lfirst(cell), depth + 1);

		if (argument == NIL)
			return NIL;
		condition = lappend(condition, argument);
	}
	return condition;
}

bool
pushdown_add(Pushdown *pushdown, Expr *clause)
{
	int nvalues = list_length(pushdown->values);
	int ntests = pushdown->ntests;
	List *condition = condition_of(pushdown, (Node *) clause, 0);

	if (condition != NIL)
		pushdown->conditions = lappend(pushdown->conditions, condition);
	else
	{
		pushdown->values = list_truncate(pushdown->values, nvalues);
		pushdown->ntests = ntests;
	}
	return condition != NIL;
}

static List *
sort_key(const MappedTable *table, const RelOptInfo *rel, const PathKey *key, bool is_last)
{
	ListCell *cell;

	foreach(cell, key->pk_eclass->ec_members)
	{
		Var *var = pushdown_column(rel, (Node *) lfirst_node(EquivalenceMember, cell)->em_expr);
		const MappedColumn *column = var != NULL ? &table->columns[var->varattno] : NULL;

		/* A later key would not get to order the rows that tie only here. */
		if (column != NULL && can_list_and_sort(table, column) &&
			(is_last || !has_near_equals(column)) && key->pk_opfamily == usual_order(var) &&
			collation_agrees(column, key->pk_eclass->ec_collation, true))
			return list_make3_int(var->varattno, compat_pathkey_descends(key), key->pk_nulls_first);
	}
	return NIL;
}

List *
pushdown_order(const MappedTable *table, const RelOptInfo *rel, List *pathkeys)
{
	List *order = NIL;
	ListCell *cell;

	foreach(cell, pathkeys)
	{
		List *key = sort_key(table, rel, lfirst(cell), lnext(pathkeys, cell) == NULL);

		if (key == NIL)
			return NIL;
		order = lappend(order, key);
	}
	return order;
}
