/*
 * job.c
 *		The rows of rivet.jobs, and who may use them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "base/text.h"
#include "job/anchor.h"
#include "job/bookmark.h"
#include "job/catalog.h"
#include "job/job.h"

Job *
job_load(const char *name)
{
	char **row = catalog_first(catalog_query(
		"SELECT source, sink, options, search_path FROM rivet.definitions WHERE job = $1", name));
	Job *job;

	if (row == NULL)
		return NULL;

	job = palloc0(sizeof(Job));
	job->name = pstrdup(name);
	job->owner = anchor_owner(name);
	job->source = row[0];
	job->sink = row[1];
	job->options = row[2];
	job->search_path = row[3];
	return job;
}

Job *
job_find(const char *name)
{
	Job *job = job_load(name);

	if (job != NULL && !has_privs_of_role(GetUserId(), job->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for job \"%s\"", name),
				errhint("Only its owner, and roles that have its owner's rights, may use it."));
	return job;
}

Job *
job_require(const char *name)
{
	Job *job = job_find(name);
	List *own_jobs;

	if (job != NULL)
		return job;

	own_jobs = catalog_column(catalog_query(
		"SELECT job FROM rivet.jobs WHERE pg_has_role($1::oid, owner, 'USAGE') ORDER BY job",
		catalog_int(GetUserId())));
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("job \"%s\" does not exist", name),
			own_jobs != NIL ? errhint_nearest(name, own_jobs, "jobs")
							: errhint("Define it with rivet_create_job()."));
}

void
job_check_runs_as_owner(const char *name)
{
	if (anchor_owner(name) != GetUserId())
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("job \"%s\" changed its owner during the run", name),
				errhint("Run it again."));
}

/* Names the schema that "$user" stands for, which a new owner or role name would take away. */
static const char *
lasting_search_path(const char *search_path, Oid owner)
{
	const char *role = GetUserNameFromId(owner, false);
	StringInfoData path;
	List *schemas = NIL;
	ListCell *cell;

	if (!OidIsValid(get_namespace_oid(role, true)))
		return search_path;
	initStringInfo(&path);
	SplitIdentifierString(pstrdup(search_path), ',', &schemas);
	foreach(cell, schemas)
	{
		if (strcmp(lfirst(cell), "$user") == 0)
			appendStringInfo(&path, "%s, ", quote_identifier(role));
		appendStringInfo(&path, "%s%s", quote_identifier(lfirst(cell)),
						 lnext(schemas, cell) != NULL ? ", " : "");
	}
	return path.data;
}

void
job_store(const Job *job)
{
	const Job *stored = job_load(job->name);

	if (stored == NULL || !OidIsValid(stored->owner))
	{
		anchor_create(job);
		stored = job;
	}
	anchor_link_servers(job);
	catalog_query("INSERT INTO rivet.definitions (job, source, sink, options, search_path) "
				  "VALUES ($1, $2::jsonb, $3::jsonb, $4::jsonb, $5) "
				  "ON CONFLICT (job) DO UPDATE SET source = excluded.source, sink = excluded.sink, "
				  "options = excluded.options, search_path = excluded.search_path",
				  job->name, job->source, job->sink, job->options,
				  lasting_search_path(job->search_path, stored->owner));
}

void
job_delete(const Job *job)
{
	anchor_drop(job->name);
	bookmark_delete(job->name, NULL);
	catalog_query("DELETE FROM rivet.definitions WHERE job = $1", job->name);
}
