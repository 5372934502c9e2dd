/*
 * tables.c
 *		The source tables of a job: its one "table" or "query", or those of its "tables".
 */
#include "postgres.h"

#include "base/attempt.h"
#include "base/text.h"
#include "job/bookmark.h"
#include "job/definition.h"
#include "job/table_names.h"
#include "job/tables.h"

typedef struct TableEntry
{
	const char *spelling; /* a name or a pattern; NULL if the job has no "tables" */
	bool is_pattern;
	TableName pattern;
	const Config *overrides; /* or NULL */
} TableEntry;

typedef struct Definition
{
	const Job *job;
	const TableEntry *entry;
	JobTable *table;
} Definition;

static Config *
source_config(const Job *job, const TableEntry *entry, const char *spelling)
{
	Config *config = config_open_value(job->parsed_source, "source");

	if (entry->spelling == NULL)
		return config;
	config_value(config, "tables");
	if (entry->overrides != NULL)
		config_override(config, entry->overrides);
	config_override_string(config, "table", spelling);
	return config;
}

static List *
sink_configs(const Job *job, const TableName *name)
{
	List *sinks = config_open_list(config_parse_value(job->sink), "sink");
	ListCell *cell;

	foreach(cell, name != NULL ? sinks : NIL)
		config_set_placeholders(lfirst(cell), name->schema, name->table);
	return sinks;
}

static void
refuse_copy_onto_itself(const Job *job, const JobTable *table)
{
	ListCell *cell;

	foreach(cell, table->routes)
	{
		const Route *route = lfirst(cell);

		if (route->is_local &&
			strcmp(table_name_key(job, route->sink->target), table_name_key(job, table->name)) == 0)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("a source table would be its own target"),
					errhint("Give the targets a schema or a prefix of their own, as in "
							"\"copy.{table}\"."));
	}
}

static void
define(void *argument)
{
	const Definition *definition = argument;
	const Job *job = definition->job;
	JobTable *table = definition->table;
	TableName name = table->is_listed ? table_name_resolve(job, table->name) : (TableName){0};

	definition_read_table(table, source_config(job, definition->entry, table->name),
						  sink_configs(job, table->is_listed ? &name : NULL));
	if (table->is_listed && job->model->spec->server == NULL)
		refuse_copy_onto_itself(job, table);
}

static JobTable *
define_table(const Job *job, const TableEntry *entry, const char *spelling)
{
	JobTable *table = palloc0(sizeof(JobTable));

	table->job = job->name;
	table->is_continuous = job->every == EVERY_CONTINUOUS;
	table->max_dead_letters = job->max_dead_letters;
	table->name = spelling;
	table->is_listed = spelling != NULL;
	table->defined_by = job;
	table->entry = entry;
	if (entry->is_pattern)
		table->error = attempt_call(define, &(Definition){job, entry, table});
	else
		define(&(Definition){job, entry, table});
	return table;
}

JobTable *
tables_define_again(const JobTable *table)
{
	JobTable *again =
		define_table(table->defined_by, table->entry, table->is_listed ? table->name : NULL);

	if (again->error != NULL)
		ReThrowError(again->error);
	return again;
}

void
tables_pack(const JobTable *table, StringInfo message)
{
	int place = 0;

	while (list_nth(table->defined_by->entries, place) != table->entry)
		place++;
	pack_int(message, place);
	pack_text(message, table->is_listed ? table->name : NULL);
}

/* As if it were named, since parallel mode allows no subtransaction. */
JobTable *
tables_unpack(const Job *job, StringInfo message)
{
	TableEntry *entry = list_nth(job->entries, (int) unpack_int(message));

	entry->is_pattern = false;
	return define_table(job, entry, unpack_text(message));
}

/* The first that matches. */
static const TableEntry *
pattern_for(const Job *job, List *patterns, const char *spelling)
{
	TableName name = table_name_resolve(job, spelling);
	ListCell *cell;

	foreach(cell, patterns)
	{
		if (table_name_matches(job, ((TableEntry *) lfirst(cell))->pattern, name))
			return lfirst(cell);
	}
	return NULL;
}

static List *
entries_of(const Job *job, bool patterns)
{
	List *entries = NIL;
	ListCell *cell;

	foreach(cell, job->entries)
	{
		if (((TableEntry *) lfirst(cell))->is_pattern == patterns)
			entries = lappend(entries, lfirst(cell));
	}
	return entries;
}

bool
tables_have_patterns(const Job *job)
{
	return entries_of(job, true) != NIL;
}

static List *
all_routes(List *tables)
{
	List *routes = NIL;
	ListCell *cell;

	foreach(cell, tables)
	{
		if (((JobTable *) lfirst(cell))->error == NULL)
			routes = list_concat(routes, ((JobTable *) lfirst(cell))->routes);
	}
	return routes;
}

static int
compare_targets(const ListCell *a, const ListCell *b)
{
	return strcmp(((Route *) lfirst(a))->sink->target, ((Route *) lfirst(b))->sink->target);
}

