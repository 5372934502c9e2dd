/*
 * condition.h
 *		Which conditions and orders mean the same to Spanner, decided when a query is planned.
 */
#ifndef RIVET_FDW_CONDITION_H
#define RIVET_FDW_CONDITION_H

#include "access/stratnum.h"
#include "nodes/pathnodes.h"

#include "fdw/table.h"

/*
 * A plan must be made of nodes.  So a condition is a List of a BoolExprType (never NOT_EXPR) and
 * its arguments, or an integer list of the fields of a test.  With no negation above it, a test may
 * be false where PostgreSQL would find it NULL.
 */
typedef enum TestField
{
	TEST_KIND,
	TEST_COLUMN,   /* an attribute number */
	TEST_OPERATOR, /* a Comparison, NullTestType or BoolTestType */
	TEST_OPERAND,  /* an index into the values, or another attribute number */
} TestField;

typedef enum TestKind
{
	TEST_NULL,
	TEST_BOOLEAN,
	TEST_VALUE,
	TEST_OTHER_COLUMN,
	TEST_LIST, /* COMPARE_EQUAL to any, or COMPARE_UNEQUAL to all */
	TEST_LIKE, /* or NOT LIKE, for COMPARE_UNEQUAL */
	TEST_PREFIX,
} TestKind;

typedef enum Comparison
{
	COMPARE_LESS = BTLessStrategyNumber,
	COMPARE_AT_MOST = BTLessEqualStrategyNumber,
	COMPARE_EQUAL = BTEqualStrategyNumber,
	COMPARE_AT_LEAST = BTGreaterEqualStrategyNumber,
	COMPARE_GREATER = BTGreaterStrategyNumber,
	COMPARE_UNEQUAL,
} Comparison;

/* A sort key is an integer list too. */
typedef enum SortField
{
	SORT_COLUMN,
	SORT_DESCENDING,
	SORT_NULLS_FIRST,
} SortField;

typedef struct Pushdown
{
	const MappedTable *table;
	RelOptInfo *rel;
	List *conditions;
	List *values; /* expressions to evaluate when a scan starts */
	int ntests;
} Pushdown;

/* Adds the clause, if Spanner can evaluate all of it. */
extern bool pushdown_add(Pushdown *pushdown, Expr *clause);

/* The relation's own column that the expression is, or NULL. */
extern Var *pushdown_column(const RelOptInfo *rel, Node *node);

/* Whether the expression has one value for all of a scan. */
extern bool pushdown_is_value(const RelOptInfo *rel, Node *expression);

/* The sort keys for all of `pathkeys`, or NIL. */
extern List *pushdown_order(const MappedTable *table, const RelOptInfo *rel, List *pathkeys);

#endif
