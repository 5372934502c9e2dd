/*
 * crew.c
 *		The processes that share one read, in a ParallelContext.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/memutils.h"

#include "base/wait.h"
#include "row/crew.h"
#include "row/crew_size.h"
#include "row/run.h"

#define ENTRY_POINT "rivet_part_main"
#define QUEUE_BYTES ((Size) 512 * 1024)
#define REPORT_ADDRESS (-1)

enum
{
	KEY_ROSTER = 1,
	KEY_QUEUES,
	KEY_ORDERS,
	KEY_COMMON,
	KEYS = KEY_COMMON,
};

/* A worker writes its totals for each row, so nothing else may share their cache lines. */
typedef struct Place
{
	char padding[PG_CACHE_LINE_SIZE];
	RunTotals totals;
	pg_atomic_uint32 parcels_sent;
} Place;

typedef struct Roster
{
	int64 epoch;
	int orders_length;
	pg_atomic_uint32 parcels_sent;
	Place places[FLEXIBLE_ARRAY_MEMBER];
} Roster;

/* A worker, as the leader or the worker itself knows it. */
typedef struct Hand
{
	shm_mq_handle *queue;
	RunTotals counted;
	uint32 parcels_taken;
} Hand;

struct Outbox
{
	const Crew *crew;
	int address;
	MemoryContext context;
	List *pieces; /* of shm_mq_iovec */
};

static shm_mq *
queue_of(shm_toc *toc, int worker)
{
	return (shm_mq *) ((char *) shm_toc_lookup(toc, KEY_QUEUES, false) + worker * QUEUE_BYTES);
}

/* The leader */

bool
crew_may_help(const Crew *crew, int64 bytes)
{
	return crew_size_wanted(crew->wanted, bytes) > 0;
}

void
crew_decline(const Crew *crew, const char *reason)
{
	if (crew->wanted > 1)
		ereport(NOTICE, errmsg("\"%s\" is read by one process, not %d", crew->table, crew->wanted),
				errdetail("%s", reason));
}

static void *
place_in(shm_toc *toc, uint64 key, Size size)
{
	void *place = shm_toc_allocate(toc, size);

	shm_toc_insert(toc, key, place);
	return place;
}

/* PostgreSQL sets `nworkers` to 0 if it has no segment to spare. */
static void
create_segment(Crew *crew, const StringInfoData *orders, const void *common, size_t common_size)
{
	ParallelContext *parallel = crew->parallel;
	Size roster_size = offsetof(Roster, places) + sizeof(Place) * parallel->nworkers;
	Size queues_size = QUEUE_BYTES * parallel->nworkers;

	shm_toc_estimate_chunk(&parallel->estimator, roster_size);
	shm_toc_estimate_chunk(&parallel->estimator, queues_size);
	shm_toc_estimate_chunk(&parallel->estimator, orders->len);
	shm_toc_estimate_chunk(&parallel->estimator, common_size);
	shm_toc_estimate_keys(&parallel->estimator, KEYS);
	InitializeParallelDSM(parallel);

	crew->roster = memset(place_in(parallel->toc, KEY_ROSTER, roster_size), 0, roster_size);
	crew->roster->epoch = current_run.epoch;
	crew->roster->orders_length = orders->len;
	pg_atomic_init_u32(&crew->roster->parcels_sent, 0);
	memcpy(place_in(parallel->toc, KEY_ORDERS, orders->len), orders->data, orders->len);
	crew->common = memcpy(place_in(parallel->toc, KEY_COMMON, common_size), common, common_size);
	place_in(parallel->toc, KEY_QUEUES, queues_size);

	crew->hands = palloc0(sizeof(Hand) * parallel->nworkers);
	for (int i = 0; i < parallel->nworkers; i++)
	{
		shm_mq *queue = shm_mq_create(queue_of(parallel->toc, i), QUEUE_BYTES);

		pg_atomic_init_u32(&crew->roster->places[i].parcels_sent, 0);
		shm_mq_set_receiver(queue, MyProc);
		crew->hands[i].queue = shm_mq_attach(queue, parallel->seg, NULL);
	}
}

