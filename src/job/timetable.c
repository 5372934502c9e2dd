/*
 * timetable.c
 *		When the launcher means to start each job, where every session can read it.
 *
 * Each edition is a shared memory segment that never changes, and the mailbox names the latest.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "job/mailbox.h"
#include "job/timetable.h"

typedef struct Timetable
{
	int count;
	Appointment appointments[FLEXIBLE_ARRAY_MEMBER];
} Timetable;

static dsm_segment *published;

void
timetable_publish(List *appointments)
{
	dsm_segment *segment = dsm_create(
		offsetof(Timetable, appointments) + sizeof(Appointment) * list_length(appointments), 0);
	Timetable *timetable = dsm_segment_address(segment);
	ListCell *cell;

	timetable->count = 0;
	foreach(cell, appointments)
		timetable->appointments[timetable->count++] = *(Appointment *) lfirst(cell);
	mailbox_set_timetable(segment);
	if (published != NULL)
		dsm_detach(published);
	published = segment;
}

List *
timetable_read(void)
{
	dsm_segment *segment = mailbox_exists() ? mailbox_attach_timetable() : NULL;
	const Timetable *timetable;
	List *appointments = NIL;

	if (segment == NULL)
		return NIL;
	timetable = dsm_segment_address(segment);
	for (int i = 0; i < timetable->count; i++)
	{
		Appointment *copy;

		if (timetable->appointments[i].database != MyDatabaseId)
			continue;
		copy = palloc(sizeof(Appointment));
		*copy = timetable->appointments[i];
		appointments = lappend(appointments, copy);
	}
	dsm_detach(segment);
	return appointments;
}
