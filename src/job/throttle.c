/*
 * throttle.c
 *		Holding a run's reads to the job's rate limit.
 *
 * Each row costs time, and a clock says until when the rows so far have paid.  It is never far
 * behind the real one, so a pause, as for a commit, earns no burst.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "port/atomics.h"
#include "storage/dsm.h"
#include "utils/lsyscache.h"

#include "base/pack.h"
#include "job/throttle.h"
#include "net/loop.h"

#define BYTES_PER_MB (1024.0 * 1024)
#define MIN_RATE 0.001
#define MAX_RATE 1e9

#define SLICE_MS 5
#define MAX_CREDIT_MS 50

struct Throttle
{
	RateLimit limit;
	int ncolumns;
	int16 *lengths;
};

/* Both outlast a read, or many small tables would never reach a slice. */
static double owed_ms;
static dsm_segment *clock_segment; /* holds the microsecond that all processes have paid until */

RateLimit
throttle_read_limit(Config *options)
{
	return (RateLimit){
		config_number(options, "max_rows_per_s", 0, MIN_RATE, MAX_RATE),
		config_number(options, "max_mb_per_s", 0, MIN_RATE, MAX_RATE) * BYTES_PER_MB,
	};
}

void
throttle_share(StringInfo brief)
{
	pack_int(brief, clock_segment != NULL ? dsm_segment_handle(clock_segment) : DSM_HANDLE_INVALID);
}

void
throttle_join(StringInfo brief)
{
	dsm_handle handle = (dsm_handle) unpack_int(brief);

	if (handle == DSM_HANDLE_INVALID)
		return;
	clock_segment = dsm_attach(handle);
	dsm_pin_mapping(clock_segment);
}

static void
create_clock(void)
{
	clock_segment = dsm_create(sizeof(pg_atomic_uint64), 0);
	dsm_pin_mapping(clock_segment);
	pg_atomic_init_u64(dsm_segment_address(clock_segment), 0);
}

/* Returns the millisecond at which the cost is paid. */
static int64
pay(double cost_ms, int64 now)
{
	pg_atomic_uint64 *paid_until = dsm_segment_address(clock_segment);
	uint64 before = pg_atomic_read_u64(paid_until);
	uint64 after;

	do
		after = Max(before, (uint64) (now - MAX_CREDIT_MS) * 1000) + (uint64) (cost_ms * 1000);
	while (!pg_atomic_compare_exchange_u64(paid_until, &before, after));
	return (int64) (after / 1000);
}

Throttle *
throttle_create(RateLimit limit, const RowSchema *schema)
{
	Throttle *throttle;

	if (limit.rows == 0 && limit.bytes == 0)
		return NULL;
	if (clock_segment == NULL)
		create_clock();
	throttle = palloc(sizeof(Throttle));
	*throttle = (Throttle){limit, schema->ncolumns, palloc(sizeof(int16) * schema->ncolumns)};
	for (int i = 0; i < schema->ncolumns; i++)
		throttle->lengths[i] = get_typlen(schema->columns[i].typid);
	return throttle;
}

/* As pg_column_size() counts its values. */
static double
row_bytes(const Throttle *throttle, const Row *row)
{
	Size bytes = 0;

	for (int i = 0; i < throttle->ncolumns; i++)
	{
		if (!row->isnull[i])
			bytes += throttle->lengths[i] == -1 ? toast_datum_size(row->values[i])
												: Max(throttle->lengths[i], 0);
	}
	return (double) bytes;
}

void
throttle_pass(Throttle *throttle, const Row *row)
{
	const RateLimit *limit = &throttle->limit;
	double by_rows = limit->rows > 0 ? 1 / limit->rows : 0;
	double by_bytes = limit->bytes > 0 ? row_bytes(throttle, row) / limit->bytes : 0;
	int64 now;
	int64 until;

	owed_ms += 1000 * Max(by_rows, by_bytes);
	if (owed_ms < SLICE_MS)
		return;
	now = loop_now();
	until = pay(owed_ms, now);
	owed_ms = 0;
	if (until > now)
		loop_rest(until - now);
}
