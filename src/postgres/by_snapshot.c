/*
 * by_snapshot.c
 *		Incremental reading of local tables: the row versions that the last run could not see.
 *
 * Each run saves its snapshot, and the next sends exactly the rows whose xmin that one missed.  So
 * the order of commits does not matter, nor do ties.  A cursor column only narrows the scan.
 *
 * A read of every row goes in steps (postgres/backfill.h).  Their bookmarks keep the first
 *snapshot, and have no horizon.  So the ordinary read that follows the last brings whatever they
 *left out.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "catalog/pg_sequence.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/text.h"
#include "postgres/backfill.h"
#include "postgres/columns.h"
#include "postgres/horizon.h"
#include "postgres/incremental.h"
#include "postgres/scan.h"
#include "row/cursor.h"
#include "row/state.h"
#include "row/step.h"

/* Generous, since the rows that it lets through again are dropped by their xmin. */
#define DEFAULT_TIME_LOOKBACK "1 hour"

typedef struct SnapshotRead
{
	Selection *selection;
	ReadRequest *request;
	MemoryContext context;
	Leaves *leaves;
	Moment *moment;
	Visibility *visibility; /* NULL to send every row */
	Visibility *until;		/* leaves out what this snapshot missed too; or NULL */

	/* Only with a cursor column. */
	const RowColumn *column;
	CursorType type;
	const char *floor; /* "initial_value", or a bookmark set by hand */
	CursorValue greatest;
	Horizon horizon;
} SnapshotRead;

static Sieve
sieve_of(SnapshotRead *read)
{
	return (Sieve){
		read->request,
		.leaves = read->leaves,
		.since = read->visibility,
		.until = read->until,
		.origin = read->selection->schema->ncolumns,
		.greatest = read->column != NULL ? &read->greatest : NULL,
		.type = &read->type,
		.column = read->column != NULL ? read->column->source_index : 0,
		.context = read->context,
	};
}

/* Rows that were sent already must go again, which only a sink with a key can take. */
static void
announce_resend(const SnapshotRead *read, const char *reason)
{
	const char *table = read->selection->spec->table;

	if (read_may_repeat(read->request))
		ereport(NOTICE, errmsg("rows of \"%s\" are sent again", table), errdetail("%s", reason));
	else
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot tell which rows of \"%s\" are new", table),
				errdetail("%s  Mode \"append\" would repeat rows.", reason),
				read->column != NULL && !step_is_unfinished(&read->request->from)
					? errhint("Go on past a cursor value with rivet_set_bookmark(), or empty the "
							  "target and call rivet_reset().")
					: errhint("Empty the target and call rivet_reset()."));
}

static void
compare_with_last_run(SnapshotRead *read, const char *state)
{
	const char *snapshot = state_get(state, "snapshot");
	const char *reason;

	if (snapshot == NULL)
		return;
	if (atooid(state_get(state, "table")) == read->selection->relid)
		read->visibility = visibility_load(snapshot, read->moment->snapshot);
	if (read->visibility == NULL)
	{
		announce_resend(read, "The table has been restored or created anew since the last run, or "
							  "two billion transactions have passed.");
		return;
	}

	leaves_compare(read->leaves, state_get(state, "leaves"), read->visibility,
				   read->moment->snapshot);
	for (int i = 0; i < read->leaves->count; i++)
	{
		if (read->leaves->items[i].change != LEAF_REWRITTEN)
			continue;
		announce_resend(read, psprintf("ALTER TABLE has rewritten \"%s\".",
									   get_rel_name(read->leaves->items[i].relid)));
		if (backfill_is_due(state))
		{
			read->visibility = NULL;
			return;
		}
	}

	/* An appended row is a record of its time, and stays as it was sent. */
	reason = read->request->appends
				 ? NULL
				 : columns_unsent(read->selection, state, read->visibility, read->moment->snapshot);
	if (reason != NULL)
	{
		announce_resend(read, reason);
		read->visibility = NULL;
	}
}

