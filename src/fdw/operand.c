/*
 * operand.c
 *		A local value as the parameter that a Spanner column is compared with.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "base/text.h"
#include "fdw/operand.h"
#include "row/cursor_value.h"
#include "row/datum.h"
#include "row/decimal.h"
#include "spanner/parse.h"

/* The PostgreSQL dialect's numeric is not the same everywhere beyond this, on either side. */
#define MAX_PG_NUMERIC_DIGITS 1000

#define FIRST_DAY (date2j(1, 1, 1) - POSTGRES_EPOCH_JDATE)
#define END_DAY (date2j(10000, 1, 1) - POSTGRES_EPOCH_JDATE)

bool
operand_type_suits(const MappedColumn *column, Oid typid)
{
	switch (column->compares_as)
	{
		case SPANNER_BOOL:
			return typid == BOOLOID;
		case SPANNER_INT64:
			return typid == INT2OID || typid == INT4OID || typid == INT8OID;
		case SPANNER_FLOAT32:
		case SPANNER_FLOAT64:
			return typid == FLOAT4OID || typid == FLOAT8OID;
		case SPANNER_NUMERIC:
			return typid == NUMERICOID;
		case SPANNER_STRING:
			return typid == TEXTOID || typid == VARCHAROID;
		case SPANNER_BYTES:
			return typid == BYTEAOID;
		case SPANNER_DATE:
			return typid == DATEOID;
		case SPANNER_TIMESTAMP:
			return typid == TIMESTAMPTZOID || typid == TIMESTAMPOID || typid == DATEOID;
		case SPANNER_UUID:
			return typid == UUIDOID;
		default:
			return false;
	}
}

static char *
output_of(Oid typid, Datum value)
{
	Oid output;
	bool is_varlena;

	getTypeOutputInfo(typid, &output, &is_varlena);
	return OidOutputFunctionCall(output, value);
}

static char *
time_text(Oid typid, Datum value)
{
	CursorType type = cursor_type("", typid, InvalidOid, true);

	return cursor_value_format(&type, &(CursorValue){value});
}

/* Even a FLOAT32 column is compared with a double, as it is here. */
static Fit
fit_float(SpannerParam *param, double number)
{
	param->type.code = SPANNER_FLOAT64;
	if (isnan(number))
		return FIT_NAN;
	if (isinf(number))
		spanner_param_set_text(param, number > 0 ? "Infinity" : "-Infinity");
	else
		spanner_param_set_number(param, number);
	return FIT_EXACT;
}

static Fit
fit_pg_numeric(SpannerParam *param, Datum value)
{
	Decimal decimal;

	if (!decimal_from_numeric(value, &decimal) ||
		Max(decimal_integer_digits(&decimal), decimal.scale) > MAX_PG_NUMERIC_DIGITS)
		return FIT_UNKNOWN;
	spanner_param_set_text(param, output_of(NUMERICOID, value));
	return FIT_EXACT;
}

static Fit
fit_numeric(SpannerParam *param, Datum value)
{
	Decimal decimal;
	bool is_exact;
	Datum floor;

	if (!decimal_from_numeric(value, &decimal) ||
		decimal_integer_digits(&decimal) > SPANNER_NUMERIC_PRECISION - SPANNER_NUMERIC_SCALE)
		return output_of(NUMERICOID, value)[0] == '-' ? FIT_BELOW_ALL : FIT_ABOVE_ALL;

	is_exact = decimal_needed_scale(&decimal) <= SPANNER_NUMERIC_SCALE;
	floor = DirectFunctionCall2(numeric_trunc, value, Int32GetDatum(SPANNER_NUMERIC_SCALE));
	if (!is_exact && decimal.negative)
	{
		Numeric step = int64_div_fast_to_numeric(1, SPANNER_NUMERIC_SCALE);
		Fit fit =
			fit_numeric(param, DirectFunctionCall2(numeric_sub, floor, NumericGetDatum(step)));

		return fit == FIT_EXACT ? FIT_BETWEEN : fit;
	}
	spanner_param_set_text(param, output_of(NUMERICOID, floor));
	return is_exact ? FIT_EXACT : FIT_BETWEEN;
}

