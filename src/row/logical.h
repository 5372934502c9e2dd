/*
 * logical.h
 *		The few types that services store, and what each service allows in them.
 */
#ifndef RIVET_LOGICAL_H
#define RIVET_LOGICAL_H

#include "row/datum.h"
#include "row/row.h"

typedef enum LogicalKind
{
	LOGICAL_STRING,
	LOGICAL_BYTES,
	LOGICAL_BOOL,
	LOGICAL_INT64,
	LOGICAL_FLOAT64,
	LOGICAL_DECIMAL,
	LOGICAL_DATE,
	LOGICAL_TIME,
	LOGICAL_DATETIME,  /* without a zone */
	LOGICAL_TIMESTAMP, /* an instant */
	LOGICAL_JSON,
	LOGICAL_LIST,
	LOGICAL_STRUCT,

	/* No type maps to these unless the job or the target says so. */
	LOGICAL_INTERVAL,
	LOGICAL_GEOGRAPHY,
	LOGICAL_UNSUPPORTED,
} LogicalKind;

/* A table is a LOGICAL_STRUCT. */
typedef struct LogicalType
{
	LogicalKind kind;
	int precision; /* of a decimal */
	int scale;
	int narrow_bits;  /* of an integer or a float that has fewer than 64; otherwise 0 */
	int64 max_length; /* characters of a string, or bytes; 0 for any */
	List *members;	  /* of LogicalType: a list's element, or a struct's fields */

	/* Of a field. */
	const char *name; /* at the service, in UTF-8 */
	bool required;
	bool has_default;
	int position; /* from 1, if the service numbers its columns itself; otherwise 0 */
} LogicalType;

/* A service's names and limits.  No service has infinite times, 24:00:00 or a decimal NaN. */
typedef struct TypeSystem
{
	const char *service; /* in messages: "BigQuery" */
	int min_year;
	int max_year;
	int max_interval_years;
	int max_integer_digits; /* of a decimal */
	int max_scale;
	int max_precision; /* if the two together have a limit of their own; else 0 */
	int max_struct_depth;
	int max_json_depth;
	bool has_narrow_numbers; /* smallint, integer and real keep their widths */
	bool keeps_json_text;	 /* and so every digit, and repeated keys */
	int kinds_as_string; /* a bit for each kind that is a STRING unless the job or target differs */
	bool has_list_nulls; /* a list can be NULL, and so can its elements */

	/* All names are in UTF-8.  Two that fold to the same text are one name to the service. */
	const char *(*field_name)(const char *source_name);
	const char *(*fold_name)(const char *name);

	/* A type as users write it.  parse_type() raises an error that names `column`. */
	LogicalType *(*parse_type)(const char *text, const char *column);
	const char *(*type_name)(const LogicalType *type);
} TypeSystem;

extern LogicalType *logical_type(LogicalKind kind);
extern LogicalType *logical_list_of(LogicalType *element);

/* The type that values take unless the job or the target chooses another. */
extern LogicalType *logical_type_for(const DatumType *source, const TypeSystem *system);

/* The digits of a numeric on each side of its point.  Sets neither if it has no limits. */
extern bool logical_numeric_limits(int32 typmod, int *integer_digits, int *scale);

/* The decimal that holds every value of a numeric(p,s) or money, if the service has one; or NULL.
 */
extern LogicalType *logical_exact_decimal(const DatumType *source, const TypeSystem *system);

/* The service's name for a column or an attribute, whose own name is in the server's encoding. */
extern const char *logical_field_name(const char *source_name, const TypeSystem *system);

/*
 * Why a value cannot arrive.  The remedy is to send the column as `instead`, and `problem` is the
 * format of a sentence.
 */
extern const ValueFault *logical_fault(const TypeSystem *system, int sqlstate, LogicalKind instead,
									   const char *problem, ...) pg_attribute_printf(4, 5);

#endif