static bool
draws_from_cached_sequence(Node *node, void *unused)
{
	Oid sequence = InvalidOid;

	if (node == NULL)
		return false;
	if (IsA(node, NextValueExpr))
		sequence = ((NextValueExpr *) node)->seqid;
	else if (IsA(node, Const) && ((Const *) node)->consttype == REGCLASSOID)
		sequence = DatumGetObjectId(((Const *) node)->constvalue);

	if (OidIsValid(sequence) && get_rel_relkind(sequence) == RELKIND_SEQUENCE)
	{
		HeapTuple tuple = SearchSysCache1(SEQRELID, ObjectIdGetDatum(sequence));
		bool cached = ((Form_pg_sequence) GETSTRUCT(tuple))->seqcache > 1;

		ReleaseSysCache(tuple);
		return cached;
	}
	return expression_tree_walker(node, draws_from_cached_sequence, NULL);
}

bool
column_has_cached_sequence(Oid relid, const char *column)
{
	Relation table = relation_open(relid, NoLock);
	Node *value = build_column_default(table, get_attnum(relid, column));

	relation_close(table, NoLock);
	return draws_from_cached_sequence(value, NULL);
}

static char *
horizon_condition(const SnapshotRead *read)
{
	const char *lookback = read->selection->spec->replication.lookback;
	CursorValue bound;

	if (read->column == NULL || read->horizon.value.isnull ||
		column_has_cached_sequence(read->selection->relid, read->column->name))
		return NULL;
	if (lookback == NULL)
		lookback = cursor_type_has_clock(&read->type) ? DEFAULT_TIME_LOOKBACK : "0";
	bound = cursor_value_look_back(&read->type, &read->horizon.value, lookback);
	return selection_bound(read->column, ">=", cursor_value_format(&read->type, &bound));
}

static const char *
scan_condition(const SnapshotRead *read)
{
	const char *floor =
		read->column != NULL ? selection_bound(read->column, ">", read->floor) : NULL;
	StringInfoData whole;
	const char *recent;

	if (read->visibility == NULL)
		return floor;

	initStringInfo(&whole);
	for (int i = 0; i < read->leaves->count; i++)
	{
		if (read->leaves->items[i].change != LEAF_SAME)
			appendStringInfo(&whole, "%s%u", whole.len > 0 ? "," : "",
							 read->leaves->items[i].relid);
	}
	recent = selection_and(horizon_condition(read), visibility_may_be_new(read->visibility));
	if (whole.len > 0)
		recent =
			psprintf("(%s) OR tableoid OPERATOR(pg_catalog.=) ANY ('{%s}')", recent, whole.data);
	return selection_and(floor, recent);
}

static void
begin_cursor(SnapshotRead *read, const Bookmark *from)
{
	const SourceSpec *spec = read->selection->spec;
	const RowSchema *schema = read->selection->schema;

	read->column = &schema->columns[row_find_column(schema, spec->replication.column)];
	read->type = cursor_column_type(spec, read->column, from);
	read->greatest = cursor_start(spec, &read->type, from);
	read->floor = state_get(from->state, "snapshot") != NULL
					  ? state_get(from->state, "floor")
					  : cursor_value_format(&read->type, &read->greatest);
	read->horizon = horizon_load(&read->type, from->state);

	/* The bookmark itself would shut out late commits. */
	if (read->floor != NULL)
		read->selection->bookmark = read->floor;
}

static Bookmark
bookmark_at(const SnapshotRead *read, const char *snapshot)
{
	Bookmark next = {0};

	if (read->column != NULL)
	{
		next.value = cursor_value_format(&read->type, &read->greatest);
		next.state = state_put(cursor_initial_state(&read->type), "floor", read->floor);
	}
	next.state = state_put(next.state, "table", psprintf("%u", read->selection->relid));
	next.state = state_put(next.state, "snapshot", snapshot);
	next.state = columns_save(read->selection, next.state, read->request->from.state);
	next.state = state_put(next.state, "leaves", leaves_save(read->leaves));
	return next;
}

static Bookmark
next_bookmark(SnapshotRead *read)
{
	Bookmark next;

	if (read->until != NULL)
		return *read->request->until;
	next = bookmark_at(read, visibility_save(read->moment->snapshot));
	if (read->column != NULL)
	{
		horizon_advance(&read->horizon, read->moment);
		horizon_propose(&read->horizon, read->moment, read->greatest);
		next.state = horizon_save(&read->horizon, next.state);
	}
	return next;
}

