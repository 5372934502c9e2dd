/*
 * value.h
 *		Reading a datum as a logical type: exactly, or not at all.
 *
 * Every check that a value must pass is behind value_read() and value_check_null(), so an encoder
 * only lays out what it is given.
 */
#ifndef RIVET_VALUE_H
#define RIVET_VALUE_H

#include "row/decimal.h"
#include "row/logical.h"

/* It lasts as long as the datum and the current memory context. */
typedef union Value
{
	bool boolean;
	int64 integer;
	double real;
	Decimal decimal;  /* its scale is at most the type's */
	int32 days;		  /* DATE: since 1970 */
	int64 micros;	  /* TIME: since midnight.  DATETIME and TIMESTAMP: since 1970 */
	Span bytes;		  /* BYTES; and in UTF-8 STRING, JSON, GEOGRAPHY and INTERVAL (Y-M D H:M:S.F) */
	DatumItems items; /* LIST; STRUCT, by each member's `index` */
} Value;

typedef struct ValuePlan ValuePlan;

typedef const ValueFault *(*ValueReader)(const ValuePlan *plan, Datum datum, Value *value);

struct ValuePlan
{
	ValueReader read;
	bool as_stored; /* the datum's 64 bits are the value, so `read` can be skipped */
	const DatumType *source;
	const LogicalType *type;
	const TypeSystem *system;
	List *members; /* of ValuePlan: a list's element, or the fields that the source has */
	int index;	   /* of a field: its place in the row, or in the struct's items */

	/* The first and last microsecond that the service has, in PostgreSQL's epoch. */
	int64 earliest;
	int64 latest;
};

/*
 * A plan without its members, or NULL if the one type cannot be read as the other.  A reading that
 * has to assume a time zone is allowed only if the job has `spelled` the type.
 */
extern ValuePlan *value_plan(const DatumType *source, const LogicalType *type,
							 const TypeSystem *system, bool spelled);

/* Returns NULL, or why the value cannot arrive. */
static inline const ValueFault *
value_read(const ValuePlan *plan, Datum datum, Value *value)
{
	if (!plan->as_stored)
		return plan->read(plan, datum, value);
	value->integer = DatumGetInt64(datum);
	return NULL;
}

/* Returns NULL, or why the field cannot be NULL. */
extern const ValueFault *value_check_null(const ValuePlan *plan);

#endif
