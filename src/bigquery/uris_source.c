/*
 * uris_source.c
 *		Parquet files in Cloud Storage, as a source.
 *
 * It only describes the files' columns, as the PostgreSQL types that map to the declared ones, so
 * that the sink plans, creates and alters its table as for any other source.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/lsyscache.h"

#include "base/text.h"
#include "bigquery/names.h"
#include "bigquery/schema.h"
#include "bigquery/storage.h"
#include "bigquery/uris_source.h"

typedef struct UrisSource
{
	Source source;
	RowSchema *schema;
} UrisSource;

/* The kinds that Parquet can hold. */
static const Oid scalar_types[LOGICAL_UNSUPPORTED] = {
	[LOGICAL_STRING] = TEXTOID,		   [LOGICAL_BYTES] = BYTEAOID,
	[LOGICAL_BOOL] = BOOLOID,		   [LOGICAL_INT64] = INT8OID,
	[LOGICAL_FLOAT64] = FLOAT8OID,	   [LOGICAL_DECIMAL] = NUMERICOID,
	[LOGICAL_DATE] = DATEOID,		   [LOGICAL_TIME] = TIMEOID,
	[LOGICAL_DATETIME] = TIMESTAMPOID, [LOGICAL_TIMESTAMP] = TIMESTAMPTZOID,
	[LOGICAL_JSON] = JSONOID,		   [LOGICAL_GEOGRAPHY] = TEXTOID,
};

static RowSchema *
describe(Source *source)
{
	return ((UrisSource *) source)->schema;
}

static const SourceOps uris_ops = {.describe = describe};

static void
declare_column(RowSchema *schema, int index, const char *name, const char *type_text)
{
	const LogicalType *type = bigquery_types.parse_type(type_text, name);
	const LogicalType *scalar = type->kind == LOGICAL_LIST ? linitial(type->members) : type;
	Oid typid = scalar_types[scalar->kind];

	if (!OidIsValid(typid))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("BigQuery cannot load column \"%s\" from Parquet as %s", name, type_text),
				errhint("Declare it as STRING."));

	/* Under any other name it would load as NULL. */
	if (strcmp(bigquery_column_name(text_to_utf8(name)), text_to_utf8(name)) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("BigQuery does not allow the column name \"%s\"", name),
				errhint("Rename it in the files, or leave it out of \"columns\"."));

	row_schema_set(schema, index, name, scalar == type ? typid : get_array_type(typid), -1)
		->target_type = type_text;
}

/* A list, since a jsonb object would not keep the columns' order. */
static RowSchema *
read_columns(Config *config)
{
	static const char *const hint =
		"List the files' columns in order: [{\"name\": \"id\", \"type\": \"INT64\"}, ...].";
	JsonbValue *value = config_value(config, "columns");
	List *columns;
	RowSchema *schema;
	ListCell *cell;

	if (value == NULL)
		config_missing(config, "columns", hint);
	columns = config_is_list(value) ? config_open_list(value, config_path(config, "columns")) : NIL;
	if (columns == NIL)
		config_reject(config, "columns", "It must be a list of at least one column.", hint);

	schema = row_schema_create(list_length(columns));
	foreach(cell, columns)
	{
		const char *name = config_required_string(lfirst(cell), "name");
		const char *type = config_required_string(lfirst(cell), "type");

		config_finish(lfirst(cell));
		declare_column(schema, foreach_current_index(cell), name, type);
	}
	return schema;
}

static void
check_uris(Config *config, List *uris)
{
	ListCell *cell;

	foreach(cell, uris)
	{
		const char *fault = storage_uri_fault(text_to_utf8(lfirst(cell)));

		if (fault != NULL)
			config_reject(config, "uris",
						  psprintf("\"%s\" cannot be loaded.  %s", (char *) lfirst(cell), fault),
						  "Write gs://bucket/file.parquet, or gs://bucket/folder/*.parquet.");
	}
}

Source *
bigquery_uris_source_define(const SourceSpec *spec, Config *config)
{
	static const char *const row_keys[] = {"server", "table", "query", "select", "where", "key"};
	UrisSource *source = palloc(sizeof(UrisSource));

	for (size_t i = 0; i < lengthof(row_keys); i++)
	{
		if (config_has(config, row_keys[i]))
			config_reject(config, row_keys[i],
						  "The sink's server loads the files in \"uris\" whole, by itself.",
						  "Give the source only \"uris\" and \"columns\".");
	}
	if (spec->replication.type != REPLICATION_FULL)
		config_reject(config, "replication", "Each run loads all the files in \"uris\".",
					  "Leave it out.");
	check_uris(config, spec->uris);

	source->source = (Source){&uris_ops, spec};
	source->schema = read_columns(config);
	return &source->source;
}
