/*
 * ddl.c
 *		Making a table and its view what the plan needs them to be.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "base/text.h"
#include "format/change_view.h"
#include "zerobus/ddl.h"
#include "zerobus/names.h"
#include "zerobus/oauth.h"
#include "zerobus/statement.h"
#include "zerobus/types.h"

/* The catalog's table and view at one moment. */
typedef struct Found
{
	CatalogTable table;
	const char *view;
} Found;

/* How the table's columns fall short of the plan's. */
typedef struct Shortfall
{
	const ZerobusTable *table;
	StringInfo new_columns;
	LogicalType new_types; /* a struct of them */
	List *relaxations;
} Shortfall;

/* Types that a table which was created without them must first be allowed to have. */
static const struct
{
	LogicalKind kind;
	const char *feature;
} table_features[] = {{LOGICAL_DATETIME, "timestampNtz"}, {LOGICAL_JSON, "variantType"}};

static char *
quoted_name(const LogicalType *field)
{
	return sql_quote_name(&sql_dialect_databricks, field->name);
}

static char *
alter_table(const ZerobusTable *table, const char *clause)
{
	return psprintf("ALTER TABLE %s %s", zerobus_quote(table->name), clause);
}

/* No column is NOT NULL, so that the table outlasts such changes of its source. */
static void
append_column(StringInfo columns, const char *path, const LogicalType *type)
{
	appendStringInfo(columns, "%s\n  %s %s", columns->len > 0 ? "," : "", path,
					 zerobus_type_sql(type));
}

/* Even its owner may need a grant to write through Zerobus, and can give only that on its own. */
static List *
creation(const ZerobusTable *table, bool lacks_schema, bool by_hand)
{
	List *grants = zerobus_grants(table->client, table->name, ZEROBUS_WRITE_PRIVILEGES);
	StringInfo columns = makeStringInfo();
	List *statements = NIL;
	ListCell *cell;

	foreach(cell, table->plan->table->members)
		append_column(columns, quoted_name(lfirst(cell)), lfirst(cell));
	if (lacks_schema)
		statements = list_make1(psprintf("CREATE SCHEMA IF NOT EXISTS %s",
										 zerobus_quote(zerobus_parent_name(table->name))));
	statements = lappend(statements, psprintf("CREATE TABLE IF NOT EXISTS %s (%s\n) USING DELTA",
											  zerobus_quote(table->name), columns->data));
	return list_concat(statements, by_hand ? grants : list_copy_tail(grants, lacks_schema ? 1 : 2));
}

/* Rows that Zerobus has acknowledged and not yet written would miss the table, unnoticed. */
pg_noreturn static void
refuse_retyping(const ZerobusTable *table, const char *path, const LogicalType *found,
				const LogicalType *planned)
{
	const char *type = zerobus_type_sql(planned);
	const char *keep_type = psprintf("; or \"type\": \"%s\", which sends each value that fits",
									 zerobus_types.type_name(found));
	bool is_column = list_member_ptr(table->plan->table->members, planned);
	List *widening =
		list_make2(alter_table(table, "SET TBLPROPERTIES ('delta.enableTypeWidening' = 'true')"),
				   alter_table(table, psprintf("ALTER COLUMN %s TYPE %s", path, type)));

	ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("column %s of Databricks table \"%s\" must become %s", text_from_utf8(path),
				   table->name, text_from_utf8(type)),
			errdetail("rivet changes no type there, because rows that Zerobus has acknowledged and "
					  "not yet written would not reach the table.  No row was sent."),
			errhint("Give the column another \"name\" in the sink's \"columns\", which adds it "
					"beside the old one%s.  Or, once all earlier rows show in the table, run:\n%s",
					is_column ? keep_type : "", zerobus_script(widening)));
}

