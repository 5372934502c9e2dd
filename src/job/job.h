/*
 * job.h
 *		A job: its stored definition, and what that means.
 */
#ifndef RIVET_JOB_H
#define RIVET_JOB_H

#include "job/throttle.h"
#include "row/sink.h"

/* One entry of a sink's "columns". */
typedef struct ColumnRule
{
	const char *column;
	const char *name;
	const char *type;
	bool null_if_invalid;
} ColumnRule;

typedef struct Job Job;
typedef struct JobTable JobTable;

/* The way from one source table to one sink.  Each has its own bookmark and intent. */
typedef struct Route
{
	JobTable *table;
	Sink *sink;
	int spelled_mode; /* a SinkMode, or -1 */
	bool is_secondary;
	bool is_local;	/* the sink is a table of this database */
	bool is_remote; /* it has a server */
	List *column_rules;
} Route;

struct JobTable
{
	const char *job;
	const char *name; /* as the definition spells it, "(query)" or "(uris)" */
	bool is_listed;	  /* it comes from "tables" */
	bool is_continuous;
	int max_dead_letters; /* for each sink; 0 if a bad row fails the run */
	Source *source;
	List *routes;
	ErrorData *error; /* why it cannot run, in which case only its name counts */

	const Job *defined_by;
	const struct TableEntry *entry; /* for job/tables.h */
};

#define EVERY_CONTINUOUS (-1)

struct Job
{
	/* As in rivet.jobs.  The three parts of the definition are JSON text. */
	const char *name;
	Oid owner;
	const char *source;
	const char *sink;
	const char *options;
	const char *search_path;

	/* Set by job_define(). */
	JsonbValue *parsed_source;
	List *entries; /* for job/tables.h */
	List *schemas; /* the OIDs of the search path, if the source is this database */
	Source *model; /* of the first entry: it stands for the system that all tables are in */
	int64 timeout; /* microseconds, or 0 */
	int64 every;   /* the same, or EVERY_CONTINUOUS */
	int max_dead_letters;
	RateLimit rate_limit;
	int parallel; /* or CREW_DEFAULT */
};

/*
 * The stored job, if the current user has its owner's rights.  If there is none, job_find() gives
 * NULL and job_require() raises an error.
 */
extern Job *job_find(const char *name);
extern Job *job_require(const char *name);

/* Whoever asks; or NULL. */
extern Job *job_load(const char *name);

/* For a worker, which cannot become the new owner after REASSIGN OWNED. */
extern void job_check_runs_as_owner(const char *name);

extern void job_store(const Job *job);

/* Its intents go too, so settle its own first. */
extern void job_delete(const Job *job);

/* Reads the definition, or raises the error that says what is wrong with it.  Uses no network. */
extern void job_define(Job *job);

/* The route's mode, once it is known whether the rows have a key. */
extern SinkMode route_mode(const Route *route, bool has_key);

extern List *table_routes(const JobTable *table, bool secondary);

static inline bool
job_is_cdc(const Job *job)
{
	return job->model->spec->replication.type == REPLICATION_CDC;
}

#endif
