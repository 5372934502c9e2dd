/*
 * by_log.c
 *		Reading a table's changes from the WAL, after a copy of the table.
 *
 * A copy is taken in an ordinary snapshot, after the round's changes have all become visible.  The
 * bookmark keeps that snapshot, and later changes are passed over if it saw their transaction.  So
 * copy and stream meet with no gap or overlap, for one table alone and at any time, which is what a
 * table needs after PostgreSQL has changed its rows without logging them.
 *
 * A long copy takes a step in each round (postgres/backfill.h), and the stream goes on beside it.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/sysattr.h"
#include "access/xlog.h"
#include "catalog/catalog.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "base/text.h"
#include "postgres/backfill.h"
#include "postgres/by_log.h"
#include "postgres/columns.h"
#include "postgres/replay.h"
#include "postgres/scan.h"
#include "postgres/slot.h"
#include "row/feed.h"
#include "row/state.h"
#include "row/step.h"

#define MAX_STEPPED_ATTEMPTS 3

typedef struct LogRead
{
	const Selection *selection;
	Captured *captured;
	Bookmark from;
	Leaves *leaves;
	Snapshot snapshot;

	XLogRecPtr start;
	Visibility *copied;	 /* while changes that the copy saw can still come; else NULL */
	Visibility *copying; /* the same snapshot, while the copy has steps to go */
} LogRead;

static void
check_leaf(const Selection *selection, Oid relid)
{
	Relation leaf = relation_open(relid, NoLock);
	Bitmapset *identity = RelationGetIndexAttrBitmap(leaf, INDEX_ATTR_BITMAP_IDENTITY_KEY);
	const char *name = quote_qualified_identifier(get_namespace_name(RelationGetNamespace(leaf)),
												  RelationGetRelationName(leaf));

	if (!RelationIsLogicallyLogged(leaf))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("changes to table %s are not in the WAL", name),
				errhint("Use incremental replication, or: ALTER TABLE %s SET LOGGED;", name));

	for (int i = 0; i < selection->schema->ncolumns; i++)
	{
		const char *column = selection->schema->columns[i].name;
		AttrNumber attnum = get_attnum(relid, column);

		if (row_is_key(selection->schema, i) &&
			leaf->rd_rel->relreplident != REPLICA_IDENTITY_FULL &&
			!bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, identity))
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the replica identity of table %s lacks key column \"%s\"", name, column),
				errdetail("The WAL would not say which row a delete removed."),
				errhint("Use: ALTER TABLE %s REPLICA IDENTITY FULL;", name));
		if (TupleDescAttr(RelationGetDescr(leaf), attnum - 1)->attgenerated == 'v')
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("virtual generated column \"%s\" is not in the WAL", column),
					errhint("Leave it out with \"select\"."));
	}
	relation_close(leaf, NoLock);
}

static Leaves *
local_leaves(const Selection *selection)
{
	Leaves *leaves = leaves_of(selection->relid);

	if (leaves == NULL)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("the changes of \"%s\" are not all in this server's WAL",
					   selection->spec->table),
				errdetail("It is a view, or has rows in a foreign or distributed table."),
				errhint("Use full or incremental replication."));
	return leaves;
}

