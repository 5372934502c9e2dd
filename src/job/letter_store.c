/*
 * letter_store.c
 *		The rows of rivet.dead_letters, which change only in the transaction that moves a bookmark.
 */
#include "postgres.h"

#include "base/text.h"
#include "job/bookmark.h"
#include "job/catalog.h"
#include "job/letter_store.h"

#define STAMPED_CHANGES "$4::jsonb || jsonb_build_object('run_id', $5, 'at', clock_timestamp())"

void
letter_store_load(const Route *route, Letters *letters)
{
	ListCell *cell;

	foreach(cell, catalog_query("SELECT key, is_delete FROM rivet.dead_letters" WHERE_ROUTE,
								ROUTE_KEY(route)))
	{
		char **row = lfirst(cell);

		letters_restore(letters, row[0], text_equal(row[1], "t"));
	}
}

static void
apply(const Route *route, const char *changes)
{
	catalog_query(
		"WITH c AS MATERIALIZED (SELECT $4::jsonb AS c), "
		"head AS MATERIALIZED (SELECT (c -> 'starts_over')::boolean AS starts_over, "
		"  c ->> 'run_id' AS run_id, (c ->> 'at')::timestamptz AS at FROM c), "
		"wiped AS (DELETE FROM rivet.dead_letters" WHERE_ROUTE
		"  AND (SELECT starts_over FROM head)), "
		"removed AS (DELETE FROM rivet.dead_letters" WHERE_ROUTE
		"  AND (key IN (SELECT jsonb_array_elements(c -> 'removed') FROM c)) IS TRUE) "
		"INSERT INTO rivet.dead_letters SELECT $1, $2, $3, key, is_delete, row_data, column_name, "
		"  sqlstate, reason, remedy, head.run_id, head.at "
		"FROM head, jsonb_populate_recordset(NULL::rivet.dead_letters, (SELECT c -> 'added' FROM "
		"c))",
		ROUTE_KEY(route), changes);
}

void
letter_store_save(const Route *route, const char *changes, bool has_intent)
{
	if (has_intent)
		catalog_query("INSERT INTO rivet.intent_letters VALUES ($1, $2, $3, " STAMPED_CHANGES ")",
					  ROUTE_KEY(route), changes, current_run.id);
	else
		apply(route, catalog_first(catalog_query("SELECT " STAMPED_CHANGES, ROUTE_KEY(route),
												 changes, current_run.id))[0]);
}

void
letter_store_settle(const Route *route)
{
	char **row = catalog_first(
		catalog_query("SELECT changes FROM rivet.intent_letters" WHERE_ROUTE, ROUTE_KEY(route)));

	if (row != NULL)
		apply(route, row[0]);
}

int64
letter_store_discard(const char *job, const char *source_table, const char *key)
{
	char **row = catalog_first(catalog_query(
		"WITH gone AS (DELETE FROM rivet.dead_letters WHERE job = $1 "
		"  AND (source_table = $2 OR $2 IS NULL) AND ($3 IS NULL OR key = "
		"    (SELECT jsonb_object_agg(k, v) FROM jsonb_each_text($3::jsonb) AS e (k, v))) "
		"  RETURNING 1) SELECT count(*) FROM gone",
		job, source_table, key));

	return strtoi64(row[0], NULL, 10);
}
