/*
 * wait.c
 *		What rivet's processes tell pg_stat_activity that they wait for.
 */
#include "postgres.h"

#include "utils/wait_event.h"

#include "base/compat.h"
#include "base/wait.h"

static struct
{
	const char *name;
	uint32 info;
} events[] = {
	[WAIT_FOR_SERVICE] = {"RivetService"},		[WAIT_FOR_WRITERS] = {"RivetWriters"},
	[WAIT_FOR_WORKER] = {"RivetWorker"},		[WAIT_FOR_WORK] = {"RivetIdle"},
	[WAIT_FOR_RATE_LIMIT] = {"RivetRateLimit"},
};

uint32
wait_event(WaitReason reason)
{
	if (events[reason].info == 0)
		events[reason].info = compat_new_wait_event(events[reason].name, reason);
	return events[reason].info;
}
