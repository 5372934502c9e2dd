/*
 * split.h
 *		The runner's side of a read that workers share; see row/crew.h.
 */
#ifndef RIVET_SPLIT_H
#define RIVET_SPLIT_H

#include "job/delivery.h"
#include "row/crew.h"

/* Refuses a "parallel" that no run of the table could obey. */
extern void split_check(const JobTable *table);

/* For a read into these deliveries, whose sinks are open.  Starts no worker. */
extern Crew *split_crew(List *deliveries);

extern PGDLLEXPORT void rivet_part_main(dsm_segment *segment, shm_toc *toc);

#endif
