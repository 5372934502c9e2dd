/*
 * standing.c
 *		The rows of rivet.standings: how each table of a job fared when it was last tried.
 *
 * With them rivet.status need not search the history, which may have lost the last success anyway.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/json.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "job/catalog.h"
#include "job/history.h"
#include "job/standing.h"

/* For each table of the round, a StringInfo with a JSON object that lacks its closing brace. */
static List *records;
static int turn;

/* A failed run's record is written after its own memory has gone. */
static MemoryContext context;

static void
add_member(const char *name, const char *value)
{
	StringInfo record = list_nth(records, turn);

	if (value == NULL)
		return;
	appendStringInfo(record, ",\"%s\":", name);
	escape_json(record, value);
}

void
standing_begin_round(List *tables)
{
	MemoryContext caller;
	ListCell *cell;

	if (context == NULL)
		context =
			AllocSetContextCreate(TopMemoryContext, "rivet standings", ALLOCSET_DEFAULT_SIZES);
	MemoryContextReset(context);
	caller = MemoryContextSwitchTo(context);
	records = NIL;
	turn = 0;
	foreach(cell, tables)
	{
		StringInfo record = makeStringInfo();

		appendStringInfoString(record, "{\"source_table\":");
		escape_json(record, ((JobTable *) lfirst(cell))->name);
		records = lappend(records, record);
	}
	MemoryContextSwitchTo(caller);
}

static char *
moment_text(TimestampTz moment)
{
	return JsonEncodeDateTime(NULL, TimestampTzGetDatum(moment), TIMESTAMPTZOID, NULL);
}

/* Of members with one name, jsonb keeps the last. */
static void
add_error(const char *text, const ErrorData *error)
{
	add_member("sqlstate", unpack_sql_state(error->sqlerrcode));
	add_member("error", text);
}

void
standing_note_secondary_failure(const char *target, const ErrorData *error)
{
	add_error(psprintf("secondary sink \"%s\": %s", target, history_error_text(error)), error);
}

void
standing_end_table(const ErrorData *error)
{
	add_member("failed", error != NULL ? "true" : "false");
	if (error != NULL)
		add_error(history_error_text(error), error);
	else if (!current_run.is_behind)
	{
		add_member("last_success", moment_text(GetCurrentTimestamp()));
		add_member("current_as_of", moment_text(current_run.epoch + SetEpochTimestamp()));
	}
	turn++;
}

void
standing_store(const char *job, int64 number)
{
	StringInfoData json;
	ListCell *cell;

	if (context == NULL)
		return;
	initStringInfo(&json);
	foreach(cell, records)
		appendStringInfo(&json, "%s%s}", json.len > 0 ? "," : "",
						 ((StringInfo) lfirst(cell))->data);

	/* The concatenation unpacks table_rows once, and not for each table. */
	catalog_query(
		"WITH new AS (SELECT * FROM jsonb_populate_recordset(NULL::rivet.standings, $3::jsonb)), "
		"gone AS (DELETE FROM rivet.standings "
		"  WHERE job = $1 AND source_table NOT IN (SELECT source_table FROM new)), "
		"run AS MATERIALIZED (SELECT table_rows || '{}' AS table_rows, rows_written "
		"  FROM rivet.history WHERE job = $1 AND number = $2::bigint) "
		"INSERT INTO rivet.standings AS o SELECT $1, source_table, "
		"  CASE WHEN failed IS NOT NULL THEN $2::bigint END, failed, sqlstate, error, "
		"  last_success, current_as_of, CASE WHEN last_success IS NOT NULL "
		"  THEN coalesce((table_rows ->> source_table)::bigint, run.rows_written) END FROM new, "
		"run "
		"ON CONFLICT (job, source_table) DO UPDATE SET number = excluded.number, "
		"  failed = excluded.failed, sqlstate = excluded.sqlstate, error = excluded.error, "
		"  last_success = coalesce(excluded.last_success, o.last_success), "
		"  current_as_of = coalesce(excluded.current_as_of, o.current_as_of), "
		"  rows_written = coalesce(excluded.rows_written, o.rows_written)",
		job, catalog_int(number), psprintf("[%s]", json.data));
}
