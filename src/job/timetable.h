/*
 * timetable.h
 *		When the launcher means to start each job, where every session can read it.
 */
#ifndef RIVET_TIMETABLE_H
#define RIVET_TIMETABLE_H

#include "datatype/timestamp.h"

#include "job/worker.h"

typedef struct Appointment
{
	Oid database;
	Oid owner;
	char job[MAX_JOB_NAME_BYTES + 1];
	TimestampTz due_at;
} Appointment;

/* For the launcher: replaces the timetable by this list of Appointment. */
extern void timetable_publish(List *appointments);

/* Those of this database; NIL if there is no launcher. */
extern List *timetable_read(void);

#endif
