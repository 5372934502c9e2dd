/*
 * crew_size.c
 *		How many workers a read takes.
 */
#include "postgres.h"

#include <unistd.h>

#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/paths.h"
#include "postmaster/bgworker.h"
#include "storage/proc.h"

#include "base/text.h"
#include "row/crew.h"
#include "row/crew_size.h"

int
crew_size_wanted(int wanted, int64 bytes)
{
	int64 processes = bytes / BLCKSZ / Max(min_parallel_table_scan_size, 1);

	if (wanted != CREW_DEFAULT)
		return wanted - 1;
	if (processes > 1)
		processes = Min(processes, sysconf(_SC_NPROCESSORS_ONLN));
	return (int) Min(Max(processes - 1, 0), max_parallel_workers_per_gather);
}

/* Unasked, a read takes half of what is free.  It never takes the last slot, which a run needs. */
int
crew_size_spare(int wanted)
{
	int slots = max_worker_processes;
	int pool = max_parallel_workers;

	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		pid_t pid = ProcGlobal->allProcs[i].pid;
		const char *type = pid != 0 ? GetBackgroundWorkerTypeByPid(pid) : NULL;

		slots -= type != NULL;
		pool -= text_equal(type, "parallel worker");
	}
	return Max(wanted == CREW_DEFAULT ? Min(slots, pool) / 2 : Min(slots - 1, pool), 0);
}
