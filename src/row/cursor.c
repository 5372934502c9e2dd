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
#include "utils/builtins.h"

#include "row/cursor.h"
#include "row/state.h"

#define DEFAULT_TIME_LOOKBACK "1 minute"

struct Cursor
{
	ReadRequest *request;
	MemoryContext context;
	CursorType type;

	CursorValue lower;		  /* rows must exceed it; NULL for all rows */
	bool all_settled;		  /* or else those up to... */
	CursorValue last_settled; /* ...this one, and none if it is NULL */
	CursorValue greatest;	  /* of the settled values seen */

	/* For numbers, which have no clock: how far the bookmark stays behind the greatest; or NULL. */
	const char *trail;
};

/* The type that the cursor had when the bookmark was stored, or InvalidOid. */
static Oid
stored_type(const Bookmark *bookmark)
{
	char *name = state_get(bookmark->state, "type");

	return name != NULL ? DatumGetObjectId(DirectFunctionCall1(regtypein, CStringGetDatum(name)))
						: InvalidOid;
}

char *
cursor_initial_state(const CursorType *type)
{
	return state_put(NULL, "type", format_type_be_qualified(type->typid));
}

CursorType
cursor_column_type(const SourceSpec *spec, const RowColumn *column, const Bookmark *from)
{
	CursorType type =
		cursor_type(column->name, column->typid, column->collation, spec->server != NULL);
	Oid stored = stored_type(from);

	if (OidIsValid(stored) && stored != type.typid &&
		(TypeCategory(stored) != type.category || type.category == TYPCATEGORY_DATETIME))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("cursor \"%s\" has changed its type from %s to %s", column->name,
					   format_type_be(stored), format_type_be(type.typid)),
				errhint("Call rivet_reset(), and then rivet_set_bookmark() unless the job is to "
						"start over."));
	cursor_check_lookback(&type, spec->replication.lookback);
	return type;
}

CursorValue
cursor_start(const SourceSpec *spec, const CursorType *type, const Bookmark *from)
{
	if (from->value != NULL)
		return cursor_value_parse(type, from->value, "the bookmark");
	return cursor_value_parse(type, spec->replication.initial_value, "\"initial_value\"");
}

void
cursor_settle_up_to(Cursor *cursor, const CursorValue *limit)
{
	if (cursor->all_settled || limit->isnull ||
		!cursor_value_exceeds(&cursor->type, limit, &cursor->last_settled))
		cursor->last_settled = *limit;
	cursor->all_settled = false;
}

static void
plan_lookback(Cursor *cursor, const char *lookback, TimestampTz read_time)
{
	const CursorType *type = &cursor->type;
	bool is_date = type->typid == DATEOID;
	CursorValue limit;

	if (cursor_type_has_clock(type))
	{
		/* The earliest date that is still today somewhere has not ended. */
		limit = cursor_value_at(type, read_time - (is_date ? USECS_PER_DAY : 0));
		if (lookback != NULL || !is_date)
			limit = cursor_value_look_back(type, &limit,
										   lookback != NULL ? lookback : DEFAULT_TIME_LOOKBACK);
		cursor_settle_up_to(cursor, &limit);
		return;
	}
	if (lookback != NULL && !read_may_repeat(cursor->request))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"lookback\" on the number \"%s\" would repeat rows in mode \"append\"",
					   type->column),
				errhint("Use a mode that has a key, or leave out \"lookback\"."));
	cursor->trail = lookback;
}

Cursor *
cursor_begin(const SourceSpec *spec, ReadRequest *request, const RowColumn *column,
			 TimestampTz read_time, bool in_order)
{
	Cursor *cursor = palloc0(sizeof(Cursor));
	const char *lookback = spec->replication.lookback;

	cursor->request = request;
	cursor->context = CurrentMemoryContext;
	cursor->type = cursor_column_type(spec, column, &request->from);
	cursor->lower = cursor_start(spec, &cursor->type, &request->from);
	cursor->all_settled = true;
	cursor->greatest.isnull = true;
	if (lookback != NULL ? !cursor_lookback_is_zero(lookback) : !in_order)
		plan_lookback(cursor, lookback, read_time);
	return cursor;
}

const char *
cursor_lower_bound(const Cursor *cursor)
{
	return cursor_value_format(&cursor->type, &cursor->lower);
}

bool
cursor_admit(Cursor *cursor, const CursorValue *value, Row *row)
{
	if (!cursor_value_can_be_bookmark(&cursor->type, value))
	{
		if (!read_may_repeat(cursor->request))
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("cursor \"%s\" is %s in a row", cursor->type.column,
						   value->isnull ? "NULL" : "not finite"),
					errdetail("Row %s would be appended by every run, or by none.",
							  row_describe(cursor->request->schema, row)),
					errhint("Give the row a value, leave it out with \"where\", or use a mode that "
							"has a key."));
		row->unsettled = true;
		return true;
	}
	if (!cursor_value_exceeds(&cursor->type, value, &cursor->lower))
		return false;

	row->unsettled =
		!cursor->all_settled && cursor_value_exceeds(&cursor->type, value, &cursor->last_settled);
	if (!row->unsettled)
		cursor_value_raise(&cursor->type, &cursor->greatest, value, cursor->context);
	return true;
}

/* "initial_value" is stored too, or one such as "yesterday" would move from run to run. */
void
cursor_end(Cursor *cursor)
{
	CursorValue next = cursor->greatest;

	if (!next.isnull && cursor->trail != NULL)
		next = cursor_value_look_back(&cursor->type, &next, cursor->trail);
	if (next.isnull || !cursor_value_exceeds(&cursor->type, &next, &cursor->lower))
		next = cursor->lower;
	cursor->request->next =
		(Bookmark){cursor_value_format(&cursor->type, &next), cursor_initial_state(&cursor->type)};
}

void
cursor_refuse_limit(void)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("the query of an incremental job cannot have LIMIT"),
			errdetail("The bookmark could pass rows that the limit left out."),
			errhint("Leave it out: a run streams any number of rows."));
}

void
cursor_move_by_hand(const SourceSpec *spec, Bookmark *bookmark, const char *value)
{
	Oid typid = stored_type(bookmark);

	*bookmark = (Bookmark){value, NULL};
	if (OidIsValid(typid))
	{
		CursorType type =
			cursor_type(spec->replication.column, typid, InvalidOid, spec->server != NULL);
		CursorValue parsed = cursor_value_parse(&type, value, "the bookmark");

		if (!parsed.isnull)
			bookmark->value = cursor_value_format(&type, &parsed);
		bookmark->state = cursor_initial_state(&type);
	}
}
