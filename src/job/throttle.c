/*
 * throttle.c
 *		Holding a run's reads to the job's rate limit.
 *
 * Each row costs time, and a clock says until when the rows so far have paid.  It is never far
 * behind the real one, so a pause, as for a commit, earns no burst.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/lsyscache.h"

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
static double paid_until;

RateLimit
throttle_read_limit(Config *options)
{
	return (RateLimit){
		config_number(options, "max_rows_per_s", 0, MIN_RATE, MAX_RATE),
		config_number(options, "max_mb_per_s", 0, MIN_RATE, MAX_RATE) * BYTES_PER_MB,
	};
}

Throttle *
throttle_create(RateLimit limit, const RowSchema *schema)
{
	Throttle *throttle;

	if (limit.rows == 0 && limit.bytes == 0)
		return NULL;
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

	owed_ms += 1000 * Max(by_rows, by_bytes);
	if (owed_ms < SLICE_MS)
		return;
	now = loop_now();
	paid_until = Max(paid_until, (double) (now - MAX_CREDIT_MS)) + owed_ms;
	owed_ms = 0;
	if ((int64) paid_until > now)
		loop_rest((int64) paid_until - now);
}
