/*
 * parquet_schema.c
 *		How each logical type is stored and annotated in Parquet.
 *
 * Each annotation is given in both of the format's forms, the older "converted" and the "logical".
 */
#include "postgres.h"

#include <math.h>

#include "format/parquet_schema.h"

#define INT32_DIGITS 9
#define INT64_DIGITS 18

/* The ids of SchemaElement's fields. */
enum
{
	ELEMENT_TYPE = 1,
	ELEMENT_TYPE_LENGTH,
	ELEMENT_REPETITION,
	ELEMENT_NAME,
	ELEMENT_NUM_CHILDREN,
	ELEMENT_CONVERTED_TYPE,
	ELEMENT_SCALE,
	ELEMENT_PRECISION,
	ELEMENT_LOGICAL_TYPE = 10,
};

enum
{
	REQUIRED,
	OPTIONAL,
	REPEATED,
};

typedef struct Annotation
{
	int converted; /* a ConvertedType, or -1 */
	int logical;   /* a field of the union LogicalType, or 0 for no annotation */
} Annotation;

/* The converted types of times mean UTC, so local ones have none. */
static const Annotation annotations[LOGICAL_UNSUPPORTED + 1] = {
	[LOGICAL_STRING] = {0, 1}, [LOGICAL_INTERVAL] = {0, 1},	 [LOGICAL_GEOGRAPHY] = {0, 1},
	[LOGICAL_LIST] = {3, 3},   [LOGICAL_DECIMAL] = {5, 5},	 [LOGICAL_DATE] = {6, 6},
	[LOGICAL_TIME] = {-1, 7},  [LOGICAL_DATETIME] = {-1, 8}, [LOGICAL_TIMESTAMP] = {10, 8},
	[LOGICAL_JSON] = {19, 12},
};
static const Annotation int16_annotation = {16, 10};

ParquetType
parquet_physical_type(const LogicalType *type)
{
	switch (type->kind)
	{
		case LOGICAL_BOOL:
			return PARQUET_BOOLEAN;
		case LOGICAL_INT64:
			return type->narrow_bits != 0 ? PARQUET_INT32 : PARQUET_INT64;
		case LOGICAL_FLOAT64:
			return type->narrow_bits != 0 ? PARQUET_FLOAT : PARQUET_DOUBLE;
		case LOGICAL_DECIMAL:
			if (type->precision > INT64_DIGITS)
				return PARQUET_FIXED_BYTES;
			return type->precision > INT32_DIGITS ? PARQUET_INT64 : PARQUET_INT32;
		case LOGICAL_DATE:
			return PARQUET_INT32;
		case LOGICAL_TIME:
		case LOGICAL_DATETIME:
		case LOGICAL_TIMESTAMP:
			return PARQUET_INT64;
		default:
			return PARQUET_BYTE_ARRAY;
	}
}

int
parquet_physical_width(const LogicalType *type)
{
	static const int widths[] = {
		[PARQUET_BOOLEAN] = 1, [PARQUET_INT32] = 4,	 [PARQUET_INT64] = 8,
		[PARQUET_FLOAT] = 4,   [PARQUET_DOUBLE] = 8, [PARQUET_BYTE_ARRAY] = 0,
	};
	ParquetType physical = parquet_physical_type(type);

	if (physical == PARQUET_FIXED_BYTES)
		return (int) ceil((type->precision * log2(10) + 1) / 8);
	return widths[physical];
}

static void
write_parameters(Thrift *thrift, const LogicalType *type)
{
	switch (type->kind)
	{
		case LOGICAL_INT64:
			thrift_byte(thrift, 1, (int8) type->narrow_bits);
			thrift_bool(thrift, 2, true); /* signed */
			break;
		case LOGICAL_DECIMAL:
			thrift_i32(thrift, 1, type->scale);
			thrift_i32(thrift, 2, type->precision);
			break;
		case LOGICAL_TIME:
		case LOGICAL_DATETIME:
		case LOGICAL_TIMESTAMP:
			thrift_bool(thrift, 1, type->kind == LOGICAL_TIMESTAMP); /* adjusted to UTC */
			thrift_begin(thrift, 2);								 /* the unit: */
			thrift_empty_struct(thrift, 2);							 /* microseconds */
			thrift_end(thrift);
			break;
		default:
			break;
	}
}

static void
write_annotation(Thrift *thrift, const LogicalType *type)
{
	Annotation annotation = type->narrow_bits == 16 ? int16_annotation : annotations[type->kind];

	if (annotation.logical == 0)
		return;
	if (annotation.converted >= 0)
		thrift_i32(thrift, ELEMENT_CONVERTED_TYPE, annotation.converted);
	if (type->kind == LOGICAL_DECIMAL)
	{
		thrift_i32(thrift, ELEMENT_SCALE, type->scale);
		thrift_i32(thrift, ELEMENT_PRECISION, type->precision);
	}
	thrift_begin(thrift, ELEMENT_LOGICAL_TYPE);
	thrift_begin(thrift, annotation.logical);
	write_parameters(thrift, type);
	thrift_end(thrift);
	thrift_end(thrift);
}

static void
write_group(Thrift *thrift, int repetition, const char *name, int nchildren)
{
	thrift_begin(thrift, THRIFT_ELEMENT);
	thrift_i32(thrift, ELEMENT_REPETITION, repetition);
	thrift_string(thrift, ELEMENT_NAME, name);
	thrift_i32(thrift, ELEMENT_NUM_CHILDREN, nchildren);
	thrift_end(thrift);
}

static void
write_fields(Thrift *thrift, List *plans, bool in_list)
{
	ListCell *cell;

	foreach(cell, plans)
	{
		const ValuePlan *plan = lfirst(cell);
		const LogicalType *type = plan->type;

		thrift_begin(thrift, THRIFT_ELEMENT);
		if (plan->members == NIL)
		{
			thrift_i32(thrift, ELEMENT_TYPE, parquet_physical_type(type));
			if (parquet_physical_type(type) == PARQUET_FIXED_BYTES)
				thrift_i32(thrift, ELEMENT_TYPE_LENGTH, parquet_physical_width(type));
		}
		thrift_i32(thrift, ELEMENT_REPETITION, type->required ? REQUIRED : OPTIONAL);
		thrift_string(thrift, ELEMENT_NAME, in_list ? PARQUET_ELEMENT_NAME : type->name);
		if (plan->members != NIL)
			thrift_i32(thrift, ELEMENT_NUM_CHILDREN, list_length(plan->members));
		write_annotation(thrift, type);
		thrift_end(thrift);

		if (type->kind == LOGICAL_LIST)
			write_group(thrift, REPEATED, PARQUET_LIST_NAME, 1);
		write_fields(thrift, plan->members, type->kind == LOGICAL_LIST);
	}
}

static int
count_elements(List *plans)
{
	int count = 0;
	ListCell *cell;

	foreach(cell, plans)
	{
		const ValuePlan *plan = lfirst(cell);

		count += 1 + (plan->type->kind == LOGICAL_LIST) + count_elements(plan->members);
	}
	return count;
}

void
parquet_schema_write(const RowPlan *plan, Thrift *thrift, int id)
{
	thrift_list(thrift, id, THRIFT_STRUCT, 1 + count_elements(plan->columns));
	write_group(thrift, REQUIRED, "schema", list_length(plan->columns));
	write_fields(thrift, plan->columns, false);
}
