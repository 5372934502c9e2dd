/*
 * catalog.c
 *		What a Spanner database's information schema says.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "base/compat.h"
#include "base/text.h"
#include "spanner/catalog.h"
#include "spanner/stream.h"

/* Spanner allows 5,000 tables and 1,024 columns. */
#define MAX_CATALOG_ROWS 20000
#define MAX_CATALOG_TEXT 4096

static char *
catalog_text(const SpannerValue *value)
{
	if (value->kind == VALUE_BOOL)
		return pstrdup(wire_integer(value->body) != 0 ? "YES" : "NO");
	if (value->kind != VALUE_STRING || wire_size(value->body) > MAX_CATALOG_TEXT)
		wire_malformed("The information schema holds something other than a name.");
	return unconstify(char *, text_from_utf8(pnstrdup(value->body.at, wire_size(value->body))));
}

List *
spanner_ask(SpannerClient *client, SpannerDialect dialect, int ncolumns, const char *format,
			List *params)
{
	SpannerStatement statement = {0};
	const SpannerType *row_type;
	SpannerStream *stream;
	const SpannerValue *values;
	List *rows = NIL;
	ListCell *cell;

	statement.sql = psprintf(format, spanner_placeholder(dialect, 1),
							 spanner_placeholder(dialect, 2), spanner_placeholder(dialect, 3));
	foreach(cell, params)
	{
		SpannerParam *param =
			spanner_param(psprintf("p%d", foreach_current_index(cell) + 1), SPANNER_STRING);

		spanner_param_set_text(param, lfirst(cell));
		statement.params = lappend(statement.params, param);
	}

	stream = spanner_stream_open(client, &statement, NULL, &row_type);
	while ((values = spanner_stream_next(stream)) != NULL)
	{
		char **row = palloc(sizeof(char *) * ncolumns);

		if (row_type->nfields != ncolumns || list_length(rows) >= MAX_CATALOG_ROWS)
			wire_malformed("The information schema's answer does not fit the question.");
		for (int i = 0; i < ncolumns; i++)
			row[i] = catalog_text(&values[i]);
		rows = lappend(rows, row);
	}
	spanner_stream_close(stream);
	return rows;
}

SpannerDialect
spanner_find_dialect(SpannerClient *client)
{
	List *rows = spanner_ask(client, DIALECT_GOOGLESQL, 1,
							 "SELECT option_value FROM information_schema.database_options "
							 "WHERE option_name = 'database_dialect'",
							 NIL);

	return rows != NIL && strcmp(((char **) linitial(rows))[0], "POSTGRESQL") == 0
			   ? DIALECT_POSTGRESQL
			   : DIALECT_GOOGLESQL;
}

/* Any query begins one. */
void
spanner_renew_snapshot(SpannerClient *client)
{
	spanner_client_forget_snapshot(client);
	spanner_find_dialect(client);
}

void
spanner_renew_old_snapshot(SpannerClient *client)
{
	if (spanner_client_snapshot_is_old(client))
		spanner_renew_snapshot(client);
}

static char *
unquoted(const char *text, size_t length)
{
	char *name = text_trim(pnstrdup(text, length));

	length = strlen(name);
	if (length >= 2 && (name[0] == '`' || name[0] == '"') && name[length - 1] == name[0])
		return pnstrdup(name + 1, length - 2);
	return name;
}

static char *
qualified(const char *schema, const char *name)
{
	return schema[0] != '\0' ? psprintf("%s.%s", schema, name) : pstrdup(name);
}

TableName
spanner_parse_name(const char *spelling)
{
	const char *dot = strchr(spelling, '.');

	if (dot == NULL)
		return (TableName){NULL, unquoted(spelling, strlen(spelling))};
	return (TableName){unquoted(spelling, dot - spelling), unquoted(dot + 1, strlen(dot + 1))};
}

List *
spanner_list_tables(SpannerClient *client)
{
	List *rows = spanner_ask(client, DIALECT_GOOGLESQL, 2,
							 "SELECT table_schema, table_name FROM information_schema.tables "
							 "WHERE table_type = 'BASE TABLE' AND LOWER(table_schema) NOT IN "
							 "('information_schema', 'spanner_sys', 'pg_catalog') "
							 "ORDER BY table_schema, table_name",
							 NIL);
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);

		lfirst(cell) = qualified(strcmp(row[0], "public") == 0 ? "" : row[0], row[1]);
	}
	return rows;
}

pg_noreturn static void
raise_no_table(SpannerClient *client, const char *name)
{
	List *names = spanner_list_tables(client);

	ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("table \"%s\" does not exist in Spanner", name),
			errhint_nearest(name, names, "tables"));
}

