/*
 * The process's one event loop. Every HTTP and gRPC call moves only while it turns, and a wait
 * for any one of them moves them all. Times are milliseconds on a monotonic clock.
 */
#ifndef RIVET_NET_LOOP_H
#define RIVET_NET_LOOP_H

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

#endif
