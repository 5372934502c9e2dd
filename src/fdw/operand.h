/*
 * operand.h
 *		A local value as the parameter that a Spanner column is compared with.
 */
#ifndef RIVET_FDW_OPERAND_H
#define RIVET_FDW_OPERAND_H

#include "fdw/table.h"

/* Where a value lies, in PostgreSQL's order, among those that the column can hold. */
typedef enum Fit
{
	FIT_EXACT,
	FIT_BETWEEN, /* two of them; the parameter is the lower */
	FIT_BELOW_ALL,
	FIT_ABOVE_ALL,
	FIT_NAN,
	FIT_UNKNOWN, /* Spanner cannot be told of it */
} Fit;

typedef struct Operand
{
	Fit fit;
	SpannerParam *param; /* without a name; has a value only for the first two fits */
	size_t size;		 /* about what it adds to a request */

	/*
	 * For a timestamp: the next microsecond, or NULL if Spanner has none.  Everything from `param`
	 * up to here arrives as the same value.
	 */
	SpannerParam *next;
} Operand;

/* Whether operand_of() takes values of this base type for the column. */
extern bool operand_type_suits(const MappedColumn *column, Oid typid);

extern Operand operand_of(const MappedColumn *column, Oid typid, Datum value);

#endif
