#include "postgres.h"

#include <poll.h>

#include "miscadmin.h"
#include "portability/instr_time.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

#include "base/compat.h"
#include "net/loop.h"
#include "base/wait.h"

/* libcurl moves one buffer for each event, so a turn goes on while sockets stay ready. */
#define MAX_ROUNDS 16

static dlist_head watches = DLIST_STATIC_INIT(watches);
static int watch_count;
static int64 last_turn;

int64
loop_now(void)
{
	instr_time now;

	INSTR_TIME_SET_CURRENT(now);
	return (int64) (INSTR_TIME_GET_MICROSEC(now) / 1000);
}

void
loop_add(Watch *watch)
{
	watch->ready = 0;
	dlist_push_tail(&watches, &watch->node);
	watch_count++;
}

void
loop_remove(Watch *watch)
{
	if (watch->node.next == NULL)
		return;
	dlist_delete(&watch->node);
	watch->node.next = NULL;
	watch_count--;
}

/* One entry for each watch, in order; poll() skips those without a socket. */
static struct pollfd *
poll_sockets(void)
{
	static struct pollfd *fds;
	static int capacity;
	dlist_iter iter;
	int i = 0;

	if (capacity < watch_count)
	{
		Size size = sizeof(struct pollfd) * 2 * watch_count;

		fds = fds == NULL ? MemoryContextAlloc(TopMemoryContext, size) : repalloc(fds, size);
		capacity = 2 * watch_count;
	}
	dlist_foreach(iter, &watches)
	{
		const Watch *watch = dlist_container(Watch, node, iter.cur);

		fds[i++] = (struct pollfd){
			.fd = watch->events != 0 ? watch->socket : -1,
			.events = (short) (((watch->events & WL_SOCKET_READABLE) ? POLLIN : 0) |
							   ((watch->events & WL_SOCKET_WRITEABLE) ? POLLOUT : 0)),
		};
	}
	if (poll(fds, i, 0) < 0 && errno != EINTR)
		ereport(ERROR, errcode_for_socket_access(), errmsg("could not poll sockets: %m"));
	return fds;
}

static void
mark_ready(int64 waited)
{
	const struct pollfd *fd = poll_sockets();
	int64 now = loop_now();
	dlist_iter iter;

	dlist_foreach(iter, &watches)
	{
		Watch *watch = dlist_container(Watch, node, iter.cur);

		if (fd->revents & (POLLIN | POLLERR | POLLHUP))
			watch->ready |= WL_SOCKET_READABLE;
		if (fd->revents & (POLLOUT | POLLERR | POLLHUP))
			watch->ready |= WL_SOCKET_WRITEABLE;
		if (watch->deadline != 0 && watch->deadline <= now)
		{
			watch->deadline = 0;
			watch->ready |= WL_TIMEOUT;
		}
		if (watch->patience != 0)
		{
			watch->patience = Max(watch->patience - waited, 0);
			if (watch->patience == 0)
				watch->ready |= WATCH_SILENT;
		}
		fd++;
	}
}

/* A handler may change the list, so each search starts over. */
static bool
handle_one(void)
{
	dlist_iter iter;

	dlist_foreach(iter, &watches)
	{
		Watch *watch = dlist_container(Watch, node, iter.cur);
		int events = watch->ready;

		/* An earlier handler may have heard from the peer after all. */
		if (watch->patience != 0)
			events &= ~WATCH_SILENT;
		watch->ready = 0;
		if (events != 0)
		{
			watch->handle(watch->arg, events);
			return true;
		}
	}
	return false;
}

static void
turn(int64 waited)
{
	bool worked = true;

	for (int round = 0; worked && watch_count > 0 && round < MAX_ROUNDS; round++)
	{
		mark_ready(round == 0 ? waited : 0);
		worked = false;
		while (handle_one())
			worked = true;
	}
	last_turn = loop_now();
}

void
loop_turn(void)
{
	if (loop_now() != last_turn)
		turn(0);
}

static void
block(WaitEventSet *set, int64 deadline, WaitReason reason)
{
	int64 now = loop_now();
	int64 timeout = Min(deadline - now, PG_INT32_MAX);
	WaitEvent event;
	dlist_iter iter;

	AddWaitEventToSet(set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
	dlist_foreach(iter, &watches)
	{
		const Watch *watch = dlist_container(Watch, node, iter.cur);

		if (watch->events != 0)
			AddWaitEventToSet(set, watch->events, watch->socket, NULL, NULL);
		if (watch->deadline != 0)
			timeout = Min(timeout, watch->deadline - now);
		if (watch->patience != 0)
			timeout = Min(timeout, watch->patience);
	}
	if (WaitEventSetWait(set, Max(timeout, 0), &event, 1, wait_event(reason)) > 0 &&
		(event.events & WL_LATCH_SET))
		ResetLatch(MyLatch);
}

static void
wait_once(int64 deadline, WaitReason reason)
{
	int64 start = loop_now();
	WaitEventSet *set;

	CHECK_FOR_INTERRUPTS();

	/* It would hold back vacuum in the whole database for as long as the peer takes. */
	InvalidateCatalogSnapshot();

	set = compat_wait_event_set(watch_count + 2);
	PG_TRY();
	{
		block(set, deadline, reason);
	}
	PG_FINALLY();
	{
		FreeWaitEventSet(set);
	}
	PG_END_TRY();

	turn(loop_now() - start);
	CHECK_FOR_INTERRUPTS();
}

void
loop_wait(int64 deadline)
{
	wait_once(deadline, WAIT_FOR_SERVICE);
}

static void
sleep_for(int64 duration, WaitReason reason)
{
	int64 deadline = loop_now() + duration;

	do
		wait_once(deadline, reason);
	while (loop_now() < deadline);
}

void
loop_sleep(int64 duration)
{
	sleep_for(duration, WAIT_FOR_SERVICE);
}

void
loop_rest(int64 duration)
{
	sleep_for(duration, WAIT_FOR_RATE_LIMIT);
}
