/*
 * table.c
 *		Finding or creating the Delta table that a Zerobus sink writes to.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/text.h"
#include "format/change_view.h"
#include "net/loop.h"
#include "row/changes.h"
#include "row/evolve.h"
#include "row/state.h"
#include "zerobus/ddl.h"
#include "zerobus/names.h"
#include "zerobus/oauth.h"
#include "zerobus/types.h"
#include "zerobus/view.h"

#define MEMO_TABLE_ID "table_id"
#define SETTLING_MS (INT64CONST(5) * 60 * 1000)

/* A source table's name is made fit as a column's is, so it cannot add a part to the name. */
static char *
as_one_part(const char *name)
{
	return pstrdup(zerobus_column_name(text_to_utf8(name)));
}

ZerobusTable *
zerobus_table_define(Server *server, Config *config)
{
	ZerobusTable *table = palloc0(sizeof(ZerobusTable));
	const char *name = config_fill(config, config_string(config, "table", NULL), as_one_part);

	table->server = server;
	table->marks_deletes = change_view_marks_deletes(config);
	if (name == NULL)
		config_missing(config, "table", "A Zerobus sink names its table as catalog.schema.table.");
	table->given_name = zerobus_parse_table_name(name);
	if (table->given_name == NULL)
		config_reject(config, "table",
					  psprintf("\"%s\" is not of the form catalog.schema.table.", name),
					  "Zerobus needs all three parts, each of up to 255 ASCII letters, digits and "
					  "underscores.");
	return table;
}

const char *
zerobus_table_for_rows(const ZerobusTable *table, SinkMode mode)
{
	const char *name =
		psprintf("%s%s", table->given_name, mode == MODE_CHANGES ? CHANGES_SUFFIX : "");

	if (zerobus_parse_table_name(name) == NULL)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("\"table\" leaves no room for \"" CHANGES_SUFFIX "\""),
				errhint("Choose a shorter name."));
	return name;
}

static void
check_same_table(const ZerobusTable *table)
{
	const Sink *sink = table->sink;
	const char *earlier = state_get(sink->memo, MEMO_TABLE_ID);

	if (sink->resuming && earlier != NULL && !text_equal(earlier, table->id))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("Databricks table \"%s\" was dropped and created again", table->name),
				errdetail("The new one may lack the rows that earlier runs delivered."),
				errhint("Restore the old one with UNDROP TABLE, or copy everything again after: "
						"SELECT rivet_reset(%s);",
						quote_literal_cstr(sink->job)));
}

/* New columns go last.  Field numbers must differ, whatever positions the catalog gave. */
static void
number_columns(const LogicalType *columns)
{
	int position = 0;
	ListCell *cell;

	foreach(cell, columns->members)
	{
		LogicalType *field = lfirst(cell);

		position = field->position = Max(field->position, position + 1);
	}
}

static void
remember_id(ZerobusTable *table, const char *id)
{
	table->id = id;
	table->sink->memo = state_put(table->sink->memo, MEMO_TABLE_ID, id);
}

void
zerobus_table_open(ZerobusTable *table, Sink *sink, RowSchema *schema)
{
	CatalogTable found;

	change_view_check_deletes(table->marks_deletes, sink);
	table->sink = sink;
	table->context = CurrentMemoryContext;
	table->name = zerobus_table_for_rows(table, sink->mode);
	table->client = zerobus_client_create(table->server);
	table->tokens = zerobus_oauth_tokens(table->client, table->name);

	found = zerobus_catalog_table(table->client, table->name);
	table->id = found.id;
	table->altered_at = loop_now() - found.age;
	table->is_new = sink->target_is_new = found.columns == NULL;
	if (table->is_new)
		sink_check_may_create(sink);
	check_same_table(table);
	remember_id(table, found.id);

	table->plan =
		evolve_plan(sink, schema, found.columns, &zerobus_types, table->name, &table->alterations);
	number_columns(table->plan->table);
	table->view = sink->mode == MODE_CHANGES ? zerobus_view_plan(table) : NULL;
	table->is_ensured = sink->part != NULL || !zerobus_ddl_is_needed(table, found);
}

void
zerobus_table_ensure(ZerobusTable *table)
{
	MemoryContext caller;

	if (table->is_ensured)
		return;
	caller = MemoryContextSwitchTo(table->context);
	remember_id(table, zerobus_ddl_apply(table).id);
	evolve_report(table->sink, table->name, table->alterations);
	if (table->is_new || table->alterations != NIL)
		table->altered_at = loop_now();
	table->is_ensured = true;
	MemoryContextSwitchTo(caller);
}

bool
zerobus_table_is_settling(const ZerobusTable *table)
{
	return loop_now() - table->altered_at < SETTLING_MS;
}
