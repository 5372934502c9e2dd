/*
 * definition.h
 *		The keys of a job's definition that mean the same for every system.
 */
#ifndef RIVET_DEFINITION_H
#define RIVET_DEFINITION_H

#include "job/job.h"

extern Source *definition_read_source(Config *config);

/* Sets the table's source and routes, and its name if it has none.  `sinks` is a list of Config. */
extern void definition_read_table(JobTable *table, Config *source, List *sinks);

#endif
