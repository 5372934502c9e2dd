/*
 * history.c
 *		The rows of rivet.history.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "common/hashfn.h"
#include "lib/stringinfo.h"
#include "nodes/value.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "job/catalog.h"
#include "job/history.h"
#include "row/row.h"
#include "job/standing.h"

/* A continuous run never ends, and keeps only the latest. */
#define MAX_REMOTE_JOBS 100

static int history_limit = 1000;

/* One member of a JSON object in the run's record. */
typedef struct Note
{
	char *name;	 /* the key */
	char *error; /* or NULL, for a count */
	int64 rows;
} Note;

/* Of Note, by source table or by target; NULL while there is none. */
static HTAB *table_rows;
static HTAB *table_errors;
static HTAB *secondary_errors;

void
history_define_settings(void)
{
	DefineCustomIntVariable("rivet.history_limit", "Sets how many runs of each job are kept.", NULL,
							&history_limit, history_limit, 1, PG_INT32_MAX, PGC_SUSET, 0, NULL,
							NULL, NULL);
}

int64
history_begin(const char *job, const char *run_id)
{
	/* We hold the lock, so a run that still shows as running died without a word. */
	char **row = catalog_first(catalog_query(
		"WITH last AS (SELECT coalesce(max(number), 0) AS n FROM rivet.history WHERE job = $1), "
		"start AS (SELECT greatest(now(), max(started_at) + interval '1 microsecond') "
		"  FROM rivet.history WHERE job = $1 AND number = (TABLE last)), "
		"crashed AS (UPDATE rivet.history SET status = 'failed', sqlstate = '57P02', "
		"  error = '" HISTORY_CRASH_MESSAGE "' "
		"  WHERE job = $1 AND number = (TABLE last) AND status = 'running'), "
		"expired AS (DELETE FROM rivet.history "
		"  WHERE job = $1 AND number <= (TABLE last) + 1 - $3::bigint) "
		"INSERT INTO rivet.history (job, number, run_id, status, started_at) "
		"VALUES ($1, (TABLE last) + 1, $2, 'running', (TABLE start)) "
		"RETURNING number, (extract(epoch FROM started_at) * 1000000)::bigint",
		job, run_id, catalog_int(history_limit)));

	current_run.id = run_id;
	current_run.epoch = strtoi64(row[1], NULL, 10);
	return strtoi64(row[0], NULL, 10);
}

bool
history_has_no_end(const char *job, int64 number, Oid *owner)
{
	char **row = catalog_first(catalog_query(
		"SELECT owner::oid FROM rivet.history JOIN rivet.jobs USING (job) WHERE job = $1 "
		"AND number = $2::bigint AND (status = 'running' OR error = $3)",
		job, catalog_int(number), HISTORY_CRASH_MESSAGE));

	*owner = row != NULL ? atooid(row[0]) : InvalidOid;
	return row != NULL;
}

char *
history_error_text(const ErrorData *error)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfoString(&text, error->message);
	if (error->detail != NULL)
		appendStringInfo(&text, "\nDETAIL:  %s", error->detail);
	if (error->hint != NULL)
		appendStringInfo(&text, "\nHINT:  %s", error->hint);
	if (error->context != NULL)
		appendStringInfo(&text, "\nCONTEXT:  %s", error->context);
	return text.data;
}

static char *
cut_error_part(char *text, const char *label)
{
	char *start = strstr(text, label);

	if (start == NULL)
		return NULL;
	*start = '\0';
	return start + strlen(label);
}

void
history_raise(const char *sqlstate, char *text)
{
	const char *context = cut_error_part(text, "\nCONTEXT:  ");
	const char *hint = cut_error_part(text, "\nHINT:  ");
	const char *detail = cut_error_part(text, "\nDETAIL:  ");

	ereport(ERROR,
			errcode(MAKE_SQLSTATE(sqlstate[0], sqlstate[1], sqlstate[2], sqlstate[3], sqlstate[4])),
			errmsg("%s", text), detail != NULL ? errdetail("%s", detail) : 0,
			hint != NULL ? errhint("%s", hint) : 0,
			context != NULL ? errcontext("%s", context) : 0);
}

static uint32
hash_name(const void *key, Size size)
{
	return string_hash(*(const char *const *) key, MaxAllocSize);
}

static int
compare_names(const void *a, const void *b, Size size)
{
	return strcmp(*(const char *const *) a, *(const char *const *) b);
}

