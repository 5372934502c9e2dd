/*
 * side.c
 *		A Delta table, for rivet_verify.
 */
#include "postgres.h"

#include "format/change_view.h"
#include "zerobus/catalog.h"
#include "zerobus/names.h"
#include "zerobus/side.h"
#include "zerobus/statement.h"
#include "zerobus/types.h"

typedef struct ZerobusSide
{
	Side base;
	const ZerobusClient *client;
} ZerobusSide;

static const char *
column_sql(const Side *side, const char *name)
{
	return psprintf("r.%s", sql_quote_name(&sql_dialect_databricks, name));
}

static List *
query(const Side *side, const char *sql)
{
	return zerobus_query(((const ZerobusSide *) side)->client, sql);
}

Side *
zerobus_side(const ZerobusTable *table, const Sink *sink)
{
	ZerobusSide *side = palloc(sizeof(ZerobusSide));
	const LogicalType *fields;

	side->client = zerobus_client_create(table->server);
	if (side->client->warehouse_id == NULL)
	{
		side->base =
			(Side){SIDE_CLOSED, .limit = "Zerobus cannot read a table, nor count its rows.  "
										 "Give the server a warehouse_id."};
		return &side->base;
	}

	fields = zerobus_catalog_table(side->client, zerobus_table_for_rows(table, sink->mode)).columns;
	side->base = (Side){
		fields != NULL ? SIDE_DATABRICKS : SIDE_MISSING,
		change_view_live_rows(zerobus_quote(table->given_name), table->marks_deletes),
		column_sql,
		query,
		.fields = fields,
		.system = &zerobus_types,
	};
	return &side->base;
}
