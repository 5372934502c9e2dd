/*
 * bookmark.h
 *		What the catalog keeps for each route: its bookmark, its sink's memo, and an open intent.
 */
#ifndef RIVET_BOOKMARK_H
#define RIVET_BOOKMARK_H

#include "job/job.h"

/* For catalog_query(). */
#define ROUTE_KEY(route) (route)->table->job, (route)->table->name, (route)->sink->target
#define WHERE_ROUTE " WHERE job = $1 AND source_table = $2 AND target = $3"

typedef struct RouteState
{
	Bookmark bookmark;
	bool set_by_hand;
	const char *memo;
	bool has_letters;
	bool redefined;
} RouteState;

typedef struct Intent
{
	const char *text; /* from the sink's prepare() */
	Bookmark next;
} Intent;

extern RouteState bookmark_load(const Route *route);

/* Does nothing for an empty bookmark, which is what a full job has. */
extern void bookmark_store(const Route *route, const Bookmark *bookmark, bool by_hand);
extern void bookmark_note_redefinition(const char *job);
extern void bookmark_store_memo(const Route *route);
/* The names of the source tables that have a bookmark or an intent; or also a memo. */
extern List *bookmark_source_tables(const Job *job, bool with_memos);

extern bool bookmark_exists(const Job *job);

/* Of one source table, or of all if that is NULL.  Intents go too, so settle them first. */
extern void bookmark_delete(const char *job, const char *source_table);

static inline bool
bookmark_is_empty(const Bookmark *bookmark)
{
	return bookmark->value == NULL && bookmark->state == NULL;
}

extern bool bookmark_equal(const Bookmark *a, const Bookmark *b);

/* Removes all that is kept for a route that its job no longer has. */
extern void bookmark_forget_route(const Route *route);

extern bool intent_exists(const Job *job);
extern Intent *intent_load(const Route *route);
extern void intent_store(const Route *route, const Intent *intent);
extern void intent_delete(const Route *route);

#endif
