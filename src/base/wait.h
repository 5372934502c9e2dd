/*
 * wait.h
 *		What rivet's processes tell pg_stat_activity that they wait for.
 */
#ifndef RIVET_WAIT_H
#define RIVET_WAIT_H

typedef enum WaitReason
{
	WAIT_FOR_SERVICE, /* its reply, or the time to try it again */
	WAIT_FOR_WRITERS, /* transactions that may undercut a cursor */
	WAIT_FOR_WORKER,  /* its start, its messages or its end */
	WAIT_FOR_WORK,
	WAIT_FOR_RATE_LIMIT,
} WaitReason;

/* The wait_event_info, which is the same in every process. */
extern uint32 wait_event(WaitReason reason);

#endif
