/*
 * settings.h
 *		The settings of a Zerobus sink's stream pool.  Times are milliseconds.
 */
#ifndef RIVET_ZEROBUS_SETTINGS_H
#define RIVET_ZEROBUS_SETTINGS_H

#include "base/config.h"

/* Each has a connection, and PostgreSQL lets a process hold only a few hundred. */
#define ZEROBUS_MAX_STREAMS 256

typedef struct ZerobusSettings
{
	int streams_per_table;
	double per_stream_mb_ceiling;
	double peak_mb_per_s; /* negative if runs are to measure it */
	int ack_channel_capacity;
	int64 max_in_flight_records;
	bool preserve_order_by_partition;
	int64 server_ack_timeout;
	int64 drain_budget;
	int64 retry_backoff;
	int max_ack_retries;
} ZerobusSettings;

extern ZerobusSettings zerobus_settings_read(Config *config);

/* max(1, streams_per_table, ceil(peak / per_stream_mb_ceiling)), however large that is. */
extern double zerobus_derive_pool_size(const ZerobusSettings *settings, double peak_mb_per_s);

#endif
