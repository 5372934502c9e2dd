/*
 * crew.h
 *		The processes that share one read: a run's own, which leads, and parallel workers.
 *
 * The leader always begins alone.  If its source can divide the rest, it launches workers, which
 * have its snapshot, rights and settings.  Each opens the sinks as parts (see row/sink.h) and
 * calls the source's read_part().  The leader goes on reading, and takes in what they send.  An
 * error in any of them is the leader's, and only the leader ever commits.
 *
 * From crew_launch() to crew_finish() the leader is in parallel mode, and must not write.
 */
#ifndef RIVET_CREW_H
#define RIVET_CREW_H

#include "access/parallel.h"
#include "nodes/pg_list.h"
#include "port/atomics.h"

#include "base/pack.h"

#define CREW_DEFAULT 0

/* Both ends of a worker's queue. */
typedef struct Outbox Outbox;
typedef struct Parcel
{
	int address; /* the outbox's */
	StringInfo head;

	/* The rest is private. */
	shm_mq_handle *queue;
	int pieces;
} Parcel;

typedef struct Crew Crew;

struct Crew
{
	/* Set by the runner, in the leader. */
	const char *table;
	int wanted;			  /* processes in all, or CREW_DEFAULT */
	const char *obstacle; /* why the sinks cannot be split, as a sentence; or NULL */
	void (*split)(Crew *crew, StringInfo brief);
	void (*take)(Crew *crew, Parcel *parcel);
	void (*drain)(Crew *crew);
	void (*join)(Crew *crew, StringInfo report);

	/* The source's own shared memory, once there are workers. */
	void *common;

	/* The rest is private. */
	ParallelContext *parallel;
	struct Roster *roster;
	struct Hand *hands;
	MemoryContext context;
	MemoryContext scratch;
	pg_atomic_uint32 *parcels_sent;
	uint32 parcels_taken;
	List *reports;
};

/* For the source, in the leader */

/* Whether workers might help with so many bytes.  Cheap. */
extern bool crew_may_help(const Crew *crew, int64 bytes);

/* Tells a user who has asked for several processes why there is one.  `reason` is a sentence. */
extern void crew_decline(const Crew *crew, const char *reason);

/*
 * Workers get `task`, the active snapshot, and one copy of `common` for all.  Returns false if none
 * is free; else crew_finish() must follow.
 */
extern bool crew_launch(Crew *crew, int64 bytes, const StringInfoData *task, const void *common,
						size_t size);

/* Takes in the workers' parcels, and adds what they have counted to run_totals. */
extern void crew_tend(Crew *crew);

/* Call between rows, since a worker may be waiting. */
static inline void
crew_poll(Crew *crew)
{
	if (unlikely(pg_atomic_read_u32(crew->parcels_sent) != crew->parcels_taken))
		crew_tend(crew);
}

/* Waits for the workers.  Returns a StringInfo from each one's read_part(). */
extern List *crew_finish(Crew *crew);

/* For a sink's take(): the next piece, which lasts until the next call; NULL after the last. */
extern const void *parcel_next(Parcel *parcel, size_t *size);

/* In a worker */

/* `brief` gets what the leader's split() wrote, and `task` what its source did. */
extern Crew *crew_attach(dsm_segment *segment, shm_toc *toc, StringInfo *brief, StringInfo *task);

extern Outbox *crew_outbox(const Crew *crew, int address);

/* Pieces wait until they are sent together, so the leader never waits while one is being made. */
extern void outbox_add(void *outbox, const void *data, size_t size);
extern void outbox_send(Outbox *outbox, const StringInfoData *head);

/* The last word: what goes to the leader's join(), and to its source. */
extern void crew_report(const Crew *crew, const StringInfoData *sinks,
						const StringInfoData *source);

#endif
