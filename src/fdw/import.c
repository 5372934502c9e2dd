/*
 * import.c
 *		IMPORT FOREIGN SCHEMA.
 *
 * Names are folded as PostgreSQL folds those that are typed without quotes.
 */
#include "postgres.h"

#include "catalog/heap.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "parser/scansup.h"
#include "utils/builtins.h"

#include "base/text.h"
#include "fdw/import.h"
#include "fdw/link.h"
#include "spanner/decode.h"

static char *
folded(const char *name)
{
	return downcase_truncate_identifier(name, (int) strlen(name), false);
}

static bool
has_name(const List *names, const char *name)
{
	ListCell *cell;

	foreach(cell, names)
	{
		if (strcmp(lfirst(cell), name) == 0)
			return true;
	}
	return false;
}

/* A name that is another's, or a system column's, gets a number. */
static List *
local_names(const List *remote_names, bool are_columns)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, remote_names)
	{
		char *stem = folded(lfirst(cell));
		char *name = stem;

		CHECK_FOR_INTERRUPTS();
		for (int number = 2; has_name(names, name) ||
							 (strcmp(name, lfirst(cell)) != 0 && has_name(remote_names, name)) ||
							 (are_columns && SystemAttributeByName(name) != NULL);
			 number++)
			name = psprintf("%.*s_%d", pg_mbcliplen(stem, (int) strlen(stem), NAMEDATALEN - 8),
							stem, number);
		names = lappend(names, name);
	}
	return names;
}

/* The index of the name so spelt, or else of the first that folds alike; or -1. */
static int
find_name(const List *names, const char *wanted)
{
	int found = -1;

	for (int i = list_length(names) - 1; i >= 0; i--)
	{
		if (strcmp(list_nth(names, i), wanted) == 0)
			return i;
		if (strcmp(folded(list_nth(names, i)), folded(wanted)) == 0)
			found = i;
	}
	return found;
}

static List *
first_column(List *rows)
{
	ListCell *cell;

	foreach(cell, rows)
		lfirst(cell) = ((char **) lfirst(cell))[0];
	return rows;
}

/* GoogleSQL's default schema has an empty name, which SQL cannot spell. */
static char *
find_schema(Lease *lease, const char *wanted)
{
	SpannerDialect dialect = lease_dialect(lease);
	List *names = first_column(
		spanner_ask(lease_client(lease), dialect, 1,
					"SELECT schema_name FROM information_schema.schemata WHERE schema_name <> '' "
					"ORDER BY schema_name",
					NIL));
	int index = find_name(names, wanted);

	if (index >= 0)
		return list_nth(names, index);
	if (pg_strcasecmp(wanted, "public") == 0 || pg_strcasecmp(wanted, "default") == 0)
		return pstrdup(spanner_default_schema(dialect));
	ereport(ERROR, errcode(ERRCODE_FDW_SCHEMA_NOT_FOUND),
			errmsg("schema \"%s\" does not exist in Spanner", wanted),
			errdetail("The default schema is called public, in both dialects."),
			errhint_nearest(wanted, has_name(names, "public") ? names : lcons("public", names),
							"schemas"));
}

/* PostgreSQL filters the result by the listed names too, so they become the local ones. */
static Bitmapset *
resolve_listed(ImportForeignSchemaStmt *statement, List *tables, const List *locals)
{
	Bitmapset *listed = NULL;
	ListCell *cell;

	foreach(cell, statement->table_list)
	{
		RangeVar *name = lfirst_node(RangeVar, cell);
		int index = find_name(tables, name->relname);

		if (index < 0)
		{
			ereport(statement->list_type == FDW_IMPORT_SCHEMA_LIMIT_TO ? ERROR : WARNING,
					errcode(ERRCODE_UNDEFINED_TABLE),
					errmsg("table \"%s\" does not exist in Spanner", name->relname),
					errhint_nearest(name->relname, tables, "tables"));
			continue;
		}
		name->relname = list_nth(locals, index);
		listed = bms_add_member(listed, index);
	}
	return listed;
}

static void
append_columns(StringInfo sql, const RemoteTable *remote)
{
	const RowSchema *columns = remote->columns;
	RowSchema *typed = row_schema_create(columns->ncolumns);
	List *names = NIL;

	for (int i = 0; i < columns->ncolumns; i++)
		names = lappend(names, unconstify(char *, columns->columns[i].name));
	names = local_names(names, true);

	for (int i = 0; i < columns->ncolumns; i++)
	{
		const char *name = columns->columns[i].name;
		RowColumn *column =
			spanner_describe_column(typed, i, name, remote->row_type->fields[i].type);

		appendStringInfo(sql, "%s%s %s OPTIONS (column_name %s)%s", i > 0 ? ", " : "",
						 quote_identifier(list_nth(names, i)),
						 format_type_with_typemod(column->typid, column->typmod),
						 quote_literal_cstr(name), columns->columns[i].not_null ? " NOT NULL" : "");
	}
}

static char *
create_statement(Lease *lease, const char *server, const char *schema, const char *table,
				 const char *local_name)
{
	bool is_default = strcmp(schema, spanner_default_schema(lease_dialect(lease))) == 0;
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql, "CREATE FOREIGN TABLE %s (", quote_identifier(local_name));
	append_columns(&sql,
				   lease_describe(lease, is_default ? table : psprintf("%s.%s", schema, table)));
	appendStringInfo(&sql, ") SERVER %s OPTIONS (", quote_identifier(server));
	if (!is_default)
		appendStringInfo(&sql, "schema_name %s, ", quote_literal_cstr(schema));
	appendStringInfo(&sql, "table_name %s)", quote_literal_cstr(table));
	return sql.data;
}

List *
import_schema(ImportForeignSchemaStmt *statement, Oid server)
{
	Lease *lease;
	char *schema;
	List *tables;
	List *locals;
	Bitmapset *listed;
	List *commands = NIL;

	if (statement->options != NIL)
		ereport(
			ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
			errmsg("invalid option \"%s\"", linitial_node(DefElem, statement->options)->defname),
			errhint("IMPORT FOREIGN SCHEMA takes no options for Spanner."));

	lease = lease_begin(server, GetUserId(), NULL);
	lease_doubt_tables(lease);
	schema = find_schema(lease, statement->remote_schema);
	tables = first_column(spanner_ask(lease_client(lease), lease_dialect(lease), 1,
									  "SELECT table_name FROM information_schema.tables "
									  "WHERE table_schema = %s ORDER BY table_name",
									  list_make1(schema)));
	locals = local_names(tables, false);
	listed = resolve_listed(statement, tables, locals);
	for (int i = 0; i < list_length(tables); i++)
	{
		if (bms_is_member(i, listed) == (statement->list_type == FDW_IMPORT_SCHEMA_LIMIT_TO))
			commands =
				lappend(commands, create_statement(lease, statement->server_name, schema,
												   list_nth(tables, i), list_nth(locals, i)));
	}
	lease_end(lease);
	return commands;
}
