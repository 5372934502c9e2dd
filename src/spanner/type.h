/*
 * type.h
 *		Spanner's types, as a result's metadata gives them.
 */
#ifndef RIVET_SPANNER_TYPE_H
#define RIVET_SPANNER_TYPE_H

#include "spanner/wire.h"

typedef enum SpannerCode
{
	SPANNER_UNTYPED = 0,
	SPANNER_BOOL = 1,
	SPANNER_INT64 = 2,
	SPANNER_FLOAT64 = 3,
	SPANNER_TIMESTAMP = 4,
	SPANNER_DATE = 5,
	SPANNER_STRING = 6,
	SPANNER_BYTES = 7,
	SPANNER_ARRAY = 8,
	SPANNER_STRUCT = 9,
	SPANNER_NUMERIC = 10,
	SPANNER_JSON = 11,
	SPANNER_PROTO = 13,
	SPANNER_ENUM = 14,
	SPANNER_FLOAT32 = 15,
	SPANNER_INTERVAL = 16,
	SPANNER_UUID = 17,
} SpannerCode;

#define SPANNER_PG_NUMERIC 2

typedef struct SpannerType SpannerType;

typedef struct SpannerField
{
	const char *name; /* valid UTF-8; may be empty or repeated */
	const SpannerType *type;
} SpannerField;

struct SpannerType
{
	int code; /* a SpannerCode, unless Spanner has gained a type */
	int annotation;
	const SpannerType *element; /* set for an ARRAY */
	int nfields;				/* of a STRUCT */
	SpannerField *fields;
};

/* Reads a StructType message, such as a result's row type. */
extern const SpannerType *spanner_type_read_struct(Wire message);

/* Whether values are coded alike.  Names do not count. */
extern bool spanner_type_equal(const SpannerType *a, const SpannerType *b);

#endif
