/*
 * pause.h
 *		Whether a job may run in this database.
 */
#ifndef RIVET_PAUSE_H
#define RIVET_PAUSE_H

#include "job/job.h"

typedef enum Pause
{
	PAUSE_NONE,
	PAUSE_BY_HAND,
	PAUSE_RESTORED, /* a copy, whose intents and targets may be another database's */
} Pause;

extern Pause pause_of(const char *job);

/* A restored job's open commit is the original's, and only that may finish or discard it. */
extern bool pause_has_own_intent(const Job *job);

/* Whether the job is paused.  If so, tells the user that its run is skipped. */
extern bool pause_announce_skip(const char *job);

/* Also warns of what a cdc job stands to lose. */
extern void pause_impose(Job *job);

/* Before a restored job's pause is lifted: says where it cannot simply go on. */
extern void pause_adopt(Job *job);

/* Makes this database the job's home, and lets it run. */
extern void pause_lift(const char *job);

#endif