static void
raise_shared_target(void *argument)
{
	const Route *one = linitial((List *) argument);
	const Route *other = lsecond((List *) argument);

	if (one->table == other->table)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("two sinks have the target \"%s\"", one->sink->target),
				errhint("Remove one, or give it another target."));
	ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
			errmsg("two tables have the target \"%s\"", one->sink->target),
			errdetail("They are \"%s\" and \"%s\".", one->table->name, other->table->name),
			errhint("Put {table}, and if need be {schema}, in the target's name, or list only "
					"one of them."));
}

/* Each is a list of two routes. */
static List *
shared_targets(List *tables)
{
	List *routes = all_routes(tables);
	List *pairs = NIL;

	list_sort(routes, compare_targets);
	for (int i = 1; i < list_length(routes); i++)
	{
		if (compare_targets(list_nth_cell(routes, i - 1), list_nth_cell(routes, i)) == 0)
			pairs = lappend(pairs, list_make2(list_nth(routes, i - 1), list_nth(routes, i)));
	}
	return pairs;
}

static void
refuse_shared_targets(List *tables)
{
	List *pairs = shared_targets(tables);

	if (pairs != NIL)
		raise_shared_target(linitial(pairs));
}

static void
fail_shared_targets(List *tables)
{
	ListCell *pair;
	ListCell *route;

	foreach(pair, shared_targets(tables))
	{
		ErrorData *error = attempt_call(raise_shared_target, lfirst(pair));

		foreach(route, (List *) lfirst(pair))
			((Route *) lfirst(route))->table->error = error;
	}
}

/*
 * A pattern must not pick up the job's own targets, or each run would copy the last one's copies.
 * The target of a table that has since been dropped is still one.
 */
static List *
without_own_targets(const Job *job, List *named, List *matched, List *earlier)
{
	HTAB *targets = table_map_create();
	List *kept = NIL;
	ListCell *cell;

	if (job->model->spec->server != NULL)
		return matched;
	foreach(cell, all_routes(list_concat(list_concat_copy(named, matched), earlier)))
	{
		const Route *route = lfirst(cell);

		if (route->is_local)
			table_map_put(targets, job, route->sink->target, route);
	}
	foreach(cell, matched)
	{
		if (table_map_get(targets, job, ((JobTable *) lfirst(cell))->name) == NULL)
			kept = lappend(kept, lfirst(cell));
	}
	return kept;
}

/* Defines each table once, under the spelling that the catalog has for it, if any. */
typedef struct Census
{
	const Job *job;
	List *recorded;
	HTAB *spellings;
	HTAB *taken;
} Census;

static Census
census_begin(const Job *job)
{
	Census census = {job, NIL, table_map_create(), table_map_create()};
	ListCell *cell;

	if (((TableEntry *) linitial(job->entries))->spelling != NULL)
		census.recorded = bookmark_source_tables(job, true);
	foreach(cell, census.recorded)
		table_map_put(census.spellings, job, lfirst(cell), lfirst(cell));
	return census;
}

static JobTable *
take(const Census *census, const TableEntry *entry, const char *spelling)
{
	const char *recorded = NULL;

	if (spelling != NULL)
	{
		recorded = table_map_get(census->spellings, census->job, spelling);
		table_map_put(census->taken, census->job, spelling, entry);
	}
	return define_table(census->job, entry, recorded != NULL ? recorded : spelling);
}

static List *
take_named(const Census *census)
{
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, entries_of(census->job, false))
		tables =
			lappend(tables, take(census, lfirst(cell), ((TableEntry *) lfirst(cell))->spelling));
	return tables;
}

static List *
take_matches(const Census *census, List *candidates)
{
	List *patterns = entries_of(census->job, true);
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, candidates)
	{
		const TableEntry *entry = pattern_for(census->job, patterns, lfirst(cell));

		if (entry != NULL && table_map_get(census->taken, census->job, lfirst(cell)) == NULL)
			tables = lappend(tables, take(census, entry, lfirst(cell)));
	}
	return tables;
}

List *
tables_known(const Job *job)
{
	Census census = census_begin(job);
	List *named = take_named(&census);

	return list_concat(named, take_matches(&census, census.recorded));
}

List *
tables_current(const Job *job, List **gone)
{
	Census census = census_begin(job);
	List *tables = take_named(&census);
	List *matched;

	*gone = NIL;
	if (!tables_have_patterns(job))
		return tables;
	matched = take_matches(&census, job->model->ops->list_tables(job->model));
	*gone = take_matches(&census, census.recorded);
	tables = list_concat(tables, without_own_targets(job, tables, matched, *gone));
	fail_shared_targets(tables);
	return tables;
}

/* How well `name` names the table: 2 as a run would read it, 1 loosely, or 0. */
static int
likeness(const Job *job, const JobTable *table, const char *name)
{
	if (pg_strcasecmp(table->name, name) == 0 && !table->is_listed)
		return 2;
	if (!table->is_listed)
		return 0;
	if (strcmp(table_name_key(job, table->name), table_name_key(job, name)) == 0)
		return 2;
	return pg_strcasecmp(table_name_resolve(job, table->name).table, name) == 0;
}

