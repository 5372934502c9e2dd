/*
 * pool.h
 *		How many streams a run gets, and how much each may have in flight.
 */
#ifndef RIVET_ZEROBUS_POOL_H
#define RIVET_ZEROBUS_POOL_H

#include "stream/window.h"
#include "zerobus/settings.h"

/* Of the rows in one request: 10 MiB, less the 64 KiB that Databricks' own clients leave. */
#define ZEROBUS_MAX_REQUEST 10420224

/* From the settings alone, or if they give no peak, also from the rates in the sink's memo. */
extern int zerobus_pool_size(const ZerobusSettings *settings, const char *memo);

extern WindowLimits zerobus_pool_limits(const ZerobusSettings *settings);

/* The memo, with the rates of a run that wrote for so many microseconds. */
extern const char *zerobus_pool_remember(const char *memo, const WindowTotals *totals,
										 int64 elapsed);

#endif
