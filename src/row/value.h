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
	int64 days;		  /* DATE: since 1970 */
	int64 micros;	  /* TIME: since midnight.  DATETIME and TIMESTAMP: since 1970 */
	Span bytes;		  /* BYTES; and in UTF-8 STRING, JSON, GEOGRAPHY and INTERVAL (Y-M D H:M:S.F) */
	DatumItems items; /* LIST; STRUCT, by each member's `index` */
} Value;

typedef struct ValuePlan ValuePlan;

/* The commonest values can be had without a call to the plan's reader. */
typedef enum ValueShortcut
{
	VALUE_BY_READER,
	VALUE_DOUBLE, /* the datum's bits are the value */
	VALUE_WHOLE,  /* an integer, or a count of days or microseconds: value_read_whole() */
	VALUE_BYTES,  /* datum_bytes() is the value */
	VALUE_UUID,	  /* datum_print_uuid() gives it */
} ValueShortcut;

typedef const ValueFault *(*ValueReader)(const ValuePlan *plan, Datum datum, Value *value);

struct ValuePlan
{
	ValueReader read;
	ValueShortcut shortcut;
	const ValueFault *null_fault; /* for value_check_null() */
	const DatumType *source;
	const LogicalType *type;
	const TypeSystem *system;
	List *members; /* of ValuePlan: a list's element, or the fields that the source has */
	int index;	   /* of a field: its place in the row, or in the struct's items */

	/* The first and last microsecond that the service has, in PostgreSQL's epoch. */
	int64 earliest;
	int64 latest;

	/* For VALUE_WHOLE. */
	int unused_bits; /* of the datum */
	int64 least;	 /* datum that is valid */
	uint64 range;	 /* of those that are */
	int64 offset;	 /* from the datum to the value */
};

/*
 * A plan without its members, or NULL if the one type cannot be read as the other.  A reading that
 * has to assume a time zone is allowed only if the job has `spelled` the type.
 */
extern ValuePlan *value_plan(const DatumType *source, const LogicalType *type,
							 const TypeSystem *system, bool spelled);

/* Returns false if value_read() would give a fault. */
static inline bool
value_read_whole(const ValuePlan *plan, Datum datum, int64 *whole)
{
	uint64 stored = (int64) (datum << plan->unused_bits) >> plan->unused_bits;

	*whole = (int64) (stored + plan->offset);
	return stored - plan->least <= plan->range;
}

/* Returns NULL, or why the value cannot arrive. */
static pg_attribute_always_inline const ValueFault *
value_read(const ValuePlan *plan, Datum datum, Value *value)
{
	if (plan->shortcut == VALUE_WHOLE && likely(value_read_whole(plan, datum, &value->integer)))
		return NULL;
	if (plan->shortcut == VALUE_DOUBLE)
		value->integer = DatumGetInt64(datum);
	else if (plan->shortcut == VALUE_BYTES)
		value->bytes = datum_bytes(datum);
	else
		return plan->read(plan, datum, value);
	return NULL;
}

/* Returns NULL, or why the field cannot be NULL. */
static inline const ValueFault *
value_check_null(const ValuePlan *plan)
{
	bool is_list = plan->type->kind == LOGICAL_LIST;

	return plan->type->required || (is_list && !plan->system->has_list_nulls) ? plan->null_fault
																			  : NULL;
}

#endif
