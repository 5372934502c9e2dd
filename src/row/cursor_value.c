/*
 * cursor_value.c
 *		Values of a cursor column: their order, and their form in a bookmark.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/datum.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/typcache.h"

#include "base/config.h"
#include "base/text.h"
#include "row/cursor_value.h"

#define DIGITS "0123456789"

/* A date has ended everywhere this long after it has in UTC. */
#define LAST_ZONE_DELAY (12 * USECS_PER_HOUR)

CursorType
cursor_type(const char *column, Oid typid, Oid collation, bool remote)
{
	TypeCacheEntry *entry = lookup_type_cache(getBaseType(typid), TYPECACHE_CMP_PROC_FINFO);
	CursorType type = {
		.column = column,
		.typid = entry->type_id,
		.collation = collation,
		.category = TypeCategory(entry->type_id),
		.length = entry->typlen,
		.by_value = entry->typbyval,
		.compare = &entry->cmp_proc_finfo,
		.remote = remote,
	};

	if (!OidIsValid(entry->cmp_proc) || type.typid == JSONBOID || type.typid == BOOLOID ||
		type.category == TYPCATEGORY_ARRAY || type.category == TYPCATEGORY_COMPOSITE)
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("column \"%s\" of type %s cannot be a cursor", column, format_type_be(typid)),
			errhint("Choose a time, date, number or string that rises as rows are written."));
	return type;
}

static bool
is_timestamp(const CursorType *type)
{
	return type->typid == TIMESTAMPTZOID || type->typid == TIMESTAMPOID;
}

bool
cursor_type_has_clock(const CursorType *type)
{
	return is_timestamp(type) || type->typid == DATEOID;
}

static int
compare(const CursorType *type, const CursorValue *a, const CursorValue *b)
{
	int order;

	if (type->remote && type->typid == TEXTOID)
		return strcmp(text_to_utf8(TextDatumGetCString(a->datum)),
					  text_to_utf8(TextDatumGetCString(b->datum)));

	order = DatumGetInt32(FunctionCall2Coll(type->compare, type->collation, a->datum, b->datum));
	return order != 0 ? order : a->nanos - b->nanos;
}

bool
cursor_value_exceeds(const CursorType *type, const CursorValue *value, const CursorValue *bound)
{
	return bound->isnull || compare(type, value, bound) > 0;
}

void
cursor_value_raise(const CursorType *type, CursorValue *greatest, const CursorValue *value,
				   MemoryContext context)
{
	CursorValue before = *greatest;
	MemoryContext previous;

	if (!cursor_value_can_be_bookmark(type, value) || !cursor_value_exceeds(type, value, greatest))
		return;
	*greatest = *value;
	if (type->by_value)
		return;

	previous = MemoryContextSwitchTo(context);
	greatest->datum = type->length == -1 ? PointerGetDatum(PG_DETOAST_DATUM_COPY(value->datum))
										 : datumCopy(value->datum, false, type->length);
	MemoryContextSwitchTo(previous);
	if (!before.isnull)
		pfree(DatumGetPointer(before.datum));
}

bool
cursor_value_can_be_bookmark(const CursorType *type, const CursorValue *value)
{
	if (value->isnull)
		return false;
	switch (type->typid)
	{
		case FLOAT4OID:
			return isfinite(DatumGetFloat4(value->datum));
		case FLOAT8OID:
			return isfinite(DatumGetFloat8(value->datum));
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return !TIMESTAMP_IS_NOEND(DatumGetTimestamp(value->datum));
		case DATEOID:
			return !DATE_IS_NOEND(DatumGetDateADT(value->datum));
		case NUMERICOID:
			return !numeric_is_nan(DatumGetNumeric(value->datum)) &&
				   !numeric_is_inf(DatumGetNumeric(value->datum));
		default:
			return true;
	}
}

/* Removes the digits past the microsecond, which the input function would round, from `text`. */
static int
cut_nanos(char *text)
{
	char *time = strchr(text, ':');
	char *point = time != NULL ? strchr(time, '.') : NULL;
	size_t digits = point != NULL ? strspn(point + 1, DIGITS) : 0;
	int nanos = 0;

	if (digits <= 6)
		return 0;
	for (size_t i = 7; i <= 9; i++)
		nanos = nanos * 10 + (i <= digits ? point[i] - '0' : 0);
	memmove(point + 7, point + 1 + digits, strlen(point + 1 + digits) + 1);
	return nanos;
}

/* 01/02/2024 is January or February by DateStyle, and a wrong guess would skip a month of rows. */
static void
refuse_day_month_order(const char *text)
{
	size_t digits = strspn(text, DIGITS);

	if (digits >= 1 && digits <= 2 && text[digits] != '\0' && strchr("/.-", text[digits]) != NULL &&
		strspn(text + digits + 1, DIGITS) > 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
				errmsg("the order of day, month and year is ambiguous"));
}

static CursorValue
parse(const CursorType *type, const char *text)
{
	CursorValue value = {0};
	char *copy = type->category == TYPCATEGORY_STRING ? pstrdup(text) : text_trim(text);
	Oid input;
	Oid parameter;

	if (cursor_type_has_clock(type))
	{
		refuse_day_month_order(copy);
		value.isnull = pg_strcasecmp(copy, EARLY) == 0;
	}
	if (is_timestamp(type))
		value.nanos = cut_nanos(copy);

	getTypeInputInfo(type->typid, &input, &parameter);
	value.datum = OidInputFunctionCall(input, copy, parameter, -1);
	if (!value.isnull && !cursor_value_can_be_bookmark(type, &value))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("it is not finite"));
	return value;
}

