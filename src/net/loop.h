/*
 * The process's one event loop. Every HTTP and gRPC call moves only while it turns, and a wait
 * for any one of them moves them all. Times are milliseconds on a monotonic clock.
 */
#ifndef RIVET_NET_LOOP_H
#define RIVET_NET_LOOP_H

#include "lib/ilist.h"

extern int64 loop_now(void);

/*
 * Does the network work that is ready, without waiting. Call it between rows while calls are in
 * flight: it reads the clock and returns if the loop has turned within the last millisecond.
 */
extern void loop_turn(void);

/*
 * Waits until a socket is ready, the latch is set or loop_now() reaches the deadline, does the
 * work that is ready, and checks for interrupts. It may return early, so call it in a loop.
 */
extern void loop_wait(int64 deadline);

/* Keeps the loop turning for this long. Can be cancelled. */
extern void loop_sleep(int64 duration);

/* The same, for the sake of a rate limit. */
extern void loop_rest(int64 duration);

/* Something that the loop looks after, for the rest of net/. Its fields may change at any time. */
typedef struct Watch
{
	pgsocket socket;
	int events;		/* of WL_SOCKET_READABLE and WL_SOCKET_WRITEABLE; 0 if there is no socket */
	int64 deadline; /* on loop_now(), or 0 */

	/*
	 * How much longer to wait for a peer, or 0. It runs down only inside loop_wait(), so that time
	 * we spend on other work is never held against the peer.
	 */
	int64 patience;

	/*
	 * Gets the socket's events, WL_TIMEOUT for the deadline and WATCH_SILENT for the patience; each
	 * timer fires once. It may add and remove watches, but must not raise an error.
	 */
	void (*handle)(void *arg, int events);
	void *arg;

	/* Private. */
	int ready;
	dlist_node node;
} Watch;

#define WATCH_SILENT (1 << 30)

/* Neither raises an error. Removing a zeroed or removed watch does nothing. */
extern void loop_add(Watch *watch);
extern void loop_remove(Watch *watch);

#endif
