/*
 * table_names.c
 *		Which table a name in a job's "tables" means, and which names a pattern matches.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "job/table_names.h"

/* Also stands for Spanner's default schema, which in GoogleSQL has no name. */
#define DEFAULT_SCHEMA "public"

/* Room for two quoted names of any source. */
#define MAX_KEY_BYTES 272

typedef struct MapEntry
{
	char key[MAX_KEY_BYTES];
	const void *value;
} MapEntry;

static bool
is_local(const Job *job)
{
	return job->model->spec->server == NULL;
}

/* A reset or a replace has its caller's path and role, but must read names as a run does. */
void
table_names_prepare(Job *job)
{
	Oid user;
	int security;
	int settings;

	job->schemas = NIL;
	if (!is_local(job))
		return;
	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(job->owner, security | SECURITY_LOCAL_USERID_CHANGE);
	settings = NewGUCNestLevel();
	set_config_option("search_path", job->search_path, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
					  true, 0, false);
	job->schemas = fetch_search_path(false);
	AtEOXact_GUC(false, settings);
	SetUserIdAndSecContext(user, security);
}

/* Where the search path finds the table, or else would create it. */
static const char *
schema_of(const Job *job, const char *table)
{
	Oid schema = job->schemas != NIL ? linitial_oid(job->schemas) : InvalidOid;
	const char *name;
	ListCell *cell;

	foreach(cell, job->schemas)
	{
		if (OidIsValid(get_relname_relid(table, lfirst_oid(cell))))
		{
			schema = lfirst_oid(cell);
			break;
		}
	}
	name = get_namespace_name(schema);
	return name != NULL ? name : DEFAULT_SCHEMA;
}

TableName
table_name_resolve(const Job *job, const char *spelling)
{
	TableName name = job->model->ops->parse_name(spelling);

	if (name.schema == NULL)
		name.schema = schema_of(job, name.table);
	return name;
}

/* Spanner allows no two names that differ only in letter case. */
char *
table_name_key(const Job *job, const char *spelling)
{
	TableName name = table_name_resolve(job, spelling);
	char *key;

	if (is_local(job))
		return psprintf("%s.%s", quote_identifier(name.schema), quote_identifier(name.table));
	key = psprintf("%s.%s", name.schema, name.table);
	return asc_tolower(key, strlen(key));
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

bool
table_name_matches(const Job *job, TableName pattern, TableName name)
{
	if (!part_matches(pattern.table, name.table))
		return false;
	if (pattern.schema != NULL)
		return part_matches(pattern.schema, name.schema);
	return is_local(job) ? list_member_oid(job->schemas, get_namespace_oid(name.schema, true))
						 : strcmp(name.schema, DEFAULT_SCHEMA) == 0;
}

HTAB *
table_map_create(void)
{
	HASHCTL control = {
		.keysize = MAX_KEY_BYTES,
		.entrysize = sizeof(MapEntry),
		.hcxt = CurrentMemoryContext,
	};

	return hash_create("rivet tables", 16, &control, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
}

void
table_map_put(HTAB *map, const Job *job, const char *spelling, const void *value)
{
	((MapEntry *) hash_search(map, table_name_key(job, spelling), HASH_ENTER, NULL))->value = value;
}

const void *
table_map_get(HTAB *map, const Job *job, const char *spelling)
{
	const MapEntry *entry = hash_search(map, table_name_key(job, spelling), HASH_FIND, NULL);

	return entry != NULL ? entry->value : NULL;
}