JobTable *
tables_find(const Job *job, const char *name)
{
	bool is_local = job->model->spec->server == NULL;
	List *gone = NIL;
	List *tables = is_local ? tables_current(job, &gone) : tables_known(job);
	List *alike = NIL;
	List *names = NIL;
	ListCell *cell;

	foreach(cell, list_concat(tables, gone))
	{
		JobTable *table = lfirst(cell);
		int score = likeness(job, table, name);

		if (score == 2)
			return table;
		if (score == 1)
			alike = lappend(alike, table);
		names = lappend(names, unconstify(char *, table->name));
	}
	if (list_length(alike) == 1)
		return linitial(alike);
	if (alike != NIL)
		ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_ALIAS),
				errmsg("job \"%s\" reads several tables called \"%s\"", job->name, name),
				errhint("Write it in full, such as %s.", ((JobTable *) linitial(alike))->name));
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("job \"%s\" reads no table \"%s\"", job->name, name),
			!is_local && tables_have_patterns(job)
				? errdetail("A table that only a pattern matches is known once it has a bookmark.")
				: 0,
			names != NIL ? errhint_nearest(name, names, "tables") : 0);
}

static TableEntry *
read_entry(const JsonbValue *value, const char *path)
{
	TableEntry *entry = palloc0(sizeof(TableEntry));
	Config *overrides;

	if (value->type == jbvString)
		entry->spelling = pnstrdup(value->val.string.val, value->val.string.len);
	else if (value->type != jbvBinary || config_is_list(value))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" must be a name, a pattern or an object", path),
				errhint("Write \"orders\", \"sales.*\" or {\"table\": \"orders\", ...}."));
	else
	{
		entry->overrides = overrides = config_open_value(value, path);
		entry->spelling = config_required_string(overrides, "table");
		if (config_has(overrides, "server"))
			config_reject(overrides, "server", "A job reads from one server.",
						  "Give it for the source as a whole.");
	}
	entry->is_pattern = strchr(entry->spelling, '*') != NULL;
	return entry;
}

static List *
read_entries(const Job *job)
{
	static const char *const rivals[] = {"table", "query", "uris"};
	Config *source = config_open_value(job->parsed_source, "source");
	JsonbValue *value = config_value(source, "tables");
	List *entries = NIL;
	ListCell *cell;

	if (value == NULL)
		return list_make1(palloc0(sizeof(TableEntry)));
	for (size_t i = 0; i < lengthof(rivals); i++)
	{
		if (config_has(source, rivals[i]))
			config_reject(source, "tables", psprintf("The source also has \"%s\".", rivals[i]),
						  "Give one of the two.");
	}
	foreach(cell, config_elements(value, "source.tables"))
		entries = lappend(entries, read_entry(lfirst(cell), psprintf("source.tables[%d]",
																	 foreach_current_index(cell))));
	if (entries == NIL)
		config_reject(source, "tables", "It is empty.", "List at least one table or pattern.");
	return entries;
}

/* Two tables that a pattern could match show whether the rest of the definition suits it. */
static void
check_pattern(const Job *job, const TableEntry *entry)
{
	TableEntry named = *entry;
	char *one = pstrdup(entry->spelling);
	char *another;

	for (char *star = strchr(one, '*'); star != NULL; star = strchr(star, '*'))
		*star = 'x';
	another = pstrdup(one);
	another[strrchr(entry->spelling, '*') - entry->spelling] = 'y';

	named.is_pattern = false;
	refuse_shared_targets(
		list_make2(define_table(job, &named, one), define_table(job, &named, another)));
}

static void
check_same_stream(const Job *job, const Source *source)
{
	const Replication *first = &job->model->spec->replication;
	const Replication *other = &source->spec->replication;

	if ((first->type == REPLICATION_CDC) != (other->type == REPLICATION_CDC) ||
		!text_equal(first->change_stream, other->change_stream))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the tables of a cdc job must all follow one stream of changes"),
				errhint("Give \"replication\" for the source as a whole, or define two jobs."));
}

void
tables_define(Job *job)
{
	List *named = NIL;
	ListCell *cell;

	job->model = NULL;
	job->parsed_source = config_parse_value(job->source);
	job->entries = read_entries(job);
	foreach(cell, job->entries)
	{
		TableEntry *entry = lfirst(cell);
		Source *source = definition_read_source(source_config(job, entry, entry->spelling));

		if (job->model == NULL)
		{
			job->model = source;
			table_names_prepare(job);
		}
		check_same_stream(job, source);
		if (entry->is_pattern)
		{
			entry->pattern = source->ops->parse_name(entry->spelling);
			check_pattern(job, entry);
		}
		else
			named = lappend(named, define_table(job, entry, entry->spelling));
	}
	refuse_shared_targets(named);
}
