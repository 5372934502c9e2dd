/*
 * definition.c
 *		The keys of a job's definition that mean the same for every system.
 */
#include "postgres.h"

#include "parser/scansup.h"
#include "utils/builtins.h"

#include "base/compat.h"
#include "base/text.h"
#include "job/definition.h"
#include "job/every.h"
#include "job/split.h"
#include "job/systems.h"
#include "job/tables.h"

static const char *const replication_names[] = {
	[REPLICATION_FULL] = "full",
	[REPLICATION_INCREMENTAL] = "incremental",
	[REPLICATION_CDC] = "cdc",
	NULL,
};

/* A definition is stored in the clear, so it must hold no secret; nor may the log get one. */
static void
refuse_auth(Config *config)
{
	JsonbValue *server;

	if (!config_has(config, "auth"))
		return;
	server = config_value(config, "server");
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("\"%s\" does not belong in a job", config_path(config, "auth")),
			errdetail("Credentials live in user mappings, where other roles cannot read them."),
			errhint("Use: CREATE USER MAPPING FOR CURRENT_USER SERVER %s OPTIONS (auth "
					"'service_account_key', json '...');",
					server != NULL && server->type == jbvString
						? quote_identifier(pnstrdup(server->val.string.val, server->val.string.len))
						: "..."),
			errhidestmt(true));
}

static Server *
read_server(Config *config)
{
	char *name = config_string(config, "server", NULL);

	return name != NULL ? server_open(name) : NULL;
}

static void
read_replication(Config *source, Replication *replication, bool is_remote)
{
	Config *config = config_object(source, "replication");
	int type;

	if (config == NULL)
		return;
	type = config_choice(config, "type", replication_names, -1);
	if (type < 0)
		config_missing(config, "type", "Give \"full\", \"incremental\" or \"cdc\".");

	replication->type = type;
	replication->column = config_string(config, "column", NULL);
	replication->initial_value = config_scalar(config, "initial_value");
	replication->lookback = config_scalar(config, "lookback");
	if (type == REPLICATION_CDC && is_remote)
		replication->change_stream = config_required_string(config, "change_stream");
	else if (type == REPLICATION_CDC)
		replication->allow_unbounded_wal = config_bool(config, "allow_unbounded_wal", false);
	config_finish(config);

	if (type != REPLICATION_INCREMENTAL &&
		(replication->column || replication->initial_value || replication->lookback))
		config_reject(config, "type", psprintf("A %s job has no cursor.", replication_names[type]),
					  "Use \"incremental\", or leave out \"column\", \"initial_value\" and "
					  "\"lookback\".");
	if (replication->column == NULL && (replication->initial_value || replication->lookback))
		config_missing(config, "column",
					   "\"initial_value\" and \"lookback\" need a cursor column.");
	if (replication->lookback != NULL && !text_is_plain_number(replication->lookback))
		config_duration(config, "lookback", 0);
}

static char *
without_final_semicolon(char *query)
{
	size_t length = strlen(query);

	while (length > 0 && (query[length - 1] == ';' || scanner_isspace(query[length - 1])))
		length--;
	query[length] = '\0';
	return query;
}

static void
require_selected(Config *config, const SourceSpec *spec, const char *column, const char *use)
{
	ListCell *cell;

	if (spec->select == NIL || column == NULL)
		return;
	foreach(cell, spec->select)
	{
		if (pg_strcasecmp(lfirst(cell), column) == 0)
			return;
	}
	config_reject(config, "select", psprintf("It lacks \"%s\", which is %s.", column, use),
				  "Add that column to it.");
}

Source *
definition_read_source(Config *config)
{
	SourceSpec *spec = palloc0(sizeof(SourceSpec));
	char *query = config_string(config, "query", NULL);
	Source *source;
	ListCell *cell;

	spec->server = read_server(config);
	spec->table = config_string(config, "table", NULL);
	spec->query = query != NULL ? without_final_semicolon(query) : NULL;
	spec->uris = config_names(config, "uris");
	spec->select = config_names(config, "select");
	spec->where = config_string(config, "where", NULL);
	spec->key = config_names(config, "key");
	read_replication(config, &spec->replication, spec->server != NULL);

	if (spec->replication.type == REPLICATION_CDC && spec->table == NULL)
		config_missing(config, "table", "A cdc job follows \"table\" or \"tables\".");
	if (spec->table == NULL && spec->query == NULL && spec->uris == NIL)
		config_missing(config, "table",
					   "Give \"table\", \"tables\" or \"query\", or \"uris\" for Parquet files.");
	if (spec->table != NULL && spec->query != NULL)
		config_reject(config, "query", "The source also has \"table\".", "Give one of the two.");
	foreach(cell, spec->key)
		require_selected(config, spec, lfirst(cell), "part of the key");
	require_selected(config, spec, spec->replication.column, "the cursor");

	source = systems_define_source(spec, config);
	config_finish(config);
	return source;
}

