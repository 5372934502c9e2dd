/*
 * The one retry policy: exponential backoff with jitter from rivet.retry_delay, at most
 * rivet.max_retries times. http.h and grpc.h apply it; use it directly only for failures that
 * they cannot see, such as rows refused inside a successful reply.
 */
#ifndef RIVET_NET_RETRY_H
#define RIVET_NET_RETRY_H

/* rivet.network_timeout: how many milliseconds a peer may stay silent. */
extern int net_timeout;

/* Defines rivet.network_timeout, rivet.max_retries and rivet.retry_delay. For _PG_init. */
extern void net_define_settings(void);

/* The failures of one operation. Start from {0}, and zero it again after real progress. */
typedef struct Retry
{
	int failures;
	int spent;	  /* of rivet.max_retries */
	int renewals; /* of a token that the service refused */
} Retry;

/*
 * Counts a failure. Returns the milliseconds to wait before the next try, or -1 to give up. hint
 * is the delay that the server asked for, or 0. A try that timed out has already cost much time,
 * so it counts as several.
 */
extern int64 retry_next_delay(Retry *retry, int64 hint, bool timed_out);

/* Counts a failure and sleeps until the next try is due. Returns false, at once, to give up. */
extern bool retry_sleep(Retry *retry, int64 hint);

#endif