static const LogicalType *
find_field(const LogicalType *type, const char *name)
{
	ListCell *cell;

	foreach(cell, type->members)
	{
		if (pg_strcasecmp(((LogicalType *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	}
	return NULL;
}

/* `path` is NULL for the table itself. */
static void
compare(Shortfall *shortfall, const char *path, const LogicalType *found,
		const LogicalType *planned)
{
	ListCell *cell;

	if (found->kind != planned->kind || found->narrow_bits != planned->narrow_bits ||
		found->precision != planned->precision || found->scale != planned->scale ||
		found->max_length != planned->max_length)
		refuse_retyping(shortfall->table, path, found, planned);
	if (planned->kind == LOGICAL_LIST)
	{
		compare(shortfall, psprintf("%s.element", path), linitial(found->members),
				linitial(planned->members));
		return;
	}

	foreach(cell, planned->members)
	{
		LogicalType *field = lfirst(cell);
		const LogicalType *has = find_field(found, field->name);
		char *inner =
			path != NULL ? psprintf("%s.%s", path, quoted_name(field)) : quoted_name(field);

		if (has == NULL)
		{
			append_column(shortfall->new_columns, inner, field);
			shortfall->new_types.members = lappend(shortfall->new_types.members, field);
			continue;
		}
		if (has->required && !field->required)
			shortfall->relaxations = lappend(
				shortfall->relaxations,
				alter_table(shortfall->table, psprintf("ALTER COLUMN %s DROP NOT NULL", inner)));
		compare(shortfall, inner, has, field);
	}
}

static bool
contains_kind(const LogicalType *type, LogicalKind kind)
{
	ListCell *cell;

	foreach(cell, type->members)
	{
		if (contains_kind(lfirst(cell), kind))
			return true;
	}
	return type->kind == kind;
}

static List *
alteration(const ZerobusTable *table, const LogicalType *found)
{
	Shortfall shortfall = {table, makeStringInfo(), {LOGICAL_STRUCT}};
	List *statements = NIL;

	compare(&shortfall, NULL, found, table->plan->table);
	for (size_t i = 0; i < lengthof(table_features); i++)
	{
		LogicalKind kind = table_features[i].kind;
		char *clause = psprintf("SET TBLPROPERTIES ('delta.feature.%s' = 'supported')",
								table_features[i].feature);

		if (contains_kind(&shortfall.new_types, kind) && !contains_kind(found, kind))
			statements = lappend(statements, alter_table(table, clause));
	}
	if (shortfall.new_types.members != NIL)
		statements = lappend(statements, alter_table(table, psprintf("ADD COLUMNS (%s\n)",
																	 shortfall.new_columns->data)));
	return list_concat(statements, shortfall.relaxations);
}

/* Pasting a query can change its line ends and its indentation. */
static bool
is_same_query(const char *a, const char *b)
{
	for (;; a++, b++)
	{
		a += strspn(a, " \t\r\n");
		b += strspn(b, " \t\r\n");
		if (*a != *b || *a == '\0')
			return *a == *b;
	}
}

/* ALTER VIEW keeps the view's grants, which CREATE OR REPLACE would drop. */
static List *
view_change(const ZerobusTable *table, const char *found, bool by_hand)
{
	const char *name = zerobus_quote(table->given_name);
	List *statements;

	if (table->view == NULL || (found != NULL && is_same_query(found, table->view)))
		return NIL;
	if (found != NULL)
		return list_make1(psprintf("ALTER VIEW %s AS\n%s", name, table->view));
	statements = list_make1(psprintf("CREATE VIEW IF NOT EXISTS %s AS\n%s", name, table->view));
	if (by_hand)
		statements =
			lappend(statements, llast(zerobus_grants(table->client, table->given_name, "SELECT")));
	return statements;
}

/* What a person creates is theirs, so `by_hand` adds the grants that the job then needs. */
static List *
statements_for(const ZerobusTable *table, Found found, bool by_hand)
{
	return list_concat(found.table.columns != NULL
						   ? alteration(table, found.table.columns)
						   : creation(table, found.table.lacks_schema, by_hand),
					   view_change(table, found.view, by_hand));
}

static Found
with_view(const ZerobusTable *table, CatalogTable found)
{
	if (table->view == NULL)
		return (Found){found};
	return (Found){found, zerobus_catalog_view(table->client, table->given_name, table->name)};
}

bool
zerobus_ddl_is_needed(const ZerobusTable *table, CatalogTable found)
{
	List *statements = statements_for(table, with_view(table, found), true);

	if (statements != NIL && table->client->warehouse_id == NULL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			found.columns == NULL
				? errmsg("Databricks table \"%s\" does not exist", table->name)
				: errmsg("Databricks target \"%s\" does not match its source", table->given_name),
			errdetail("Server \"%s\" has no warehouse_id, so rivet cannot run DDL.  No row was "
					  "sent.",
					  table->server->name),
			errhint("Set that option, or run this in Databricks:\n%s", zerobus_script(statements)));
	return statements != NIL;
}

static Found
look_again(const ZerobusTable *table)
{
	CatalogTable found = zerobus_catalog_table(table->client, table->name);

	if (!table->is_new && !text_equal(found.id, table->id))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("Databricks table \"%s\" was dropped during the run", table->name));
	return with_view(table, found);
}

/* A failure counts only if the statement is still needed. */
static void
execute(const ZerobusTable *table, const char *sql)
{
	const StatementFailure *failure = zerobus_execute(table->client, sql);
	Found found;

	if (failure == NULL)
		return;
	found = look_again(table);
	if (text_is_among(sql, statements_for(table, found, false)))
		ereport(
			ERROR, errcode(failure->sqlstate),
			errmsg("could not create or alter Databricks target \"%s\"", table->given_name),
			errdetail_internal("%s", failure->detail),
			errhint("The service principal needs CREATE TABLE on the schema, and must own what it "
					"alters.  Or run this in Databricks:\n%s",
					zerobus_script(statements_for(table, found, true))));
}

List *
zerobus_ddl_statements(const ZerobusTable *table)
{
	return statements_for(table, look_again(table), false);
}

CatalogTable
zerobus_ddl_apply(const ZerobusTable *table)
{
	List *statements = zerobus_ddl_statements(table);
	Retry retry = {0};
	ListCell *cell;

	foreach(cell, statements)
		execute(table, lfirst(cell));

	for (;;)
	{
		Found found = look_again(table);

		if (statements_for(table, found, false) == NIL)
			return found.table;
		if (!retry_sleep(&retry, 0))
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("Databricks target \"%s\" is not as rivet has just made it",
					   table->given_name),
				errdetail("Something else changed it too, or the catalog lags.  No row was sent."),
				errhint("Run the job again."));
	}
}
