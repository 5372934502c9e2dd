/*
 * advice.c
 *		What rivet_check() says about a local source's cursor, and about a local target.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/relation.h"
#include "catalog/heap.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "commands/dbcommands.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/finding.h"
#include "postgres/advice.h"
#include "postgres/convert.h"
#include "postgres/create.h"
#include "postgres/incremental.h"
#include "row/cursor.h"
#include "row/explain.h"

static bool
has_leading_index(Oid relid, const char *column)
{
	Relation table = relation_open(relid, NoLock);
	bool found = false;
	ListCell *cell;

	foreach(cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		found |= index->rd_index->indisvalid && index->rd_rel->relam != HASH_AM_OID &&
				 index->rd_index->indkey.values[0] == get_attnum(relid, column) &&
				 RelationGetIndexPredicate(index) == NIL;
		index_close(index, AccessShareLock);
	}
	relation_close(table, NoLock);
	return found;
}

static void
advise_on_index(const Selection *selection, const Leaves *leaves, const char *column)
{
	bool is_partitioned = get_rel_relkind(selection->relid) == RELKIND_PARTITIONED_TABLE;
	bool has_index = true;

	for (int i = 0; i < leaves->count; i++)
		has_index &= has_leading_index(leaves->items[i].relid, column);
	if (column_has_cached_sequence(selection->relid, column))
		finding_warn("cursor",
					 psprintf("Cursor \"%s\" comes from a cached sequence, whose numbers are in no "
							  "order, so each run scans the table.",
							  column),
					 "Give the sequence CACHE 1, or choose another \"column\".");
	else
		explain_cursor_index(column, has_index,
							 psprintf("CREATE INDEX %sON %s (%s);",
									  is_partitioned ? "" : "CONCURRENTLY ", selection->from,
									  quote_identifier(column)));
}

void
advise_on_cursor(const Selection *selection, const Leaves *leaves, const ReadRequest *request)
{
	const Replication *replication = &selection->spec->replication;
	const RowSchema *schema = selection->schema;

	if (replication->column == NULL)
	{
		finding_ok("cursor", "There is none: each run scans the table for inserts and updates.");
		return;
	}
	explain_cursor(selection->spec, request);
	if (leaves != NULL)
		advise_on_index(selection, leaves,
						schema->columns[row_find_column(schema, replication->column)].name);
	else if (cursor_lookback_is_zero(replication->lookback))
		explain_no_lookback();
	else
		finding_ok("cursor", "The bookmark stays behind the transactions that are still running.");
}

static void
check_may_create(void *name)
{
	RangeVar *table = name;
	bool lacks_schema = create_schema_sql(table) != NULL;
	Oid schema = lacks_schema ? InvalidOid : RangeVarGetCreationNamespace(table);
	char *place = lacks_schema
					  ? psprintf("DATABASE %s", quote_identifier(get_database_name(MyDatabaseId)))
					  : psprintf("SCHEMA %s", quote_identifier(get_namespace_name(schema)));

	if (!DatumGetBool(DirectFunctionCall2(
			lacks_schema ? has_database_privilege_id : has_schema_privilege_id,
			ObjectIdGetDatum(lacks_schema ? MyDatabaseId : schema), CStringGetTextDatum("CREATE"))))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to create the target"),
				errhint("GRANT CREATE ON %s TO %s;", place,
						quote_identifier(GetUserNameFromId(GetUserId(), false))));
}

typedef struct NewColumn
{
	RowColumn *from;
	bool is_key;
} NewColumn;

static void
check_new_column(void *argument)
{
	const NewColumn *column = argument;
	RowColumn to = *column->from;

	to.name = to.target_name;
	to.typid = create_column_type(column->from, &to.typmod);
	CheckAttributeType(to.name, to.typid,
					   OidIsValid(to.collation) ? to.collation : get_typcollation(to.typid), NIL,
					   0);
	if (column->is_key)
		target_check_key_column(&to);
	target_request_exact_form(column->from, to.typid);
	conversion_plan(column->from, &to);
	explain_column(column->from, to.name, format_type_with_typemod(to.typid, to.typmod));
}

void
advise_on_new_target(RangeVar *name, RowSchema *source, bool keyed)
{
	const char *schema_sql = create_schema_sql(name);
	const char *table = create_table_name(name);
	bool has_types = true;

	finding_try("rights", check_may_create, name, "The job's owner may create the table.");
	for (int i = 0; i < source->ncolumns; i++)
		has_types &=
			finding_try("column", check_new_column,
						&(NewColumn){&source->columns[i], keyed && row_is_key(source, i)}, NULL);
	if (!has_types)
		return;
	if (schema_sql != NULL)
		finding_ok("ddl", "%s", schema_sql);
	finding_ok("ddl", "%s", create_table_sql(table, source, keyed));
	if (keyed && source->nkeys > 0)
		finding_ok("ddl", "%s", create_key_sql(table, source, false));
}

/* A run learns this from its first row.  A trigger might yet give the column a value. */
static void
check_unfilled_columns(void *argument)
{
	const Target *target = argument;
	Relation table = relation_open(target->relid, NoLock);
	ListCell *cell;

	foreach(cell, table->trigdesc && table->trigdesc->trig_insert_before_row
					  ? NIL
					  : target->other_columns)
	{
		AttrNumber attnum = get_attnum(target->relid, lfirst(cell));
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(table), attnum - 1);

		if (build_column_default(table, attnum) != NULL)
			continue;
		if (getBaseType(attribute->atttypid) != attribute->atttypid)
			domain_check((Datum) 0, true, attribute->atttypid, NULL, NULL);
		if (attribute->attnotnull)
			ereport(
				ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("column \"%s\" of the target is NOT NULL, and the source does not fill it",
					   (char *) lfirst(cell)),
				errhint("Give it a default, or: ALTER TABLE %s ALTER COLUMN %s DROP NOT NULL;",
						target->name, quote_identifier(lfirst(cell))));
	}
	relation_close(table, NoLock);
}

static void
check_replica_identity(void *target)
{
	Relation table = relation_open(((const Target *) target)->relid, NoLock);

	CheckCmdReplicaIdentity(table, CMD_UPDATE);
	CheckCmdReplicaIdentity(table, CMD_DELETE);
	relation_close(table, NoLock);
}

void
advise_on_target(const Target *target, const Outline *outline, const RowSchema *source,
				 bool only_inserts)
{
	finding_ok("rights", "The job's owner may write to the table.");
	for (int i = 0; i < target->schema->ncolumns; i++)
	{
		const RowColumn *to = &target->schema->columns[i];

		if (to->source_index >= 0)
			explain_column(&source->columns[to->source_index], to->name,
						   format_type_with_typemod(to->typid, to->typmod));
	}
	finding_try("column", check_unfilled_columns, unconstify(Target *, target), NULL);
	if (!only_inserts)
		finding_try("target", check_replica_identity, unconstify(Target *, target), NULL);
	if (outline->pending != NULL)
		finding_ok("ddl", "%s", outline->pending);
}
