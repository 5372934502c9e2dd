/*
 * scout.c
 *		The short-lived worker that reads a database's schedule for the launcher.
 *
 * It sends each ScheduledJob as a message, and then an empty one.
 */
#include "postgres.h"

#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"

#include "job/scout.h"
#include "job/transaction.h"

/* Other databases wait their turn, so a locked one is left for later. */
#define LOCK_TIMEOUT "1s"

bool
scout_send(Scout *scout, Oid database)
{
	*scout = (Scout){.database = database};
	scout->segment = worker_create_segment(WORKER_SCOUT, database, InvalidOid, "", "");
	if (!worker_register(scout->segment, &scout->worker))
	{
		dsm_detach(scout->segment);
		scout->segment = NULL;
		return false;
	}
	scout->queue = worker_listen(scout->segment);
	shm_mq_set_handle(scout->queue, scout->worker);
	return true;
}

bool
scout_has_returned(Scout *scout)
{
	pid_t pid;
	bool has_gone = GetBackgroundWorkerPid(scout->worker, &pid) == BGWH_STOPPED;
	void *data;
	Size size;

	while (shm_mq_receive(scout->queue, &size, &data, true) == SHM_MQ_SUCCESS)
	{
		if (size == 0)
			scout->is_complete = true;
		else
			scout->jobs = lappend(scout->jobs, memcpy(palloc(size), data, size));
	}
	if (!has_gone)
		return false;
	shm_mq_detach(scout->queue);
	dsm_detach(scout->segment);
	pfree(scout->worker);
	scout->segment = NULL;
	return true;
}

void
rivet_scout_main(Datum segment_handle)
{
	dsm_segment *segment = worker_attach(segment_handle);
	const WorkerShared *shared = dsm_segment_address(segment);
	shm_mq_handle *queue = worker_speak(segment);
	List *jobs = NIL;
	ListCell *cell;

	transaction_pin_setting("lock_timeout", LOCK_TIMEOUT);
	BackgroundWorkerInitializeConnectionByOid(shared->database, InvalidOid, 0);
	worker_pin_settings();

	transaction_begin();
	if (OidIsValid(get_extension_oid("rivet", true)))
		jobs = every_list_jobs();
	transaction_commit_locally();

	foreach(cell, jobs)
		shm_mq_send(queue, sizeof(ScheduledJob), lfirst(cell), false, false);
	shm_mq_send(queue, 0, NULL, false, true);
	proc_exit(0);
}
