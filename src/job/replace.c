/*
 * replace.c
 *		Whether a job's bookmarks still hold under a new definition.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/formatting.h"

#include "base/text.h"
#include "job/bookmark.h"
#include "job/replace.h"
#include "job/table_names.h"
#include "job/tables.h"

static List *
routes_of(const Job *job)
{
	List *routes = NIL;
	ListCell *cell;

	foreach(cell, tables_known(job))
		routes = list_concat(list_concat(routes, table_routes(lfirst(cell), false)),
							 table_routes(lfirst(cell), true));
	return routes;
}

static Route *
find_route(List *routes, const Route *like)
{
	ListCell *cell;

	foreach(cell, routes)
	{
		Route *route = lfirst(cell);

		if (text_equal(route->table->name, like->table->name) &&
			text_equal(route->sink->target, like->sink->target))
			return route;
	}
	return NULL;
}

static List *
added_routes(List *before, List *after)
{
	List *added = NIL;
	ListCell *cell;

	foreach(cell, after)
	{
		if (find_route(before, lfirst(cell)) == NULL)
			added = lappend(added, lfirst(cell));
	}
	return added;
}

/* One route gone and one new may be the same one spelt anew, which would get all rows twice. */
static bool
may_be_respelt(const Route *old, List *added)
{
	ListCell *cell;

	foreach(cell, added)
	{
		const Route *new = lfirst(cell);

		if (!old->table->is_listed || !new->table->is_listed ||
			text_equal(old->table->name, new->table->name) ||
			text_equal(old->sink->target, new->sink->target))
			return true;
	}
	return false;
}

static int
errhint_reset(const char *preamble, const JobTable *table)
{
	return errhint("%s: SELECT rivet_reset(%s%s%s);", preamble, quote_literal_cstr(table->job),
				   table->is_listed ? ", " : "",
				   table->is_listed ? quote_literal_cstr(table->name) : "");
}

static const char *
server_name(const SourceSpec *spec)
{
	return spec->server != NULL ? spec->server->name : NULL;
}

static char *
folded(const char *name)
{
	return name != NULL ? asc_tolower(name, strlen(name)) : NULL;
}

/* What about the change makes the old route's bookmark meaningless, or NULL. */
static const char *
breaking_change(const Route *old, const Route *new)
{
	const SourceSpec *before = old->table->source->spec;
	const SourceSpec *after = new->table->source->spec;
	bool has_key = after->key != NIL || after->table != NULL;

	if (!text_equal(server_name(before), server_name(after)))
		return "The source's server differs.";
	if (before->replication.type != after->replication.type)
		return "The replication type differs.";
	if (!text_equal(before->replication.change_stream, after->replication.change_stream))
		return "The change stream differs.";
	if (!text_equal(folded(before->replication.column), folded(after->replication.column)))
		return "The cursor column differs.";
	if (!text_equal(folded(text_quote_list(before->key, "and")),
					folded(text_quote_list(after->key, "and"))))
		return "The key differs.";
	if (route_mode(old, has_key) != route_mode(new, has_key))
		return "The sink's mode differs.";
	return NULL;
}

static bool
may_want_earlier_rows(const SourceSpec *before, const SourceSpec *after)
{
	return !text_equal(before->query, after->query) || !text_equal(before->where, after->where) ||
		   !text_equal(before->replication.initial_value, after->replication.initial_value) ||
		   !text_equal(text_quote_list(before->select, "and"),
					   text_quote_list(after->select, "and"));
}

static void
check_bookmark(const Job *stored, const Route *old, const Route *new, List *added)
{
	const char *reason = NULL;

	if (new != NULL)
		reason = breaking_change(old, new);
	else if (may_be_respelt(old, added))
		reason = "The source table or the target differs.";

	if (reason != NULL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("job \"%s\" needs a reset before this change", stored->name),
			errdetail("%s  The bookmark for \"%s\" would not hold.", reason, old->sink->target),
			errhint_reset(stored->every != 0 ? "In the same transaction, first run" : "First run",
						  old->table));
	if (new != NULL && !new->sink->has_deletes &&
		may_want_earlier_rows(old->table->source->spec, new->table->source->spec))
		ereport(NOTICE, errmsg("the bookmark for \"%s\" is kept", old->sink->target),
				errhint_reset("To apply the change to rows before it too, run", old->table));
}

void
replace_carry_bookmarks(Job *stored, const Job *replacement)
{
	Job successor = *replacement;
	List *before;
	List *after;
	List *added;
	ListCell *cell;

	/* Only a restored job has one here, and only the sink that made it can settle it. */
	if (intent_exists(stored) && !(text_equal(stored->source, replacement->source) &&
								   text_equal(stored->sink, replacement->sink)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("job \"%s\" needs a reset before this change", stored->name),
				errdetail("It was dumped in the middle of a commit.  A reset leaves that commit to "
						  "the original."),
				errhint_reset("First run", &(JobTable){.job = stored->name}));

	/* After a reset the old definition need not even be readable: its server may be gone. */
	if (!bookmark_exists(stored))
		return;

	job_define(stored);
	successor.owner = stored->owner;
	table_names_prepare(&successor);
	before = routes_of(stored);
	after = routes_of(&successor);
	added = added_routes(before, after);
	foreach(cell, before)
	{
		RouteState state = bookmark_load(lfirst(cell));
		Route *new = find_route(after, lfirst(cell));

		if (!bookmark_is_empty(&state.bookmark))
			check_bookmark(stored, lfirst(cell), new, added);
		if (new == NULL)
			bookmark_forget_route(lfirst(cell));
	}
	bookmark_note_redefinition(stored->name);
}
