/*
 * tables.c
 *		The source tables of a job: its one "table" or "query", or all that "tables" names or
 *matches.
 */
#include "postgres.h"

#include "base/attempt.h"
#include "base/text.h"
#include "job/bookmark.h"
#include "job/definition.h"
#include "job/tables.h"

#define DEFAULT_SCHEMA "public"

typedef struct TableEntry
{
	const char *spelling; /* a name or a pattern; NULL if the job has no "tables" */
	TableName name;
	bool is_pattern;
	const Config *overrides; /* or NULL */
} TableEntry;

typedef struct Definition
{
	const Job *job;
	const TableEntry *entry;
	JobTable *table;
} Definition;

static TableName
parse_name(const Job *job, const char *spelling)
{
	TableName name = job->model->ops->parse_name(spelling);

	if (name.schema == NULL)
		name.schema = DEFAULT_SCHEMA;
	return name;
}

static Config *
source_config(const Job *job, const TableEntry *entry, const char *spelling)
{
	Config *config = config_parse(job->source, "source");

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
define(void *argument)
{
	const Definition *definition = argument;
	const Job *job = definition->job;
	JobTable *table = definition->table;
	TableName name = table->name != NULL ? parse_name(job, table->name) : (TableName){0};

	definition_read_table(table, source_config(job, definition->entry, table->name),
						  sink_configs(job, table->name != NULL ? &name : NULL));
}

static JobTable *
define_table(const Job *job, const TableEntry *entry, const char *spelling)
{
	JobTable *table = palloc0(sizeof(JobTable));

	table->job = job->name;
	table->name = spelling;
	if (entry->is_pattern)
		table->error = attempt_call(define, &(Definition){job, entry, table});
	else
		define(&(Definition){job, entry, table});
	return table;
}

/* "*" stands for any text, and letter case does not count. */
static bool
part_matches(const char *pattern, const char *text)
{
	const char *star = NULL;
	const char *resume = NULL;

	while (*text != '\0')
	{
		if (*pattern == '*')
		{
			star = ++pattern;
			resume = text;
		}
		else if (pg_ascii_tolower(*pattern) == pg_ascii_tolower(*text))
		{
			pattern++;
			text++;
		}
		else if (star == NULL)
			return false;
		else
		{
			pattern = star;
			text = ++resume;
		}
	}
	return pattern[strspn(pattern, "*")] == '\0';
}

static bool
same_table(const Job *job, TableName a, TableName b)
{
	int (*compare)(const char *, const char *) =
		job->model->spec->server != NULL ? pg_strcasecmp : strcmp;

	return compare(a.schema, b.schema) == 0 && compare(a.table, b.table) == 0;
}

/* The first pattern that matches, unless an entry names the table itself. */
static const TableEntry *
pattern_for(const Job *job, const char *spelling)
{
	TableName name = parse_name(job, spelling);
	const TableEntry *found = NULL;
	ListCell *cell;

	foreach(cell, job->entries)
	{
		const TableEntry *entry = lfirst(cell);

		if (!entry->is_pattern && same_table(job, entry->name, name))
			return NULL;
		if (entry->is_pattern && found == NULL && part_matches(entry->name.schema, name.schema) &&
			part_matches(entry->name.table, name.table))
			found = entry;
	}
	return found;
}

static bool
has_patterns(const Job *job)
{
	ListCell *cell;

	foreach(cell, job->entries)
	{
		if (((TableEntry *) lfirst(cell))->is_pattern)
			return true;
	}
	return false;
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
refuse_shared_targets(List *tables)
{
	List *routes = all_routes(tables);

	list_sort(routes, compare_targets);
	for (int i = 1; i < list_length(routes); i++)
	{
		const Route *one = list_nth(routes, i - 1);
		const Route *other = list_nth(routes, i);

		if (strcmp(one->sink->target, other->sink->target) == 0)
			ereport(
				ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("two sinks have the target \"%s\"", one->sink->target),
				one->table == other->table
					? errhint("Remove one, or give it another target.")
					: errhint("Tables \"%s\" and \"%s\" would share it.  Put {table}, and if need "
							  "be {schema}, in its name.",
							  one->table->name, other->table->name));
	}
}

/* A pattern must not pick up the job's own targets, or each run would copy the last one's copies.
 */
static List *
without_own_targets(const Job *job, List *named, List *matched)
{
	List *routes =
		job->model->spec->server == NULL ? all_routes(list_concat_copy(named, matched)) : NIL;
	ListCell *cell;
	ListCell *table;

	foreach(cell, routes)
	{
		const Route *route = lfirst(cell);
		TableName target;

		if (!route->is_local)
			continue;
		target = parse_name(job, route->sink->target);
		foreach(table, matched)
		{
			const char *spelling = ((JobTable *) lfirst(table))->name;

			if (lfirst(table) != route->table && strstr(spelling, target.table) != NULL &&
				same_table(job, target, parse_name(job, spelling)))
				matched = foreach_delete_current(matched, table);
		}
	}
	return matched;
}

static List *
define_all(const Job *job, List *candidates)
{
	List *named = NIL;
	List *matched = NIL;
	ListCell *cell;

	foreach(cell, job->entries)
	{
		const TableEntry *entry = lfirst(cell);

		if (!entry->is_pattern)
			named = lappend(named, define_table(job, entry, entry->spelling));
	}
	foreach(cell, candidates)
	{
		const TableEntry *entry = pattern_for(job, lfirst(cell));

		if (entry != NULL)
			matched = lappend(matched, define_table(job, entry, lfirst(cell)));
	}
	named = list_concat(named, without_own_targets(job, named, matched));
	refuse_shared_targets(named);
	return named;
}

List *
tables_known(const Job *job)
{
	return define_all(job, has_patterns(job) ? bookmark_source_tables(job) : NIL);
}

List *
tables_current(const Job *job)
{
	return define_all(job, has_patterns(job) ? job->model->ops->list_tables(job->model) : NIL);
}

static TableEntry *
read_entry(const JsonbValue *value, const char *path)
{
	TableEntry *entry = palloc0(sizeof(TableEntry));
	Config *overrides;

	if (value->type == jbvString)
		entry->spelling = pnstrdup(value->val.string.val, value->val.string.len);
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
	Config *source = config_parse(job->source, "source");
	JsonbValue *value = config_value(source, "tables");
	List *entries = NIL;
	ListCell *cell;

	if (value == NULL)
		return list_make1(palloc0(sizeof(TableEntry)));
	if (config_has(source, "table"))
		config_reject(source, "tables", "The source also has \"table\".", "Give one of the two.");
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

	named.is_pattern = false;
	refuse_shared_targets(
		list_make2(define_table(job, &named, "one"), define_table(job, &named, "another")));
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
	ListCell *cell;

	job->model = NULL;
	job->entries = read_entries(job);
	foreach(cell, job->entries)
	{
		TableEntry *entry = lfirst(cell);
		Source *source = definition_read_source(source_config(job, entry, entry->spelling));

		if (job->model == NULL)
			job->model = source;
		check_same_stream(job, source);
		if (entry->spelling != NULL)
			entry->name = parse_name(job, entry->spelling);
		if (entry->is_pattern)
			check_pattern(job, entry);
	}
	define_all(job, NIL);
}
