/*
 * quota.h
 *		Whether a job's schedule fits the daily quotas of its sinks.
 */
#ifndef RIVET_QUOTA_H
#define RIVET_QUOTA_H

#include "job/job.h"

/* Reports findings for rivet_check(), if the job has a schedule. */
extern void quota_check(const Job *job, List *tables);

#endif
