/*
 * create.c
 *		Creating a missing target.
 */
#include "postgres.h"

#include "catalog/heap.h"
#include "catalog/namespace.h"
#include "parser/parse_type.h"
#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "postgres/create.h"
#include "postgres/statement.h"

#define RENAME_HINT "Give it another \"name\" in the sink's \"columns\"."

void
create_refuse_shared_name(const RowColumn *first, const RowColumn *second, const char *name)
{
	ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
			errmsg("source columns \"%s\" and \"%s\" would both fill column \"%s\"", first->name,
				   second->name, name),
			errhint("Give one of them another \"name\" in the sink's \"columns\"."));
}

void
create_check_names(const RowSchema *source)
{
	for (int i = 0; i < source->ncolumns; i++)
	{
		const char *name = source->columns[i].target_name;

		if (strlen(name) >= NAMEDATALEN)
			ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
					errmsg("column name \"%s\" is longer than %d bytes", name, NAMEDATALEN - 1),
					errhint(RENAME_HINT));
		if (SystemAttributeByName(name) != NULL)
			ereport(ERROR, errcode(ERRCODE_RESERVED_NAME),
					errmsg("column name \"%s\" belongs to a system column", name),
					errhint(RENAME_HINT));
		for (int j = 0; j < i; j++)
		{
			if (strcmp(source->columns[j].target_name, name) == 0)
				create_refuse_shared_name(&source->columns[j], &source->columns[i], name);
		}
	}
}

static void
report_declared_type(void *column)
{
	errcontext("\"type\" of column \"%s\" in the sink's \"columns\"",
			   ((const RowColumn *) column)->name);
}

Oid
create_column_type(const RowColumn *column, int32 *typmod)
{
	ErrorContextCallback callback = {error_context_stack, report_declared_type,
									 unconstify(RowColumn *, column)};
	Oid type = column->typid;

	*typmod = column->typmod;
	error_context_stack = &callback;
	if (column->target_type != NULL)
		parseTypeString(column->target_type, &type, typmod, false);
	error_context_stack = callback.previous;
	return type;
}

char *
create_type_sql(const RowColumn *column)
{
	int32 typmod;
	Oid type = create_column_type(column, &typmod);
	char *sql = format_type_with_typemod(type, typmod);

	if (type == column->typid && OidIsValid(column->collation) &&
		column->collation != get_typcollation(type))
		sql = psprintf("%s COLLATE %s", sql, generate_collation_name(column->collation));
	return sql;
}

char *
create_column_sql(const RowColumn *column)
{
	return psprintf("%s %s", quote_identifier(column->target_name), create_type_sql(column));
}

char *
create_schema_sql(const RangeVar *name)
{
	if (name->schemaname == NULL || OidIsValid(LookupNamespaceNoError(name->schemaname)) ||
		strcmp(name->schemaname, "pg_temp") == 0)
		return NULL;
	return psprintf("CREATE SCHEMA %s", quote_identifier(name->schemaname));
}

void
create_refuse_kind(const char *target)
{
	ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("%s cannot be the target of a job", target),
			errhint("Name a table, a foreign table or an updatable view that is neither "
					"temporary nor a system catalog."));
}

char *
create_table_name(const RangeVar *name)
{
	Oid schema = create_schema_sql(name) != NULL ? InvalidOid : RangeVarGetCreationNamespace(name);
	char *table = quote_qualified_identifier(
		OidIsValid(schema) ? get_namespace_name(schema) : name->schemaname, name->relname);

	if (isTempNamespace(schema))
		create_refuse_kind(table);
	return table;
}

char *
create_table_sql(const char *table, const RowSchema *source, bool keyed)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql, "CREATE TABLE %s (", table);
	for (int i = 0; i < source->ncolumns; i++)
	{
		const RowColumn *column = &source->columns[i];
		bool not_null = column->not_null || (keyed && row_is_key(source, i));

		appendStringInfo(&sql, "%s%s%s", i > 0 ? ", " : "", create_column_sql(column),
						 not_null ? " NOT NULL" : "");
	}
	appendStringInfoChar(&sql, ')');
	return sql.data;
}

Oid
create_table(RangeVar *name, RowSchema *source, bool keyed)
{
	const char *schema_sql = create_schema_sql(name);

	if (schema_sql != NULL)
		statement_run(schema_sql, NULL);
	statement_run(create_table_sql(create_table_name(name), source, keyed), NULL);
	return get_relname_relid(name->relname, RangeVarGetCreationNamespace(name));
}

void
create_allow_null_keys(const Target *target)
{
	const RowSchema *schema = target->schema;

	for (int i = 0; i < schema->nkeys; i++)
		statement_run(psprintf("ALTER TABLE %s ALTER COLUMN %s DROP NOT NULL", target->name,
							   quote_identifier(schema->columns[schema->keys[i]].name)),
					  NULL);
}

/* Rows lie in a new table in the order of their arrival. */
static void
delete_all_but_last(const Target *target)
{
	statement_run(
		psprintf("DELETE FROM %s t USING (SELECT pg_catalog.lead(ctid) OVER (PARTITION BY %s "
				 "ORDER BY ctid DESC) FROM %s) earlier (place) "
				 "WHERE t.ctid OPERATOR(pg_catalog.=) earlier.place",
				 target->name, target_key_list(target), target->name),
		NULL);
}

char *
create_key_sql(const char *table, const RowSchema *schema, bool has_null_keys)
{
	return psprintf("ALTER TABLE %s ADD %s (%s)", table,
					has_null_keys ? "UNIQUE NULLS NOT DISTINCT" : "PRIMARY KEY",
					target_schema_key_list(schema));
}

void
create_key(const Target *target, bool has_null_keys, bool keep_last)
{
	char *sql = create_key_sql(target->name, target->schema, has_null_keys);
	ErrorData *error = statement_try(sql, NULL);

	if (error == NULL)
		return;
	if (error->sqlerrcode != ERRCODE_UNIQUE_VIOLATION)
		ReThrowError(error);
	if (!keep_last)
		target_refuse_repeated_key(target, error->detail ? error->detail : error->message);
	delete_all_but_last(target);
	statement_run(sql, NULL);
}