CursorValue
cursor_value_parse(const CursorType *type, const char *text, const char *origin)
{
	MemoryContext context = CurrentMemoryContext;
	pg_tz *zone = session_timezone;
	CursorValue value;

	if (text == NULL)
		return (CursorValue){.isnull = true};

	PG_TRY();
	{
		if (type->remote)
			session_timezone = pg_tzset_offset(0);
		value = parse(type, text);
		session_timezone = zone;
	}
	PG_CATCH();
	{
		ErrorData *cause;

		session_timezone = zone;
		MemoryContextSwitchTo(context);
		cause = CopyErrorData();
		if (ERRCODE_TO_CATEGORY(cause->sqlerrcode) != ERRCODE_DATA_EXCEPTION)
			PG_RE_THROW();
		FlushErrorState();
		ereport(
			ERROR, errcode(cause->sqlerrcode),
			errmsg("%s is not valid for a cursor of type %s", origin, format_type_be(type->typid)),
			errdetail("\"%s\": %s.", text, cause->message),
			cursor_type_has_clock(type)
				? errhint("Write it as 2024-01-31, or as 2024-01-31T23:59:59Z.")
				: errhint("Give a value that the cursor column could hold."));
	}
	PG_END_TRY();
	return value;
}

static char *
format_timestamp(const CursorType *type, const CursorValue *value)
{
	char text[MAXDATELEN + 1];
	char fraction[sizeof(".000000000")];
	struct pg_tm tm;
	fsec_t micros;
	size_t length;

	if (timestamp2tm(DatumGetTimestamp(value->datum), NULL, &tm, &micros, NULL, NULL) != 0)
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("timestamp out of range"));

	length = snprintf(fraction, sizeof(fraction), ".%06d%03d", micros, value->nanos);
	while (length > 0 && (fraction[length - 1] == '0' || fraction[length - 1] == '.'))
		fraction[--length] = '\0';
	snprintf(text, sizeof(text), "%04d-%02d-%02dT%02d:%02d:%02d",
			 tm.tm_year > 0 ? tm.tm_year : 1 - tm.tm_year, tm.tm_mon, tm.tm_mday, tm.tm_hour,
			 tm.tm_min, tm.tm_sec);
	return psprintf("%s%s%s%s", text, fraction, type->typid == TIMESTAMPTZOID ? "Z" : "",
					tm.tm_year > 0 ? "" : " BC");
}

char *
cursor_value_format(const CursorType *type, const CursorValue *value)
{
	Oid output;
	bool is_varlena;

	if (value->isnull)
		return NULL;
	if (is_timestamp(type) && !TIMESTAMP_NOT_FINITE(DatumGetTimestamp(value->datum)))
		return format_timestamp(type, value);
	if (type->typid == DATEOID)
		return JsonEncodeDateTime(NULL, value->datum, DATEOID, NULL);

	getTypeOutputInfo(type->typid, &output, &is_varlena);
	return OidOutputFunctionCall(output, value->datum);
}

CursorValue
cursor_value_at(const CursorType *type, TimestampTz time)
{
	Datum datum = TimestampTzGetDatum(time);

	/* A column without a zone may hold local time or UTC; the earlier is safe for both. */
	if (type->typid == TIMESTAMPOID)
		datum = TimestampGetDatum(
			Min(time, DatumGetTimestamp(DirectFunctionCall1(timestamptz_timestamp, datum))));
	else if (type->typid == DATEOID)
		datum = DirectFunctionCall1(timestamp_date, TimestampGetDatum(time - LAST_ZONE_DELAY));
	return (CursorValue){.datum = datum};
}

bool
cursor_lookback_is_zero(const char *lookback)
{
	if (lookback == NULL)
		return false;
	return text_is_plain_number(lookback) ? strtod(lookback, NULL) == 0
										  : config_parse_duration(lookback) == 0;
}

void
cursor_check_lookback(const CursorType *type, const char *lookback)
{
	if (lookback != NULL && !cursor_lookback_is_zero(lookback) && !cursor_type_has_clock(type) &&
		(type->category != TYPCATEGORY_NUMERIC || !text_is_plain_number(lookback)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"lookback\" of \"%s\" does not fit cursor \"%s\" of type %s", lookback,
					   type->column, format_type_be(type->typid)),
				errhint("Give a duration for a time or date, a number for a number, and none for "
						"other types."));
}

static Datum
numeric_of(const char *text)
{
	return DirectFunctionCall3(numeric_in, CStringGetDatum(text), InvalidOid, Int32GetDatum(-1));
}

static int
whole_days(const char *lookback)
{
	int64 duration = config_parse_duration(
		text_is_plain_number(lookback) ? psprintf("%s days", lookback) : lookback);

	return (int) ((duration + USECS_PER_DAY - 1) / USECS_PER_DAY);
}

CursorValue
cursor_value_look_back(const CursorType *type, const CursorValue *value, const char *lookback)
{
	CursorValue result = *value;

	if (cursor_lookback_is_zero(lookback))
		return result;
	if (is_timestamp(type))
		result.datum =
			TimestampGetDatum(DatumGetTimestamp(value->datum) - config_parse_duration(lookback));
	else if (type->typid == DATEOID)
		result.datum = DateADTGetDatum(DatumGetDateADT(value->datum) - whole_days(lookback));
	else
		result = cursor_value_parse(
			type,
			numeric_normalize(DatumGetNumeric(DirectFunctionCall2(
				numeric_sub, numeric_of(cursor_value_format(type, value)), numeric_of(lookback)))),
			"the greatest value less \"lookback\"");
	return result;
}
