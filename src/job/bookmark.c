/*
 * bookmark.c
 *		What the catalog keeps for each route: its bookmark, its sink's memo, and an open intent.
 */
#include "postgres.h"

#include "base/text.h"
#include "job/bookmark.h"
#include "job/catalog.h"

#define WHERE_TABLE " WHERE job = $1 AND (source_table = $2 OR $2 IS NULL)"

RouteState
bookmark_load(const Route *route)
{
	char **row = catalog_first(catalog_query(
		"SELECT value, state, set_by_hand, memo, letter, redefined "
		"FROM (SELECT * FROM rivet.bookmarks" WHERE_ROUTE ") b "
		"FULL JOIN (SELECT memo FROM rivet.targets" WHERE_ROUTE ") t ON true "
		"FULL JOIN (SELECT 1 AS letter FROM rivet.dead_letters" WHERE_ROUTE " LIMIT 1) l ON true",
		ROUTE_KEY(route)));

	if (row == NULL)
		return (RouteState){0};
	return (RouteState){
		{row[0], row[1]}, text_equal(row[2], "t"), row[3], row[4] != NULL, text_equal(row[5], "t")};
}

void
bookmark_store(const Route *route, const Bookmark *bookmark, bool by_hand)
{
	if (bookmark_is_empty(bookmark))
		return;
	catalog_query(
		"INSERT INTO rivet.bookmarks VALUES ($1, $2, $3, $4, $5::jsonb, $6::boolean) "
		"ON CONFLICT (job, source_table, target) DO UPDATE SET value = excluded.value, "
		"state = excluded.state, set_by_hand = excluded.set_by_hand, updated_at = DEFAULT, "
		"redefined = bookmarks.redefined AND excluded.set_by_hand",
		ROUTE_KEY(route), bookmark->value, bookmark->state, by_hand ? "t" : "f");
}

void
bookmark_note_redefinition(const char *job)
{
	catalog_query("UPDATE rivet.bookmarks SET redefined = true WHERE job = $1", job);
}

void
bookmark_store_memo(const Route *route)
{
	catalog_query("INSERT INTO rivet.targets VALUES ($1, $2, $3, $4) "
				  "ON CONFLICT (job, source_table, target) DO UPDATE SET memo = excluded.memo",
				  ROUTE_KEY(route), route->sink->memo);
}

List *
bookmark_source_tables(const Job *job, bool with_memos)
{
	List *rows =
		catalog_query("SELECT source_table FROM rivet.bookmarks WHERE job = $1 UNION "
					  "SELECT source_table FROM rivet.intents WHERE job = $1 UNION "
					  "SELECT source_table FROM rivet.targets WHERE job = $1 AND $2::boolean "
					  "EXCEPT VALUES ('(query)'), ('(uris)') ORDER BY 1",
					  job->name, with_memos ? "t" : "f");
	ListCell *cell;

	foreach(cell, rows)
		lfirst(cell) = ((char **) lfirst(cell))[0];
	return rows;
}

bool
bookmark_exists(const Job *job)
{
	return catalog_query("SELECT 1 FROM rivet.bookmarks WHERE job = $1 LIMIT 1", job->name) != NIL;
}

void
bookmark_delete(const char *job, const char *source_table)
{
	catalog_query("DELETE FROM rivet.bookmarks" WHERE_TABLE, job, source_table);
	catalog_query("DELETE FROM rivet.intents" WHERE_TABLE, job, source_table);
}

bool
bookmark_equal(const Bookmark *a, const Bookmark *b)
{
	return text_equal(a->value, b->value) && text_equal(a->state, b->state);
}

void
bookmark_forget_route(const Route *route)
{
	catalog_query("DELETE FROM rivet.bookmarks" WHERE_ROUTE, ROUTE_KEY(route));
	catalog_query("DELETE FROM rivet.targets" WHERE_ROUTE, ROUTE_KEY(route));
	catalog_query("DELETE FROM rivet.dead_letters" WHERE_ROUTE, ROUTE_KEY(route));
}

bool
intent_exists(const Job *job)
{
	return catalog_query("SELECT 1 FROM rivet.intents WHERE job = $1 LIMIT 1", job->name) != NIL;
}

Intent *
intent_load(const Route *route)
{
	char **row = catalog_first(catalog_query(
		"SELECT intent, next_value, next_state FROM rivet.intents" WHERE_ROUTE, ROUTE_KEY(route)));
	Intent *intent;

	if (row == NULL)
		return NULL;
	intent = palloc(sizeof(Intent));
	*intent = (Intent){row[0], {row[1], row[2]}};
	return intent;
}

void
intent_store(const Route *route, const Intent *intent)
{
	catalog_query("INSERT INTO rivet.intents VALUES ($1, $2, $3, $4, $5, $6::jsonb)",
				  ROUTE_KEY(route), intent->text, intent->next.value, intent->next.state);
}

void
intent_delete(const Route *route)
{
	catalog_query("DELETE FROM rivet.intents" WHERE_ROUTE, ROUTE_KEY(route));
}
