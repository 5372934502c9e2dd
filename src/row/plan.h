/*
 * plan.h
 *		Matching a source's columns to a target's, once per run and before any row.
 */
#ifndef RIVET_PLAN_H
#define RIVET_PLAN_H

#include "row/value.h"

typedef struct RowPlan
{
	const RowSchema *schema;
	const LogicalType *table; /* the existing one, or the one to create */
	List *columns;			  /* of ValuePlan, in the schema's order */
	List *dropped;			  /* from evolve_plan(): the table's columns that the source once had */
} RowPlan;

/*
 * A column takes the type that it has in `existing`, which may be NULL; or else the one that the
 * job names; or else its natural one.  Raises an error, naming `target`, if a column has no place
 * there. May change the schema through row_request_type().
 */
extern RowPlan *row_plan(RowSchema *schema, const LogicalType *existing, const TypeSystem *system,
						 const char *target);

/* The field that the column would be in a new table. */
extern LogicalType *row_wanted_field(const RowColumn *column, const TypeSystem *system);

#endif
