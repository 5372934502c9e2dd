/*
 * catalog.c
 *		What Unity Catalog has under a table's name.
 */
#include "postgres.h"

#include <time.h>

#include "base/text.h"
#include "format/change_view.h"
#include "net/remote.h"
#include "zerobus/catalog.h"
#include "zerobus/names.h"
#include "zerobus/oauth.h"
#include "zerobus/statement.h"
#include "zerobus/types.h"

/* A 404 with no code is not the catalog's, so it says nothing about the table. */
static const json_t *
look_up(const ZerobusClient *client, const char *name, const char *privileges, bool *lacks_schema)
{
	HttpReply *reply =
		zerobus_call(client, "GET", psprintf("/api/2.1/unity-catalog/tables/%s", name), NULL);
	const char *code;

	if (reply->status == 200)
		return net_json_reply(DATABRICKS, reply);
	code = zerobus_error_code(reply);
	*lacks_schema = strcmp(code, "SCHEMA_DOES_NOT_EXIST") == 0;
	if (reply->status == 404 && *code != '\0' && strcmp(code, "CATALOG_DOES_NOT_EXIST") != 0)
		return NULL;
	zerobus_raise(reply, "look up Databricks table", name,
				  reply->status == 403
					  ? psprintf("The service principal needs these:\n%s",
								 zerobus_script(zerobus_grants(client, name, privileges)))
					  : "Check the sink's \"table\".  Its catalog must exist.");
}

static void
check_takes_rows(const json_t *resource, const char *name)
{
	const char *type = net_json_string(resource, "table_type");
	const char *format = net_json_string(resource, "data_source_format");
	bool is_managed =
		type == NULL || strcmp(type, "MANAGED") == 0 || strcmp(type, "STREAMING_TABLE") == 0;

	if (!is_managed || (format != NULL && strcmp(format, "DELTA") != 0))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a managed Delta table", name),
				is_managed ? errdetail("Its format in Databricks is %s.", remote_cstring(format))
						   : errdetail("Its type in Databricks is %s.", remote_cstring(type)),
				errhint("Zerobus writes to no other kind.  Choose another \"table\"."));
}

static int64
age_of(const json_t *resource)
{
	int64 updated_at = Max(json_integer_value(json_object_get(resource, "updated_at")), 0);
	int64 age = (int64) time(NULL) * 1000 - updated_at;

	return Max(age, 0);
}

CatalogTable
zerobus_catalog_table(const ZerobusClient *client, const char *name)
{
	CatalogTable table = {0};
	const json_t *resource = look_up(client, name, ZEROBUS_WRITE_PRIVILEGES, &table.lacks_schema);

	if (resource == NULL)
		return table;
	check_takes_rows(resource, name);
	table.id = remote_cstring(net_json_string(resource, "table_id"));
	table.age = age_of(resource);
	table.columns = zerobus_columns_from_json(json_object_get(resource, "columns"));
	if (table.columns->members == NIL)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg(DATABRICKS " described table \"%s\" without its columns", name),
				errhint("Check that the service principal has SELECT on it."));
	return table;
}

const char *
zerobus_catalog_view(const ZerobusClient *client, const char *name, const char *log)
{
	bool lacks_schema;
	const json_t *resource = look_up(client, name, "SELECT", &lacks_schema);
	const char *query = net_json_string(resource, "view_definition");

	if (resource != NULL)
		change_view_check_ours(query, name, log, "table");
	return query;
}