static void
disband(Crew *crew)
{
	DestroyParallelContext(crew->parallel);
	ExitParallelMode();
	MemoryContextDelete(crew->scratch);
}

static void
tell_shortage(const Crew *crew, int workers)
{
	if (workers + 1 < crew->wanted)
		ereport(NOTICE,
				errmsg_plural("\"%s\" is read by %d process, not %d",
							  "\"%s\" is read by %d processes, not %d", workers + 1, crew->table,
							  workers + 1, crew->wanted),
				errdetail("No more workers can be spared."),
				errhint("Raise max_parallel_workers and max_worker_processes."));
}

/* Sinks split before parallel mode begins, since they may need a subtransaction. */
static int
start_workers(Crew *crew, int count, const StringInfoData *task, const void *common, size_t size)
{
	StringInfo brief = makeStringInfo();
	StringInfo orders = makeStringInfo();
	int launched;

	crew->split(crew, brief);
	pack_message(orders, brief);
	pack_message(orders, task);

	crew->context = CurrentMemoryContext;
	crew->scratch = AllocSetContextCreate(crew->context, "rivet parcel", ALLOCSET_DEFAULT_SIZES);
	crew->parcels_taken = 0;
	crew->reports = NIL;
	EnterParallelMode();
	crew->parallel = CreateParallelContext("rivet", ENTRY_POINT, count);
	create_segment(crew, orders, common, size);
	crew->parcels_sent = &crew->roster->parcels_sent;
	LaunchParallelWorkers(crew->parallel);
	launched = crew->parallel->nworkers_launched;
	if (launched == 0)
		disband(crew);
	return launched;
}

bool
crew_launch(Crew *crew, int64 bytes, const StringInfoData *task, const void *common, size_t size)
{
	int workers = Min(crew_size_wanted(crew->wanted, bytes), crew_size_spare(crew->wanted));

	if (workers > 0)
		workers = start_workers(crew, workers, task, common, size);
	tell_shortage(crew, workers);
	return workers > 0;
}

/* A process that fails sends its error before it lets go of its queues. */
static void
check_transfer(shm_mq_result result)
{
	if (result == SHM_MQ_SUCCESS)
		return;
	CHECK_FOR_INTERRUPTS();
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("a process that shared the read has gone"),
			errhint("Run the job again.  The server's log may say more."));
}

const void *
parcel_next(Parcel *parcel, size_t *size)
{
	void *data;

	if (parcel->pieces == 0)
		return NULL;
	parcel->pieces--;
	check_transfer(shm_mq_receive(parcel->queue, size, &data, false));
	return data;
}

static void
take_parcel(Crew *crew, const Hand *hand)
{
	Parcel parcel = {.queue = hand->queue, .pieces = 1};
	StringInfoData label = {0};
	size_t size;

	label.data = unconstify(void *, parcel_next(&parcel, &size));
	label.len = (int) size;
	parcel.address = (int) unpack_int(&label);
	parcel.pieces = (int) unpack_int(&label);

	MemoryContextSwitchTo(parcel.address == REPORT_ADDRESS ? crew->context : crew->scratch);
	parcel.head = unpack_message(&label);
	if (parcel.address == REPORT_ADDRESS)
		crew->reports = lappend(crew->reports, parcel.head);
	else
		crew->take(crew, &parcel);
	MemoryContextReset(crew->scratch);
}

static void
count_for(Hand *hand, const RunTotals *shared)
{
	RunTotals now = *shared;

	run_totals.rows_read += now.rows_read - hand->counted.rows_read;
	run_totals.bytes += now.bytes - hand->counted.bytes;
	run_totals.nulled_values += now.nulled_values - hand->counted.nulled_values;
	hand->counted = now;
}

void
crew_tend(Crew *crew)
{
	MemoryContext caller = CurrentMemoryContext;

	for (int i = 0; i < crew->parallel->nworkers_launched; i++)
	{
		Place *place = &crew->roster->places[i];
		Hand *hand = &crew->hands[i];

		if (pg_atomic_read_u32(&place->parcels_sent) != hand->parcels_taken)
		{
			take_parcel(crew, hand);
			hand->parcels_taken++;
			crew->parcels_taken++;
		}
		count_for(hand, &place->totals);
	}
	MemoryContextSwitchTo(caller);
}

