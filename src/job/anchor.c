/*
 * anchor.c
 *		The object by which PostgreSQL knows a job's owner and servers.
 *
 * A row can have neither, so each job has an empty function of its name, in a schema that no role
 * may use.  Its owner is the job's owner, and no copy is kept: REASSIGN OWNED fires no trigger.
 * It is no member of the extension, so that pg_dump keeps it, but is dropped with it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_proc.h"
#include "commands/extension.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "base/server.h"
#include "job/anchor.h"
#include "job/catalog.h"

#define SERVER_KEY "server"
#define SERVER_DEPENDENCY                                                                          \
	"pg_proc p JOIN pg_depend d ON d.classid = p.tableoid AND d.objid = p.oid "                    \
	"AND d.refclassid = 'pg_foreign_server'::regclass "                                            \
	"AND p.pronamespace = '" ANCHOR_SCHEMA "'::regnamespace"

/* A place where a definition names a server. */
typedef struct ServerUse
{
	const ForeignServer *server;
	const char **json; /* the job's source or sink */
	const char *path;  /* for jsonb_set() */
} ServerUse;

PG_FUNCTION_INFO_V1(rivet_owner_of);

static Oid
anchor_field(const char *job, AttrNumber field)
{
	return GetSysCacheOid3(PROCNAMEARGSNSP, field, CStringGetDatum(job),
						   PointerGetDatum(buildoidvector(NULL, 0)),
						   ObjectIdGetDatum(get_namespace_oid(ANCHOR_SCHEMA, false)));
}

Oid
anchor_owner(const char *job)
{
	return strlen(job) < NAMEDATALEN ? anchor_field(job, Anum_pg_proc_proowner) : InvalidOid;
}

Datum
rivet_owner_of(PG_FUNCTION_ARGS)
{
	PG_RETURN_OID(anchor_owner(text_to_cstring(PG_GETARG_TEXT_PP(0))));
}

void
anchor_drop(const char *job)
{
	ObjectAddress anchor = {ProcedureRelationId, anchor_field(job, Anum_pg_proc_oid)};

	if (OidIsValid(anchor.objectId))
		performDeletion(&anchor, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
}

void
anchor_create(const Job *job)
{
	char *anchor = quote_qualified_identifier(ANCHOR_SCHEMA, job->name);
	ObjectAddress extension = {ExtensionRelationId, get_extension_oid("rivet", false)};
	ObjectAddress function = {ProcedureRelationId};

	/* One restored without its job may belong to another role. */
	anchor_drop(job->name);
	catalog_execute(psprintf("CREATE FUNCTION %1$s() RETURNS void LANGUAGE sql AS ''; "
							 "ALTER FUNCTION %1$s() OWNER TO %2$s; "
							 "COMMENT ON FUNCTION %1$s() IS "
							 "'stands for the job of this name; rivet_drop_job removes both'",
							 anchor, quote_identifier(GetUserNameFromId(job->owner, false))),
					NULL, 0);

	/* As DEPENDS ON EXTENSION, whose lock would make each new job wait for the one before. */
	function.objectId = anchor_field(job->name, Anum_pg_proc_oid);
	recordDependencyOn(&function, &extension, DEPENDENCY_AUTO_EXTENSION);
}

static List *
add_uses(List *uses, const char *part, const char **json)
{
	JsonbValue *value = config_parse_value(*json);
	ListCell *side;
	ListCell *key;

	foreach(side, config_open_list(value, part))
	{
		foreach(key, config_keys(lfirst(side)))
		{
			const char *name = pg_strcasecmp(lfirst(key), SERVER_KEY) == 0
								   ? config_string(lfirst(side), lfirst(key), NULL)
								   : NULL;
			const ForeignServer *server = name != NULL ? server_find(name) : NULL;
			ServerUse *use;

			if (server == NULL)
				continue;
			use = palloc(sizeof(ServerUse));
			*use = (ServerUse){server, json};
			use->path = config_is_list(value)
							? psprintf("{%d,%s}", foreach_current_index(side), (char *) lfirst(key))
							: psprintf("{%s}", (char *) lfirst(key));
			uses = lappend(uses, use);
		}
	}
	return uses;
}

static List *
server_uses(Job *job)
{
	return add_uses(add_uses(NIL, "source", &job->source), "sink", &job->sink);
}

void
anchor_link_servers(const Job *job)
{
	ObjectAddress anchor = {ProcedureRelationId, anchor_field(job->name, Anum_pg_proc_oid)};
	ListCell *cell;

	if (!OidIsValid(anchor.objectId))
		return;
	deleteDependencyRecordsForClass(anchor.classId, anchor.objectId, ForeignServerRelationId,
									DEPENDENCY_NORMAL);
	foreach(cell, server_uses(unconstify(Job *, job)))
	{
		ObjectAddress server = {ForeignServerRelationId,
								((ServerUse *) lfirst(cell))->server->serverid};

		/* Recording a dependency takes no lock, and DROP SERVER sees only committed ones. */
		LockDatabaseObject(server.classId, server.objectId, 0, AccessShareLock);
		if (!SearchSysCacheExists1(FOREIGNSERVEROID, ObjectIdGetDatum(server.objectId)))
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
					errmsg("a server of job \"%s\" has just been dropped", job->name),
					errhint("Create it again, or name another."));
		recordDependencyOn(&anchor, &server, DEPENDENCY_NORMAL);
	}
}

void
anchor_link_restored(void)
{
	List *rows = catalog_query("SELECT job, source, sink FROM rivet.definitions "
							   "WHERE NOT EXISTS (SELECT FROM " SERVER_DEPENDENCY
							   " WHERE p.proname = job::name) "
							   "AND strpos(lower(source::text || sink::text), $1) > 0",
							   "\"" SERVER_KEY "\"");
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);

		anchor_link_servers(&(Job){.name = row[0], .source = row[1], .sink = row[2]});
	}
	CommandCounterIncrement();
}

List *
anchor_jobs_of_server(Oid server)
{
	return catalog_column(catalog_query(
		"SELECT DISTINCT p.proname FROM " SERVER_DEPENDENCY " WHERE d.refobjid = $1::oid "
		"AND p.proname IN (SELECT job::name FROM rivet.definitions) ORDER BY 1",
		catalog_int(server)));
}

static void
write_name(const ServerUse *use, const char *name)
{
	*use->json = catalog_first(catalog_query(
		"SELECT jsonb_set($1::jsonb, $2::text[], to_jsonb($3))", *use->json, use->path, name))[0];
}

void
anchor_spell_servers(Job *job)
{
	ListCell *cell;

	foreach(cell, server_uses(job))
		write_name(lfirst(cell), ((ServerUse *) lfirst(cell))->server->servername);
}

void
anchor_rename_server(Job *job, Oid server, const char *name)
{
	ListCell *cell;

	foreach(cell, server_uses(job))
	{
		if (((ServerUse *) lfirst(cell))->server->serverid == server)
			write_name(lfirst(cell), name);
	}
	catalog_query(
		"UPDATE rivet.definitions SET source = $2::jsonb, sink = $3::jsonb WHERE job = $1",
		job->name, job->source, job->sink);
}
