/*
 * tables.h
 *		The source tables of a job: its one "table" or "query", or those of its "tables".
 *
 * Each call defines the tables anew, since a sink is opened only once.
 */
#ifndef RIVET_TABLES_H
#define RIVET_TABLES_H

#include "job/job.h"

/* For job_define(): checks each entry of "tables", and sets the job's entries and model. */
extern void tables_define(Job *job);

/* Without a network: those that the definition names, and those that earlier runs matched. */
extern List *tables_known(const Job *job);

/*
 * Those that there are now.  One that matches but cannot be defined, or shares its target, has its
 * `error` set.  `gone` gets those that earlier runs matched and that no longer exist.
 */
extern List *tables_current(const Job *job, List **gone);

/* With a source and sinks that have not been used.  Uses no network. */
extern JobTable *tables_define_again(const JobTable *table);

/* The same in a parallel worker, which has defined the job by itself. */
extern void tables_pack(const JobTable *table, StringInfo message);
extern JobTable *tables_unpack(const Job *job, StringInfo message);

/* The table that a user means by `name`, or an error.  Uses no network. */
extern JobTable *tables_find(const Job *job, const char *name);

extern bool tables_have_patterns(const Job *job);

#endif
