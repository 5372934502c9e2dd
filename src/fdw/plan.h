/*
 * plan.h
 *		Planning the scan of a Spanner table.
 */
#ifndef RIVET_FDW_PLAN_H
#define RIVET_FDW_PLAN_H

#include "foreign/fdwapi.h"

/* What a ForeignScan's fdw_private holds. */
typedef enum PlanField
{
	PLAN_WANTED,  /* attribute numbers; see ScanQuery */
	PLAN_CHECKED, /* likewise */
	PLAN_USED,	  /* likewise, for table_map() */
	PLAN_FINGERPRINT,
	PLAN_CONDITIONS,
	PLAN_ORDER,
	PLAN_HAS_LIMIT, /* then the limit and the offset end fdw_exprs */
} PlanField;

extern void plan_set_routines(FdwRoutine *routine);

#endif