/* Each row is a column: its table's schema and name, its own name, and whether it may be NULL. */
static List *
columns_of(List *rows, const char *schema, const char *name)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);

		if (strcmp(row[0], schema) == 0 && strcmp(row[1], name) == 0)
			columns = lappend(columns, row);
	}
	return columns;
}

static List *
find_columns(SpannerClient *client, SpannerDialect dialect, const char *text, bool missing_ok)
{
	TableName parsed = spanner_parse_name(text);
	char *schema = pstrdup(parsed.schema != NULL ? parsed.schema : spanner_default_schema(dialect));
	char *name = pstrdup(parsed.table);
	List *alike =
		spanner_ask(client, dialect, 4,
					"SELECT table_schema, table_name, column_name, is_nullable "
					"FROM information_schema.columns WHERE LOWER(table_schema) = LOWER(%s) "
					"AND LOWER(table_name) = LOWER(%s) ORDER BY ordinal_position",
					list_make2(schema, name));
	List *exact = columns_of(alike, schema, name);
	char **first;

	if (exact != NIL || (alike == NIL && missing_ok))
		return exact;
	if (alike == NIL)
		raise_no_table(client, text);

	first = linitial(alike);
	if (list_length(columns_of(alike, first[0], first[1])) == list_length(alike))
		return alike;
	if (!missing_ok)
		ereport(
			ERROR, errcode(ERRCODE_AMBIGUOUS_ALIAS),
			errmsg("several tables in Spanner differ from \"%s\" only in letter case", text),
			errhint("Spell it as Spanner does, such as \"%s\".", qualified(first[0], first[1])));
	return NIL;
}

List *
spanner_table_params(const SpannerTable *table)
{
	return list_make2(unconstify(char *, table->schema), unconstify(char *, table->name));
}

static void
find_key(SpannerClient *client, SpannerDialect dialect, SpannerTable *table)
{
	List *rows =
		spanner_ask(client, dialect, 2,
					"SELECT column_name, column_ordering FROM information_schema.index_columns "
					"WHERE table_schema = %s AND table_name = %s AND index_name = 'PRIMARY_KEY' "
					"ORDER BY ordinal_position",
					spanner_table_params(table));
	List *names = NIL;
	ListCell *cell;

	table->descends = palloc(sizeof(bool) * list_length(rows));
	foreach(cell, rows)
	{
		char **row = lfirst(cell);

		names = lappend(names, row[0]);
		table->descends[foreach_current_index(cell)] = strcmp(row[1], "DESC") == 0;
	}
	row_set_key(table->columns, names);
}

static SpannerTable *
table_of(SpannerClient *client, SpannerDialect dialect, List *columns)
{
	SpannerTable *table = palloc0(sizeof(SpannerTable));

	table->schema = ((char **) linitial(columns))[0];
	table->name = ((char **) linitial(columns))[1];
	table->sql_name =
		qualified(table->schema[0] != '\0' ? spanner_quote_name(dialect, table->schema) : "",
				  spanner_quote_name(dialect, table->name));
	table->columns = row_schema_create(list_length(columns));
	for (int i = 0; i < list_length(columns); i++)
	{
		char **column = list_nth(columns, i);

		row_schema_set(table->columns, i, column[2], UNKNOWNOID, -1)->not_null =
			strcmp(column[3], "NO") == 0;
	}
	find_key(client, dialect, table);
	return table;
}

SpannerTable *
spanner_find_table(SpannerClient *client, SpannerDialect dialect, const char *name)
{
	return table_of(client, dialect, find_columns(client, dialect, name, false));
}

SpannerTable *
spanner_try_table(SpannerClient *client, SpannerDialect dialect, const char *name)
{
	List *columns = find_columns(client, dialect, name, true);

	return columns != NIL ? table_of(client, dialect, columns) : NULL;
}

bool
spanner_is_commit_timestamp(SpannerClient *client, SpannerDialect dialect,
							const SpannerTable *table, const char *column)
{
	return spanner_ask(
			   client, dialect, 1,
			   dialect == DIALECT_GOOGLESQL
				   ? "SELECT column_name FROM information_schema.column_options "
					 "WHERE table_schema = %s AND table_name = %s AND column_name = %s "
					 "AND option_name = 'allow_commit_timestamp' AND UPPER(option_value) = 'TRUE'"
				   : "SELECT column_name FROM information_schema.columns "
					 "WHERE table_schema = %s AND table_name = %s AND column_name = %s "
					 "AND spanner_type = 'spanner.commit_timestamp'",
			   lappend(spanner_table_params(table), unconstify(char *, column))) != NIL;
}