static ColumnRule *
read_column_rule(Config *config, const char *column)
{
	static const char *const policies[] = {"fail", "null", NULL};
	ColumnRule *rule = palloc0(sizeof(ColumnRule));

	if (column != NULL)
		rule->name = config_string(config, "name", NULL);
	rule->column = column != NULL ? column : config_required_string(config, "name");
	rule->type = config_string(config, "type", NULL);
	rule->null_if_invalid = config_choice(config, "invalid", policies, 0) == 1;
	config_finish(config);
	return rule;
}

/* An object keyed by source column; or a list, where "name" is the column and renames nothing. */
static List *
read_column_rules(Config *sink)
{
	JsonbValue *value = config_value(sink, "columns");
	List *rules = NIL;
	Config *by_column;
	ListCell *cell;

	if (value == NULL)
		return NIL;
	if (config_is_list(value))
	{
		foreach(cell, config_open_list(value, config_path(sink, "columns")))
			rules = lappend(rules, read_column_rule(lfirst(cell), NULL));
		return rules;
	}

	by_column = config_object(sink, "columns");
	foreach(cell, config_keys(by_column))
	{
		Config *rule = config_object(by_column, lfirst(cell));

		if (rule != NULL)
			rules = lappend(rules, read_column_rule(rule, lfirst(cell)));
	}
	return rules;
}

static int
errhint_modes(const Sink *sink, int modes)
{
	List *names = NIL;

	for (int mode = 0; sink_mode_names[mode] != NULL; mode++)
	{
		if (sink->ops->modes & modes & MODE_BIT(mode))
			names = lappend(names, unconstify(char *, sink_mode_names[mode]));
	}
	return errhint("Set the sink's \"mode\" to %s.", text_quote_list(names, "or"));
}

static SinkMode
default_mode(const Sink *sink, ReplicationType type, bool has_key)
{
	if (type == REPLICATION_FULL)
		return MODE_REPLACE;
	if (type == REPLICATION_CDC)
		return sink->ops->keyed_mode == MODE_UPSERT ? MODE_UPSERT : MODE_CHANGES;
	return has_key ? sink->ops->keyed_mode : MODE_APPEND;
}

/* For a cdc job "replace" is "upsert" with leave to remove the rows that the target already has. */
SinkMode
route_mode(const Route *route, bool has_key)
{
	static const int modes_of_type[] = {
		[REPLICATION_FULL] = ~0,
		[REPLICATION_INCREMENTAL] = ~MODE_BIT(MODE_REPLACE),
		[REPLICATION_CDC] = MODE_BIT(MODE_UPSERT) | MODE_BIT(MODE_CHANGES),
	};
	const Sink *sink = route->sink;
	ReplicationType type = route->table->source->spec->replication.type;
	int possible = modes_of_type[type];
	SinkMode mode = route->spelled_mode >= 0 ? (SinkMode) route->spelled_mode
											 : default_mode(sink, type, has_key);

	if (type == REPLICATION_CDC && mode == MODE_REPLACE)
		mode = MODE_UPSERT;
	if (!(possible & MODE_BIT(mode)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s job cannot have mode \"%s\"",
					   type == REPLICATION_CDC ? "a cdc" : "an incremental", sink_mode_names[mode]),
				type == REPLICATION_CDC
					? errdetail("Plain rows could not show a delete.")
					: errdetail("Each run would leave only its own new rows in the target."),
				errhint_modes(sink, possible));
	if (!(sink->ops->modes & MODE_BIT(mode)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s does not support mode \"%s\"", sink->ops->name, sink_mode_names[mode]),
				route->spelled_mode >= 0 ? 0 : errdetail("That is the default for a full job."),
				errhint_modes(sink, possible));
	if (!has_key && (mode == MODE_UPSERT || mode == MODE_CHANGES))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("mode \"%s\" needs a key", sink_mode_names[mode]),
				errdetail("The source names no \"key\", and its columns hold no primary key."),
				errhint("Add \"key\" to the source, such as \"key\": [\"id\"]."));
	return mode;
}

static void
check_loads_uris(const Route *route, const Config *config)
{
	const Sink *sink = route->sink;

	if (!sink->ops->loads_uris)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s cannot load a source's \"uris\"", sink->ops->name),
				errhint("Use a BigQuery sink with the method \"load\"."));
	if (sink->mode != MODE_REPLACE && sink->mode != MODE_APPEND)
		config_reject(config, "mode", "The files in \"uris\" are loaded as they are.",
					  "Use \"replace\" or \"append\".");
	if (route->column_rules != NIL)
		config_reject(config, "columns", "The files in \"uris\" are loaded as they are.",
					  "Give their types in the source's \"columns\".");
}