Leaves *
by_log_check(const Selection *selection)
{
	Leaves *leaves = local_leaves(selection);

	if (check_enable_rls(selection->relid, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("row security applies to the job's owner on \"%s\"", selection->spec->table),
				errdetail("The WAL has every row."),
				errhint("Use incremental replication, or an owner with BYPASSRLS."));

	/* The executor checks the grants on each column. */
	scan_finds_row(selection_sql(selection, selection_columns(selection), "false"),
				   GetTransactionSnapshot());
	replay_condition(selection);
	for (int i = 0; i < leaves->count; i++)
		check_leaf(selection, leaves->items[i].relid);
	return leaves;
}

/* The same words mean something else once a column or a function in them has been replaced. */
static char *
condition_digest(const Selection *selection)
{
	Expr *condition = replay_condition(selection);

	if (condition == NULL)
		return NULL;
	return TextDatumGetCString(
		DirectFunctionCall1(md5_text, CStringGetTextDatum(nodeToString(condition))));
}

static bool
is_pending(const LogRead *read, Commit commit)
{
	return commit.lsn >= read->start &&
		   (read->copied == NULL || visibility_is_new(read->copied, commit.xid));
}

static const char *
leaf_problem(const LogRead *read, const Leaf *leaf, const Leaf *saved, const Visibility *seen)
{
	bool truncated = list_member_oid(read->captured->truncated_files, leaf->filenode);

	/* A partition that still has its first file, and only new rows, has them all in the WAL. */
	if (saved == NULL)
		return leaf->filenode != leaf->relid || leaves_has_old_row(leaf, seen, read->snapshot)
				   ? "A partition with rows has been attached."
				   : NULL;

	/* VACUUM FULL and CLUSTER keep the rows, and their xmin. */
	if (leaf->filenode != saved->filenode &&
		(leaf->definition != saved->definition ||
		 !(truncated || leaves_has_old_row(leaf, seen, read->snapshot))))
		return "It has been rewritten.";
	return NULL;
}

static const char *
storage_problem(const LogRead *read, const Visibility *seen)
{
	Leaves *saved = leaves_load(state_get(read->from.state, "leaves"));
	const char *problem = NULL;
	ListCell *cell;

	foreach(cell, read->captured->upheavals)
	{
		const Upheaval *upheaval = lfirst(cell);

		if (is_pending(read, upheaval->commit))
			return upheaval->reason;
	}
	if (!leaves_include(read->leaves, saved) ||
		!leaves_include(read->leaves, read->captured->leaves))
		return "A partition has been detached or dropped.";

	for (int i = 0; problem == NULL && i < read->leaves->count; i++)
	{
		const Leaf *leaf = &read->leaves->items[i];

		problem = leaf_problem(read, leaf, leaves_find(saved, leaf->relid), seen);
	}
	return problem;
}

static char *
key_text(const Captured *captured)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	foreach(cell, captured->key)
		appendStringInfo(&text, "%s,", quote_identifier(lfirst(cell)));
	return text.data;
}

/* Why the changes alone would not bring the target up to date, or NULL. */
static const char *
reason_to_copy(LogRead *read)
{
	const char *state = read->from.state;
	const char *copied = state_get(state, "copied");
	const char *copying = state_get(state, "copying");
	Visibility *seen = visibility_load(state_get(state, "seen"), read->snapshot);
	const char *problem;

	read->start = lsn_parse(read->from.value);
	read->copied = copied != NULL ? visibility_load(copied, read->snapshot) : NULL;
	read->copying = copying != NULL ? visibility_load(copying, read->snapshot) : NULL;

	if (read->start < read->captured->start)
		return "The sink has fallen behind the job's other sinks.";
	if (seen == NULL || (copied != NULL && read->copied == NULL) ||
		(copying != NULL && read->copying == NULL) ||
		atooid(state_get(state, "table")) != read->selection->relid ||
		read->captured->relid != read->selection->relid)
		return "It has been restored, or created anew.";
	if (!text_equal(state_get(state, "where"), condition_digest(read->selection)))
		return "The job's \"where\", or what it refers to, has changed.";
	if (!text_equal(state_get(state, "key"), key_text(read->captured)))
		return "Its key has changed.";
	if (copying != NULL && !read->selection->sees_xmin)
		return "Its copy cannot go on without SELECT on the whole table.";
	problem = storage_problem(read, seen);
	return problem != NULL ? problem : columns_unsent(read->selection, state, seen, read->snapshot);
}

static LogRead
begin_read(const Selection *selection, Captured *captured, const Bookmark *from)
{
	Leaves *leaves = local_leaves(selection);

	return (LogRead){selection, captured, *from, leaves,
					 RegisterSnapshot(GetTransactionSnapshot())};
}

static Bookmark
end_read(LogRead *read, const char *state)
{
	const char *until = state_get(state, "copied_until");

	if (until != NULL && lsn_parse(until) <= read->captured->end)
		state = state_put(state_put(state, "copied", NULL), "copied_until", NULL);
	state = state_put(state, "seen", visibility_save(read->snapshot));
	state = columns_save(read->selection, state, state);
	state = state_put(state, "leaves", leaves_save(read->leaves));
	UnregisterSnapshot(read->snapshot);
	return (Bookmark){lsn_format(read->captured->end), state};
}

/* Partitions that came after the round began have no changes in it, so the next round finds them.
 */
