/*
 * throttle.h
 *		Holding a run's reads to the job's rate limit.
 */
#ifndef RIVET_THROTTLE_H
#define RIVET_THROTTLE_H

#include "lib/stringinfo.h"

#include "base/config.h"
#include "row/row.h"

/* For each second; 0 is no limit. */
typedef struct RateLimit
{
	double rows;
	double bytes;
} RateLimit;

typedef struct Throttle Throttle;

extern RateLimit throttle_read_limit(Config *options);

/* For one read.  NULL if there is no limit. */
extern Throttle *throttle_create(RateLimit limit, const RowSchema *schema);

/* The run's process tells its parallel workers, which then draw on the same limit. */
extern void throttle_share(StringInfo brief);
extern void throttle_join(StringInfo brief);

/* Waits for as long as the row takes at that rate, a few milliseconds' worth at a time. */
extern void throttle_pass(Throttle *throttle, const Row *row);

#endif