static Fit
fit_text(SpannerParam *param, const text *value)
{
	Span utf8 = {VARDATA_ANY(value), (int) VARSIZE_ANY_EXHDR(value)};

	if (!datum_text_to_utf8(&utf8))
		return FIT_UNKNOWN;
	spanner_param_set_utf8(param, wire_of(utf8.data, utf8.length));
	return FIT_EXACT;
}

static Fit
fit_bytes(SpannerParam *param, const bytea *value)
{
	spanner_param_set_text(param, text_base64(VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value)));
	return FIT_EXACT;
}

static Fit
fit_date(SpannerParam *param, DateADT date)
{
	if (date < FIRST_DAY || date >= END_DAY)
		return date < 0 ? FIT_BELOW_ALL : FIT_ABOVE_ALL;
	spanner_param_set_text(param, time_text(DATEOID, DateADTGetDatum(date)));
	return FIT_EXACT;
}

static Fit
fit_timestamp(SpannerParam *param, TimestampTz time)
{
	if (time < FIRST_DAY * USECS_PER_DAY || time >= END_DAY * USECS_PER_DAY)
		return time < 0 ? FIT_BELOW_ALL : FIT_ABOVE_ALL;
	spanner_param_set_text(param, time_text(TIMESTAMPTZOID, TimestampTzGetDatum(time)));
	return FIT_EXACT;
}

static Fit
fit_microsecond(Operand *operand, Oid typid, Datum value)
{
	SpannerParam *next = spanner_param(NULL, SPANNER_TIMESTAMP);
	int overflow = 0;
	TimestampTz time = DatumGetTimestampTz(value);
	Fit fit;

	if (typid == DATEOID)
		time = date2timestamptz_opt_overflow(DatumGetDateADT(value), &overflow);
	else if (typid == TIMESTAMPOID)
		time = timestamp2timestamptz_opt_overflow(time, &overflow);

	fit = fit_timestamp(operand->param, time);
	if (fit == FIT_EXACT && fit_timestamp(next, time + 1) == FIT_EXACT)
		operand->next = next;
	return fit;
}

static Fit
fit_value(Operand *operand, const MappedColumn *column, Oid typid, Datum value)
{
	SpannerParam *param = operand->param;

	switch (column->compares_as)
	{
		case SPANNER_BOOL:
			spanner_param_set_bool(param, DatumGetBool(value));
			return FIT_EXACT;
		case SPANNER_FLOAT32:
		case SPANNER_FLOAT64:
			return fit_float(param,
							 typid == FLOAT4OID ? DatumGetFloat4(value) : DatumGetFloat8(value));
		case SPANNER_NUMERIC:
			value = NumericGetDatum(DatumGetNumeric(value));
			return column->type->annotation == SPANNER_PG_NUMERIC ? fit_pg_numeric(param, value)
																  : fit_numeric(param, value);
		case SPANNER_STRING:
			return fit_text(param, DatumGetTextPP(value));
		case SPANNER_BYTES:
			return fit_bytes(param, DatumGetByteaPP(value));
		case SPANNER_DATE:
			return fit_date(param, DatumGetDateADT(value));
		case SPANNER_TIMESTAMP:
			return fit_microsecond(operand, typid, value);
		default:
			spanner_param_set_text(param, output_of(typid, value));
			return FIT_EXACT;
	}
}

Operand
operand_of(const MappedColumn *column, Oid typid, Datum value)
{
	Operand operand = {.param = spanner_param(NULL, column->compares_as)};

	operand.param->type.type_annotation = column->type->annotation;
	operand.fit = fit_value(&operand, column, typid, value);
	operand.size = spanner__value__get_packed_size(&operand.param->value) + sizeof(int32);
	return operand;
}
