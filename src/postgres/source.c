/*
 * source.c
 *		Reading a table, view or query of this database.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "postgres/names.h"
#include "postgres/scan.h"
#include "postgres/source.h"

typedef struct PostgresSource
{
	Source base;
	RangeVar *table; /* NULL for a query */

	/* Set by describe(). */
	const char *from;
	RowSchema *schema;
} PostgresSource;

typedef struct Reading
{
	ReadRequest *request;
	Row row;
} Reading;

/* The user's texts end their lines, since they may end in a comment. */
static char *
select_statement(const SourceSpec *spec, const char *columns, const char *from)
{
	if (spec->where == NULL)
		return psprintf("SELECT %s FROM %s", columns, from);
	return psprintf("SELECT %s FROM %s WHERE (%s\n)", columns, from, spec->where);
}

static char *
from_query(const SourceSpec *spec)
{
	return psprintf("(%s\n) AS source", spec->query);
}

static Oid
lock_table(const PostgresSource *source)
{
	Oid relid = RangeVarGetRelid(source->table, AccessShareLock, true);

	if (!OidIsValid(relid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("source table \"%s\" does not exist", source->base.spec->table),
				errdetail("The job's search_path is %s.", namespace_search_path),
				errhint("Name it as in SQL: with its schema, and in double quotes if it has "
						"capitals."));
	return relid;
}

static RowSchema *
describe_all_columns(const PostgresSource *source)
{
	Query *query = scan_analyze(select_statement(source->base.spec, "*", source->from));
	TupleDesc desc = ExecCleanTypeFromTL(query->targetList);
	RowSchema *schema = row_schema_create(desc->natts);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		RowColumn *column = row_schema_set(schema, i, NameStr(attribute->attname),
										   attribute->atttypid, attribute->atttypmod);

		column->collation = attribute->attcollation;
	}
	return schema;
}

/* The names in the key's own order, or NIL. */
static List *
primary_key_names(Oid relid)
{
	List *names = NIL;
	Relation index;
	Oid constraint;

	if (get_primary_key_attnos(relid, true, &constraint) == NULL)
		return NIL;
	index = relation_open(get_constraint_index(constraint), AccessShareLock);
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
		names = lappend(names, get_attname(relid, index->rd_index->indkey.values[i], false));
	relation_close(index, AccessShareLock);
	return names;
}

static void
describe_constraints(RowSchema *all_columns, Oid relid)
{
	Relation table = relation_open(relid, NoLock);

	for (int i = 0; i < all_columns->ncolumns; i++)
	{
		RowColumn *column = &all_columns->columns[i];

		column->not_null =
			TupleDescAttr(RelationGetDescr(table), get_attnum(relid, column->name) - 1)->attnotnull;
	}
	row_set_key(all_columns, primary_key_names(relid));
	relation_close(table, NoLock);
}

/* A parent's constraints do not span the tables that inherit from it, nor bind a foreign table. */
static bool
constraints_hold(Oid relid)
{
	char kind = get_rel_relkind(relid);

	return kind == RELKIND_PARTITIONED_TABLE ||
		   (kind == RELKIND_RELATION && find_inheritance_children(relid, NoLock) == NIL);
}

static RowSchema *
describe(Source *base)
{
	PostgresSource *source = (PostgresSource *) base;
	Oid relid = source->table != NULL ? lock_table(source) : InvalidOid;
	RowSchema *all_columns;

	source->from = OidIsValid(relid)
					   ? quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)),
													get_rel_name(relid))
					   : from_query(base->spec);
	all_columns = describe_all_columns(source);
	if (OidIsValid(relid) && constraints_hold(relid))
		describe_constraints(all_columns, relid);
	source->schema = row_schema_select(all_columns, base->spec->select);
	return source->schema;
}

static char *
column_list(const RowSchema *schema)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < schema->ncolumns; i++)
		appendStringInfo(&list, "%s%s", i > 0 ? ", " : "",
						 quote_identifier(schema->columns[i].name));
	return list.data;
}

static void
emit_slot(TupleTableSlot *slot, void *argument)
{
	Reading *reading = argument;

	reading->row.values = slot->tts_values;
	reading->row.isnull = slot->tts_isnull;
	reading->row.number++;
	reading->request->emit(reading->request, &reading->row);
}

static void
read_rows(Source *base, ReadRequest *request)
{
	PostgresSource *source = (PostgresSource *) base;
	Reading reading = {.request = request};

	/* Taken after describe()'s locks, so it is newer than any rewrite of the table. */
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());

	scan_execute(select_statement(base->spec, column_list(source->schema), source->from), snapshot,
				 emit_slot, &reading);
	UnregisterSnapshot(snapshot);
}

static const SourceOps postgres_source_ops = {.describe = describe, .read = read_rows};

Source *
postgres_source_define(const SourceSpec *spec, Config *config)
{
	PostgresSource *source = palloc0(sizeof(PostgresSource));

	if (spec->replication.type != REPLICATION_FULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a source in this database supports only \"full\" replication"),
				errhint("Leave out \"replication\"."));

	source->base = (Source){&postgres_source_ops, spec};
	if (spec->table != NULL)
		source->table = postgres_parse_table(spec->table, config_path(config, "table"));
	else
		scan_parse(spec->query);
	scan_parse(select_statement(spec, "*", spec->table != NULL ? "source" : from_query(spec)));
	return &source->base;
}