/* The snapshot of a bookmark, if its read was of the same heaps, columns and range; else NULL. */
static Visibility *
visibility_if_alike(const SnapshotRead *read, const Bookmark *other)
{
	if (other == NULL ||
		!text_equal(state_get(other->state, "leaves"), leaves_save(read->leaves)) ||
		!columns_match(read->selection, other->state) ||
		!text_equal(state_get(other->state, "floor"), read->floor))
		return NULL;
	return visibility_load(state_get(other->state, "snapshot"), read->moment->snapshot);
}

static void
begin_read(SnapshotRead *read)
{
	if (read->selection->spec->replication.column != NULL)
		begin_cursor(read, &read->request->from);
	else if (read->selection->schema->nkeys == 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("an incremental job without a cursor column needs a key"),
				errdetail("It sends each new version of a row, and only a key tells whose it is."),
				errhint("Add \"key\" to the source, or \"column\" to \"replication\"."));
}

static char *
scan_sql(const SnapshotRead *read)
{
	return selection_sql(read->selection,
						 psprintf("%s, xmin, tableoid", selection_columns(read->selection)),
						 scan_condition(read));
}

static Backfill
plan_backfill(SnapshotRead *read)
{
	return (Backfill){read->selection, read->leaves, read->moment->snapshot, scan_condition(read),
					  sieve_of(read)};
}

static void
end_step(const SnapshotRead *read, const Backfill *backfill, const char *first_snapshot)
{
	ReadRequest *request = read->request;

	request->next = bookmark_at(read, first_snapshot);
	request->next.state = backfill_save(backfill, request->next.state);
	step_end_early(request, backfill->share);
	if (request->appends)
		backfill_hold(backfill->has_more ? read->selection->relid : InvalidOid);
}

static void
begin_backfill(SnapshotRead *read)
{
	ReadRequest *request = read->request;
	Backfill backfill = plan_backfill(read);

	backfill_step(&backfill);
	if (backfill.has_more)
		end_step(read, &backfill,
				 read->until != NULL ? state_get(request->until->state, "snapshot")
									 : visibility_save(read->moment->snapshot));
	else
		request->next = next_bookmark(read);
}

/* A partition that has been attached meanwhile is left whole to the read after the last step. */
static void
continue_backfill(SnapshotRead *read)
{
	const char *state = read->request->from.state;
	Visibility *first = read->visibility;
	Backfill backfill;
	const char *reason;

	read->visibility = read->until = NULL;
	read->leaves = leaves_among(read->leaves, leaves_load(state_get(state, "leaves")));
	backfill = plan_backfill(read);
	reason = backfill_resume(&backfill, state, first);
	if (reason != NULL)
		announce_resend(read, reason);
	backfill_step(&backfill);
	end_step(read, &backfill, state_get(state, "snapshot"));
}

void
read_by_snapshot(Selection *selection, Leaves *leaves, Moment *moment, ReadRequest *request)
{
	SnapshotRead read = {selection, request, CurrentMemoryContext, leaves, moment};

	begin_read(&read);
	compare_with_last_run(&read, request->from.state);
	read.until = visibility_if_alike(&read, request->until);

	if (read.visibility == NULL)
		begin_backfill(&read);
	else if (backfill_is_due(request->from.state))
		continue_backfill(&read);
	else
	{
		Sieve sieve = sieve_of(&read);

		sieve.plain_sql = selection_sql(selection, selection_columns(selection), NULL);
		scan_sift(scan_sql(&read), moment->snapshot, &sieve);
		request->next = next_bookmark(&read);
	}
}

static void
drop_row(ReadRequest *request, Row *row)
{
}

bool
by_snapshot_skip(Selection *selection, Leaves *leaves, Moment *moment, Bookmark *bookmark)
{
	ReadRequest request = {
		.from = *bookmark, .row_context = CurrentMemoryContext, .emit = drop_row};
	SnapshotRead read = {selection, &request, CurrentMemoryContext, leaves, moment};
	Sieve sieve;

	begin_read(&read);
	read.visibility = visibility_if_alike(&read, bookmark);
	if (read.visibility == NULL)
		return false;
	compare_with_last_run(&read, bookmark->state);
	sieve = sieve_of(&read);
	if (!scan_if_cheap(scan_sql(&read), moment->snapshot, sieve_pass, &sieve) ||
		sieve.row.number > 0)
		return false;
	*bookmark = next_bookmark(&read);
	return true;
}
