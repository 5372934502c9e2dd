/*
 * cursor.c
 *		Incremental reading by a cursor column: which rows are new, and where the bookmark stops.
 *
 * A value is settled once no row can still commit with it or a lesser one.  The bookmark is the
 * greatest settled value seen.  Rows past it are marked, since the next run will see them again.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "parser/parse_type.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datum.h"
#include "utils/json.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"

#include "base/text.h"
#include "row/cursor.h"

#define DEFAULT_LOOKBACK USECS_PER_MINUTE

/* A date has ended everywhere this long after it has in UTC. */
#define LAST_ZONE_DELAY (12 * USECS_PER_HOUR)

struct Cursor
{
	ReadRequest *request;
	MemoryContext context;
	const char *column;
	CursorType type;

	CursorValue lower;		  /* rows must exceed it; NULL for all rows */
	CursorValue last_settled; /* NULL if every value is settled */
	CursorValue greatest;	  /* of the settled values seen */

	/* For numbers, which have no clock: how far the bookmark stays behind the greatest; or NULL. */
	const char *trail;
};

static const CursorValue no_value = {.isnull = true};

static bool
is_plain_number(const char *text)
{
	return text[strspn(text, "0123456789.")] == '\0';
}

static Timestamp
clock_for(const CursorType *type, TimestampTz read_time)
{
	Timestamp local;

	if (type->typid != TIMESTAMPOID)
		return read_time;

	/* A column without a zone may hold local time or UTC; the earlier is safe for both. */
	local = DatumGetTimestamp(
		DirectFunctionCall1(timestamptz_timestamp, TimestampTzGetDatum(read_time)));
	return Min(local, read_time);
}

static CursorValue
last_settled_date(const char *lookback, TimestampTz read_time)
{
	Timestamp ended = read_time - LAST_ZONE_DELAY - USECS_PER_DAY;

	if (lookback != NULL)
		ended -= config_parse_duration(is_plain_number(lookback) ? psprintf("%s days", lookback)
																 : lookback);
	return (CursorValue){.datum = DirectFunctionCall1(timestamp_date, TimestampGetDatum(ended))};
}

static void
plan_trail(Cursor *cursor, const char *lookback)
{
	if (cursor->type.category != TYPCATEGORY_NUMERIC || !is_plain_number(lookback))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"lookback\" of \"%s\" does not fit cursor \"%s\" of type %s", lookback,
					   cursor->column, format_type_be(cursor->type.typid)),
				errhint("Give a duration for a time or date, a number for a number, and none for "
						"other types."));
	if (cursor->request->appends)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"lookback\" on the number \"%s\" would repeat rows in mode \"append\"",
					   cursor->column),
				errhint("Use a mode that has a key, or leave out \"lookback\"."));
	cursor->trail = lookback;
}

static void
plan_lookback(Cursor *cursor, const char *lookback, TimestampTz read_time, bool in_order)
{
	Oid typid = cursor->type.typid;

	if (lookback != NULL ? config_parse_duration(lookback) == 0 : in_order)
		return;

	if (typid == TIMESTAMPTZOID || typid == TIMESTAMPOID)
		cursor->last_settled = (CursorValue){
			.datum = TimestampGetDatum(
				clock_for(&cursor->type, read_time) -
				(lookback != NULL ? config_parse_duration(lookback) : DEFAULT_LOOKBACK))};
	else if (typid == DATEOID)
		cursor->last_settled = last_settled_date(lookback, read_time);
	else if (lookback != NULL)
		plan_trail(cursor, lookback);
}

/* The type that the cursor had when the bookmark was stored, or InvalidOid. */
static Oid
stored_type(const Bookmark *bookmark)
{
	if (bookmark->state == NULL)
		return InvalidOid;
	return DatumGetObjectId(DirectFunctionCall1(
		regtypein,
		CStringGetDatum(config_required_string(config_parse(bookmark->state, "state"), "type"))));
}

static void
check_type_is_unchanged(const Cursor *cursor)
{
	Oid stored = stored_type(&cursor->request->from);
	Oid current = cursor->type.typid;

	if (OidIsValid(stored) && stored != current &&
		(TypeCategory(stored) != cursor->type.category ||
		 cursor->type.category == TYPCATEGORY_DATETIME))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("cursor \"%s\" has changed its type from %s to %s", cursor->column,
					   format_type_be(stored), format_type_be(current)),
				errhint("Call rivet_reset(), and then rivet_set_bookmark() unless the job is to "
						"start over."));
}

