/*
 * settings.c
 *		The settings of a Zerobus sink's stream pool.
 */
#include "postgres.h"

#include <math.h>

#include "zerobus/settings.h"

#define MAX_MB_PER_S 1e6
#define MAX_DURATION (INT64CONST(24) * 3600 * 1000)

static int64
read_milliseconds(Config *config, const char *key, int64 fallback)
{
	int64 microseconds = config_duration(config, key, fallback * 1000);

	if (microseconds > MAX_DURATION * 1000)
		config_reject(config, key, "It is longer than a day.",
					  "Give a duration with its unit, such as \"30s\" or \"500ms\".");
	return (microseconds + 999) / 1000;
}

ZerobusSettings
zerobus_settings_read(Config *config)
{
	ZerobusSettings settings = {
		.streams_per_table =
			(int) config_int(config, "streams_per_table", 1, 1, ZEROBUS_MAX_STREAMS),
		.per_stream_mb_ceiling =
			config_number(config, "per_stream_mb_ceiling", 100, 0.001, MAX_MB_PER_S),
		.peak_mb_per_s = config_number(config, "peak_mb_per_s", -1, 0, MAX_MB_PER_S),
		.ack_channel_capacity = (int) config_int(config, "ack_channel_capacity", 64, 1, 1000000),
		.max_in_flight_records =
			config_int(config, "max_in_flight_records", 50000, 1, PG_INT32_MAX),
		.preserve_order_by_partition = config_bool(config, "preserve_order_by_partition", true),
		.server_ack_timeout = read_milliseconds(config, "server_ack_timeout", 60000),
		.drain_budget = read_milliseconds(config, "drain_budget", 30000),
		.retry_backoff = read_milliseconds(config, "retry_backoff", 2000),
		.max_ack_retries = (int) config_int(config, "max_ack_retries", 4, 0, 1000000),
	};

	if (settings.server_ack_timeout == 0)
		config_reject(config, "server_ack_timeout", "No acknowledgement can come in no time.",
					  "Give a duration such as \"60s\".");
	return settings;
}

double
zerobus_derive_pool_size(const ZerobusSettings *settings, double peak_mb_per_s)
{
	return fmax(settings->streams_per_table, ceil(peak_mb_per_s / settings->per_stream_mb_ceiling));
}