static void
await_reports(Crew *crew)
{
	WaitForParallelWorkersToAttach(crew->parallel);
	while (list_length(crew->reports) < crew->parallel->nworkers_launched)
	{
		if (pg_atomic_read_u32(crew->parcels_sent) == crew->parcels_taken)
		{
			WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, -1, wait_event(WAIT_FOR_WORKER));
			ResetLatch(MyLatch);
		}
		CHECK_FOR_INTERRUPTS();
		crew_tend(crew);
	}
}

List *
crew_finish(Crew *crew)
{
	List *of_source = NIL;
	ListCell *cell;

	crew->drain(crew);
	await_reports(crew);
	WaitForParallelWorkersToFinish(crew->parallel);
	disband(crew);
	foreach(cell, crew->reports)
	{
		crew->join(crew, unpack_message(lfirst(cell)));
		of_source = lappend(of_source, unpack_message(lfirst(cell)));
	}
	return of_source;
}

/* A worker */

Crew *
crew_attach(dsm_segment *segment, shm_toc *toc, StringInfo *brief, StringInfo *task)
{
	Crew *crew = palloc0(sizeof(Crew));
	Roster *roster = shm_toc_lookup(toc, KEY_ROSTER, false);
	StringInfoData orders = {shm_toc_lookup(toc, KEY_ORDERS, false), roster->orders_length};
	shm_mq *queue = queue_of(toc, ParallelWorkerNumber);

	crew->roster = roster;
	crew->common = shm_toc_lookup(toc, KEY_COMMON, false);
	crew->hands = palloc0(sizeof(Hand));
	shm_mq_set_sender(queue, MyProc);
	crew->hands->queue = shm_mq_attach(queue, segment, NULL);
	current_run.epoch = roster->epoch;
	run_move_totals(&roster->places[ParallelWorkerNumber].totals);
	*brief = unpack_message(&orders);
	*task = unpack_message(&orders);
	return crew;
}

Outbox *
crew_outbox(const Crew *crew, int address)
{
	Outbox *outbox = palloc(sizeof(Outbox));

	*outbox = (Outbox){
		crew, address,
		AllocSetContextCreate(CurrentMemoryContext, "rivet outbox", ALLOCSET_DEFAULT_SIZES)};
	return outbox;
}

void
outbox_add(void *outbox, const void *data, size_t size)
{
	Outbox *self = outbox;
	MemoryContext caller = MemoryContextSwitchTo(self->context);
	shm_mq_iovec *piece = palloc(sizeof(shm_mq_iovec));

	*piece = (shm_mq_iovec){memcpy(palloc(size), data, size), size};
	self->pieces = lappend(self->pieces, piece);
	MemoryContextSwitchTo(caller);
}

/* The counts go up first, since a parcel may not fit the queue until the leader begins on it. */
void
outbox_send(Outbox *outbox, const StringInfoData *head)
{
	Roster *roster = outbox->crew->roster;
	shm_mq_handle *queue = outbox->crew->hands->queue;
	MemoryContext caller = MemoryContextSwitchTo(outbox->context);
	StringInfo label = makeStringInfo();
	ListCell *cell;

	pack_int(label, outbox->address);
	pack_int(label, list_length(outbox->pieces));
	pack_message(label, head);
	pg_atomic_fetch_add_u32(&roster->places[ParallelWorkerNumber].parcels_sent, 1);
	pg_atomic_fetch_add_u32(&roster->parcels_sent, 1);
	check_transfer(shm_mq_send(queue, label->len, label->data, false, true));
	foreach(cell, outbox->pieces)
		check_transfer(
			shm_mq_sendv(queue, lfirst(cell), 1, false, lnext(outbox->pieces, cell) == NULL));

	MemoryContextSwitchTo(caller);
	MemoryContextReset(outbox->context);
	outbox->pieces = NIL;
}

void
crew_report(const Crew *crew, const StringInfoData *sinks, const StringInfoData *source)
{
	StringInfo head = makeStringInfo();

	pack_message(head, sinks);
	pack_message(head, source);
	outbox_send(crew_outbox(crew, REPORT_ADDRESS), head);
}