Cursor *
cursor_begin(const SourceSpec *spec, ReadRequest *request, const RowColumn *column,
			 TimestampTz read_time, bool in_order)
{
	Cursor *cursor = palloc0(sizeof(Cursor));
	const char *initial_value = spec->replication.initial_value;

	cursor->request = request;
	cursor->context = CurrentMemoryContext;
	cursor->column = column->name;
	cursor->type =
		cursor_type(column->name, column->typid, column->collation, spec->server != NULL);
	cursor->lower = cursor->last_settled = cursor->greatest = no_value;
	check_type_is_unchanged(cursor);

	if (request->from.value != NULL)
		cursor->lower = cursor_value_parse(&cursor->type, request->from.value, "the bookmark");
	else if (initial_value != NULL)
		cursor->lower = cursor_value_parse(&cursor->type, initial_value, "\"initial_value\"");
	plan_lookback(cursor, spec->replication.lookback, read_time, in_order);
	return cursor;
}

const char *
cursor_lower_bound(const Cursor *cursor)
{
	return cursor_value_format(&cursor->type, &cursor->lower);
}

/* Whether `value` is past `bound`; every value is past a NULL bound. */
static bool
exceeds(const Cursor *cursor, const CursorValue *value, const CursorValue *bound)
{
	return bound->isnull || cursor_value_compare(&cursor->type, value, bound) > 0;
}

static void
keep_greatest(Cursor *cursor, const CursorValue *value)
{
	CursorValue before = cursor->greatest;

	cursor->greatest = *value;
	if (!cursor->type.by_value)
	{
		MemoryContext previous = MemoryContextSwitchTo(cursor->context);

		cursor->greatest.datum = datumCopy(value->datum, false, cursor->type.length);
		MemoryContextSwitchTo(previous);
		if (!before.isnull)
			pfree(DatumGetPointer(before.datum));
	}
}

bool
cursor_admit(Cursor *cursor, const CursorValue *value, Row *row)
{
	if (!cursor_value_can_be_bookmark(&cursor->type, value))
	{
		if (cursor->request->appends)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("cursor \"%s\" is %s in a row", cursor->column,
						   value->isnull ? "NULL" : "not finite"),
					errdetail("Row %s would be appended by every run, or by none.",
							  row_describe(cursor->request->schema, row)),
					errhint("Give the row a value, leave it out with \"where\", or use a mode that "
							"has a key."));
		row->unsettled = true;
		return true;
	}
	if (!exceeds(cursor, value, &cursor->lower))
		return false;

	row->unsettled = !cursor->last_settled.isnull && exceeds(cursor, value, &cursor->last_settled);
	if (!row->unsettled && exceeds(cursor, value, &cursor->greatest))
		keep_greatest(cursor, value);
	return true;
}

static Datum
numeric_of(const char *text)
{
	return DirectFunctionCall3(numeric_in, CStringGetDatum(text), InvalidOid, Int32GetDatum(-1));
}

static CursorValue
trail_behind(const Cursor *cursor, const CursorValue *value)
{
	Datum difference =
		DirectFunctionCall2(numeric_sub, numeric_of(cursor_value_format(&cursor->type, value)),
							numeric_of(cursor->trail));

	return cursor_value_parse(&cursor->type, numeric_normalize(DatumGetNumeric(difference)),
							  "the greatest value less \"lookback\"");
}

/* "initial_value" is stored too, or one such as "yesterday" would move from run to run. */
void
cursor_end(Cursor *cursor)
{
	CursorValue next = cursor->greatest;
	StringInfoData state;

	if (!next.isnull && cursor->trail != NULL)
		next = trail_behind(cursor, &next);
	if (next.isnull || !exceeds(cursor, &next, &cursor->lower))
		next = cursor->lower;
	if (next.isnull)
		return;

	initStringInfo(&state);
	appendStringInfoString(&state, "{\"type\": ");
	escape_json(&state, format_type_be_qualified(cursor->type.typid));
	appendStringInfoChar(&state, '}');
	cursor->request->next = (Bookmark){cursor_value_format(&cursor->type, &next), state.data};
}

void
cursor_move_by_hand(const SourceSpec *spec, Bookmark *bookmark, const char *value)
{
	Oid typid = stored_type(bookmark);

	bookmark->value = value;
	if (OidIsValid(typid))
	{
		CursorType type =
			cursor_type(spec->replication.column, typid, InvalidOid, spec->server != NULL);
		CursorValue parsed = cursor_value_parse(&type, value, "the bookmark");

		if (!parsed.isnull)
			bookmark->value = cursor_value_format(&type, &parsed);
	}
}
