/*
 * names.c
 *		Names of local tables, as users write them in a job.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "parser/scansup.h"

#include "base/compat.h"
#include "postgres/names.h"

pg_noreturn static void
reject_name(const char *name, const char *setting, int sqlstate, const char *hint)
{
	ereport(ERROR, errcode(sqlstate), errmsg("invalid table name in \"%s\": %s", setting, name),
			errhint("%s", hint));
}

/* Reads one identifier and the spaces around it; NULL if there is none. */
static char *
read_identifier(const char **position)
{
	const char *next = *position;
	char *identifier = palloc(strlen(next) + 1);
	int length = 0;

	while (scanner_isspace(*next))
		next++;
	if (*next == '"')
	{
		for (next++; *next != '"' || *++next == '"'; next++)
		{
			if (*next == '\0')
				return NULL;
			identifier[length++] = *next;
		}
		identifier[length] = '\0';
	}
	else
	{
		length = (int) strcspn(next, ".\" \t\r\n");
		identifier = downcase_identifier(next, length, false, false);
		next += length;
	}
	while (scanner_isspace(*next))
		next++;

	*position = next;
	return length > 0 ? identifier : NULL;
}

static RangeVar *
checked_name(char *schema, char *table, const char *name, const char *setting)
{
	if (strlen(table) >= NAMEDATALEN || (schema != NULL && strlen(schema) >= NAMEDATALEN))
		reject_name(name, setting, ERRCODE_NAME_TOO_LONG,
					psprintf("A name in PostgreSQL has at most %d bytes.", NAMEDATALEN - 1));
	return makeRangeVar(schema, table, -1);
}

/* PostgreSQL's own splitters cut long names silently, and two targets could then be one. */
RangeVar *
postgres_parse_table(const char *name, const char *setting)
{
	const char *next = name;
	char *schema = NULL;
	char *table = read_identifier(&next);

	if (table != NULL && *next == '.')
	{
		next++;
		schema = table;
		table = read_identifier(&next);
	}
	if (table == NULL || *next != '\0')
		reject_name(name, setting, ERRCODE_INVALID_NAME,
					"Write table or schema.table, with double quotes around a part that has "
					"capitals, spaces or dots.");
	return checked_name(schema, table, name, setting);
}

RangeVar *
postgres_target_name(Config *config)
{
	const char *setting = config_path(config, "table");
	RangeVar *written = postgres_parse_table(config_required_string(config, "table"), setting);
	char *table = config_fill(config, written->relname, NULL);

	return checked_name(config_fill(config, written->schemaname, NULL), table, table, setting);
}
