/*
 * by_cursor.c
 *		Incremental reading of queries, views and foreign tables.
 *
 * row/cursor.c does the comparing.  This file adds what only a local source can know: which values
 * a transaction that is still running may undercut.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "postgres/foreign.h"
#include "postgres/horizon.h"
#include "postgres/incremental.h"
#include "postgres/scan.h"
#include "row/cursor.h"
#include "row/state.h"

typedef struct CursorRead
{
	Selection *selection;
	ReadRequest *request;
	MemoryContext context;
	int column;
	CursorType type;
	Cursor *cursor;
	CursorValue greatest; /* settled or not */
	Row row;
} CursorRead;

static void
note_greatest(CursorRead *read, const Datum *values, const bool *isnull, int column)
{
	CursorValue value = {values[column], isnull[column]};

	cursor_value_raise(&read->type, &read->greatest, &value, read->context);
}

static void
receive_greatest(Datum *values, bool *isnull, void *argument)
{
	note_greatest(argument, values, isnull, 0);
}

static void
receive_row(Datum *values, bool *isnull, void *argument)
{
	CursorRead *read = argument;
	MemoryContext previous = MemoryContextSwitchTo(read->request->row_context);
	CursorValue value = {values[read->column], isnull[read->column]};

	scan_next_row(&read->row, values, isnull);
	note_greatest(read, values, isnull, read->column);
	if (cursor_admit(read->cursor, &value, &read->row))
		read->request->emit(read->request, &read->row);
	MemoryContextSwitchTo(previous);
}

/* The start of a transaction bounds its clock, unless it is prepared and so no longer known. */
static bool
may_be_undercut(const CursorRead *read, const Moment *moment)
{
	const char *lookback = read->selection->spec->replication.lookback;

	if (moment->quiet || cursor_lookback_is_zero(lookback))
		return false;
	return !cursor_type_has_clock(&read->type) || moment->has_prepared;
}

/*
 * In a busy database an appending job would always be a run behind, and its first run would send
 * nothing.  Most writers end in a moment, so look at the greatest value and wait for them.
 */
static Moment *
outwait_writers(CursorRead *read, Horizon *horizon, Moment *moment, const char *condition)
{
	const char *name = quote_identifier(read->type.column);
	const char *has_value = selection_and(condition, psprintf("%s IS NOT NULL", name));

	scan_execute(
		psprintf("%s ORDER BY 1 DESC LIMIT 1", selection_sql(read->selection, name, has_value)),
		moment->snapshot, receive_greatest, read);
	horizon_propose(horizon, moment, read->greatest);
	read->greatest.isnull = true; /* the horizon keeps that copy */

	moment_await_writers(moment);
	moment_end(moment);
	moment = moment_take();
	horizon_advance(horizon, moment);
	return moment;
}

static void
check_can_go_by_cursor(const Selection *selection, const Bookmark *from)
{
	static const char *const detail =
		"rivet follows new row versions only in a local table on which the job's owner has "
		"SELECT as a whole.";

	if (selection->spec->replication.column == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this source needs a cursor column"), errdetail("%s", detail),
				errhint("Add \"column\" to \"replication\"."));

	/* That bookmark's value is the greatest seen, which a late commit may undercut. */
	if (state_get(from->state, "snapshot") != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the source can no longer be read by snapshot"), errdetail("%s", detail),
				errhint("Undo that change, or go on by cursor after rivet_set_bookmark() or "
						"rivet_reset()."));
}

void
read_by_cursor(Selection *selection, ReadRequest *request)
{
	const SourceSpec *spec = selection->spec;
	CursorRead read = {selection, request, CurrentMemoryContext, .greatest.isnull = true};
	const RowColumn *column;
	const char *condition;
	CursorValue start;
	Horizon horizon;
	Moment *moment;

	check_can_go_by_cursor(selection, &request->from);
	if (request->crew != NULL)
		crew_decline(request->crew, "It is read by its cursor, as views and foreign tables are.");
	read.column = row_find_column(selection->schema, spec->replication.column);
	column = &selection->schema->columns[read.column];
	read.type = cursor_column_type(spec, column, &request->from);
	start = cursor_start(spec, &read.type, &request->from);
	if (!start.isnull)
		selection->bookmark = cursor_value_format(&read.type, &start);
	condition = selection_bound(column, ">", cursor_value_format(&read.type, &start));

	moment = moment_take();
	horizon = horizon_load(&read.type, request->from.state);
	horizon_advance(&horizon, moment);

	/*
	 * Other servers' writers cannot be seen, and each server is read at a moment of its own.  So a
	 * lesser value can yet turn up, and only the next run's snapshots settle this one's greatest.
	 */
	if (foreign_is_read_by(selection_sql(selection, "*", NULL)))
		moment->quiet = false;
	else if (request->appends && horizon.candidate.isnull && may_be_undercut(&read, moment))
		moment = outwait_writers(&read, &horizon, moment, condition);

	read.cursor = cursor_begin(spec, request, column, moment->oldest_start, false);
	if (may_be_undercut(&read, moment))
		cursor_settle_up_to(read.cursor, &horizon.value);
	scan_for_run(selection_sql(selection, selection_columns(selection), condition),
				 moment->snapshot, receive_row, &read);

	cursor_end(read.cursor);
	horizon_propose(&horizon, moment, read.greatest);
	request->next.state = horizon_save(&horizon, request->next.state);
	moment_end(moment);
}
