/*
 * value.c
 *		Reading a datum as a logical type: exactly, or not at all.
 */
#include "postgres.h"

#include <math.h>

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/uuid.h"

#include "row/json_text.h"
#include "row/value.h"

#define EPOCH_DAYS (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE)
#define MOST_DAYS_PER_YEAR 366

#define FAULT(plan, sqlstate, instead, ...)                                                        \
	logical_fault((plan)->system, ERRCODE_##sqlstate, LOGICAL_##instead, __VA_ARGS__)

/* Numbers */

static const ValueFault *
read_bool(const ValuePlan *plan, Datum datum, Value *value)
{
	value->boolean = DatumGetBool(datum);
	return NULL;
}

static const ValueFault *
read_integer(const ValuePlan *plan, Datum datum, Value *value)
{
	value->integer = datum_integer(plan->source, datum);
	return NULL;
}

static const ValueFault *
read_float(const ValuePlan *plan, Datum datum, Value *value)
{
	value->real =
		plan->source->form == DATUM_FLOAT8 ? DatumGetFloat8(datum) : DatumGetFloat4(datum);
	return NULL;
}

static char *
terminated_text(const ValuePlan *plan, Datum datum)
{
	Span text = datum_text(plan->source, datum);

	return pnstrdup(text.data, text.length);
}

/* A float goes by its shortest text, because its cast keeps only 15 digits. */
static Datum
as_numeric(const ValuePlan *plan, Datum datum)
{
	if (plan->source->form == DATUM_NUMERIC)
		return datum;
	return DirectFunctionCall3(numeric_in, CStringGetDatum(terminated_text(plan, datum)),
							   ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
}

static const ValueFault *
read_decimal(const ValuePlan *plan, Datum datum, Value *value)
{
	const LogicalType *type = plan->type;
	Decimal *decimal = &value->decimal;

	if (!decimal_from_numeric(as_numeric(plan, datum), decimal))
		return FAULT(plan, NUMERIC_VALUE_OUT_OF_RANGE, STRING,
					 "%s has no NaN or infinity in type %s.", plan->system->service,
					 plan->system->type_name(type));
	if (decimal->scale > type->scale)
		decimal->scale = decimal_needed_scale(decimal);
	if (decimal->scale > type->scale ||
		decimal_integer_digits(decimal) > type->precision - type->scale)
		return FAULT(plan, NUMERIC_VALUE_OUT_OF_RANGE, STRING,
					 "The number has %d digits before the point and %d after it, and the %s column "
					 "holds %d and %d.",
					 decimal_integer_digits(decimal), decimal_needed_scale(decimal),
					 plan->system->type_name(type), type->precision - type->scale, type->scale);
	return NULL;
}

static const ValueFault *
read_number_as_integer(const ValuePlan *plan, Datum datum, Value *value)
{
	Decimal decimal;

	if (decimal_from_numeric(as_numeric(plan, datum), &decimal) &&
		decimal_needed_scale(&decimal) == 0)
	{
		char *text = palloc(decimal_room(&decimal));

		*decimal_print(text, &decimal) = '\0';
		errno = 0;
		value->integer = strtoi64(text, NULL, 10);
		if (errno == 0)
			return NULL;
	}
	return FAULT(plan, NUMERIC_VALUE_OUT_OF_RANGE, STRING, "The number is no 64-bit integer.");
}

static const ValueFault *
read_number_as_float(const ValuePlan *plan, Datum datum, Value *value)
{
	if (digits_fit_double(terminated_text(plan, datum), &value->real))
		return NULL;
	return FAULT(plan, NUMERIC_VALUE_OUT_OF_RANGE, STRING, "Type %s would round the number.",
				 plan->system->type_name(plan->type));
}

/* Times */

static pg_noinline const ValueFault *
calendar_fault(const ValuePlan *plan, bool infinite)
{
	const TypeSystem *system = plan->system;

	if (infinite)
		return FAULT(plan, DATETIME_VALUE_OUT_OF_RANGE, STRING,
					 "%s has no infinite dates or times.", system->service);
	return FAULT(plan, DATETIME_VALUE_OUT_OF_RANGE, STRING, "%s has only the years %d to %d.",
				 system->service, system->min_year, system->max_year);
}

static const ValueFault *
read_date(const ValuePlan *plan, Datum datum, Value *value)
{
	DateADT date = DatumGetDateADT(datum);

	if (date < plan->earliest / USECS_PER_DAY || date > plan->latest / USECS_PER_DAY)
		return calendar_fault(plan, DATE_NOT_FINITE(date));
	value->days = date + EPOCH_DAYS;
	return NULL;
}

static const ValueFault *
read_date_as_midnight(const ValuePlan *plan, Datum datum, Value *value)
{
	const ValueFault *fault = read_date(plan, datum, value);

	if (fault == NULL)
		value->micros = value->days * USECS_PER_DAY;
	return fault;
}

static const ValueFault *
read_timestamp(const ValuePlan *plan, Datum datum, Value *value)
{
	Timestamp time = DatumGetTimestamp(datum);

	if (time < plan->earliest || time > plan->latest)
		return calendar_fault(plan, TIMESTAMP_NOT_FINITE(time));
	value->micros = time + EPOCH_DAYS * USECS_PER_DAY;
	return NULL;
}

static const ValueFault *
read_time(const ValuePlan *plan, Datum datum, Value *value)
{
	value->micros = DatumGetTimeADT(datum);
	if (value->micros < USECS_PER_DAY)
		return NULL;
	return FAULT(plan, DATETIME_VALUE_OUT_OF_RANGE, STRING, "%s has no time 24:00:00.",
				 plan->system->service);
}

static const ValueFault *
read_interval(const ValuePlan *plan, Datum datum, Value *value)
{
	const Interval *interval = DatumGetIntervalP(datum);
	int years = plan->system->max_interval_years;
	int64 max_days = (int64) years * MOST_DAYS_PER_YEAR;
	int64 max_time = max_days * USECS_PER_DAY;
	int64 time;
	char *text;

	if (llabs(interval->month) > (int64) years * MONTHS_PER_YEAR ||
		llabs(interval->day) > max_days || interval->time > max_time || interval->time < -max_time)
		return FAULT(plan, INTERVAL_FIELD_OVERFLOW, STRING,
					 "%s has no intervals longer than %d years.", plan->system->service, years);

	time = llabs(interval->time);
	text = psprintf("%s%d-%d %d %s%d:%d:%d.%06d", interval->month < 0 ? "-" : "",
					abs(interval->month) / MONTHS_PER_YEAR, abs(interval->month) % MONTHS_PER_YEAR,
					interval->day, interval->time < 0 ? "-" : "", (int) (time / USECS_PER_HOUR),
					(int) (time / USECS_PER_MINUTE % MINS_PER_HOUR),
					(int) (time / USECS_PER_SEC % SECS_PER_MINUTE), (int) (time % USECS_PER_SEC));
	value->bytes = (Span){text, (int) strlen(text)};
	return NULL;
}

/* Strings and documents */

static pg_noinline const ValueFault *
encoding_fault(const ValuePlan *plan)
{
	return FAULT(plan, CHARACTER_NOT_IN_REPERTOIRE, BYTES,
				 "The text has bytes that mean nothing in UTF-8, which %s needs.  The database's "
				 "encoding is %s.",
				 plan->system->service, GetDatabaseEncodingName());
}

static const ValueFault *
check_length(const ValuePlan *plan, Span bytes)
{
	int64 length = bytes.length;

	if (likely(plan->type->max_length == 0))
		return NULL;
	for (int i = 0; plan->type->kind == LOGICAL_STRING && i < bytes.length; i++)
		length -= (bytes.data[i] & 0xC0) == 0x80;
	if (length <= plan->type->max_length)
		return NULL;
	return FAULT(plan, STRING_DATA_RIGHT_TRUNCATION, STRING,
				 "Its length is " INT64_FORMAT ", and the column holds " INT64_FORMAT ".", length,
				 plan->type->max_length);
}

/* A bytea, or text in a UTF8 database. */
static const ValueFault *
read_stored_bytes(const ValuePlan *plan, Datum datum, Value *value)
{
	value->bytes = datum_bytes(datum);
	return check_length(plan, value->bytes);
}

static const ValueFault *
read_remote_string(const ValuePlan *plan, Datum datum, Value *value)
{
	value->bytes = datum_bytes(datum);
	return datum_is_utf8(value->bytes) ? check_length(plan, value->bytes) : encoding_fault(plan);
}

static const ValueFault *
read_string(const ValuePlan *plan, Datum datum, Value *value)
{
	value->bytes = plan->source->form == DATUM_JSONB ? json_text_of_jsonb(datum)
													 : datum_text(plan->source, datum);
	return datum_text_to_utf8(&value->bytes) ? check_length(plan, value->bytes)
											 : encoding_fault(plan);
}

static const ValueFault *
read_text_as_bytes(const ValuePlan *plan, Datum datum, Value *value)
{
	value->bytes = datum_text(plan->source, datum);
	return check_length(plan, value->bytes);
}

static const ValueFault *
read_uuid_as_bytes(const ValuePlan *plan, Datum datum, Value *value)
{
	value->bytes = (Span){(const char *) DatumGetUUIDP(datum)->data, UUID_LEN};
	return check_length(plan, value->bytes);
}

/* A json value, or text that should hold one. */
static const ValueFault *
read_json_text(const ValuePlan *plan, Datum datum, Value *value)
{
	const ValueFault *fault = read_string(plan, datum, value);

	if (fault != NULL)
		return fault;
	if (plan->source->form != DATUM_JSON && !json_is_well_formed(value->bytes))
		return FAULT(plan, INVALID_TEXT_REPRESENTATION, STRING, "The text is not JSON.");
	return json_check(value->bytes, plan->system);
}

static const ValueFault *
read_as_json(const ValuePlan *plan, Datum datum, Value *value)
{
	StringInfoData text;
	const ValueFault *fault;

	initStringInfo(&text);
	fault = json_append_datum(&text, plan->source, datum, plan->system);
	if (fault != NULL)
		return fault;
	value->bytes = (Span){text.data, text.len};
	if (!datum_text_to_utf8(&value->bytes))
		return encoding_fault(plan);
	return plan->source->form == DATUM_JSONB ? NULL : json_check(value->bytes, plan->system);
}

/* Lists and structs */

static const ValueFault *
read_list(const ValuePlan *plan, Datum datum, Value *value)
{
	ArrayType *array = DatumGetArrayTypeP(datum);
	const char *service = plan->system->service;

	if (!datum_array_starts_at_one(array))
		return FAULT(plan, ARRAY_SUBSCRIPT_ERROR, STRING,
					 "The array's subscripts do not start at 1, which %s cannot store.", service);
	if (ARR_NDIM(array) > 1)
		return FAULT(plan, ARRAY_SUBSCRIPT_ERROR, JSON,
					 "The array has %d dimensions, and %s allows one.", ARR_NDIM(array), service);
	if (!plan->system->has_list_nulls && ARR_HASNULL(array) && array_contains_nulls(array))
		return FAULT(plan, NULL_VALUE_NOT_ALLOWED, JSON, "%s cannot store NULL in an array.",
					 service);
	value->items = datum_elements(plan->source, array);
	return NULL;
}

static const ValueFault *
read_struct(const ValuePlan *plan, Datum datum, Value *value)
{
	value->items = datum_attributes(plan->source, datum);
	return NULL;
}

static const ValueFault *
null_fault(const ValuePlan *plan)
{
	static const ValueFault required = {ERRCODE_NOT_NULL_VIOLATION,
										"The value is NULL, and the target requires one.",
										"Supply a value, or let the target's column hold NULL."};
	ValueFault *fault;

	if (plan->type->kind != LOGICAL_LIST || plan->system->has_list_nulls)
		return &required;
	fault = palloc(sizeof(ValueFault));
	*fault = (ValueFault){
		ERRCODE_NULL_VALUE_NOT_ALLOWED,
		psprintf("%s would store the NULL array as an empty one.", plan->system->service),
		psprintf("To accept that, give the column \"invalid\": \"null\" in the sink's \"columns\". "
				 " To keep the difference, give it \"type\": \"%s\".",
				 plan->system->type_name(logical_type(LOGICAL_JSON))),
	};
	return fault;
}

/* The choice of a reader */

#define FORM(name) (1 << DATUM_##name)
#define INTEGERS (FORM(INT2) | FORM(INT4) | FORM(INT8) | FORM(OID))
#define FLOATS (FORM(FLOAT4) | FORM(FLOAT8))
#define DECIMALS (FORM(NUMERIC) | FORM(MONEY))
#define ANY_FORM (~0)

/* The first that fits is used. */
static const struct
{
	LogicalKind kind;
	int forms;
	ValueReader read;
	bool assumes_utc;
} readers[] = {
	{LOGICAL_STRING, FORM(UTF8), read_remote_string},
	{LOGICAL_STRING, ANY_FORM, read_string},
	{LOGICAL_BYTES, FORM(BYTEA), read_stored_bytes},
	{LOGICAL_BYTES, FORM(UUID), read_uuid_as_bytes},
	{LOGICAL_BYTES,
	 FORM(TEXT) | FORM(JSON) | FORM(JSONB) | FORM(OTHER) | FORM(ARRAY) | FORM(COMPOSITE),
	 read_text_as_bytes},
	{LOGICAL_BOOL, FORM(BOOL), read_bool},
	{LOGICAL_INT64, INTEGERS, read_integer},
	{LOGICAL_INT64, FLOATS | DECIMALS, read_number_as_integer},
	{LOGICAL_FLOAT64, FLOATS, read_float},
	{LOGICAL_FLOAT64, INTEGERS | DECIMALS, read_number_as_float},
	{LOGICAL_DECIMAL, INTEGERS | FLOATS | DECIMALS, read_decimal},
	{LOGICAL_DATE, FORM(DATE), read_date},
	{LOGICAL_TIME, FORM(TIME), read_time},
	{LOGICAL_DATETIME, FORM(DATE), read_date_as_midnight},
	{LOGICAL_DATETIME, FORM(TIMESTAMP), read_timestamp},
	{LOGICAL_DATETIME, FORM(TIMESTAMPTZ), read_timestamp, true},
	{LOGICAL_TIMESTAMP, FORM(TIMESTAMPTZ), read_timestamp},
	{LOGICAL_TIMESTAMP, FORM(TIMESTAMP), read_timestamp, true},
	{LOGICAL_TIMESTAMP, FORM(DATE), read_date_as_midnight, true},
	{LOGICAL_JSON, FORM(JSON) | FORM(TEXT), read_json_text},
	{LOGICAL_JSON, ANY_FORM, read_as_json},
	{LOGICAL_LIST, FORM(ARRAY), read_list},
	{LOGICAL_STRUCT, FORM(COMPOSITE), read_struct},
	{LOGICAL_INTERVAL, FORM(INTERVAL), read_interval},
	{LOGICAL_GEOGRAPHY, FORM(TEXT) | FORM(JSON) | FORM(JSONB), read_string},
};

static ValueReader
find_reader(DatumForm form, LogicalKind kind, bool spelled)
{
	if (kind == LOGICAL_STRING && form == DATUM_TEXT && GetDatabaseEncoding() == PG_UTF8)
		return read_stored_bytes;
	for (size_t i = 0; i < lengthof(readers); i++)
	{
		if (readers[i].kind == kind && (readers[i].forms & (1 << form)) != 0)
			return spelled || !readers[i].assumes_utc ? readers[i].read : NULL;
	}
	return NULL;
}

static bool
is_wide_enough(const DatumType *source, const LogicalType *type)
{
	int forms = type->kind == LOGICAL_INT64 ? FORM(INT2) | FORM(INT4) : FORM(FLOAT4);

	return type->narrow_bits == 0 || ((forms & 1 << source->form) != 0 &&
									  source->length * BITS_PER_BYTE <= type->narrow_bits);
}

static const ValueFault *
read_narrowed(const ValuePlan *plan, Datum datum, Value *value)
{
	const LogicalType *type = plan->type;
	const ValueFault *fault = find_reader(plan->source->form, type->kind, true)(plan, datum, value);
	int64 limit = INT64CONST(1) << (type->narrow_bits - 1);

	if (fault != NULL)
		return fault;
	if (type->kind == LOGICAL_INT64 ? value->integer >= -limit && value->integer < limit
									: isnan(value->real) || (float) value->real == value->real)
		return NULL;
	return logical_fault(plan->system, ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, type->kind,
						 "Type %s cannot hold the number exactly.", plan->system->type_name(type));
}

static Timestamp
start_of_year(int year)
{
	return (date2j(year, 1, 1) - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY;
}

static void
allow_wholes(ValuePlan *plan, int64 least, int64 most, int64 offset)
{
	plan->shortcut = VALUE_WHOLE;
	plan->unused_bits = ((int) sizeof(Datum) - plan->source->length) * BITS_PER_BYTE;
	plan->least = least;
	plan->range = (uint64) most - least;
	plan->offset = offset;
}

static void
choose_shortcut(ValuePlan *plan)
{
	DatumForm form = plan->source->form;
	bool is_unlimited = plan->type->max_length == 0;

	if (plan->read == read_integer && form != DATUM_OID)
		allow_wholes(plan, PG_INT64_MIN, PG_INT64_MAX, 0);
	else if (plan->read == read_date)
		allow_wholes(plan, plan->earliest / USECS_PER_DAY, plan->latest / USECS_PER_DAY,
					 EPOCH_DAYS);
	else if (plan->read == read_timestamp)
		allow_wholes(plan, plan->earliest, plan->latest, EPOCH_DAYS * USECS_PER_DAY);
	else if (plan->read == read_float && form == DATUM_FLOAT8)
		plan->shortcut = VALUE_DOUBLE;
	else if (plan->read == read_stored_bytes && is_unlimited)
		plan->shortcut = VALUE_BYTES;
	else if (plan->read == read_string && form == DATUM_UUID && is_unlimited)
		plan->shortcut = VALUE_UUID;
}

ValuePlan *
value_plan(const DatumType *source, const LogicalType *type, const TypeSystem *system, bool spelled)
{
	ValueReader read = find_reader(source->form, type->kind, spelled);
	ValuePlan *plan;

	if (read == NULL)
		return NULL;
	if (!is_wide_enough(source, type))
		read = read_narrowed;
	plan = palloc(sizeof(ValuePlan));
	*plan = (ValuePlan){
		.read = read,
		.source = source,
		.type = type,
		.system = system,
		.earliest = start_of_year(system->min_year),
		.latest = start_of_year(system->max_year + 1) - 1,
	};
	plan->null_fault = null_fault(plan);
	choose_shortcut(plan);
	return plan;
}
