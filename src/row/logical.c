/*
 * logical.c
 *		The logical type of each PostgreSQL type.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/pg_locale.h"

#include "base/text.h"
#include "row/logical.h"

#define MONEY_DIGITS 19

LogicalType *
logical_type(LogicalKind kind)
{
	LogicalType *type = palloc0(sizeof(LogicalType));

	type->kind = kind;
	return type;
}

LogicalType *
logical_list_of(LogicalType *element)
{
	LogicalType *type = logical_type(LOGICAL_LIST);

	type->members = list_make1(element);
	return type;
}

const char *
logical_field_name(const char *source_name, const TypeSystem *system)
{
	return system->field_name(text_to_utf8(source_name));
}

static LogicalType *
narrow_type(LogicalKind kind, int bits, const TypeSystem *system)
{
	LogicalType *type = logical_type(kind);

	type->narrow_bits = system->has_narrow_numbers ? bits : 0;
	return type;
}

static LogicalType *
decimal_type(int integer_digits, int scale, const TypeSystem *system)
{
	LogicalType *type = logical_type(LOGICAL_STRING);

	if (integer_digits <= system->max_integer_digits && scale <= system->max_scale &&
		(system->max_precision == 0 || integer_digits + scale <= system->max_precision))
		*type = (LogicalType){LOGICAL_DECIMAL, .precision = integer_digits + scale, .scale = scale};
	return type;
}

bool
logical_numeric_limits(int32 typmod, int *integer_digits, int *scale)
{
	int declared_scale;

	if (typmod < VARHDRSZ)
		return false;

	/* The scale has 11 bits and a sign, and may exceed the precision. */
	declared_scale = (((typmod - VARHDRSZ) & 0x7FF) ^ 0x400) - 0x400;
	*integer_digits = Max(((typmod - VARHDRSZ) >> 16) - declared_scale, 0);
	*scale = Max(declared_scale, 0);
	return true;
}

static LogicalType *
numeric_type(int32 typmod, const TypeSystem *system)
{
	int integer_digits = system->max_integer_digits;
	int scale = system->max_scale;

	logical_numeric_limits(typmod, &integer_digits, &scale);
	return decimal_type(integer_digits, scale, system);
}

static LogicalType *
money_type(const TypeSystem *system)
{
	int scale = (unsigned char) PGLC_localeconv()->frac_digits;

	/* As in cash_numeric(). */
	if (scale > 10)
		scale = 2;
	return decimal_type(MONEY_DIGITS - scale, scale, system);
}

LogicalType *
logical_exact_decimal(const DatumType *source, const TypeSystem *system)
{
	LogicalType *type = NULL;

	if (source->form == DATUM_MONEY)
		type = money_type(system);
	else if (source->form == DATUM_NUMERIC && source->typmod >= VARHDRSZ)
		type = numeric_type(source->typmod, system);
	return type != NULL && type->kind == LOGICAL_DECIMAL ? type : NULL;
}

static LogicalType *type_at_depth(const DatumType *source, const TypeSystem *system, int depth);

static LogicalType *
struct_type(const DatumType *source, const TypeSystem *system, int depth)
{
	LogicalType *type = logical_type(LOGICAL_JSON);
	ListCell *cell;

	if (source->members == NIL || depth >= system->max_struct_depth)
		return type;
	type->kind = LOGICAL_STRUCT;
	foreach(cell, source->members)
	{
		const DatumType *attribute = lfirst(cell);
		LogicalType *field = type_at_depth(attribute, system, depth + 1);

		field->name = logical_field_name(attribute->name, system);
		type->members = lappend(type->members, field);
	}
	return type;
}

static LogicalType *
closest_type(const DatumType *source, const TypeSystem *system, int depth)
{
	static const LogicalKind kinds[DATUM_COMPOSITE + 1] = {
		[DATUM_BOOL] = LOGICAL_BOOL,		  [DATUM_INT2] = LOGICAL_INT64,
		[DATUM_INT4] = LOGICAL_INT64,		  [DATUM_INT8] = LOGICAL_INT64,
		[DATUM_OID] = LOGICAL_INT64,		  [DATUM_FLOAT4] = LOGICAL_FLOAT64,
		[DATUM_FLOAT8] = LOGICAL_FLOAT64,	  [DATUM_BYTEA] = LOGICAL_BYTES,
		[DATUM_DATE] = LOGICAL_DATE,		  [DATUM_TIME] = LOGICAL_TIME,
		[DATUM_TIMESTAMP] = LOGICAL_DATETIME, [DATUM_TIMESTAMPTZ] = LOGICAL_TIMESTAMP,
		[DATUM_JSON] = LOGICAL_JSON,		  [DATUM_JSONB] = LOGICAL_JSON,
	};
	LogicalType *element;

	switch (source->form)
	{
		case DATUM_INT2:
		case DATUM_INT4:
		case DATUM_FLOAT4:
			return narrow_type(kinds[source->form], source->length * BITS_PER_BYTE, system);
		case DATUM_NUMERIC:
			return numeric_type(source->typmod, system);
		case DATUM_MONEY:
			return money_type(system);
		case DATUM_COMPOSITE:
			return struct_type(source, system, depth);
		case DATUM_ARRAY:
			/* The element is an array if it is a domain over one. */
			element = type_at_depth(linitial(source->members), system, depth);
			return element->kind == LOGICAL_LIST ? logical_type(LOGICAL_JSON)
												 : logical_list_of(element);
		default:
			StaticAssertStmt(LOGICAL_STRING == 0, "forms that are not listed are strings");
			return logical_type(kinds[source->form]);
	}
}

static LogicalType *
type_at_depth(const DatumType *source, const TypeSystem *system, int depth)
{
	LogicalType *type = closest_type(source, system, depth);

	return (system->kinds_as_string & 1 << type->kind) != 0 ? logical_type(LOGICAL_STRING) : type;
}

LogicalType *
logical_type_for(const DatumType *source, const TypeSystem *system)
{
	return type_at_depth(source, system, 1);
}

const ValueFault *
logical_fault(const TypeSystem *system, int sqlstate, LogicalKind instead, const char *problem, ...)
{
	ValueFault *fault = palloc(sizeof(ValueFault));
	char sentence[256];
	va_list arguments;

	va_start(arguments, problem);
	vsnprintf(sentence, sizeof(sentence), problem, arguments);
	va_end(arguments);

	fault->sqlstate = sqlstate;
	fault->problem = pstrdup(sentence);
	fault->remedy = psprintf("Correct the value, or give the column \"type\": \"%s\" in the sink's "
							 "\"columns\".  With \"invalid\": \"null\" there, such values are left "
							 "out instead.",
							 system->type_name(logical_type(instead)));
	return fault;
}
