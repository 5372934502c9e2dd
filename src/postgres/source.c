/*
 * source.c
 *		Reading a table, view or query of this database.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "postgres/advice.h"
#include "postgres/by_log.h"
#include "postgres/incremental.h"
#include "postgres/names.h"
#include "postgres/scan.h"
#include "postgres/source.h"
#include "postgres/wal_feed.h"
#include "postgres/digest.h"

#define SMALL_TABLE_BYTES (INT64CONST(16) * 1024 * 1024)

typedef struct PostgresSource
{
	Source base;
	RangeVar *table; /* NULL for a query */

	/* Set by describe(). */
	Selection *selection;
	Leaves *leaves; /* if it is read by snapshot */

	/* One for all reads of a transaction, so that sinks at different bookmarks end at the same one.
	 */
	Moment *moment;

	Captured *captured; /* from the feed of a cdc job */
} PostgresSource;

static RowSchema *
describe(Source *base)
{
	PostgresSource *source = (PostgresSource *) base;

	source->selection = selection_open(base->spec, source->table);
	source->leaves =
		base->spec->replication.type == REPLICATION_INCREMENTAL && source->selection->sees_xmin
			? leaves_of(source->selection->relid)
			: NULL;
	source->moment = NULL;
	return source->selection->schema;
}

static Moment *
shared_moment(PostgresSource *source)
{
	if (source->moment == NULL)
		source->moment = moment_take();
	return source->moment;
}

/* Snapshots are taken after describe()'s locks, so they are newer than any rewrite of the table. */
static void
read_rows(Source *base, ReadRequest *request)
{
	PostgresSource *source = (PostgresSource *) base;
	Selection *selection = source->selection;

	if (base->spec->replication.type == REPLICATION_FULL)
		scan_sift(selection_sql(selection, selection_columns(selection), NULL),
				  GetTransactionSnapshot(), &(Sieve){request});
	else if (source->captured != NULL)
		read_by_log(selection, source->captured, request);
	else if (source->leaves == NULL)
		read_by_cursor(selection, request);
	else
		read_by_snapshot(selection, source->leaves, shared_moment(source), request);
}

static void
read_part(Source *base, ReadRequest *request, StringInfo task, StringInfo report)
{
	scan_part(request, task, report);
}

/* A read by cursor keeps no snapshot, but any version since has a greater cursor. */
static void
look_up(Source *base, ReadRequest *request, List *keys)
{
	PostgresSource *source = (PostgresSource *) base;
	Selection *selection = source->selection;
	const RowSchema *schema = request->schema;
	const char *cursor = base->spec->replication.column;
	const char *condition = selection_among(schema, keys);

	if (source->captured != NULL)
		request->position = source->captured->end - 1;
	else if (source->moment == NULL && cursor != NULL && request->appends)
		condition = selection_and(condition,
								  selection_bound(&schema->columns[row_find_column(schema, cursor)],
												  "<=", request->next.value));
	selection->bookmark = base->spec->replication.initial_value;
	scan_execute(selection_sql(selection, selection_columns(selection), condition),
				 source->moment != NULL ? source->moment->snapshot : GetTransactionSnapshot(),
				 sieve_pass, &(Sieve){request});
}

static void
finish(Source *base)
{
	PostgresSource *source = (PostgresSource *) base;

	if (source->moment != NULL)
		moment_end(source->moment);
}

static void
rehearse(Source *base, ReadRequest *request)
{
	PostgresSource *source = (PostgresSource *) base;

	source->selection->is_dry = true;
	if (base->spec->replication.type == REPLICATION_CDC)
	{
		by_log_check(source->selection);
		return;
	}
	source->moment = NULL;
	read_rows(base, request);
	finish(base);
	if (base->spec->replication.type == REPLICATION_INCREMENTAL)
		advise_on_cursor(source->selection, source->leaves, request);
}

static bool
skip(Source *base, Bookmark *bookmark)
{
	PostgresSource *source = (PostgresSource *) base;

	if (source->captured != NULL)
		return by_log_skip(source->selection, source->captured, bookmark);
	return source->leaves != NULL && bookmark->state != NULL &&
		   by_snapshot_skip(source->selection, source->leaves, shared_moment(source), bookmark);
}

static bool
is_small(Source *base)
{
	Oid relid = RangeVarGetRelid(((PostgresSource *) base)->table, NoLock, false);

	return get_rel_relkind(relid) == RELKIND_RELATION && !has_subclass(relid) &&
		   ConditionalLockRelationOid(relid, AccessShareLock) &&
		   DatumGetInt64(DirectFunctionCall1(pg_table_size, ObjectIdGetDatum(relid))) <=
			   SMALL_TABLE_BYTES;
}

static Captured *
join_feed(Source *base, int memory_kb)
{
	PostgresSource *source = (PostgresSource *) base;
	RowSchema *schema = describe(base);

	if (base->spec->key != NIL)
		row_set_key(schema, base->spec->key);
	source->captured = captured_create(source->selection->relid, schema,
									   by_log_check(source->selection), memory_kb);
	return source->captured;
}

static Feed *
open_feed(Source *source, const char *job)
{
	return wal_feed_open(job, source->spec->replication.allow_unbounded_wal, join_feed);
}

static TableName
parse_name(const char *spelling)
{
	RangeVar *name = postgres_parse_table(spelling, "source.tables");

	return (TableName){name->schemaname, name->relname};
}

static void
receive_name(Datum *values, bool *isnull, void *argument)
{
	List **names = argument;
	MemoryContext executor = MemoryContextSwitchTo(GetMemoryChunkContext(*names));

	*names = lappend(*names, TextDatumGetCString(values[0]));
	MemoryContextSwitchTo(executor);
}

/* A partition comes with its root. */
static List *
list_tables(Source *source)
{
	List *names = list_make1(NULL);

	scan_execute(
		"SELECT pg_catalog.format('%I.%I', nspname, relname) "
		"FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace "
		"WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't' "
		"AND nspname NOT IN ('pg_catalog', 'information_schema', 'rivet') ORDER BY 1",
		GetTransactionSnapshot(), receive_name, &names);
	return list_delete_first(names);
}

static Side *
inspect(Source *source)
{
	return digest_source_side(((PostgresSource *) source)->selection);
}

static const SourceOps postgres_source_ops = {
	.describe = describe,
	.read = read_rows,
	.read_part = read_part,
	.look_up = look_up,
	.finish = finish,
	.parse_name = parse_name,
	.list_tables = list_tables,
	.open_feed = open_feed,
	.skip = skip,
	.is_small = is_small,
	.rehearse = rehearse,
	.inspect = inspect,
};

Source *
postgres_source_define(const SourceSpec *spec, Config *config)
{
	PostgresSource *source = palloc0(sizeof(PostgresSource));

	source->base = (Source){&postgres_source_ops, spec};
	if (spec->table != NULL)
		source->table = postgres_parse_table(spec->table, config_path(config, "table"));
	else if (spec->replication.type == REPLICATION_INCREMENTAL && spec->replication.column == NULL)
		config_missing(config, "replication.column", "A query needs a cursor column.");
	selection_check(spec);
	return &source->base;
}
