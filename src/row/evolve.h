/*
 * evolve.h
 *		Planning for a target of logical types whose source may have changed; see row/drift.h.
 */
#ifndef RIVET_EVOLVE_H
#define RIVET_EVOLVE_H

#include "row/plan.h"
#include "row/sink.h"

typedef enum AlterationKind
{
	ALTER_ADD,
	ALTER_RELAX, /* let it hold NULL */
	ALTER_WIDEN,
} AlterationKind;

typedef struct Alteration
{
	AlterationKind kind;
	List *path; /* of LogicalType, as they will be: the column, and any fields down to this one */
	const char *name; /* for messages: "address.zip" */
} Alteration;

/*
 * row_plan() for the table as it will be once the sink has made the `alterations`, which it must
 * do before it sends a row.  `existing` may be NULL.  Raises an error for a change that the target
 * cannot follow.  Updates sink->memo.
 */
extern RowPlan *evolve_plan(Sink *sink, RowSchema *schema, const LogicalType *existing,
							const TypeSystem *system, const char *target, List **alterations);

/* Tells the user of the columns that the sink has added. */
extern void evolve_report(const Sink *sink, const char *target, List *alterations);

/*
 * evolve_plan() for files, which each have their own columns.  If files of earlier runs will stay
 * beside the new ones, a column may change only in ways that let them be read together.
 */
extern RowPlan *evolve_plan_files(Sink *sink, RowSchema *schema, const TypeSystem *system,
								  bool earlier_files_stay);

#endif
