/*
 * wrappers.c
 *		The options of rivet's foreign data wrappers, and who may set them.
 *
 * PostgreSQL hands a validator an object's whole list of options at each change.  So a role that
 * may not set an endpoint cannot alter a server that has one, and runs need not check again.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_user_mapping.h"
#include "commands/defrem.h"
#include "fmgr.h"

#include "base/compat.h"
#include "base/privilege.h"
#include "base/text.h"
#include "net/endpoint.h"
#include "net/google_auth.h"

typedef enum OptionKind
{
	OPTION_TEXT,
	OPTION_ENDPOINT,
	OPTION_CA_FILE,
	OPTION_BUCKET_URI,
} OptionKind;

typedef struct OptionSpec
{
	const char *name;
	OptionKind kind;
	bool required;
} OptionSpec;

static const OptionSpec spanner_options[] = {
	{"project_id", OPTION_TEXT, true},	 {"instance", OPTION_TEXT, true},
	{"database", OPTION_TEXT, true},	 {"endpoint", OPTION_ENDPOINT},
	{"token_endpoint", OPTION_ENDPOINT}, {"iam_endpoint", OPTION_ENDPOINT},
	{"ca_file", OPTION_CA_FILE},		 {NULL},
};

static const OptionSpec spanner_table_options[] = {{"schema_name"}, {"table_name"}, {NULL}};
static const OptionSpec spanner_column_options[] = {{"column_name"}, {NULL}};

static const OptionSpec bigquery_options[] = {
	{"project_id", OPTION_TEXT},		 {"location", OPTION_TEXT},
	{"staging_uri", OPTION_BUCKET_URI},	 {"endpoint", OPTION_ENDPOINT},
	{"write_endpoint", OPTION_ENDPOINT}, {"storage_endpoint", OPTION_ENDPOINT},
	{"token_endpoint", OPTION_ENDPOINT}, {"iam_endpoint", OPTION_ENDPOINT},
	{"ca_file", OPTION_CA_FILE},		 {NULL},
};

static const OptionSpec zerobus_options[] = {
	{"endpoint", OPTION_ENDPOINT, true}, {"workspace_url", OPTION_ENDPOINT, true},
	{"workspace_id", OPTION_TEXT},		 {"warehouse_id", OPTION_TEXT},
	{"ca_file", OPTION_CA_FILE},		 {NULL},
};

static const OptionSpec zerobus_mapping_options[] = {
	{"auth", OPTION_TEXT},
	{"client_id", OPTION_TEXT, true},
	{"client_secret", OPTION_TEXT, true},
	{NULL},
};

static const OptionSpec no_options[] = {{NULL}};

pg_noreturn static void
reject_value(const char *option, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_FDW_INVALID_ATTRIBUTE_VALUE),
			errmsg("invalid value for option \"%s\"", option), errhint("%s", hint));
}

static void
check_value(const OptionSpec *spec, const char *value)
{
	if (spec->kind == OPTION_ENDPOINT || spec->kind == OPTION_CA_FILE)
		privilege_require(PRIVILEGE_ENDPOINTS, psprintf("set option \"%s\"", spec->name));
	if (text_trim(value)[0] == '\0')
		reject_value(spec->name, "It must not be blank.");

	if (spec->kind == OPTION_ENDPOINT)
		endpoint_parse(spec->name, value, NULL);
	if (spec->kind == OPTION_BUCKET_URI &&
		(pg_strncasecmp(value, "gs://", 5) != 0 || strcspn(value + 5, "/") == 0))
		reject_value(spec->name, "Write it as gs://bucket or gs://bucket/folder.");
}

static void
check_options(List *options, const OptionSpec *specs)
{
	List *names = NIL;
	ListCell *cell;

	for (const OptionSpec *spec = specs; spec->name != NULL; spec++)
		names = lappend(names, unconstify(char *, spec->name));

	foreach(cell, options)
	{
		DefElem *option = lfirst_node(DefElem, cell);
		const OptionSpec *spec = specs;

		while (spec->name != NULL && strcmp(spec->name, option->defname) != 0)
			spec++;
		if (spec->name == NULL)
			ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
					errmsg("invalid option \"%s\"", option->defname),
					errhint_nearest(option->defname, names, "options"));
		check_value(spec, defGetString(option));
	}

	for (const OptionSpec *spec = specs; spec->name != NULL; spec++)
	{
		if (spec->required && option_value(options, spec->name) == NULL)
			ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
					errmsg("option \"%s\" is required", spec->name),
					errhint("Add %s '...' to OPTIONS.", spec->name));
	}
}

static void
check_zerobus_mapping(List *options)
{
	const char *auth = option_value(options, "auth");

	if (auth != NULL && pg_strcasecmp(auth, "oauth") != 0)
		reject_value("auth", "Databricks takes only 'oauth', with client_id and client_secret.");
	check_options(options, zerobus_mapping_options);
}

/* Even a server's options may hold a secret by mistake, so no error here logs the statement. */
static void
hide_statement(void *unused)
{
	errhidestmt(true);
}

static Datum
validate(FunctionCallInfo fcinfo, const OptionSpec *server_options, void (*check_mapping)(List *))
{
	List *options = untransformRelOptions(PG_GETARG_DATUM(0));
	Oid catalog = PG_GETARG_OID(1);
	ErrorContextCallback context = {error_context_stack, hide_statement, NULL};

	error_context_stack = &context;
	if (catalog == UserMappingRelationId)
		check_mapping(options);
	else
		check_options(options, catalog == ForeignServerRelationId ? server_options : no_options);
	error_context_stack = context.previous;
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(rivet_validate_spanner);
PG_FUNCTION_INFO_V1(rivet_validate_bigquery);
PG_FUNCTION_INFO_V1(rivet_validate_zerobus);

Datum
rivet_validate_spanner(PG_FUNCTION_ARGS)
{
	Oid catalog = PG_GETARG_OID(1);

	if (catalog != ForeignTableRelationId && catalog != AttributeRelationId)
		return validate(fcinfo, spanner_options, google_auth_validate);
	check_options(untransformRelOptions(PG_GETARG_DATUM(0)),
				  catalog == AttributeRelationId ? spanner_column_options : spanner_table_options);
	PG_RETURN_VOID();
}

Datum
rivet_validate_bigquery(PG_FUNCTION_ARGS)
{
	return validate(fcinfo, bigquery_options, google_auth_validate);
}

Datum
rivet_validate_zerobus(PG_FUNCTION_ARGS)
{
	return validate(fcinfo, zerobus_options, check_zerobus_mapping);
}
