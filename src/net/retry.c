#include "postgres.h"

#include "common/pg_prng.h"
#include "utils/guc.h"

#include "net/loop.h"
#include "net/retry.h"

/* The delay stops growing at 32 times the first. */
#define MAX_DOUBLINGS 5

/* A server cannot park a run for longer than this with one hint. */
#define MAX_HINT 60000

/* With the default of 8 retries, a silent host is tried three times. */
#define TIMEOUT_COST 4

int net_timeout = 60000;
static int max_retries = 8;
static int first_delay = 250;

void
net_define_settings(void)
{
	DefineCustomIntVariable("rivet.network_timeout", "How long a remote service may stay silent.",
							NULL, &net_timeout, net_timeout, 10, PG_INT32_MAX, PGC_USERSET,
							GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomIntVariable("rivet.max_retries", "How often a failed request is sent again.",
							"A request that timed out counts four times.", &max_retries,
							max_retries, 0, 100000, PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("rivet.retry_delay", "The delay before a request's first retry.",
							"It doubles with each retry, up to 32 times this value.", &first_delay,
							first_delay, 1, 3600000, PGC_USERSET, GUC_UNIT_MS, NULL, NULL, NULL);
}

int64
retry_next_delay(Retry *retry, int64 hint, bool timed_out)
{
	int64 ceiling = (int64) first_delay << Min(retry->failures, MAX_DOUBLINGS);
	int64 delay = (int64) pg_prng_uint64_range(&pg_global_prng_state, ceiling / 2, ceiling);

	retry->failures++;
	if (retry->spent >= max_retries)
		return -1;
	retry->spent += timed_out ? TIMEOUT_COST : 1;
	return Max(delay, Min(hint, MAX_HINT));
}

bool
retry_sleep(Retry *retry, int64 hint)
{
	int64 delay = retry_next_delay(retry, hint, false);

	if (delay < 0)
		return false;
	loop_sleep(delay);
	return true;
}
