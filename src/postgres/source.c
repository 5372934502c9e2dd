/*
 * source.c
 *		Reading a table, view or query of this database.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/snapmgr.h"

#include "postgres/incremental.h"
#include "postgres/names.h"
#include "postgres/scan.h"
#include "postgres/source.h"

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
} PostgresSource;

typedef struct FullRead
{
	ReadRequest *request;
	Row row;
} FullRead;

static RowSchema *
describe(Source *base)
{
	PostgresSource *source = (PostgresSource *) base;
	Oid relid;

	source->leaves = NULL;
	source->moment = NULL;
	source->selection = selection_open(base->spec, source->table);
	relid = source->selection->relid;

	/* Column grants do not cover xmin. */
	if (base->spec->replication.type == REPLICATION_INCREMENTAL && OidIsValid(relid) &&
		pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK)
		source->leaves = leaves_of(relid);
	return source->selection->schema;
}

static void
receive_row(Datum *values, bool *isnull, void *argument)
{
	FullRead *read = argument;

	scan_next_row(&read->row, values, isnull);
	read->request->emit(read->request, &read->row);
}

/* Snapshots are taken after describe()'s locks, so they are newer than any rewrite of the table. */
static void
read_rows(Source *base, ReadRequest *request)
{
	PostgresSource *source = (PostgresSource *) base;
	Selection *selection = source->selection;
	FullRead read = {request};

	if (base->spec->replication.type == REPLICATION_FULL)
		scan_execute(selection_sql(selection, selection_columns(selection), NULL),
					 GetTransactionSnapshot(), receive_row, &read);
	else if (source->leaves == NULL)
		read_by_cursor(selection, request);
	else
	{
		if (source->moment == NULL)
			source->moment = moment_take();
		read_by_snapshot(selection, source->leaves, source->moment, request);
	}
}

static void
finish(Source *base)
{
	PostgresSource *source = (PostgresSource *) base;

	if (source->moment != NULL)
		moment_end(source->moment);
}

static const SourceOps postgres_source_ops = {
	.describe = describe, .read = read_rows, .finish = finish};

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