static Route *
define_route(JobTable *table, Config *config)
{
	static const char *const roles[] = {"primary", "secondary", NULL};
	const SourceSpec *spec = table->source->spec;
	Route *route = palloc0(sizeof(Route));
	Server *server = read_server(config);
	int mode = config_choice(config, "mode", sink_mode_names, -1);
	ListCell *cell;

	route->is_secondary = config_choice(config, "role", roles, 0) == 1;
	route->table = table;
	route->column_rules = read_column_rules(config);
	route->is_remote = server != NULL;
	route->is_local = server == NULL && config_has(config, "table");
	if (table->is_continuous)
		systems_default_to_streaming(server, config);
	route->sink = systems_define_sink(server, config);
	config_finish(config);

	foreach(cell, route->column_rules)
	{
		const ColumnRule *rule = lfirst(cell);

		if (rule->type != NULL && route->sink->ops->check_type != NULL)
			route->sink->ops->check_type(rule->type, rule->column);
	}

	route->sink->job = table->job;
	route->spelled_mode = mode;
	route->sink->has_deletes = spec->replication.type == REPLICATION_CDC;
	route->sink->mode_is_spelled = route->sink->has_deletes ? mode == MODE_REPLACE : mode >= 0;
	route->sink->mode = Max(mode, 0);
	route->sink->uris = spec->uris;
	if (spec->uris != NIL)
		check_loads_uris(route, config);

	/* Only a run can tell whether a table has a primary key. */
	route_mode(route, spec->key != NIL || spec->table != NULL);
	return route;
}

List *
table_routes(const JobTable *table, bool secondary)
{
	List *routes = NIL;
	ListCell *cell;

	foreach(cell, table->error == NULL ? table->routes : NIL)
	{
		if (((Route *) lfirst(cell))->is_secondary == secondary)
			routes = lappend(routes, lfirst(cell));
	}
	return routes;
}

void
definition_read_table(JobTable *table, Config *source, List *sinks)
{
	ListCell *cell;

	table->source = definition_read_source(source);
	table->name = table->source->spec->table;
	if (table->name == NULL)
		table->name = table->source->spec->uris != NIL ? "(uris)" : "(query)";
	foreach(cell, sinks)
		table->routes = lappend(table->routes, define_route(table, lfirst(cell)));
	if (table_routes(table, false) == NIL)
		config_reject(linitial(sinks), "role",
					  "Every sink is secondary, so nothing could fail a run.",
					  "Make at least one \"primary\".");

	/* For a service, "parallel" counts streams, which all run in one process. */
	if (table->source->spec->server == NULL)
		split_check(table);
}

#define MAX_PARALLEL 1024
#define DEFAULT_DEAD_LETTERS 1000

/* A run holds them in memory, and commits them as one jsonb value. */
#define MAX_DEAD_LETTERS 50000

static void
read_options(Job *job, Config *config)
{
	static const char *const bad_row_policies[] = {"fail", "dead_letter", NULL};

	job->timeout = config_duration(config, "timeout", 0);
	if (config_choice(config, "on_bad_row", bad_row_policies, 0) != 0)
		job->max_dead_letters =
			(int) config_int(config, "max_dead_letters", DEFAULT_DEAD_LETTERS, 1, MAX_DEAD_LETTERS);
	else if (config_int(config, "max_dead_letters", 0, 1, MAX_DEAD_LETTERS) != 0)
		config_reject(config, "max_dead_letters", "The job keeps no dead letters.",
					  "Add \"on_bad_row\": \"dead_letter\".");
	job->parallel = (int) config_int(config, "parallel", CREW_DEFAULT, 1, MAX_PARALLEL);
	job->rate_limit = throttle_read_limit(config);
	job->every = every_read(config);
	config_finish(config);
}

void
job_define(Job *job)
{
	Config *source = config_parse(job->source, "source");
	List *sinks = config_open_list(config_parse_value(job->sink), "sink");
	Config *options = config_parse(job->options, "options");
	ListCell *cell;

	/* First, since any other error would log the statement. */
	foreach(cell, lappend(lcons(source, list_copy(sinks)), options))
		refuse_auth(lfirst(cell));
	if (sinks == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the job has no sink"),
				errhint("Give one sink, or a list of at least one."));

	read_options(job, options);
	tables_define(job);
	if (job->every == EVERY_CONTINUOUS && !job_is_cdc(job))
		config_reject(options, "every", "Only a cdc job can be continuous.",
					  "Give an interval such as \"30s\", or the replication type \"cdc\".");
}
