/*
 * pause.h
 *		Whether a job may run in this database.
 */
#ifndef RIVET_PAUSE_H
#define RIVET_PAUSE_H

typedef enum Pause
{
	PAUSE_NONE,
	PAUSE_BY_HAND,
	PAUSE_RESTORED, /* a copy, whose intents and targets may be another database's */
} Pause;

extern Pause pause_of(const char *job);

/* Makes this database the job's home, and lets it run. */
extern void pause_lift(const char *job);

#endif
