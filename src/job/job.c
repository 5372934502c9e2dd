/*
 * job.c
 *		The rows of rivet.jobs, and who may use them.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"

#include "base/text.h"
#include "job/catalog.h"
#include "job/job.h"

Job *
job_find(const char *name)
{
	char **row = catalog_first(catalog_query(
		"SELECT owner::oid, source, sink, options, search_path FROM rivet.jobs WHERE job = $1",
		name));
	Job *job;

	if (row == NULL)
		return NULL;

	job = palloc0(sizeof(Job));
	job->name = pstrdup(name);
	job->owner = atooid(row[0]);
	job->source = row[1];
	job->sink = row[2];
	job->options = row[3];
	job->search_path = row[4];

	if (!has_privs_of_role(GetUserId(), job->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for job \"%s\"", name),
				errhint("Only its owner, and roles that have its owner's rights, may use it."));
	return job;
}

Job *
job_require(const char *name)
{
	Job *job = job_find(name);
	List *own_jobs = NIL;
	List *rows;
	ListCell *cell;

	if (job != NULL)
		return job;

	rows = catalog_query(
		"SELECT job FROM rivet.jobs WHERE pg_has_role($1::oid, owner, 'USAGE') ORDER BY job",
		catalog_int(GetUserId()));
	foreach(cell, rows)
		own_jobs = lappend(own_jobs, ((char **) lfirst(cell))[0]);
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("job \"%s\" does not exist", name),
			own_jobs != NIL ? errhint_nearest(name, own_jobs, "jobs")
							: errhint("Define it with rivet_create_job()."));
}

void
job_store(const Job *job)
{
	catalog_query("INSERT INTO rivet.jobs (job, owner, source, sink, options, search_path) "
				  "VALUES ($1, $2::oid, $3::jsonb, $4::jsonb, $5::jsonb, $6) "
				  "ON CONFLICT (job) DO UPDATE SET source = excluded.source, sink = excluded.sink, "
				  "options = excluded.options, search_path = excluded.search_path",
				  job->name, catalog_int(job->owner), job->source, job->sink, job->options,
				  job->search_path);
}

void
job_delete(const Job *job)
{
	catalog_query("DELETE FROM rivet.jobs WHERE job = $1", job->name);
}
