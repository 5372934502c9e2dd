/*
 * pool.c
 *		How many streams a run gets, and how much each may have in flight.
 */
#include "postgres.h"

#include <math.h>

#include "datatype/timestamp.h"

#include "row/state.h"
#include "zerobus/pool.h"

#define BYTES_PER_MB 1e6

/* Zerobus's other quota for a stream, which rows under 1 kB reach first. */
#define RECORDS_PER_STREAM 100000.0

/* More connections than this would take the worker past 64 MB. */
#define MAX_MEASURED_STREAMS 16

/* A shorter run would gain nothing from more streams, and its rates are mostly noise. */
#define MIN_MEASURED_TIME USECS_PER_SEC

/* A window of so many batches is never more than 5% short of its limit.  More would cost CPU. */
#define BATCHES_PER_WINDOW 20
#define BATCH_BYTES (512 * 1024)

/* How many seconds' worth of a stated peak may be in flight; an acknowledgement takes 0.15. */
#define PEAK_IN_FLIGHT 0.2

#define MB_KEY "peak_mb_per_s"
#define RECORDS_KEY "peak_records_per_s"

static double
recall(const char *memo, const char *key)
{
	const char *value = state_get(memo, key);

	return value != NULL ? strtod(value, NULL) : 0;
}

int
zerobus_pool_size(const ZerobusSettings *settings, const char *memo)
{
	double measured;

	if (settings->peak_mb_per_s >= 0)
		return (int) zerobus_derive_pool_size(settings, settings->peak_mb_per_s);

	measured = fmax(zerobus_derive_pool_size(settings, recall(memo, MB_KEY)),
					ceil(recall(memo, RECORDS_KEY) / RECORDS_PER_STREAM));
	return (int) fmax(fmin(measured, MAX_MEASURED_STREAMS), settings->streams_per_table);
}

WindowLimits
zerobus_pool_limits(const ZerobusSettings *settings)
{
	int batches = Min(settings->ack_channel_capacity, BATCHES_PER_WINDOW);

	return (WindowLimits){
		.batch_rows = (int) Max(settings->max_in_flight_records / batches, 1),
		.batch_bytes = BATCH_BYTES,
		.request_bytes = ZEROBUS_MAX_REQUEST,
		.window_batches = settings->ack_channel_capacity,
		.window_rows = settings->max_in_flight_records,
		.pool_bytes = Max(WINDOW_DEFAULT_MEMORY,
						  (int64) (settings->peak_mb_per_s * BYTES_PER_MB * PEAK_IN_FLIGHT)),
		.ack_timeout = settings->server_ack_timeout,
		.drain_budget = settings->drain_budget,
	};
}

/* One slow run halves a peak at most. */
static const char *
remember(const char *memo, const char *key, double rate)
{
	return state_put(memo, key, psprintf("%.3f", fmax(rate, recall(memo, key) / 2)));
}

/*
 * What got through is capped by the pool, so a pool sized by it could never grow.  The peak is
 * what the source offered: the rate over the time in which it was not held up.
 */
const char *
zerobus_pool_remember(const char *memo, const WindowTotals *totals, int64 elapsed)
{
	double seconds = (double) Max(elapsed - totals->waited, 1000) / USECS_PER_SEC;

	if (elapsed < MIN_MEASURED_TIME)
		return memo;
	memo = remember(memo, MB_KEY, (double) totals->bytes / BYTES_PER_MB / seconds);
	return remember(memo, RECORDS_KEY, (double) totals->rows / seconds);
}