/* A failed run's record is written after its own memory has gone. */
static Note *
note_for(HTAB **notes, const char *name)
{
	HASHCTL control = {
		.keysize = sizeof(name),
		.entrysize = sizeof(Note),
		.hash = hash_name,
		.match = compare_names,
	};
	Note *note;
	bool found;

	if (*notes == NULL)
		*notes = hash_create("rivet notes", 16, &control, HASH_ELEM | HASH_FUNCTION | HASH_COMPARE);
	note = hash_search(*notes, &name, HASH_ENTER, &found);
	if (!found)
		*note = (Note){MemoryContextStrdup(TopMemoryContext, name)};
	return note;
}

static char *
notes_json(HTAB *notes)
{
	StringInfo json = makeStringInfo();
	HASH_SEQ_STATUS scan;
	const Note *note;

	if (notes == NULL)
		return NULL;
	hash_seq_init(&scan, notes);
	while ((note = hash_seq_search(&scan)) != NULL)
	{
		appendStringInfoChar(json, json->len == 0 ? '{' : ',');
		escape_json(json, note->name);
		appendStringInfoChar(json, ':');
		if (note->error != NULL)
			escape_json(json, note->error);
		else
			appendStringInfoString(json, catalog_int(note->rows));
	}
	appendStringInfoChar(json, '}');
	return json->data;
}

static void
note_failure(HTAB **errors, const char *name, const ErrorData *error)
{
	Note *note = note_for(errors, name);

	if (note->error != NULL)
		pfree(note->error);
	note->error = MemoryContextStrdup(TopMemoryContext, history_error_text(error));
}

void
history_note_table_rows(const char *table, int64 rows)
{
	note_for(&table_rows, table)->rows += rows;
}

void
history_note_table_failure(const char *table, const ErrorData *error)
{
	note_failure(&table_errors, table, error);
}

void
history_note_secondary_failure(const char *target, const ErrorData *error)
{
	note_failure(&secondary_errors, target, error);
}

bool
history_has_secondary_failure(void)
{
	return secondary_errors != NULL;
}

static void
forget_secondary_failures(void)
{
	HASH_SEQ_STATUS scan;
	Note *note;

	hash_seq_init(&scan, secondary_errors);
	while ((note = hash_seq_search(&scan)) != NULL)
	{
		pfree(note->name);
		pfree(note->error);
	}
	hash_destroy(secondary_errors);
	secondary_errors = NULL;
}

void
history_begin_round(void)
{
	if (secondary_errors != NULL)
		forget_secondary_failures();
	while (list_length(current_run.remote_jobs) > MAX_REMOTE_JOBS)
	{
		pfree(strVal(linitial(current_run.remote_jobs)));
		pfree(linitial(current_run.remote_jobs));
		current_run.remote_jobs = list_delete_first(current_run.remote_jobs);
	}
}

static char *
remote_job_ids(void)
{
	StringInfoData ids;
	ListCell *cell;

	initStringInfo(&ids);
	foreach(cell, current_run.remote_jobs)
		appendStringInfo(&ids, "%s%s", ids.len > 0 ? " " : "", strVal(lfirst(cell)));
	return ids.data;
}

void
history_end(const char *job, int64 number, const char *status, int64 duration,
			const ErrorData *error)
{
	catalog_query(
		"UPDATE rivet.history SET status = $3, "
		"duration = $4::float8 * interval '1 microsecond', rows_read = $5::bigint, "
		"rows_written = $6::bigint, bytes = $7::bigint, cut_timestamps = $8::bigint, "
		"nulled_values = $9::bigint, sqlstate = $10, error = $11, rows_landed = $12::bigint, "
		"remote_jobs = string_to_array($13, ' '), secondary_errors = $14::jsonb, "
		"table_errors = $15::jsonb, table_rows = $16::jsonb, dead_letters = $17::bigint "
		"WHERE job = $1 AND number = $2::bigint",
		job, catalog_int(number), status, catalog_int(duration), catalog_int(run_totals.rows_read),
		catalog_int(run_totals.rows_written), catalog_int(run_totals.bytes),
		catalog_int(run_totals.cut_timestamps), catalog_int(run_totals.nulled_values),
		error != NULL ? unpack_sql_state(error->sqlerrcode) : NULL,
		error != NULL ? history_error_text(error) : NULL,
		current_run.remote_jobs != NIL ? catalog_int(run_totals.rows_landed) : NULL,
		remote_job_ids(), notes_json(secondary_errors), notes_json(table_errors),
		notes_json(table_rows), catalog_int(run_totals.dead_letters));
	standing_store(job, number);
}

static bool
is_writable(const char *table)
{
	Oid relid = get_relname_relid(table, get_namespace_oid("rivet", true));

	return OidIsValid(relid) && ConditionalLockRelationOid(relid, RowExclusiveLock);
}

bool
history_is_writable(void)
{
	return is_writable("history") && is_writable("standings");
}
