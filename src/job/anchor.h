/*
 * anchor.h
 *		The object by which PostgreSQL knows a job's owner and servers.
 */
#ifndef RIVET_ANCHOR_H
#define RIVET_ANCHOR_H

#include "job/job.h"

#define ANCHOR_SCHEMA "rivet_job"

/* InvalidOid if the job has no anchor. */
extern Oid anchor_owner(const char *job);

/* In place of any of that name. */
extern void anchor_create(const Job *job);
extern void anchor_drop(const char *job);

/* Makes the anchor depend on the servers that the definition names, and no others. */
extern void anchor_link_servers(const Job *job);

/* Does that for jobs that came by a dump or an upgrade, which carry no such dependencies. */
extern void anchor_link_restored(void);

/* The names of the jobs that use the server. */
extern List *anchor_jobs_of_server(Oid server);

/* Names each server exactly, so that no new one that differs in case can take its place. */
extern void anchor_spell_servers(Job *job);

/* Writes `name` wherever the stored definition names the server. */
extern void anchor_rename_server(Job *job, Oid server, const char *name);

#endif