static const char *
check_stream(LogRead *read)
{
	Leaves *all = read->leaves;
	const char *reason;

	read->leaves = leaves_among(all, read->captured->leaves);
	reason = reason_to_copy(read);
	if (reason != NULL)
		read->leaves = all;
	return reason;
}

bool
by_log_skip(const Selection *selection, Captured *captured, Bookmark *bookmark)
{
	LogRead read;

	/* The target gains a new column even before any row has a value in it. */
	if (bookmark->value == NULL || captured->store != NULL ||
		!columns_match(selection, bookmark->state))
		return false;
	read = begin_read(selection, captured, bookmark);
	if (check_stream(&read) != NULL)
	{
		UnregisterSnapshot(read.snapshot);
		return false;
	}
	*bookmark = end_read(&read, bookmark->state);
	return true;
}

/* A step leaves out the rows that have changed, so the copy is whole once the stream is past it. */
static char *
take_step(Backfill *copy, const char *state)
{
	state = state_put(state, "copied_until", lsn_format(GetXLogInsertRecPtr()));
	backfill_step(copy);
	if (!copy->has_more)
		state = state_put(state_put(state, "copying", NULL), "repeats", NULL);
	return backfill_save(copy, state);
}

/* A table that is upset more often than it can be copied must still arrive. */
static char *
count_attempt(ReadRequest *request)
{
	const char *earlier = state_get(request->from.state, "attempts");
	int attempts = backfill_is_due(request->from.state) ? pg_strtoint32(earlier) + 1 : 1;

	if (attempts > MAX_STEPPED_ATTEMPTS)
		request->step = (Step){0};
	return state_put(NULL, "attempts", psprintf("%d", attempts));
}

/* Returns the state from which the stream goes on. */
static char *
begin_copy(const LogRead *read, ReadRequest *request, Backfill *copy)
{
	const Selection *selection = read->selection;
	char *snapshot = visibility_save(read->snapshot);
	char *state = count_attempt(request);

	state = state_put(state_put(state, "copied", snapshot), "copying", snapshot);
	state = state_put(state, "table", psprintf("%u", selection->relid));
	state = state_put(state, "where", condition_digest(selection));
	state = state_put(state, "key", key_text(read->captured));
	return take_step(copy, read_begin_copy(request, state));
}

/* Its rows have not changed since the copy began, so they can stand after the round's changes. */
static char *
continue_copy(const LogRead *read, const char *state, Backfill *copy)
{
	const char *reason = backfill_resume(copy, state, read->copying);

	if (reason != NULL)
	{
		read_note_new_copy(read->selection->spec, reason);
		state = state_put(state, "repeats", "true");
	}
	copy->sieve.row.op = state_get(state, "repeats") != NULL ? ROW_UPDATE : ROW_INSERT;
	copy->sieve.row.position = read->captured->end - 1;
	read_resume_copy(copy->sieve.request);
	return take_step(copy, state);
}

/* Returns the number of the last row. */
static int64
replay_changes(const LogRead *read, ReadRequest *request)
{
	Replay *replay = replay_begin(read->selection, read->snapshot, request);
	const Change *change;

	read_resume_stream(request);
	captured_rewind(read->captured);
	while ((change = captured_next(read->captured)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (is_pending(read, change->commit))
			replay_change(replay, change);
	}
	return replay_end(replay);
}

void
read_by_log(const Selection *selection, Captured *captured, ReadRequest *request)
{
	LogRead read = begin_read(selection, captured, &request->from);
	const char *state = request->from.state;
	const char *reason = state != NULL ? check_stream(&read) : NULL;
	Backfill copy = {selection, read.leaves, read.snapshot, .sieve = {request},
					 .tells_ancient_rows = true};

	if (reason != NULL)
		read_note_new_copy(selection->spec, reason);
	if (state == NULL || reason != NULL)
		state = begin_copy(&read, request, &copy);
	else
	{
		copy.sieve.row.number = replay_changes(&read, request);
		if (read.copying != NULL)
			state = continue_copy(&read, state, &copy);
	}
	request->next = end_read(&read, state);

	if (copy.has_more)
		step_end_early(request, copy.share);
	else if (step_is_unfinished(&request->from) &&
			 state_get(request->next.state, "copied_until") != NULL)
		step_end_early(request, 1);
}
